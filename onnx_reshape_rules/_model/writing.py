"""Writing a model whole or not at all, with external weights of its own."""

from __future__ import annotations

import contextlib
import filecmp
import hashlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import onnx
import onnx_ir as ir

from onnx_reshape_rules._model import reading, weights
from onnx_reshape_rules._model.protos import TOO_LARGE, serialized, to_proto

# A runtime can map a tensor at such offsets: as onnx.proto advises, and as Windows needs.
_PAGE, _LARGE_PAGE = 2**12, 2**16
_MIB = 2**20
_Tensors = dict[str, onnx.TensorProto]


def check_destination(path: Path, source: Path, original: reading.Stored, shares: bool) -> None:
    data_files = [original.folder / name for name in _data_files(original.proto)]
    if not path.parent.is_dir():
        raise ValueError(f"{path}: the folder does not exist")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path}: is a folder or a device; name a file to write")
    if path.exists() and not path.lstat().st_mode & 0o222:  # a rename would not ask
        raise ValueError(f"{path}: is write-protected")
    if path.exists() and any(map(path.samefile, data_files)):
        raise ValueError(f"{path}: is the input's own data file")
    if data_files and _is_same_entry(path, source) and not path.parent.samefile(source.parent):
        raise ValueError(
            f"{path}: the input links to it, and would lose its weights; name the link"
        )
    if data_files and shares and not original.folder.is_relative_to(path.parent.resolve()):
        raise ValueError(
            f"{path}: cannot share the input's weights, as {data_files[0]} is outside its folder"
        )


def _is_same_entry(path: Path, source: Path) -> bool:
    """Whether to replace `path` is to replace the file that `source` is, or links to."""
    return path.parent.resolve() / path.name == source.resolve()


def write_model(
    model: ir.Model,
    original: reading.Stored,
    path: Path,
    source: Path,
    shares: bool,
    progress: Callable[[str], None],
) -> list[str]:
    """Returns the names of the data files that the written model needs.

    External weights are copied, unless the model `shares` them with its `source` or replaces that.
    A link at `path` is replaced, and never written through: it may lead into a shared cache.
    """
    is_binary, folder = reading.format_of(path) == reading.BINARY, original.folder
    with _left_out(model.graph.initializers.values() if is_binary else ()) as left_out:
        proto = to_proto(model, original.proto)
    tensors, home = weights.external_tensors(proto), path.parent.resolve()
    try:
        with tempfile.TemporaryDirectory(".part", ".", home) as drafts:
            draft, data = Path(drafts, "model"), Path(drafts, "data")
            placed = None
            if (shares or _is_same_entry(path, source)) and folder.is_relative_to(home):
                for tensor in tensors:
                    location = weights.on_disk(tensor).location
                    weights.relocate(tensor, folder.relative_to(home) / location)
            elif tensors:
                in_use = [folder / name for name in _data_files(proto)]
                _copy_weights(tensors, folder, data, progress)
                placed = _data_path(data, path, in_use)
                for tensor in tensors:
                    weights.relocate(tensor, Path(placed.name))
            progress(f"writing {path}")
            content = _binary(proto, left_out, path) if is_binary else [_text(proto, path)]
            with _synced(draft) as file:
                file.writelines(content)
            if path.exists():
                shutil.copymode(path, draft)
            new_data = None if placed is None or placed.exists() else placed
            try:
                if new_data:
                    data.replace(new_data)
                draft.replace(path)
            finally:
                if new_data and draft.exists():
                    new_data.unlink(missing_ok=True)
    except OSError as error:
        raise ValueError(f"{path}: not written: {error.strerror or error}") from error
    return _data_files(proto)


def _data_files(proto: onnx.ModelProto) -> list[str]:
    return sorted({os.fspath(weights.on_disk(t).location) for t in weights.external_tensors(proto)})


