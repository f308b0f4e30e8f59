"""The tensors of a ModelProto, and the files that hold the external ones."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
import onnx_ir as ir


def nodes_in(proto: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    for body in _bodies(proto):
        yield from body.node


def _bodies(proto: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [proto.graph, *proto.functions]
    while pending:
        body = pending.pop()
        yield body
        for node in body.node:
            for attr in node.attribute:
                pending.extend([attr.g] if attr.HasField("g") else attr.graphs)


def tensors_in(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for body in _bodies(proto):
        if isinstance(body, onnx.GraphProto):
            yield from body.initializer
            for sparse in body.sparse_initializer:
                yield from (sparse.values, sparse.indices)
        for node in body.node:
            for attr in node.attribute:
                yield from [attr.t] if attr.HasField("t") else attr.tensors


def external_tensors(proto: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [t for t in tensors_in(proto) if t.data_location == onnx.TensorProto.EXTERNAL]


def on_disk(tensor: onnx.TensorProto) -> ir.ExternalTensor:
    stored = ir.serde.deserialize_tensor(tensor)
    assert isinstance(stored, ir.ExternalTensor)
    return stored


def relocate(tensor: onnx.TensorProto, location: Path) -> None:
    for entry in tensor.external_data:
        if entry.key == "location":
            entry.value = location.as_posix()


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
