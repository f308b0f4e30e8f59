"""Reading a model file, with an error that names the file and the cause when it cannot be read."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from onnx_reshape_rules._model.limits import MAX_NESTING

_LFS_POINTER = b"version https://git-lfs"


def is_text(path: Path) -> bool:
    return path.suffix.lower() == ".onnxtxt"


def read_model(path: Path) -> onnx.ModelProto:
    """The model without its external weights, which are checked but not loaded."""
    try:
        proto = _parse(path, path.read_bytes())
        for tensor in external_tensors(proto):
            _check_external(path, tensor)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    return proto


def _parse(path: Path, content: bytes) -> onnx.ModelProto:
    if not content:
        raise ValueError("the file is empty")
    if content.startswith(_LFS_POINTER):
        raise ValueError("this is a Git LFS pointer; fetch the model with 'git lfs pull'")
    try:
        if is_text(path):
            proto = _parse_text(content.decode("utf-8-sig"))
        else:
            proto = onnx.load_model_from_string(content)
    except onnx.parser.ParseError as error:
        detail = error.args[0].decode() if isinstance(error.args[0], bytes) else str(error)
        raise ValueError(f"not ONNX text: {' '.join(detail.split())[:300]}") from error
    except UnicodeDecodeError as error:
        raise ValueError("not ONNX text: it is not in UTF-8") from error
    except DecodeError as error:
        raise ValueError(
            f"not an ONNX model, or cut short, or nested more than {MAX_NESTING} subgraphs deep"
        ) from error
    if not proto.HasField("graph") or not (proto.opset_import or proto.ir_version in (1, 2)):
        raise ValueError("not an ONNX model, or cut short: it lacks a graph or an opset")
    return proto


def _parse_text(text: str) -> onnx.ModelProto:
    # Before onnx 1.24, the parser overflows its stack on deep nesting.
    depths = itertools.accumulate(1 if brace == "{" else -1 for brace in re.findall("[{}]", text))
    if max(depths, default=0) > 2 * MAX_NESTING:
        raise ValueError(f"subgraphs are nested more than {MAX_NESTING} deep")
    return onnx.parser.parse_model(text)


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


def extent(tensor: onnx.TensorProto) -> tuple[str, int, int]:
    """An external tensor's file, offset and length."""
    stored = ir.serde.deserialize_tensor(tensor)
    assert isinstance(stored, ir.ExternalTensor)
    return os.fspath(stored.location), stored.offset or 0, stored.length or stored.nbytes


def _check_external(path: Path, tensor: onnx.TensorProto) -> None:
    location, offset, length = extent(tensor)
    data = path.parent / location
    # A hub's cache links the model and its data into one other folder.
    folders = path.parent.resolve(), path.resolve().parent
    if os.path.isabs(location) or not any(map(data.resolve().is_relative_to, folders)):
        raise ValueError(f"the external data path {location!r} leaves the model's folder")
    if not data.is_file():
        raise ValueError(f"the external data file {location!r} is missing")
    if offset < 0 or length < 0 or offset + length > data.stat().st_size:
        raise ValueError(f"the external data file {location!r} is cut short")
