"""Writing a model whole or not at all, with its external weights in reach."""

from __future__ import annotations

import contextlib
import filecmp
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from onnx_reshape_rules._model import reading, weights

_ALIGNMENT = 2**16  # lets a runtime map a large tensor, on any system


def check_destination(path: Path, source: Path, original: reading.Stored) -> None:
    if not path.parent.is_dir():
        raise ValueError(f"{path}: the folder does not exist")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path}: is a folder or a device; name a file to write")
    if path.exists() and any(path.samefile(original.folder / n) for n in _data_files(original[0])):
        raise ValueError(f"{path}: is the input's own data file")
    is_behind_the_link = path.parent.resolve() / path.name == source.resolve()
    if is_behind_the_link and not path.parent.samefile(source.parent) and _data_files(original[0]):
        raise ValueError(
            f"{path}: the input links to it, and would lose its weights; name the link"
        )


def write_model(
    model: reading.Stored, path: Path, source_folder: Path, progress: Callable[[str], None]
) -> list[str]:
    """Returns the names of the data files that the written model needs.

    A link at `path` is replaced, and never written through: it may lead into a shared cache.
    """
    proto, folder = model
    tensors, home = weights.external_tensors(proto), path.parent.resolve()
    try:
        with contextlib.ExitStack() as stack:
            drafts = Path(stack.enter_context(tempfile.TemporaryDirectory(".part", ".", home)))
            undo = stack.enter_context(contextlib.ExitStack())
            if home.samefile(source_folder) and folder.is_relative_to(home):
                for tensor in tensors:
                    location = weights.on_disk(tensor).location
                    weights.relocate(tensor, folder.relative_to(home) / location)
            elif tensors:
                _copy_weights(tensors, folder, drafts / "data", progress)
                name = _place_data(drafts / "data", path, undo)
                for tensor in tensors:
                    weights.relocate(tensor, Path(name))
            progress(f"writing {path}")
            (drafts / "model").write_bytes(_content(proto, path))
            _sync(drafts / "model")
            if path.exists():
                shutil.copymode(path, drafts / "model")
            (drafts / "model").replace(path)
            undo.pop_all()
    except OSError as error:
        raise ValueError(f"{path}: not written: {error.strerror or error}") from error
    return _data_files(proto)


def _data_files(proto: onnx.ModelProto) -> list[str]:
    return sorted({os.fspath(weights.on_disk(t).location) for t in weights.external_tensors(proto)})


def _sync(draft: Path) -> None:
    with draft.open("r+b") as file:
        os.fsync(file.fileno())


def _copy_weights(
    tensors: list[onnx.TensorProto], folder: Path, draft: Path, progress: Callable[[str], None]
) -> None:
    for tensor in tensors:  # by its full path, onnx_ir also reads a file that has hard links
        weights.relocate(tensor, folder / weights.on_disk(tensor).location)
    sources = [weights.on_disk(tensor) for tensor in tensors]
    total = sum(source.nbytes for source in sources) >> 20
    copies = ir.external_data.convert_tensors_to_external(
        sources,
        draft.parent,
        draft.name,
        callback=lambda _, at: progress(f"copying weights: {at.offset >> 20} of {total} MiB"),
        alignment=_ALIGNMENT,
    )
    _sync(draft)
    for tensor, copy in zip(tensors, copies):
        del tensor.external_data[:]
        tensor.external_data.extend(ir.serde.serialize_tensor(copy).external_data)


def _place_data(draft: Path, path: Path, undo: contextlib.ExitStack) -> str:
    """No data file is overwritten: two files cannot be replaced at once, and others may use it."""
    names = (f"{path.name}.{n}.data" if n else f"{path.name}.data" for n in itertools.count())
    while os.path.lexists(data := path.with_name(next(names))):
        if not data.is_symlink() and filecmp.cmp(draft, data, shallow=False):
            return data.name
    undo.callback(data.unlink, missing_ok=True)
    draft.replace(data)
    return data.name


def _content(proto: onnx.ModelProto, path: Path) -> bytes:
    format = reading.format_of(path)
    content = bytes(onnx.serialization.registry.get(format).serialize_proto(proto))
    if format not in reading.TEXT_NAMES or _reads_back(content, format, proto):
        return content
    kind = reading.TEXT_NAMES[format]
    raise ValueError(f"{path}: {kind} cannot hold this model exactly; write .onnx")


def _reads_back(text: bytes, format: str, proto: onnx.ModelProto) -> bool:
    try:
        parsed = reading.parse(text, format)
    except ValueError:
        return False
    if parsed == proto:
        return True
    pairs = itertools.zip_longest(_numbers(parsed), _numbers(proto))
    return not weights.external_tensors(proto) and all(one == other for one, other in pairs)


def _numbers(proto: onnx.ModelProto) -> Iterator[object]:
    """In a form in which NaN equals NaN."""
    for node in weights.nodes_in(proto):
        yield from (str([attr.f, *attr.floats]) for attr in node.attribute)
    for array in map(onnx.numpy_helper.to_array, weights.tensors_in(proto)):
        is_nan = array != array
        yield (
            array.tolist()
            if array.dtype == object
            else (is_nan.tobytes(), array[~is_nan].tobytes())
        )
