"""A node that only changes a tensor's shape, with all that is known about it."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._model.graphs import is_overridable
from onnx_reshape_rules._shapes.call import Call, NotKnown
from onnx_reshape_rules._shapes.facts import UNKNOWN
from onnx_reshape_rules._shapes.ops.views import allowzero_of
from onnx_reshape_rules._shapes.poly import Dims, static

VIEW_OPS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")


@dataclass(frozen=True, slots=True)
class View:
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
    needed = 2 if node.op_type == "Reshape" else 1
    if node.domain or node.op_type not in VIEW_OPS or not all(map(call.has, range(needed))):
        return None
    data, result = node.inputs[0], call.scope.facts.get(node.outputs[0], UNKNOWN).dims
    assert data is not None
    if result is not None:
        result = call.solver.resolve_all(result)
    if node.op_type != "Reshape":
        return View(node, data, call.maybe_dims(), result, _entries(call))
    computed = not is_constant(node.inputs[1], model)
    return View(node, data, call.maybe_dims(), result, _entries(call), computed, allowzero_of(call))


def _entries(call: Call) -> Dims | None:
    try:
        if call.node.op_type == "Reshape":
            return call.vector(1)
        axes = [call.attr("axis", 1)] if call.node.op_type == "Flatten" else call.axes()
    except NotKnown:
        return None
    return None if axes is None else tuple(axes)


def is_constant(value: ir.Value | None, model: ir.Model) -> bool:
    if value is None:
        return False
    producer = value.producer()
    if producer is None:
        return value.is_initializer() and not is_overridable(value, model)
    return producer.op_type == "Constant" and not producer.domain
