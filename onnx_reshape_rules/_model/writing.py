"""Writing a model whole or not at all, with its external weights in reach."""

from __future__ import annotations

import contextlib
import filecmp
import itertools
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import onnx

from onnx_reshape_rules._model import reading

_CHUNK = 16 * 2**20
_ALIGNMENT = 2**16  # lets a runtime map a large tensor, on any system


def check_destination(path: Path, source: Path, original: onnx.ModelProto) -> None:
    if not path.parent.is_dir():
        raise ValueError(f"{path}: the folder does not exist")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path}: is a folder or a device; name a file to write")
    locations = {reading.extent(tensor)[0] for tensor in reading.external_tensors(original)}
    if path.exists() and any(path.samefile(source.parent / name) for name in locations):
        raise ValueError(f"{path}: is the input's own data file")


def write_model(
    proto: onnx.ModelProto, path: Path, source_folder: Path, progress: Callable[[str], None]
) -> list[str]:
    """Returns the names of the data files that the written model needs."""
    tensors = reading.external_tensors(proto)
    try:
        with contextlib.ExitStack() as undo:
            if tensors and not path.parent.samefile(source_folder):
                _copy_weights(tensors, source_folder, path, undo, progress)
            progress(f"writing {path}")
            content = _as_text(proto, path) if reading.is_text(path) else proto.SerializeToString()
            with _draft(path, lambda file: file.write(content)) as draft:
                if path.exists():
                    shutil.copymode(path, draft)
                draft.replace(path)
                undo.pop_all()
    except OSError as error:
        raise ValueError(f"{path}: not written: {error.strerror}") from error
    return sorted({reading.extent(tensor)[0] for tensor in tensors})


@contextlib.contextmanager
def _draft(path: Path, fill: Callable[[BinaryIO], object]) -> Iterator[Path]:
    """A finished file beside `path`, which is deleted unless the caller moves it into place."""
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            fill(file)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _copy_weights(
    tensors: list[onnx.TensorProto],
    source_folder: Path,
    path: Path,
    undo: contextlib.ExitStack,
    progress: Callable[[str], None],
) -> None:
    extents = [reading.extent(tensor) for tensor in tensors]
    total = sum(length for _, _, length in extents)
    offsets: list[int] = []

    def fill(file: BinaryIO) -> None:
        for location, offset, length in extents:
            file.write(bytes(-file.tell() % (_ALIGNMENT if length >= 2**20 else 64)))
            offsets.append(file.tell())
            with (source_folder / location).open("rb") as source:
                source.seek(offset)
                for done in range(0, length, _CHUNK):
                    file.write(source.read(min(_CHUNK, length - done)))
                    progress(f"copying weights: {file.tell() >> 20} of {total >> 20} MiB")

    # No data file is overwritten: two files cannot be replaced at once, and any model may use it.
    with _draft(path, fill) as draft:
        for number in itertools.count():
            data = path.with_name(f"{path.name}.{number}.data" if number else f"{path.name}.data")
            if not os.path.lexists(data):
                undo.callback(data.unlink, missing_ok=True)
                draft.replace(data)
                break
            if not data.is_symlink() and filecmp.cmp(draft, data, shallow=False):
                break
    for tensor, offset, (_, _, length) in zip(tensors, offsets, extents):
        del tensor.external_data[:]
        for key, value in (("location", data.name), ("offset", offset), ("length", length)):
            tensor.external_data.add(key=key, value=str(value))


def _as_text(proto: onnx.ModelProto, path: Path) -> bytes:
    def weights(model: onnx.ModelProto) -> list[bytes]:
        return [
            onnx.numpy_helper.to_array(t).astype(str).tobytes() for t in reading.tensors_in(model)
        ]

    text = onnx.printer.to_text(proto)
    with contextlib.suppress(onnx.parser.ParseError):
        if not reading.external_tensors(proto) and weights(
            onnx.parser.parse_model(text)
        ) == weights(proto):
            return text.encode()
    raise ValueError(f"{path}: ONNX text cannot hold this model's weights exactly; write .onnx")
