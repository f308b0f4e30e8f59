"""Ops that work along some axes of any tensor, and treat the others as a batch."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.roles.lanes import (
    Describe,
    Moves,
    Restated,
    Roles,
    aligned,
    lane,
    present,
    spread,
)


def one_axis(call: Call, default: int, data: Sequence[int] = (0,), drops: bool = False) -> Roles:
    axis = normalized(call.attr("axis", default), len(call.dims()))
    lanes = aligned(call, data, {axis}, {axis} if drops else ())
    return Roles(lanes, tuple(data), lambda moves, _: Restated({"axis": moves[axis]}))


def trailing_axes(call: Call, default: int, data: Sequence[int] = (0,)) -> Roles:
    """The op works along all axes from `axis` on."""
    rank = len(call.dims())
    axis = normalized(call.attr("axis", default), rank)
    if any(len(call.dims(index)) > rank for index in data):
        raise NotKnown
    lanes = aligned(call, data, range(axis, rank))

    def restate(moves: Moves, rank: int) -> Restated:
        # Fusions look for -1.
        return Restated({"axis": moves[axis] - (rank if call.attr("axis", default) < 0 else 0)})

    return Roles(lanes, tuple(data), restate, broadcasts=tuple(data[1:]), last=lanes[axis:])


def softmax(call: Call) -> Roles:
    return one_axis(call, -1) if call.opset >= 13 else trailing_axes(call, 1)


def layer_normalization(call: Call) -> Roles:
    return trailing_axes(call, -1, present(call))


def concat(call: Call) -> Roles:
    if len({len(call.dims(index)) for index in present(call)}) != 1:
        raise NotKnown
    return one_axis(call, 1, present(call))


def arg_extreme(call: Call) -> Roles:
    return one_axis(call, 0, drops=not call.flag("keepdims", 1))


def cumulative(call: Call) -> Roles:
    axis = normalized(call.ints(1)[0], len(call.dims()))
    return Roles(aligned(call, (0,), {axis}), (0,), lambda moves, _: Restated({}, {1: moves[axis]}))


def reduction(call: Call) -> Roles:
    rank, listed = len(call.dims()), call.axes()
    if not listed and call.flag("noop_with_empty_axes", 0):
        return Roles(aligned(call, (0,)))
    axes = [normalized(axis, rank) for axis in listed or range(rank)]
    if not axes:
        raise NotKnown  # A scalar: no list of axes says "none" in every opset.

    def restate(moves: Moves, rank: int) -> Restated:
        moved = tuple(dict.fromkeys(moves[axis] for axis in axes))
        if call.opset >= (13 if call.node.op_type == "ReduceSum" else 18):
            return Restated(inputs={1: moved})
        return Restated({"axes": moved})

    lanes = aligned(call, (0,), axes, () if call.flag("keepdims", 1) else axes)
    return Roles(lanes, (0,), restate, along_as_one=True)


def pad(call: Call) -> Roles:
    rank = len(call.dims())
    pads = call.vector(1) if call.opset >= 11 else tuple(call.attr("pads"))
    axes = [normalized(axis, rank) for axis in call.ints(3)] if call.has(3) else range(rank)
    if len(pads) != 2 * len(axes):
        raise NotKnown
    pairs = zip(pads[: len(axes)], pads[len(axes) :], strict=True)
    padded = {axis: pair for axis, pair in zip(axes, pairs, strict=True) if pair != (0, 0)}

    def restate(moves: Moves, rank: int) -> Restated:
        before, after = zip(*spread(padded, moves, rank, (0, 0)), strict=True)
        if call.opset < 11:
            return Restated({"pads": before + after})
        return Restated(inputs={1: before + after} | ({3: (*range(rank),)} if call.has(3) else {}))

    return Roles(aligned(call, (0,), padded), restate=restate)


def tile(call: Call) -> Roles:
    if call.opset < 6 or len(call.vector(1)) != len(call.dims()):
        raise NotKnown
    repeated = {axis: count for axis, count in enumerate(call.vector(1)) if count != 1}

    def restate(moves: Moves, rank: int) -> Restated:
        return Restated(inputs={1: spread(repeated, moves, rank, 1)})

    return Roles(aligned(call, (0,), repeated), restate=restate)


def last_axes(call: Call, count: int) -> Roles:
    """Any further input is a parameter that runs along those axes at most."""
    rank = len(call.dims())
    if rank < count or any(len(call.dims(index)) > count for index in present(call)[1:]):
        raise NotKnown
    lanes = aligned(call, (0,), range(rank - count, rank))
    return Roles(lanes, last=lanes[-count:])


def quantized_concat(call: Call) -> Roles:
    axis, data = normalized(call.attr("axis"), len(call.dims(2))), present(call)[2::3]
    return Roles(aligned(call, data, {axis}), data, any_rank=False)


def quantized_softmax(call: Call) -> Roles:
    return one_axis(call, -1) if call.attr("opset") >= 13 else trailing_axes(call, -1)


def one_hot(call: Call) -> Roles:
    rank = len(call.dims())
    axis = normalized(call.attr("axis", -1), rank + 1)
    lanes = [lane(call, {0: a}, a + (a >= axis)) for a in range(rank)]
    lanes.insert(axis, lane(call, {}, axis, along=True))

    def restate(moves: Moves, rank: int) -> Restated:
        return Restated({"axis": moves.get(axis, -1)})

    return Roles(tuple(lanes), restate=restate, last=tuple(lanes[axis:]))


_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"

TABLE: dict[str, Describe] = {
    **{f"Reduce{name}": reduction for name in _REDUCTIONS.split()},
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), softmax),
    **dict.fromkeys(("ArgMax", "ArgMin"), arg_extreme),
    **dict.fromkeys(("CumProd", "CumSum"), cumulative),
    **dict.fromkeys(
        ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"),
        layer_normalization,
    ),
    **dict.fromkeys(("LpNormalization", "TopK"), functools.partial(one_axis, default=-1)),
    "Concat": concat,
    "Pad": pad,
    "Split": functools.partial(one_axis, default=0),
    "Tile": tile,
    "Trilu": functools.partial(last_axes, count=2),
    "OneHot": one_hot,
    "com.microsoft.BiasGelu": functools.partial(last_axes, count=1),
    "com.microsoft.FastGelu": functools.partial(last_axes, count=1),
    "com.microsoft.QLinearConcat": quantized_concat,
    "com.microsoft.QLinearSoftmax": quantized_softmax,
}
