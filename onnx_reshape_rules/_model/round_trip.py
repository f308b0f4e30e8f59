"""What onnx_ir would refuse, lose or double between a ModelProto and an ir.Model.

It refuses map types, sparse attributes and strings that are not UTF-8, so those get a stand-in.
It loses sparse initializers, checksums, and the value_info of a function's inputs. It doubles a
tensor's metadata_props, and the quantization_annotation of an input that is also an output.
"""

from __future__ import annotations

import copy
import logging
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnx_reshape_rules._model import weights

_ORIGINALS = "onnx_reshape_rules.stood_in_for"
_MARK = "onnx_reshape_rules stand-in "


def deserialize(proto: onnx.ModelProto) -> ir.Model:
    try:
        model = _read(proto)
    except ir.serde.SerdeError:
        proto = copy.deepcopy(proto)
        refused = list(filter(_is_refused, _documented(proto)))
        originals = {f"{_MARK}{number}": copy.deepcopy(part) for number, part in enumerate(refused)}
        for part, mark in zip(refused, originals):
            _stand_in(part, mark)
        model = _read(proto)
        model.meta[_ORIGINALS] = originals
    for source in proto.functions:
        declared = {info.name: info for info in source.value_info}
        for value in model.functions[source.domain, source.name, source.overload].inputs:
            if value.name in declared:
                ir.serde.deserialize_value_info_proto(declared[value.name], value)
    return model


def _read(proto: onnx.ModelProto) -> ir.Model:
    """onnx_ir would log that a model is invalid, wherever a sparse initializer is read."""
    sparse = {tensor.values.name for tensor in proto.graph.sparse_initializer}

    def is_true(record: logging.LogRecord) -> bool:
        return not any(isinstance(arg, str) and arg in sparse for arg in record.args or ())

    logger = logging.getLogger(ir.serde.__name__)
    logger.addFilter(is_true)
    try:
        return ir.from_proto(proto)
    finally:
        logger.removeFilter(is_true)


def mend(proto: onnx.ModelProto, model: ir.Model, original: onnx.ModelProto) -> None:
    """Completes `proto`, which was serialised from `model`, which was read from `original`."""
    if originals := model.meta.get(_ORIGINALS):
        for part in list(_documented(proto)):
            if (before := originals.get(part.doc_string)) is not None:
                name = part.name if isinstance(part, onnx.ValueInfoProto) else before.name
                part.CopyFrom(before)
                part.name = name
    if sparse := {tensor.values.name for tensor in original.graph.sparse_initializer}:
        graph, old = proto.graph, original.graph
        del graph.sparse_initializer[:]
        graph.sparse_initializer.extend(old.sparse_initializer)
        undeclared = sparse - {info.name for info in graph.value_info}
        graph.value_info.extend(info for info in old.value_info if info.name in undeclared)
        annotations = (one for one in old.quantization_annotation if one.tensor_name in sparse)
        graph.quantization_annotation.extend(annotations)
    external = []
    for body, attributes in weights.bodies_in(proto):
        _keep_one_each(getattr(body, "quantization_annotation", ()), "tensor_name")
        for tensor in weights.tensors_of(body, attributes):
            _keep_one_each(tensor.metadata_props, "key")
            external += [tensor] * bool(tensor.external_data)
    if external:
        entries = {_place(one): weights.entries(one) for one in weights.external_tensors(original)}
        for tensor in external:
            weights.update_entries(tensor, entries.get(_place(tensor), {}))


def _place(tensor: onnx.TensorProto) -> tuple[str | None, ...]:
    return tuple(map(weights.entries(tensor).get, ("location", "offset", "length")))


def _keep_one_each(items: Any, field: str) -> None:
    if len(items) > 1:
        keys = [getattr(item, field) for item in items]
        first = {key: index for index, key in reversed(list(enumerate(keys)))}
        for index in reversed(range(len(keys))):
            if first[keys[index]] != index:
                del items[index]


def _documented(proto: onnx.ModelProto) -> Iterator[onnx.AttributeProto | onnx.ValueInfoProto]:
    """The parts that can have a stand-in. Its doc string says what it stands for."""
    for body, attributes in weights.bodies_in(proto):
        yield from (*attributes, *body.value_info)
        if isinstance(body, onnx.GraphProto):
            yield from (*body.input, *body.output)


def _is_refused(part: onnx.AttributeProto | onnx.ValueInfoProto) -> bool:
    if isinstance(part, onnx.ValueInfoProto):
        return _holds_map(part.type)
    if part.type in (part.SPARSE_TENSOR, part.SPARSE_TENSORS):
        return not part.ref_attr_name
    is_text = all(text.decode(errors="ignore").encode() == text for text in part.strings)
    return not is_text or any(map(_holds_map, (part.tp, *part.type_protos)))


def _holds_map(type_: onnx.TypeProto) -> bool:
    kind = type_.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return _holds_map(getattr(type_, kind).elem_type)
    return kind == "map_type"


def _stand_in(part: onnx.AttributeProto | onnx.ValueInfoProto, mark: str) -> None:
    """A value goes untyped, a Constant gets the dense tensor, and other attributes get the mark."""
    if isinstance(part, onnx.ValueInfoProto):
        part.ClearField("type")
    elif part.name == "sparse_value" and part.HasField("sparse_tensor"):
        part.CopyFrom(onnx.helper.make_attribute("value", _dense(part.sparse_tensor)))
    elif part.name == "value_strings":
        strings = onnx.TensorProto(data_type=onnx.TensorProto.STRING, dims=[len(part.strings)])
        strings.string_data.extend(part.strings)
        part.CopyFrom(onnx.helper.make_attribute("value", strings))
    else:
        part.CopyFrom(onnx.helper.make_attribute(part.name, mark))
    part.doc_string = mark


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    parts, dims = (sparse.values, sparse.indices), tuple(sparse.dims)
    if any(part.data_location == part.EXTERNAL for part in parts):
        raise ValueError("a sparse Constant has external data, which onnx_ir cannot hold")
    values, indices = map(onnx.numpy_helper.to_array, parts)
    dense = np.full(math.prod(dims), "" if values.dtype == object else 0, values.dtype)
    try:
        dense[np.ravel_multi_index(indices.T, dims) if indices.ndim == 2 else indices] = values
    except (IndexError, ValueError) as error:
        raise ValueError("the indices of a sparse Constant do not fit its dims") from error
    return onnx.numpy_helper.from_array(dense.reshape(dims))
