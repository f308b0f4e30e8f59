"""Keeping a static batch size out of new nodes, because users make it dynamic later."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.batch import BATCH_NAME, static_batch, with_static_batch_freed
from onnx_reshape_rules._analysis.view import VIEW_OPS, View
from onnx_reshape_rules._dims.poly import Dim, Dims, Poly, product, static
from onnx_reshape_rules._dims.reshape import reshaped_dims
from onnx_reshape_rules._dims.solver import Impossible, Solver
from onnx_reshape_rules._dims.unknowns import UNEXPLAINED
from onnx_reshape_rules._layouts.layout import permuted
from onnx_reshape_rules._layouts.steps import Step, step_of
from onnx_reshape_rules._layouts.unit_axes import unit_axes_step
from onnx_reshape_rules._model.graphs import READS_SHAPES_ONLY
from onnx_reshape_rules._ops import COMPUTES_ELEMENTS
from onnx_reshape_rules._ops.call import NotKnown
from onnx_reshape_rules._ops.views import flattened, squeezed, unsqueezed

_MAX_ARITHMETIC_DEPTH = 12
_PASSES_SIZES = frozenset({*COMPUTES_ELEMENTS, *VIEW_OPS}) - {*READS_SHAPES_ONLY}


def bakes_batch(plan: Sequence[Step], batch_axes: Collection[int]) -> bool:
    """Whether a plan fixes the size of any of these axes of its result."""
    for step in reversed(plan):
        entries = step.entries or ()
        if not batch_axes or step.op_type == "Flatten":
            return False
        if step.op_type == "Reshape":
            return any(entry > 0 for axis, entry in enumerate(entries) if axis in batch_axes)
        if step.op_type == "Squeeze":
            if 0 in entries and step.result and step.result[0] != 1 and 0 in batch_axes:
                return True  # the batch of 1 was to merge with the dim that now leads
            kept = [axis for axis in range(len(step.source or ())) if axis not in entries]
            batch_axes = [old for new, old in enumerate(kept) if new in batch_axes]
        else:
            kept = [axis for axis in range(len(step.result or ())) if axis not in entries]
            batch_axes = [old for old, new in enumerate(kept) if new in batch_axes]
    return False


def steps_at_any_batch(solver: Solver, steps: Sequence[Step]) -> tuple[Solver, list[Step]]:
    """Steps with constant entries, replayed as if their static dim 0 were any positive size.

    The real size is one of those, so nodes that fit these dims fit the real ones. Where the steps
    themselves fix the size, they are returned as they are.
    """
    source, real = steps[0].source, (solver, list(steps))
    if not source or not isinstance(source[0], int) or source[0] == 0:
        return real
    supposed = solver.fork()
    # The key keeps it apart from a dim of the model that has this name.
    shapes: list[Dims] = [(supposed.input("batch", BATCH_NAME, low=1), *source[1:])]
    try:
        for step in steps:
            shapes.append(_through(supposed, step, shapes[-1]))
    except (Impossible, NotKnown):
        return real
    shapes = [supposed.resolve_all(dims) for dims in shapes]
    if len({product(dims) for dims in shapes}) > 1:
        return real
    ends = zip(steps, shapes, shapes[1:])
    return supposed, [step._replace(source=a, result=b) for step, a, b in ends]


class ShapeChange(NamedTuple):
    """A change of shape, in the dims of one solver."""

    solver: Solver
    source: Dims | None
    result: Dims | None

    def moves(self, axis: int) -> bool:
        """Whether a dim of the result is dynamic."""
        return self.result is None or isinstance(self.result[axis], Poly)


def without_batch_size(analysis: Analysis, solver: Solver, chain: Sequence[View]) -> ShapeChange:
    """The chain's input and output dims at any batch size, or the real ones if it fixes that."""
    real = ShapeChange(solver, chain[0].source, chain[-1].result)
    if any(view.computed for view in chain):
        return _in_the_model(analysis, chain, real) or real
    solver, steps = steps_at_any_batch(solver, [step_of(view) for view in chain])
    return ShapeChange(solver, steps[0].source, steps[-1].result)


def batch_free_unit_axes(free: ShapeChange, source: Dims, result: Dims) -> list[Step] | None:
    """The Squeeze or Unsqueeze from `source` to `result` that does not count on a batch of 1."""
    plan = unit_axes_step(free.source or source, free.result or result)
    return plan and [Step(plan[0].op_type, plan[0].entries, source, result)]


def has_unpinned_static_batch(analysis: Analysis) -> bool:
    return analysis.derived(static_batch) is not None


def carries_batch_to_a_target(analysis: Analysis, value: ir.Value) -> bool:
    """Whether a vector of sizes is constant only for a static batch, and a target is made of it."""
    if not has_unpinned_static_batch(analysis) or not _reaches_a_target(value):
        return False
    freed = analysis.derived(with_static_batch_freed)
    elements = None if freed is None else freed.current_fact(value).elements
    return elements is not None and static(elements) is None


def _reaches_a_target(value: ir.Value, depth: int = _MAX_ARITHMETIC_DEPTH) -> bool:
    level = {value}
    for _ in range(depth):
        uses = [use for value in level for use in value.uses()]
        if any(user.op_type == "Reshape" and index == 1 for user, index in uses):
            return True
        level = {out for user, _ in uses if user.op_type in _PASSES_SIZES for out in user.outputs}
    return False


def _in_the_model(
    analysis: Analysis, chain: Sequence[View], real: ShapeChange
) -> ShapeChange | None:
    """A computed target may read the batch from any tensor, so only the whole model can tell."""
    freed = analysis.derived(with_static_batch_freed)
    call = None if freed is None else freed.call(chain[-1].node)
    if freed is None or call is None or call.node in freed.failures or real.result is None:
        return None
    source, result = (freed.current_fact(v).dims for v in (chain[0].data, call.node.outputs[0]))
    if result is None or len(result) != len(real.result):
        return None
    solver = call.solver
    result = solver.resolve_all(result)
    if not any(
        isinstance(dim, Poly)
        and not solver.origin([dim]) & UNEXPLAINED
        and len(dim.unknowns) > (len(size.unknowns) if isinstance(size, Poly) else 0)
        for dim, size in zip(result, real.result)
    ):
        return None
    return ShapeChange(solver, source and solver.resolve_all(source), result)


def _through(solver: Solver, step: Step, dims: Dims) -> Dims:
    op_type, entries = step.op_type, step.entries
    if op_type == "Identity":
        return dims
    if not entries:
        raise NotKnown
    if op_type == "Reshape":
        return reshaped_dims(solver, dims, entries, step.allowzero, _give_up)
    if op_type == "Flatten":
        return flattened(dims, entries[0])
    if op_type == "Transpose":
        return permuted(dims, entries)
    return squeezed(solver, dims, entries) if op_type == "Squeeze" else unsqueezed(dims, entries)


def _give_up(axis: int) -> Dim:
    raise NotKnown
