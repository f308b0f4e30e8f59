"""Slice, and the Gather and Scatter families."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dim
from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.indexing import slice_bounds
from onnx_reshape_rules._ops.roles.lanes import (
    Describe,
    Moves,
    Restated,
    Roles,
    aligned,
    lane,
    present,
)


def slice_(call: Call) -> Roles:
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


def gather(call: Call) -> Roles:
    """In the output, the axes of the indices stand in the place of the gathered one."""
    rank, picks = len(call.dims(0)), len(call.dims(1))
    axis = normalized(call.attr("axis", 0), rank)
    lanes = (
        *(lane(call, {0: a}, a) for a in range(axis)),
        lane(call, {0: axis}, None, along=True),
        *(lane(call, {1: a}, axis + a) for a in range(picks)),
        *(lane(call, {0: a}, a - 1 + picks) for a in range(axis + 1, rank)),
    )
    openings = (lane(call, {0: 0}, 0), lane(call, {1: 0}, axis))
    return Roles(lanes, (0, 1), lambda moves, _: Restated({"axis": moves[axis]}), openings=openings)


def gather_nd(call: Call) -> Roles:
    """The output has the shared axes, then those of the indices, then the rest of the data's."""
    rank, (*picks, depth) = len(call.dims(0)), call.dims(1) or (None,)
    shared = call.attr("batch_dims", 0)
    if not isinstance(depth, int) or not 0 < depth <= rank - shared:
        raise NotKnown
    rest = shared + depth
    first = (
        *(lane(call, {0: a, 1: a}, a) for a in range(shared)),
        *(lane(call, {0: a}, None, along=True) for a in range(shared, rest)),
    )
    coordinates = lane(call, {1: len(picks)}, None, along=True)
    lanes = (
        *first,
        *(lane(call, {1: a}, a) for a in range(shared, len(picks))),
        coordinates,
        *(lane(call, {0: a}, a - rest + len(picks)) for a in range(rest, rank)),
    )

    def restate(moves: Moves, rank: int) -> Restated:
        return Restated({"batch_dims": moves[shared] or None})

    openings = (
        *([lane(call, {0: 0, 1: 0}, 0)] if call.opset >= 12 else []),
        lane(call, {1: shared}, shared),
        lane(call, {0: rest}, len(picks)),
    )
    return Roles(lanes, (0, 1), restate, first=first, last=(coordinates,), openings=openings)


def scatter_nd(call: Call) -> Roles:
    """The updates have the axes of the indices, then the rest of the data's."""
    rank, (*picks, depth) = len(call.dims(0)), call.dims(1) or (None,)
    if not isinstance(depth, int) or not 0 < depth <= rank:
        raise NotKnown
    first = (
        *(lane(call, {0: a}, a, along=True) for a in range(depth)),
        *(lane(call, {1: a, 2: a}, None, along=True) for a in range(len(picks))),
    )
    coordinates = lane(call, {1: len(picks)}, None, along=True)
    rest = [lane(call, {0: a, 2: a - depth + len(picks)}, a) for a in range(depth, rank + 1)]
    lanes = (*first, coordinates, *rest[:-1])
    return Roles(lanes, (0, 1, 2), first=first, last=(coordinates,), openings=(rest[0],))


def by_elements(call: Call) -> Roles:
    """Indices that are shorter than the data on some axis use only its beginning."""
    data, indices = call.dims(0), call.dims(1)
    axis = normalized(call.attr("axis", 0), len(data))
    along = {axis, *(a for a, (size, used) in enumerate(zip(data, indices)) if size != used)}
    lanes = aligned(call, present(call), along)
    return Roles(lanes, present(call), lambda moves, _: Restated({"axis": moves[axis]}))


TABLE: dict[str, Describe] = {
    **dict.fromkeys(("GatherElements", "Scatter", "ScatterElements"), by_elements),
    "Gather": gather,
    "GatherND": gather_nd,
    "ScatterND": scatter_nd,
    "Slice": slice_,
}