@contextlib.contextmanager
def _synced(draft: Path) -> Iterator[BinaryIO]:
    with draft.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _copy_weights(
    tensors: list[onnx.TensorProto], folder: Path, draft: Path, progress: Callable[[str], None]
) -> None:
    """Tied weights, which are tensors at one place in one file, stay tied."""
    sources = [
        (folder / t.location, t.offset or 0, t.nbytes) for t in map(weights.on_disk, tensors)
    ]
    offsets = dict.fromkeys(sources, 0)
    total = sum(length for _, _, length in offsets) // _MIB
    has_checksum = any("checksum" in weights.entries(tensor) for tensor in tensors)
    digest = hashlib.sha1(usedforsecurity=False)  # of the whole file, as onnx.proto defines it
    with _synced(draft) as file:
        for source in offsets:
            padding = bytes(-file.tell() % (_PAGE if source[2] < _MIB else _LARGE_PAGE))
            offsets[source] = file.tell() + len(padding)
            for chunk in itertools.chain([padding], _chunks(*source)):
                file.write(chunk)
                if has_checksum:
                    digest.update(chunk)
                progress(f"copying weights: {min(file.tell() // _MIB, total)} of {total} MiB")
    for tensor, source in zip(tensors, sources):
        checksum = digest.hexdigest() if "checksum" in weights.entries(tensor) else None
        place = {"offset": str(offsets[source]), "length": str(source[2])}
        weights.update_entries(tensor, {**place, "checksum": checksum, "basepath": None})


def _chunks(path: Path, offset: int, length: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        while length:
            if not (chunk := file.read(min(length, _MIB))):
                raise OSError(f"{path} was cut short meanwhile")
            length -= len(chunk)
            yield chunk


def _data_path(draft: Path, path: Path, in_use: list[Path]) -> Path:
    """A free name, or that of an earlier copy. The input's own data file will not do.

    No data file is overwritten: two files cannot be replaced at once, and others may use it.
    """
    names = (f"{path.name}.{n}.data" if n else f"{path.name}.data" for n in itertools.count())
    while os.path.lexists(data := path.with_name(next(names))):
        is_shared = data.is_symlink() or any(map(data.samefile, in_use))
        if not is_shared and filecmp.cmp(draft, data, shallow=False):
            break
    return data


def _text(proto: onnx.ModelProto, path: Path) -> bytes:
    format = reading.format_of(path)
    content = bytes(onnx.serialization.registry.get(format).serialize_proto(proto))
    if format not in reading.TEXT_NAMES or _reads_back(content, format, proto):
        return content
    kind = reading.TEXT_NAMES[format]
    raise ValueError(f"{path}: {kind} cannot hold this model exactly; write .onnx")


@contextlib.contextmanager
def _left_out(initializers: Iterable[ir.Value]) -> Iterator[_Tensors]:
    """Empties the initializers that are in memory as protos, so that `to_proto` copies none."""
    tensors = {
        value: tensor
        for value in initializers
        if isinstance(tensor := value.const_value, ir.serde.TensorProtoTensor)
    }
    try:
        for value in tensors:
            value.const_value = ir.serde.TensorProtoTensor(onnx.TensorProto())
        yield {str(value.name): tensor.raw for value, tensor in tensors.items()}
    finally:
        for value, tensor in tensors.items():
            value.const_value = tensor


def _binary(proto: onnx.ModelProto, left_out: _Tensors, path: Path) -> Iterator[bytes]:
    size = 0
    for piece in _pieces(proto, left_out):
        if (size := size + len(piece)) > onnx.checker.MAXIMUM_PROTOBUF:
            raise ValueError(f"{path}: not written: {TOO_LARGE}")
        yield piece


def _pieces(message: Any, left_out: _Tensors) -> Iterator[bytes]:
    """What `SerializeToString` gives, a node or a tensor at a time.

    That call would hold two more copies of all the weights.
    """
    for field, value in message.ListFields():
        if field.name == "graph":
            yield _header(field.number, sum(map(len, _pieces(value, left_out))))
            yield from _pieces(value, left_out)
        elif field.name in ("node", "initializer"):
            for item in value:
                if field.name == "initializer" and item.name in left_out:
                    left_out[item.name].name = item.name
                    item = left_out[item.name]
                content = serialized(item)
                yield from (_header(field.number, len(content)), content)
        else:
            yield type(message)(**{field.name: value}).SerializeToString()


def _header(number: int, length: int) -> bytes:
    """How protobuf opens a nested message: a tag, and then the length, seven bits to a byte."""
    header = bytearray([number << 3 | 2])
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length])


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
