"""The Gather and Scatter families."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.conditions import Condition, at_least, condition, equal
from onnx_reshape_rules._dims.poly import Dims, static
from onnx_reshape_rules._dims.solver import Impossible
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized, replaced
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.elementwise import same_shape
from onnx_reshape_rules._ops.extremes import extremes, is_given
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.op import NoRoles, Op, each, not_stated
from onnx_reshape_rules._ops.roles import (
    Moves,
    Restated,
    Roles,
    aligned,
    first_axis_of,
    lane,
    present,
)
from onnx_reshape_rules._ops.tracking import rearranged
from onnx_reshape_rules._ops.types import FIRST, like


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


def gather_roles(call: Call) -> Roles:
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


def _in_range(call: Call, axis: int, column: int | None = None) -> Iterator[Condition]:
    """Indices that are constant, or counted from sizes, must lie within their axis."""
    if not is_given(call, 1):
        if (found := extremes(call, 1, column)) is None:
            raise NotKnown
        size, reason = call.dims()[axis], "its indices must be below the size that they pick from"
        for within in (at_least(found.least, -size), at_least(size - 1, found.most)):
            fits = condition(reason, within, about=(found.most, size))
            yield fits.unless_empty((*call.dims(1), *call.output_dims()))


def gather_needs(call: Call) -> Iterable[Condition]:
    return _in_range(call, normalized(call.attr("axis", 0), len(call.dims())))


def gather_block_quantized(call: Call) -> Fact:
    data, dtype = call.dims(), call.fact().dtype
    if dtype is None:
        raise NotKnown
    if dtype == ir.DataType.UINT8:  # a byte holds several values of the last axis
        data = replaced(data, len(data) - 1, data[-1] * (8 // call.attr("bits", 4)))
    axis = normalized(call.attr("gather_axis", 0), len(data))
    return Fact((*data[:axis], *call.dims(1), *data[axis + 1 :]))


def gather_nd(call: Call) -> Fact:
    data, indices = call.dims(0), call.dims(1)
    depth = indices[-1]
    if not isinstance(depth, int):
        raise NotKnown
    return Fact((*indices[:-1], *data[call.attr("batch_dims", 0) + depth :]))


def gather_nd_roles(call: Call) -> Roles:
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


def coordinates_needs(call: Call) -> Iterator[Condition]:
    """For GatherND and ScatterND, whose indices hold one coordinate for each leading axis."""
    shared, depth = call.attr("batch_dims", 0), call.dims(1)[-1]
    if not isinstance(depth, int):
        raise NotKnown
    for column in range(depth):
        yield from _in_range(call, shared + column, column)


def scatter_nd_roles(call: Call) -> Roles:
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


def scatter_nd_needs(call: Call) -> Iterator[Condition]:
    *picks, depth = call.dims(1)
    if not isinstance(depth, int):
        raise NotKnown
    for size, wanted in zip(call.dims(2), (*picks, *call.dims()[depth:])):
        yield condition("its updates must fit the places that it writes", equal(size, wanted))
    yield from coordinates_needs(call)


def gather_elements(call: Call) -> Fact:
    return Fact(call.dims(1))


def by_elements_roles(call: Call) -> Roles:
    """Indices that are shorter than the data on some axis use only its beginning."""
    data, indices = call.dims(0), call.dims(1)
    axis = normalized(call.attr("axis", 0), len(data))
    along = {axis, *(a for a, (size, used) in enumerate(zip(data, indices)) if size != used)}
    given = present(call)
    lanes = aligned(call, given, along)
    return Roles(lanes, given, lambda moves, _: Restated({"axis": moves[axis]}), any_size=given[1:])


def by_elements_needs(call: Call) -> Iterator[Condition]:
    data, indices = call.dims(0), call.dims(1)
    for axis, (size, used) in enumerate(zip(data, indices)):
        if axis != normalized(call.attr("axis", 0), len(data)):
            yield condition("its indices must be no larger than its data", at_least(size, used))
        if call.has(2):
            yield condition("it needs an update for each index", equal(call.dims(2)[axis], used))
    yield from gather_needs(call)


_GATHER_ND = Op(
    gather_nd, gather_nd_roles, needs=coordinates_needs, effect=Effect.PICKS, any_order=True
)

OPS = {
    "Gather": Op(
        gather, gather_roles, needs=gather_needs, effect=Effect.PICKS, any_order=True, computes=True
    ),
    "GatherElements": Op(
        gather_elements, by_elements_roles, needs=by_elements_needs, effect=Effect.PICKS
    ),
    "GatherND": _GATHER_ND,
    **each("Scatter ScatterElements", Op(same_shape, by_elements_roles, needs=by_elements_needs)),
    "ScatterND": Op(same_shape, scatter_nd_roles, needs=scatter_nd_needs),
    "TensorScatter": Op(same_shape, first_axis_of(0, 1, 2), needs=not_stated),
    "com.microsoft.GatherBlockQuantized": Op(
        gather_block_quantized, NoRoles.UNTESTED, (like(2),), not_stated
    ),
    "com.microsoft.GatherND": replace(_GATHER_ND, roles=NoRoles.UNTESTED, types=(FIRST,)),
}
