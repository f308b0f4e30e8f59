"""onnx's strict shape inference, one node at a time, so that a patch costs only what it changes."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Iterable, Iterator

import onnx
import onnx_ir as ir

from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._emit.builder import Draft
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.creation import listed_tensor
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._runtimes.onnxruntime_loading import REFUSALS

_MADE_UP = "unk__"


class Inference:
    def __init__(self, model: ir.Model, *, uses_annotations: bool) -> None:
        self._model, self._uses_annotations = model, uses_annotations
        self._types: ChainMap[ir.Value, onnx.TypeProto] = ChainMap()
        self._tensors: ChainMap[ir.Value, ir.TensorProtocol | None] = ChainMap()
        self._opsets = [onnx.helper.make_opsetid(*pair) for pair in model.opset_imports.items()]

    def passes(self, nodes: Iterable[ir.Node]) -> bool:
        try:
            for node in nodes:
                self.infer(node)
        except REFUSALS:
            return False
        return True

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """What is inferred inside is kept unless an error ends it."""
        layers: list[ChainMap] = [self._types, self._tensors]
        for layer in layers:
            layer.maps.insert(0, {})
        try:
            yield
            for layer in layers:
                layer.maps[1].update(layer.maps[0])
        finally:
            for layer in layers:
                del layer.maps[0]

    def replace(self, old: ir.Value, new: ir.Value) -> bool:
        """Whether the readers of `old` would learn something else from `new`."""
        self._tensors[old] = self._tensor(new)
        changed = self.infer(Draft("Identity", [new], (), [old]))
        if new.graph is None:  # a new value takes over the old one's declaration
            self._types[new] = self._types[old]
        return bool(changed) or self._tensors[old] is not None

    def infer(self, node: ir.Node | Draft) -> list[ir.Value]:
        """Returns the outputs whose type changed. Raises one of `REFUSALS`."""
        if node.op_type == "Constant" and (tensor := _held_tensor(node)) is not None:
            self._tensors[node.outputs[0]] = tensor
            self._types[node.outputs[0]] = _type_of(tensor)
            return []
        model, names = self._alone(node)
        inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        found = {info.name: info.type for info in inferred.graph.value_info}
        changed = []
        for value in node.outputs:
            type_ = found.get(names[value], onnx.TypeProto())
            for dim in type_.tensor_type.shape.dim:
                if dim.dim_param.startswith(_MADE_UP):
                    dim.ClearField("dim_param")
            if self._types.get(value) != type_:
                self._types[value] = type_
                changed.append(value)
        return changed

    def _alone(self, node: ir.Node | Draft) -> tuple[onnx.ModelProto, dict[ir.Value, str]]:
        """A model of this one node, and its names for the values. A draft's have none yet."""
        given = list(filter(None, node.inputs)) if isinstance(node, Draft) else _outer_values(node)
        names = {v: v.name or f"new value {i}" for i, v in enumerate((*given, *node.outputs))}
        model = onnx.ModelProto(
            ir_version=max(self._model.ir_version, 4), opset_import=self._opsets
        )
        proto = model.graph.node.add(op_type=node.op_type, domain=node.domain)
        proto.input.extend(names[value] if value else "" for value in node.inputs)
        proto.output.extend("" if value.name == "" else names[value] for value in node.outputs)
        proto.attribute.extend(map(ir.serde.serialize_attribute, _attributes(node)))
        for value in dict.fromkeys(given):
            model.graph.input.add(name=names[value], type=self._type(value))
            tensor = self._tensor(value)
            if tensor is not None and Fact.of_tensor(tensor).elements is not None:
                model.graph.initializer.append(
                    onnx.numpy_helper.from_array(tensor.numpy(), names[value])
                )
        for value in node.outputs:
            if value.type is not None:
                model.graph.value_info.add(name=names[value], type=self._declared(value))
        if node.domain or (isinstance(node, ir.Node) and graphs.subgraphs(node)):
            model.functions.extend(map(ir.serde.serialize_function, self._model.functions.values()))
        return model, names

    def _type(self, value: ir.Value) -> onnx.TypeProto:
        if value not in self._types:
            if (producer := value.producer()) is not None:
                self.infer(producer)
            elif value.const_value is not None and not value.is_graph_input():
                self._types[value] = _type_of(value.const_value)
            else:
                self._types[value] = ir.serde.serialize_value(value).type
        return self._types[value]

    def _tensor(self, value: ir.Value) -> ir.TensorProtocol | None:
        self._type(value)
        return self._tensors.get(value, None if value.producer() else value.const_value)

    def _declared(self, value: ir.Value) -> onnx.TypeProto:
        type_ = ir.serde.serialize_value(value).type
        if type_.HasField("tensor_type") and value not in self._model.graph.outputs:
            dims = declared_dims(value) if self._uses_annotations else None
            return onnx.helper.make_tensor_type_proto(type_.tensor_type.elem_type, dims)
        return type_


def _attributes(node: ir.Node | Draft) -> list[ir.Attr]:
    return list(node.attributes if isinstance(node, Draft) else node.attributes.values())


def _held_tensor(constant: ir.Node | Draft) -> ir.TensorProtocol | None:
    for attr in _attributes(constant):
        return attr.value if attr.name == "value" else listed_tensor(attr.name, attr.value)
    return None


def _type_of(tensor: ir.TensorProtocol) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(tensor.dtype, tensor.shape.numpy())


def _outer_values(node: ir.Node) -> list[ir.Value]:
    inner = {graph for _, body in graphs.subgraphs(node) for graph in graphs.nested_graphs(body)}
    return [value for value in graphs.read_by(node) if value.graph not in inner]
