"""How onnxruntime's optimiser spreads an output's stale shape inward (seen in 1.23 to 1.32).

It drops Identities, and moves and cancels Transposes. So the node before those may come to give
the output, with its declared shape. It then merges that node with an equal one, whose readers see
the stale shape, or fuses it with the view before it into a Reshape to that shape.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.builder import Draft
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._runtimes.paths import MAY_BE_IDLE

VIEWS = ("Reshape", "Squeeze", "Unsqueeze")
MAY_GO = (*MAY_BE_IDLE, "Transpose")
_MAX_RUN = 32
_MAX_SHARED_ELEMENTS = 8
"""Equal constants up to this size count as one."""


def ends_in_two_views(value: ir.Value | None, patch: Patch | None = None) -> bool:
    """Whether two views would stand last before a value, once the patch is applied."""
    replacements, drafts = (patch.replacements, patch.drafts) if patch else ({}, ())
    makers = {value: draft for draft in drafts for value in draft.outputs}
    last: ir.Node | Draft | None = None
    for _ in range(_MAX_RUN):
        value = value and replacements.get(value, value)
        node = makers.get(value) or value.producer() if value else None
        if node is None or node.op_type not in (*VIEWS, *MAY_GO) or not node.inputs:
            break
        if node.op_type in VIEWS:
            if last is not None:
                return True
            last = node
        elif node.op_type == "Transpose" and last is not None and last.op_type == "Reshape":
            break  # no Transpose moves across a Reshape of dynamic sizes
        value = node.inputs[0]
    return False


class Spread:
    """Whether an output's shape could reach other values, even behind an Identity."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._kinds: dict[ir.Value, Hashable] = {}
        """Values of one kind may turn out to be equal."""
        self._numbers: dict[Hashable, int] = {}
        """A short name for each kind, which would otherwise nest as deep as the graph."""
        self._makers: Counter[Hashable] = Counter()
        """How many nodes make a value of each kind."""
        self._transposed: set[ir.Value] = set()
        """The values that a Transpose may be moved up to."""
        for node in analysis.model.graph:
            if (inputs := [*filter(None, node.inputs)]) and node not in analysis.dead:
                self._visit(node, inputs)

    def reaches_inward(self, output: ir.Value) -> bool:
        if ends_in_two_views(output) or self._makers[self._kinds.get(output)] > 1:
            return True
        if self._ends_in_a_call(output):  # its body is inlined, and may hold anything
            return True
        value, is_shared = output, bool(output.uses())
        while (node := value.producer()) and node.op_type in MAY_GO and node.inputs[0]:
            value = node.inputs[0]
            is_shared |= len(value.uses()) > 1
        return is_shared and output in self._transposed

    def _ends_in_a_call(self, value: ir.Value) -> bool:
        while (node := value.producer()) and node.op_type in (*VIEWS, *MAY_GO) and node.inputs[0]:
            value = node.inputs[0]
        return node is not None and node.op_identifier() in self._analysis.model.functions

    def _visit(self, node: ir.Node, inputs: list[ir.Value]) -> None:
        if node.op_type == "Transpose" or not self._transposed.isdisjoint(inputs):
            self._transposed.update(node.outputs)
        if node.op_type in MAY_GO:
            self._kinds[node.outputs[0]] = self._kinds.get(inputs[0], inputs[0])
            return
        # A Transpose that moves changes the axes in attributes and in a view's other inputs.
        is_view = node.op_type in VIEWS
        op_type = "Reshape" if is_view else node.op_type
        operands = tuple(map(self._operand, inputs[:1] if is_view else inputs))
        for index, value in enumerate(node.outputs):
            key = op_type, operands, index, len(self._analysis.current_fact(value).dims or ())
            self._kinds[value] = kind = self._numbers.setdefault(key, len(self._numbers))
            self._makers[kind] += 1

    def _operand(self, value: ir.Value) -> Hashable:
        fact = self._analysis.current_fact(value)
        if fact.elements is not None:
            return fact.elements
        shape = static(fact.dims) if is_constant(value, self._analysis.model) else None
        if shape is not None and math.prod(shape) <= _MAX_SHARED_ELEMENTS:
            return shape, fact.dtype
        return self._kinds.get(value, value)
