"""Ops that join, split, repeat, pad or reorder."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from onnx_reshape_rules._dims.arithmetic import broadcast_shapes, ceil_divide, floor_divide
from onnx_reshape_rules._dims.namesakes import are_namesakes
from onnx_reshape_rules._dims.poly import Dim, Dims, static, total
from onnx_reshape_rules._dims.solver import Impossible
from onnx_reshape_rules._ops.call import Call, NotKnown, Transfer, normalized, replaced
from onnx_reshape_rules._ops.facts import INTEGER_RANGES, Fact
from onnx_reshape_rules._ops.tracking import positions, rearranged, trackable


def concat(call: Call) -> Fact:
    known = [dims for i in range(len(call.facts)) if (dims := call.maybe_dims(i)) is not None]
    if not known:
        raise NotKnown
    if len(known) < len(call.facts):
        return Fact(call.fresh_dims(len(known[0])))
    dims = joined(call, known)
    dtype = next((fact.dtype for fact in call.facts if fact and fact.elements is not None), None)
    if dtype is None or trackable(dims) is None or not all(map(_is_static, call.facts)):
        return Fact(dims)
    if dtype not in INTEGER_RANGES and any(f and f.elements is None for f in call.facts):
        return Fact(dims)
    pieces = [call.vector(index) for index in range(len(known))]
    elements = tuple(itertools.chain.from_iterable(pieces))
    if len(dims) > 1:
        starts = itertools.accumulate(map(len, pieces), initial=0)
        order = np.concatenate(
            [positions(call.fact(i)) + next(starts) for i in range(len(known))], call.attr("axis")
        )
        elements = tuple(elements[index] for index in order.flat)
    return Fact(dims, elements, dtype)


def joined(call: Call, shapes: Sequence[Dims]) -> Dims:
    rank = len(shapes[0])
    axis = normalized(call.attr("axis"), rank)
    if any(len(dims) != rank for dims in shapes):
        raise Impossible("the ranks differ")
    return tuple(
        total(dims[i] for dims in shapes) if i == axis else _shared_size(call, shapes, i)
        for i in range(rank)
    )


def _is_static(fact: Fact | None) -> bool:
    return fact is not None and static(fact.dims) is not None


def _shared_size(call: Call, shapes: Sequence[Dims], axis: int) -> Dim:
    """onnxruntime does not compare the shapes of empty inputs, so only full ones must agree."""
    sizes = [dims[axis] for dims in shapes]
    if all(size == sizes[0] or are_namesakes(call.solver, size, sizes[0]) for size in sizes):
        return functools.reduce(call.solver.require_equal, sizes)
    full = [dims[axis] for dims in shapes if all(map(call.solver.nonzero, dims))]
    if not full:
        if all(_is_empty_with(call, shapes[0], dims) for dims in shapes[1:]):
            return sizes[0]  # the first input is full, or all are empty and it decides
        return call.solver.opaque(
            "joined", axis, len(shapes), call.attr("axis"), *itertools.chain(*shapes)
        )
    size = full[0]
    for other in full[1:]:
        size = call.solver.require_equal(size, other)
    return size


def _is_empty_with(call: Call, first: Dims, other: Dims) -> bool:
    return all(map(call.solver.zero_implies, first, other))


def split(call: Call) -> list[Fact]:
    dims, count = call.dims(), len(call.node.outputs)
    axis = normalized(call.attr("axis", 0), len(dims))
    sizes = call.vector(1) if call.has(1) else call.attr("split", None)
    if not sizes:
        if call.attr("num_outputs", None) is None:
            sizes = [floor_divide(call.solver, dims[axis], count)] * count
        else:
            chunk = ceil_divide(call.solver, dims[axis], count)
            sizes = [chunk] * (count - 1) + [dims[axis] - chunk * (count - 1)]
    return split_into(call, axis, sizes)


def split_into(call: Call, axis: int, sizes: Sequence[Dim]) -> list[Fact]:
    dims, numbers = call.dims(), static(sizes)
    if call.solver.nonzero(total(sizes) - dims[axis]):
        raise Impossible("the parts do not add up to the whole")
    if numbers is None or call.fact().elements is None:
        return [Fact(replaced(dims, axis, size)) for size in sizes]
    parts = np.split(positions(call.fact()), list(itertools.accumulate(numbers))[:-1], axis)
    return [rearranged(call, part.shape, lambda _, part=part: part) for part in parts]  # type: ignore[misc]


def transpose(call: Call) -> Fact:
    dims, perm = call.maybe_dims(), call.attr("perm", None)
    if dims is None:
        return Fact(call.fresh_dims(len(perm)) if perm else None)
    perm = perm or range(len(dims) - 1, -1, -1)
    if sorted(perm) != list(range(len(dims))):
        raise Impossible("perm is no permutation of the axes")
    return rearranged(call, tuple(dims[axis] for axis in perm), lambda a: a.transpose(perm))


def expand(call: Call) -> Fact:
    sizes = call.vector(1)
    for size in sizes:
        call.solver.require_at_least(size, 0)
    dims = broadcast_shapes(call.solver, [call.dims(), sizes])
    return rearranged(call, dims, lambda array: np.broadcast_to(array, static(dims) or ()))


def tile(call: Call) -> Fact:
    repeats = call.vector(1)
    dims = tuple(dim * times for dim, times in zip(call.dims(), repeats, strict=True))
    counts = trackable(repeats)
    return Fact(dims) if counts is None else rearranged(call, dims, lambda a: np.tile(a, counts))


def pad(call: Call) -> Fact:
    dims = list(call.dims())
    try:
        pads = call.vector(1) if call.opset >= 11 else call.attr("pads")
        axes = call.ints(3) if call.has(3) else range(len(dims))
    except NotKnown:
        return Fact(call.fresh_dims(len(dims)))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        dims[normalized(axis, len(dims))] += before + after
    return Fact(tuple(dims))


def depth_to_space(call: Call) -> Fact:
    (batch, channels, height, width), block = call.dims(), call.attr("blocksize")
    return Fact(
        (batch, floor_divide(call.solver, channels, block**2), height * block, width * block)
    )


def space_to_depth(call: Call) -> Fact:
    (batch, channels, *area), block = call.dims(), call.attr("blocksize")
    return Fact((batch, channels * block**2, *(floor_divide(call.solver, d, block) for d in area)))


TRANSFERS: dict[str, Transfer] = {
    "Concat": concat,
    "DepthToSpace": depth_to_space,
    "Expand": expand,
    "Pad": pad,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "Tile": tile,
    "Transpose": transpose,
}
