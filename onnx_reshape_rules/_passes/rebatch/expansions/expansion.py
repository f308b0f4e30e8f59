"""Drafting the nodes that replace one, and putting them in its place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._layouts.steps import Step
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import MIN_OPSET
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._passes.rebatch.contents import Contents

Outputs = Sequence[ir.Value] | None


@dataclass
class Expansion(Builder):
    """One node that samples reach, and the nodes that are to replace it."""

    call: Call
    batched: set[ir.Value]
    contents: Contents

    def __post_init__(self) -> None:
        super().__init__(self.call.opset)

    def input(self, index: int) -> ir.Value:
        value = self.call.node.inputs[index]
        assert value is not None
        return value

    def is_batched(self, index: int) -> bool:
        return self.call.has(index) and self.input(index) in self.batched

    def dtype(self, index: int = 0) -> ir.DataType:
        if (dtype := self.call.fact(index).dtype) is None:
            raise NotKnown
        return dtype

    def step(self, op_type: str, value: ir.Value, entries: Sequence[int]) -> ir.Value:
        return self.steps(value, [Step(op_type, tuple(entries), None, None)]) if entries else value

    def scaled(self, value: ir.Value, factor: float) -> ir.Value:
        if factor == 1:
            return value
        return self.node("Mul", value, self.constant(factor, (), self.dtype()))

    def reshaped(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        if 0 in shape:  # In a target, a 0 would copy a dim.
            raise NotKnown
        return self.step("Reshape", value, shape) if shape else self.node("Squeeze", value)

    def split(self, value: ir.Value, axis: int, sizes: Sequence[int]) -> Sequence[ir.Value]:
        if self.opset < 13:
            return self.outputs(len(sizes), "Split", value, axis=axis, split=list(sizes))
        return self.outputs(len(sizes), "Split", value, self.constant(sizes), axis=axis)

    def shape(self, value: ir.Value | None) -> tuple[int, ...] | None:
        """If it is static, and not empty."""
        shape = None if value is None else static(self.contents.analysis.fact(value).dims)
        return None if shape is None or 0 in shape else shape


def replace_nodes(
    model: ir.Model, planned: Sequence[tuple[Expansion, Sequence[ir.Value]]]
) -> list[ir.Node]:
    """Returns the last new node of each plan, which takes the old one's name."""
    names, successors = Names(graphs.all_graphs(model)), []
    # From the back, since a plan refers to the old outputs of the nodes before it.
    for at, outputs in reversed(planned):
        node = at.call.node
        nodes = [
            ir.Node(d.domain, d.op_type, d.inputs, d.attributes, outputs=d.outputs)
            for d in at.drafts
        ]
        for new in nodes:
            new.name = names.new_node(f"{graphs.label(node)}_{new.op_type}")
            for value in (value for value in new.outputs if value.name is None):
                value.name = names.new(f"{node.outputs[0].name}_{new.op_type.lower()}")
        nodes[-1].name, nodes[-1].doc_string = node.name, node.doc_string
        nodes[-1].metadata_props.update(node.metadata_props)
        assert node.graph is not None
        ir.convenience.replace_nodes_and_values(
            node.graph, node, [node], nodes, node.outputs, outputs
        )
        successors.append(nodes[-1])
    if planned and planned[0][0].opset < MIN_OPSET:  # A Constant held only floats.
        ir.passes.common.LiftConstantsToInitializersPass(size_limit=0)(model)
    return successors
