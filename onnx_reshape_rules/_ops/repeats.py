"""Ops that repeat, pad or mask a tensor, or trade its channels for space."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from onnx_reshape_rules._dims.arithmetic import broadcast_shapes, floor_divide
from onnx_reshape_rules._dims.conditions import Condition, at_least, condition, multiple_of
from onnx_reshape_rules._dims.poly import Dim, static
from onnx_reshape_rules._dims.solver import Impossible
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.elementwise import same_shape
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.needs import broadcastable
from onnx_reshape_rules._ops.op import Op
from onnx_reshape_rules._ops.roles import (
    Moves,
    Restated,
    Roles,
    aligned,
    first_axis_of,
    lane,
    last_axes,
    spread,
)
from onnx_reshape_rules._ops.tracking import rearranged, trackable
from onnx_reshape_rules._ops.types import FIRST


def expand(call: Call) -> Fact:
    sizes = call.vector(1)
    for size in sizes:
        call.solver.require_at_least(size, 0, "its shape must not be negative")
    dims = broadcast_shapes(call.solver, [call.dims(), sizes])
    return rearranged(call, dims, lambda array: np.broadcast_to(array, static(dims) or ()))


def expand_roles(call: Call) -> Roles:
    """It works along each axis that it may stretch."""
    dims, target = call.dims(), call.vector(1)
    rank = max(len(dims), len(target))
    lacking = rank - len(dims)
    stretched = {
        axis: size
        for axis, size in enumerate(target, rank - len(target))
        if axis < lacking or size not in (1, dims[axis - lacking])
    }
    lanes = tuple(
        lane(call, {0: axis - lacking} if axis >= lacking else {}, axis, axis in stretched)
        for axis in range(rank)
    )

    def restate(moves: Moves, rank: int) -> Restated:
        return Restated(inputs={1: spread(stretched, moves, rank, 1)})

    return Roles(lanes, restate=restate, holds_sizes=True)


def expand_needs(call: Call) -> Iterable[Condition]:
    return broadcastable(call.dims(), call.vector(1))


def tile(call: Call) -> Fact:
    repeats = call.vector(1)
    dims = tuple(dim * times for dim, times in zip(call.dims(), repeats, strict=True))
    counts = trackable(repeats)
    return Fact(dims) if counts is None else rearranged(call, dims, lambda a: np.tile(a, counts))


def tile_roles(call: Call) -> Roles:
    if call.opset < 6 or len(call.vector(1)) != len(call.dims()):
        raise NotKnown
    repeated = {axis: count for axis, count in enumerate(call.vector(1)) if count != 1}

    def restate(moves: Moves, rank: int) -> Restated:
        return Restated(inputs={1: spread(repeated, moves, rank, 1)})

    return Roles(aligned(call, (0,), repeated), restate=restate)


def pads_of(call: Call) -> list[tuple[int, Dim, Dim]]:
    """Each padded axis, with what is added before and after."""
    rank = len(call.dims())
    pads = call.vector(1) if call.opset >= 11 else call.attr("pads")
    axes = [normalized(axis, rank) for axis in call.ints(3)] if call.has(3) else range(rank)
    if len(pads) != 2 * len(axes):
        raise Impossible("it needs two pads for each axis")
    return list(zip(axes, pads[: len(axes)], pads[len(axes) :]))


def pad(call: Call) -> Fact:
    dims = list(call.dims())
    try:
        pads = pads_of(call)
    except NotKnown:
        return Fact(call.fresh_dims(len(dims)))
    for axis, before, after in pads:
        dims[axis] += before + after
    return Fact(tuple(dims))


def pad_roles(call: Call) -> Roles:
    padded = {axis: (before, after) for axis, before, after in pads_of(call) if before or after}

    def restate(moves: Moves, rank: int) -> Restated:
        before, after = zip(*spread(padded, moves, rank, (0, 0)), strict=True)
        if call.opset < 11:
            return Restated({"pads": before + after})
        return Restated(inputs={1: before + after} | ({3: (*range(rank),)} if call.has(3) else {}))

    return Roles(aligned(call, (0,), padded), restate=restate)


def pad_needs(call: Call) -> Iterator[Condition]:
    if call.attr("mode", "constant") == "reflect":
        reason = "it can mirror only as much as its input holds"
        for axis, *pads in pads_of(call):
            for added in pads:
                fits = at_least(call.dims()[axis], added + 1), at_least(0, added)
                yield condition(reason, *fits).unless_empty(call.dims())


def depth_to_space(call: Call) -> Fact:
    (batch, channels, height, width), block = call.dims(), call.attr("blocksize")
    return Fact(
        (batch, floor_divide(call.solver, channels, block**2), height * block, width * block)
    )


def depth_to_space_needs(call: Call) -> Iterator[Condition]:
    reason = "its channels must make whole blocks"
    yield condition(reason, multiple_of(call.dims()[1], call.attr("blocksize") ** 2))


def space_to_depth(call: Call) -> Fact:
    (batch, channels, *area), block = call.dims(), call.attr("blocksize")
    return Fact((batch, channels * block**2, *(floor_divide(call.solver, d, block) for d in area)))


def space_to_depth_needs(call: Call) -> Iterator[Condition]:
    for side in call.dims()[2:]:
        yield condition(
            "its sides must make whole blocks", multiple_of(side, call.attr("blocksize"))
        )


_TRIANGLE = functools.partial(last_axes, count=2)

OPS = {
    "DepthToSpace": Op(
        depth_to_space, first_axis_of(0), needs=depth_to_space_needs, effect=Effect.KEEPS
    ),
    "Expand": Op(
        expand,
        expand_roles,
        needs=expand_needs,
        sizes=(1,),
        effect=Effect.KEEPS,
        any_order=True,
        computes=True,
    ),
    "Pad": Op(pad, pad_roles, needs=pad_needs, sizes=(1, "pads"), axes=3, any_order=True),
    "SpaceToDepth": Op(
        space_to_depth, first_axis_of(0), needs=space_to_depth_needs, effect=Effect.KEEPS
    ),
    "Tile": Op(tile, tile_roles, sizes=(1,), effect=Effect.KEEPS, any_order=True, computes=True),
    "Trilu": Op(same_shape, _TRIANGLE, sizes=(1,), any_order=True),
    "com.microsoft.Trilu": Op(same_shape, _TRIANGLE, (FIRST,), sizes=(1,)),
}
