"""The tensors of a ModelProto, and the files that hold the external ones."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import onnx
import onnx_ir as ir

Body = onnx.GraphProto | onnx.FunctionProto


def nodes_in(proto: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    for body, _ in bodies_in(proto):
        yield from body.node


def bodies_in(proto: onnx.ModelProto) -> Iterator[tuple[Body, list[onnx.AttributeProto]]]:
    """Each graph and function, with its nodes' attributes and a function's default ones."""
    pending: list[Body] = [proto.graph, *proto.functions]
    while pending:
        body = pending.pop()
        attributes = [attr for node in body.node for attr in node.attribute]
        attributes += getattr(body, "attribute_proto", ())
        yield body, attributes
        for attr in attributes:
            pending += [attr.g] if attr.HasField("g") else attr.graphs


def tensors_in(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for body, attributes in bodies_in(proto):
        yield from tensors_of(body, attributes)


def tensors_of(body: Body, attributes: list[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    yield from getattr(body, "initializer", ())
    sparse = list(getattr(body, "sparse_initializer", ()))
    for attr in attributes:
        if attr.HasField("t"):
            yield attr.t
        elif attr.HasField("sparse_tensor"):
            sparse.append(attr.sparse_tensor)
        elif attr.type in (attr.TENSORS, attr.SPARSE_TENSORS):
            yield from attr.tensors
            sparse += attr.sparse_tensors
    yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))


def external_tensors(proto: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [t for t in tensors_in(proto) if t.data_location == onnx.TensorProto.EXTERNAL]


def on_disk(tensor: onnx.TensorProto) -> ir.ExternalTensor:
    stored = ir.serde.deserialize_tensor(tensor)
    assert isinstance(stored, ir.ExternalTensor)
    return stored


def relocate(tensor: onnx.TensorProto, location: Path) -> None:
    update_entries(tensor, {"location": location.as_posix()})


def entries(tensor: onnx.TensorProto) -> dict[str, str]:
    """Its `external_data`: the location, offset, length, checksum and whatever else is there."""
    return {entry.key: entry.value for entry in tensor.external_data}


def update_entries(tensor: onnx.TensorProto, changes: Mapping[str, str | None]) -> None:
    """None removes an entry."""
    updated = {**entries(tensor), **changes}
    del tensor.external_data[:]
    for key, value in updated.items():
        if value is not None:
            tensor.external_data.add(key=key, value=value)


def follow_links(proto: onnx.ModelProto, home: Path, model_files: Iterable[Path]) -> Path:
    """Points each external tensor at its real file, from the folder that is returned.

    A hub's cache links a model and its data into one other folder. That is the only way out of
    `home` that is allowed, and neither onnx_ir nor onnxruntime would take it for a model in memory.
    """
    allowed = [home.resolve(), *(path.resolve().parent for path in model_files)]
    tensors = external_tensors(proto)
    files = [_real_file(on_disk(tensor), home, allowed) for tensor in tensors]
    folder = Path(os.path.commonpath([file.parent for file in files] or [home.resolve()]))
    for tensor, file in zip(tensors, files):
        relocate(tensor, file.relative_to(folder))
    return folder


def _real_file(tensor: ir.ExternalTensor, home: Path, allowed: list[Path]) -> Path:
    location, offset = os.fspath(tensor.location), tensor.offset or 0
    file, length = Path(os.path.realpath(home / location)), tensor.length or tensor.nbytes
    if os.path.isabs(location) or not any(map(file.is_relative_to, allowed)):
        raise ValueError(f"the external data path {location!r} leaves the model's folder")
    if not file.is_file():
        raise ValueError(f"the external data file {location!r} is missing")
    if offset < 0 or length < tensor.nbytes or offset + length > file.stat().st_size:
        raise ValueError(f"the external data file {location!r} is cut short")
    return file
