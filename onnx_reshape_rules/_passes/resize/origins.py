"""What went into each value: positions along an axis, or a sum along it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from onnx_reshape_rules._model.graphs import READS_SHAPES_ONLY, qualified_op
from onnx_reshape_rules._ops import ops_that
from onnx_reshape_rules._ops.effects import COPYING, PASSING, PRODUCTS, Effect
from onnx_reshape_rules._ops.roles import Role
from onnx_reshape_rules._passes.resize.axes import Axis, areas, merged
from onnx_reshape_rules._passes.resize.walk import Visit, Walk

_ALONG = (*PRODUCTS, Effect.SUMS, Effect.SURVEYS)
_PASSING = ops_that(*PASSING)
_FORGETTING = ops_that(Effect.CONVOLVES) | {"Cos", "Sin", *READS_SHAPES_ONLY}
"""The scale of their result says nothing of the scale of their input."""


class Origins:
    """`counts` has the axes along which a constant counts, by its reader and input."""

    def __init__(self, walk: Walk, counts: Mapping[tuple[ir.Node, int | None], Sequence[Axis]]):
        self._walk, self._counts = walk, counts
        self._visits = {visit.node: visit for visit in walk.visits}
        self.positions: dict[ir.Node, dict[Axis, None]] = defaultdict(dict)
        """The axes whose positions went into a node's result."""
        self.sums: dict[ir.Node, dict[Axis, None]] = defaultdict(dict)
        """The axes that were summed, searched or normalised along on the way to it."""
        for visit in walk.visits:
            if qualified_op(visit.node) not in _FORGETTING:
                self._spread(visit)

    def _spread(self, visit: Visit) -> None:
        node, op = visit.node, visit.node.op_type
        positions, sums = self.positions[node], self.sums[node]
        for index, value in enumerate(node.inputs):
            # Indices and conditions only choose among values, whose scale stays what it is.
            is_index = index == 1 and op.startswith(("Gather", "Scatter"))
            if value and not is_index and visit.old.fact(index).dtype != ir.DataType.BOOL:
                positions.update(dict.fromkeys(self._counts.get((node, index), ())))
                if producer := value.producer():
                    positions.update(self.positions[producer])
                    sums.update(self.sums[producer])
        result = self._walk.changing(node.outputs[0])
        if op == "Range":
            positions.update(dict.fromkeys(result))
        elif visit.old.effect in _ALONG or not (result or visit.old.effect in COPYING):
            # Any op that loses an axis may have summed along it, as a pool over the map does.
            along = self._along(visit)
            if merged(along).changes:
                # A Gram matrix is divided by all elements of its operand.
                whole = visit.axes() if visit.inputs[0] else ()
                found = (*along, *areas(along), merged(whole), merged(whole[1:]))
                sums.update((axis, None) for axis in found if axis.changes)
        elif op == "QuantizeLinear" and any(map(self._may_grow, positions)):
            visit.doubt("its range was measured on positions, which may outgrow it")
            positions.clear()

    def _may_grow(self, axis: Axis) -> bool:
        size = self._walk.sizes.final(axis).size
        return not (isinstance(size, int) and size <= axis.length)

    def _along(self, visit: Visit) -> list[Axis]:
        if visit.roles is None:
            return [axis for i, axes in enumerate(visit.inputs) if axes for axis in visit.axes(i)]
        return [
            axis
            for lane in visit.roles.lanes
            if lane.role is Role.ALONG and (lane.inputs[0] is not None or lane.outputs[0] is None)
            for axis in visit.on_lane(lane)[:1]
        ]

    def _sources(self, visit: Visit) -> Iterator[Visit]:
        """The nodes that compute its inputs, behind any that only pass them on."""
        for value in visit.node.inputs:
            while value and (node := value.producer()) and qualified_op(node) in _PASSING:
                value = node.inputs[0]
            if value and (node := value.producer()) in self._visits and node:
                yield self._visits[node]

    def summed(self, visit: Visit) -> Axis | None:
        """How many elements were added up, if a node reads a sum."""
        sums = (source for source in self._sources(visit) if source.old.effect is Effect.SUMS)
        return next((merged(self._along(source)) for source in sums), None)

    def head_sizes(self, visit: Visit) -> Iterator[int]:
        """The inner size of each product of two activations that is next to a node."""
        near, pending = [visit, *self._sources(visit)], [visit.node]
        while pending:
            users = [user for value in pending.pop().outputs for user in value.consumers()]
            pending += (user for user in users if qualified_op(user) in _PASSING)
            near += (self._visits[user] for user in users if user in self._visits)
        for other in near:
            is_product = other.old.effect in PRODUCTS
            operands = [v for v in other.node.inputs if v and v not in self._walk.constants]
            inner = (
                other.axes()[-1].size if is_product and operands[1:] and other.inputs[0] else None
            )
            if isinstance(inner, int):
                yield inner
