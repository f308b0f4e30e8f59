"""onnx's checker computes with a declared size of -1 as with any number (seen in 1.22 to 1.24).

It also compares what it infers with the declared outputs. So a model with such a declaration may
pass only while the inference is blind, and each patch is tried on the nodes that it reaches. One
trial at the end would be less code, but would have to take back the harmless rewrites too.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable

import onnx
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._emit.builder import Draft
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.inference import InferenceFault, infer_node, is_made_up
from onnx_reshape_rules._ops.creation import listed_tensor
from onnx_reshape_rules._ops.facts import Fact

_REASON = "a size is negative or false, and onnx's checker"
_Seen = tuple[onnx.TypeProto, ir.TensorProtocol | None]
"""What the checker knows of a value: its type, and its contents if it is a constant."""


class Rehearsal:
    def __init__(self, analysis: Analysis) -> None:
        self._model, self._graph = analysis.model, analysis.model.graph
        self._seen: ChainMap[ir.Value, _Seen] = ChainMap()
        self._is_needed = bool(analysis.failures) or _has_false_declaration(analysis)
        # Once one inner annotation is stale, they all go before the first rewrite.
        self._is_annotated = self._is_needed and set(analysis.stale_values) <= {
            *self._graph.outputs
        }
        try:
            for node in self._graph if self._is_needed else ():
                if node not in analysis.dead:
                    self._infer(node)
        except InferenceFault:
            self._is_needed = False  # the original does not pass either

    def require_passing(self, node: ir.Node, patch: Patch) -> None:
        if not self._is_needed:
            return
        if node.graph is not self._graph:
            raise Declined(f"{_REASON} could trip over it after a rewrite in a body")
        self._seen = self._seen.new_child()
        try:
            self._rehearse(patch)
            self._seen.maps[1].update(self._seen.maps[0])
        except InferenceFault:
            raise Declined(f"{_REASON} would trip over it") from None
        finally:
            self._seen = self._seen.parents

    def _rehearse(self, patch: Patch) -> None:
        for node in (*(patch.hoists or ()), *patch.drafts):
            self._infer(node)
        pending: dict[ir.Node, None] = {}
        for old, new in patch.replacements.items():
            is_changed, tensor = self._infer(Draft("Identity", [new], (), [old])), self._of(new)[1]
            self._seen[old] = self._seen[old][0], tensor
            if new.graph is None:  # a new value takes over the old one's declaration
                self._seen[new] = self._seen[old]
            if is_changed or tensor is not None:
                pending |= self._readers([old])
        changed: set[ir.Value] = set()
        while pending:
            del pending[node := next(iter(pending))]
            if patch.replacements.keys().isdisjoint(node.outputs):
                changed.update(outputs := self._infer(node))
                pending |= self._readers(outputs)
        if not changed.isdisjoint(patch.existing_values()):  # one new node leads to another
            self._rehearse(patch)

    def _readers(self, values: Iterable[ir.Value]) -> dict[ir.Node, None]:
        users = [user for value in values for user in value.consumers()]
        if any(user.graph is not self._graph for user in users):
            users += [node for node in self._graph if graphs.subgraphs(node)]
        return {user: None for user in users if user.graph is self._graph}

    def _infer(self, node: ir.Node | Draft) -> list[ir.Value]:
        """Returns the outputs whose type changed. Raises `InferenceFault`."""
        attrs = list(node.attributes if isinstance(node, Draft) else node.attributes.values())
        for attr in attrs if node.op_type == "Constant" else ():
            held = attr.value if attr.name == "value" else listed_tensor(attr.name, attr.value)
            if held is not None:
                self._seen[node.outputs[0]] = _of_tensor(held)
                return []
        given = dict.fromkeys(filter(None, node.inputs))
        if bodies := isinstance(node, ir.Node) and graphs.subgraphs(node):
            inner = {graph for _, body in bodies for graph in graphs.nested_graphs(body)}
            given = dict.fromkeys(v for v in graphs.read_by(node) if v.graph not in inner)
        names = {v: v.name or f"new value {i}" for i, v in enumerate((*given, *node.outputs))}
        proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain)
        proto.input.extend(names[value] if value else "" for value in node.inputs)
        proto.output.extend("" if value.name == "" else names[value] for value in node.outputs)
        proto.attribute.extend(map(ir.serde.serialize_attribute, attrs))
        small = (
            onnx.numpy_helper.from_array(tensor.numpy(), names[value])
            for value in given
            if (tensor := self._of(value)[1]) is not None
            and Fact.of_tensor(tensor).elements is not None
        )
        declared = (self._declared(v, names[v]) for v in node.outputs if v.type is not None)
        called = self._model.functions.values() if node.domain or bodies else ()
        types, opsets = {names[v]: self._of(v)[0] for v in given}, self._model.opset_imports
        functions = map(ir.serde.serialize_function, called)
        found, changed = infer_node(proto, opsets, types, small, declared, functions), []
        for value in node.outputs:
            type_ = found.get(names[value], onnx.TypeProto())
            for dim in type_.tensor_type.shape.dim:
                if is_made_up(dim.dim_param):
                    dim.ClearField("dim_param")
            if value not in self._seen or self._seen[value][0] != type_:
                self._seen[value] = type_, None
                changed.append(value)
        return changed

    def _of(self, value: ir.Value) -> _Seen:
        if value not in self._seen:
            if (producer := value.producer()) is not None:
                self._infer(producer)
            elif value.const_value is not None and not value.is_graph_input():
                self._seen[value] = _of_tensor(value.const_value)
            else:
                self._seen[value] = ir.serde.serialize_value(value).type, value.const_value
        return self._seen[value]

    def _declared(self, value: ir.Value, name: str) -> onnx.ValueInfoProto:
        type_ = ir.serde.serialize_value(value).type
        if type_.HasField("tensor_type") and value not in self._graph.outputs:
            dims = declared_dims(value) if self._is_annotated else None
            type_ = onnx.helper.make_tensor_type_proto(type_.tensor_type.elem_type, dims)
        return onnx.ValueInfoProto(name=name, type=type_)


def _of_tensor(tensor: ir.TensorProtocol) -> _Seen:
    return onnx.helper.make_tensor_type_proto(tensor.dtype, tensor.shape.numpy()), tensor


def _has_false_declaration(analysis: Analysis) -> bool:
    graph = analysis.model.graph
    for value in (*graph.inputs, *graph.outputs):
        if any(isinstance(dim, int) and dim < 0 for dim in value.shape or ()):
            return True
    for value in graph.outputs:
        declared, dims = declared_dims(value), analysis.fact(value).dims
        if declared is not None and dims is not None:
            numbers = [pair for pair in zip(declared, dims) if set(map(type, pair)) == {int}]
            if len(declared) != len(dims) or any(said != size for said, size in numbers):
                return True
    return False
