"""A node that only changes a tensor's shape, with all that is known about it."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._dims.poly import Dims, static
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.facts import UNKNOWN
from onnx_reshape_rules._ops.views import allowzero_of

VIEW_OPS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")


class View(NamedTuple):
    node: ir.Node
    data: ir.Value
    source: Dims | None
    result: Dims | None
    entries: Dims | None = None
    """A Reshape's target as far as it is known, or the axes, or a Flatten's axis."""
    computed: bool = False
    """Whether a Reshape's target is anything but a constant."""
    allowzero: bool | None = False
    """None where a function's attribute decides, or it is neither 0 nor 1."""

    @property
    def constant_entries(self) -> tuple[int, ...] | None:
        return None if self.computed else static(self.entries)

    @property
    def nonzero_axes(self) -> frozenset[int]:
        """Output axes that are not 0 whenever the node runs: those beside its own -1."""
        if self.node.op_type != "Reshape" or self.allowzero is not False:
            return frozenset()
        entries = self.entries or ()
        return frozenset(i for i, entry in enumerate(entries) if entry != -1 and -1 in entries)


def view_of(call: Call, model: ir.Model) -> View | None:
    node = call.node
    op_type, inputs = node.op_type, node.inputs
    if op_type not in VIEW_OPS or node.domain or not inputs or (data := inputs[0]) is None:
        return None
    source, result = call.maybe_dims(), call.scope.facts.get(node.outputs[0], UNKNOWN).dims
    result = result and call.solver.resolve_all(result)
    if op_type != "Reshape":
        return View(node, data, source, result, _entries(call, op_type))
    if not call.has(1):
        return None
    computed = not is_constant(inputs[1], model)
    return View(node, data, source, result, _entries(call, op_type), computed, allowzero_of(call))


def _entries(call: Call, op_type: str) -> Dims | None:
    try:
        if op_type == "Reshape":
            return call.vector(1)
        axes = [call.attr("axis", 1)] if op_type == "Flatten" else call.axes()
    except NotKnown:
        return None
    return None if axes is None else tuple(axes)
