"""Slice."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.arithmetic import ceil_divide, is_less, minimum, relu
from onnx_reshape_rules._dims.poly import Dim, static
from onnx_reshape_rules._dims.solver import Impossible, Solver
from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.op import Op
from onnx_reshape_rules._ops.roles import Moves, Restated, Roles, aligned
from onnx_reshape_rules._ops.tracking import rearranged


def is_endless(bound: Dim) -> bool:
    """Whether a bound is an exporter's way to say "all the way"."""
    return isinstance(bound, int) and (abs(bound) >= 2**62 or abs(bound) in (2**31 - 1, 2**31))


def runs_to_the_front(end: Dim, step: Dim) -> bool:
    """Whether onnxruntime does, where the spec takes nothing."""
    return isinstance(step, int) and step < 0 and end in (2**31 - 1, 2**63 - 1)


def slice_bounds(call: Call) -> list[tuple[int, Dim, Dim, Dim]]:
    """The axis, start, end and step of each sliced axis."""
    if call.opset < 10:
        starts, ends = call.attr("starts"), call.attr("ends")
    else:
        starts, ends = call.vector(1), call.vector(2)
    axes = call.axes(3) or range(len(starts))
    steps = call.vector(4) if call.has(4) else (1,) * len(starts)
    axes = [normalized(axis, len(call.dims())) for axis in axes]
    if len(set(axes)) != len(axes) or 0 in steps:
        raise Impossible("an axis is repeated, or a step is 0")
    return list(zip(axes, starts, ends, steps, strict=True))


def slice_(call: Call) -> Fact:
    dims = list(call.dims())
    try:
        bounds = slice_bounds(call)
    except NotKnown:
        return Fact(call.fresh_dims(len(dims)))
    taken: dict[int, range] = {}
    for axis, start, end, step in bounds:
        if (numbers := static((dims[axis], start, end, step))) is None:
            dims[axis] = _slice_length(call.solver, dims[axis], start, end, step)
        elif runs_to_the_front(end, step):
            dims[axis] = call.fresh(axis)
        else:
            taken[axis] = slice_indices(*numbers)
            dims[axis] = len(taken[axis])
    if len(taken) < len(bounds):
        return Fact(tuple(dims))

    def take(array: np.ndarray) -> np.ndarray:
        for axis, indices in taken.items():
            array = array.take(np.array(indices, np.intp), axis)
        return array

    return rearranged(call, tuple(dims), take)


def slice_indices(size: int, start: int, end: int, step: int) -> range:
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def _slice_length(solver: Solver, size: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    if isinstance(step, int) and 0 < step < 2**31:
        first, last = _clamped(solver, start, size), _clamped(solver, end, size)
        if first is not None and last is not None:
            return ceil_divide(solver, relu(solver, last - first), step)
    if step == -1 and start == -1 and is_endless(end) and solver.upper(end) < 0:
        return size
    return solver.opaque("slice", size, start, end, step)


def _clamped(solver: Solver, bound: Dim, size: Dim) -> Dim | None:
    if solver.lower(bound) >= 0:
        return size if is_endless(bound) else minimum(solver, bound, size)
    if solver.upper(bound) < 0:
        return 0 if is_endless(bound) else relu(solver, size + bound)
    if solver.spells_corners:
        return minimum(solver, relu(solver, bound + size * is_less(solver, bound, 0)), size)
    return None


def slice_roles(call: Call) -> Roles:
    """An axis that is listed, but taken whole, is a batch."""
    dims, listed = call.dims(), slice_bounds(call)

    def is_whole(axis: int, start: Dim, end: Dim, step: Dim) -> bool:
        reaches_end = end == INT64_MAX or call.solver.lower(end - dims[axis]) >= 0
        return start == 0 and step == 1 and reaches_end

    cuts = [bounds for bounds in listed if not is_whole(*bounds)]

    def restate(moves: Moves, rank: int) -> Restated:
        moved = [(moves[axis], *rest) for axis, *rest in cuts] or [(0, 0, INT64_MAX, 1)]
        axes, starts, ends, steps = zip(*moved, strict=True)
        if call.opset < 10:
            return Restated({"starts": starts, "ends": ends, "axes": axes})
        # All four inputs must have one type, and new ones are int64.
        if len(cuts) == len(listed) and call.fact(1).dtype == ir.DataType.INT64:
            return Restated(inputs={3: axes})
        return Restated(inputs={1: starts, 2: ends, 3: axes, 4: steps})

    lanes = aligned(call, (0,), {axis for axis, *_ in cuts})
    return Roles(lanes, restate=restate, holds_sizes=len(cuts) < len(listed))


OPS = {
    "Slice": Op(
        slice_,
        slice_roles,
        sizes=(1, 2, "starts", "ends"),
        axes=3,
        scales=(4,),
        effect=Effect.PICKS,
        any_order=True,
        computes=True,
    )
}
