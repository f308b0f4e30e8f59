"""Slice and the Gather family."""

from __future__ import annotations

import numpy as np

from onnx_reshape_rules._dims.arithmetic import ceil_divide, is_less, minimum, relu
from onnx_reshape_rules._dims.poly import Dim, Dims, static
from onnx_reshape_rules._dims.solver import Impossible, Solver
from onnx_reshape_rules._ops.call import Call, NotKnown, Transfer, normalized
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.tracking import rearranged


def _is_endless(bound: Dim) -> bool:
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
    if step == -1 and start == -1 and _is_endless(end) and solver.upper(end) < 0:
        return size
    return solver.opaque("slice", size, start, end, step)


def _clamped(solver: Solver, bound: Dim, size: Dim) -> Dim | None:
    if solver.lower(bound) >= 0:
        return size if _is_endless(bound) else minimum(solver, bound, size)
    if solver.upper(bound) < 0:
        return 0 if _is_endless(bound) else relu(solver, size + bound)
    if solver.spells_corners:
        return minimum(solver, relu(solver, bound + size * is_less(solver, bound, 0)), size)
    return None


def gather(call: Call) -> Fact:
    data, indices = call.dims(0), call.dims(1)
    axis = normalized(call.attr("axis", 0), len(data))
    dims: Dims = (*data[:axis], *indices, *data[axis + 1 :])
    elements = call.fact(0).elements
    picks = None if elements is None else static(call.elements(1))
    if elements is None or picks is None:
        return Fact(dims)
    size = data[axis]
    assert isinstance(size, int)
    if any(not -size <= pick < size for pick in picks):
        raise Impossible("an index is out of range")
    if len(data) == 1:
        return Fact(dims, tuple(elements[pick] for pick in picks), call.fact(0).dtype)
    return rearranged(call, dims, lambda array: array.take(np.array(picks, np.intp), axis))


def gather_elements(call: Call) -> Fact:
    return Fact(call.dims(1))


def gather_nd(call: Call) -> Fact:
    data, indices = call.dims(0), call.dims(1)
    depth = indices[-1]
    if not isinstance(depth, int):
        raise NotKnown
    return Fact((*indices[:-1], *data[call.attr("batch_dims", 0) + depth :]))


TRANSFERS: dict[str, Transfer] = {
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "Slice": slice_,
}
