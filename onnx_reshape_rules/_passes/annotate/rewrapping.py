"""A proto with new annotations around its old nodes, which is far quicker than serialising them."""

from __future__ import annotations

import operator
from typing import Any

import onnx
import onnx_ir as ir

from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._model import graphs, round_trip
from onnx_reshape_rules._model.descriptions import has_denotation


def can_rewrap(model: ir.Model) -> bool:
    """Whether all annotations are the main graph's, and all are of tensors or sequences."""
    return not (
        model.functions
        or "ai.onnx.ml" in model.opset_imports
        or any(map(graphs.subgraphs, model.graph))
    )


class Rewrapper:
    """Serialises a model that was read from `original` and has new annotations."""

    def __init__(self, original: onnx.ModelProto) -> None:
        self._original, self._annotations = original, onnx.GraphProto()
        self._declared: list[object] = []

    def __call__(self, model: ir.Model) -> onnx.ModelProto:
        kept = _fields(self._original.graph, "initializer", "node", "output", "value_info")
        proto = onnx.ModelProto(**_fields(self._original, "graph"), graph=kept)
        for name, value in model.graph.initializers.items():
            assert value.const_value is not None
            tensor = proto.graph.initializer.add()
            ir.serde.serialize_tensor_into(tensor, value.const_value)
            tensor.name = name
        proto.graph.MergeFrom(self._annotations_of(model.graph))
        round_trip.mend(proto, model, self._original)
        proto.graph.node.extend(self._original.graph.node)  # which need no mending
        return proto

    def _annotations_of(self, graph: ir.Graph) -> onnx.GraphProto:
        """What was vetted last is nearly always what is returned. A change makes a new shape."""
        values = list(graphs.values_of(graph))
        declared = [part for value in values for part in (value.type, value.shape)]
        if not self._declared or not all(map(operator.is_, declared, self._declared)):
            self._declared, types = list(declared), dict[object, onnx.TypeProto]()
            self._annotations = onnx.GraphProto(output=map(ir.serde.serialize_value, graph.outputs))
            for value in values:
                if value.name and not (value.is_graph_input() or value.is_graph_output()):
                    _add_annotation(self._annotations, value, types)
        return self._annotations


def _fields(message: onnx.ModelProto | onnx.GraphProto, *but: str) -> dict[str, Any]:
    return {field.name: content for field, content in message.ListFields() if field.name not in but}


def _add_annotation(
    graph: onnx.GraphProto, value: ir.Value, types: dict[object, onnx.TypeProto]
) -> None:
    """A model has few distinct types, so each is serialised once."""
    type_ = value.type
    is_plain = type(type_) is ir.TensorType and not has_denotation(value)
    if value.doc_string or value.metadata_props or (type_ is not None and not is_plain):
        ir.serde.serialize_value_into(graph.value_info.add(), value)
    elif type_ is not None:
        key = type_.dtype, declared_dims(value)
        if key not in types:
            types[key] = ir.serde.serialize_value(value).type
        graph.value_info.add(name=value.name, type=types[key])
