"""Drafting the nodes that replace one, and putting them in its place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.nodes import describe_like, nodes_of
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules.rules._general.fold_constants import Evaluated

Outputs = Sequence[ir.Value] | None
"""The new values for a node's outputs. None leaves the node as it is."""
_MAX_ELEMENTS = 2**26


class Contents(Evaluated):
    """The contents of tensors that depend on no input. Masks are large, and may be on disk."""

    def __init__(self, analysis: Analysis) -> None:
        super().__init__(analysis)
        self.analysis = analysis

    def stored(self, value: ir.Value) -> np.ndarray | None:
        tensor = value.const_value if is_constant(value, self.analysis.model) else None
        is_on_disk = isinstance(tensor, ir.ExternalTensor) and tensor.base_dir
        return tensor.numpy() if tensor is not None and is_on_disk else super().stored(value)

    def of(self, value: ir.Value) -> np.ndarray | None:
        return self.array(value, (_MAX_ELEMENTS, _MAX_ELEMENTS))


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

    def scaled(self, value: ir.Value, factor: float) -> ir.Value:
        if factor == 1:
            return value
        return self.node("Mul", value, self.constant(factor, (), self.dtype()))

    def reshaped(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        if 0 in shape:  # In a target, a 0 would copy a dim.
            raise NotKnown
        return self.step("Reshape", value, shape) if shape else self.node("Squeeze", value)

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
        node, nodes = at.call.node, nodes_of(at, names)
        for new in nodes[:-1]:
            new.name = names.new_node(f"{graphs.label(node)}_{new.op_type}")
        nodes[-1].name = node.name
        describe_like(node, nodes[-1])
        assert node.graph is not None
        ir.convenience.replace_nodes_and_values(
            node.graph, node, [node], nodes, node.outputs, outputs
        )
        successors.append(nodes[-1])
    return successors
