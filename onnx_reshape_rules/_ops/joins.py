"""Ops that join and split tensors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from onnx_reshape_rules._dims.arithmetic import ceil_divide, floor_divide
from onnx_reshape_rules._dims.conditions import Condition, condition, equal
from onnx_reshape_rules._dims.namesakes import are_namesakes
from onnx_reshape_rules._dims.poly import Dim, Dims, static, total
from onnx_reshape_rules._dims.solver import Impossible
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized, replaced
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.facts import INTEGER_RANGES, Fact
from onnx_reshape_rules._ops.op import Op
from onnx_reshape_rules._ops.roles import Roles, aligned, one_axis, present
from onnx_reshape_rules._ops.tracking import positions, rearranged, trackable
from onnx_reshape_rules._ops.types import like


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
    if sizes.count(sizes[0]) == len(sizes):
        return sizes[0]
    agreed = functools.partial(call.solver.require_equal, reason=_must_agree(axis))
    if all(size == sizes[0] or are_namesakes(call.solver, size, sizes[0]) for size in sizes):
        return functools.reduce(agreed, sizes)
    full = [dims[axis] for dims in shapes if all(map(call.solver.nonzero, dims))]
    if not full:
        if all(_is_empty_with(call, shapes[0], dims) for dims in shapes[1:]):
            return sizes[0]  # the first input is full, or all are empty and it decides
        return call.solver.opaque(
            "joined", axis, len(shapes), call.attr("axis"), *itertools.chain(*shapes)
        )
    return functools.reduce(agreed, full)


def _is_empty_with(call: Call, first: Dims, other: Dims) -> bool:
    return all(map(call.solver.zero_implies, first, other))


def concat_roles(call: Call) -> Roles:
    if len({len(call.dims(index)) for index in present(call)}) != 1:
        raise NotKnown
    return one_axis(call, 1, present(call))._replace(any_size=present(call))


def concat_needs(call: Call, data: slice = slice(None)) -> Iterator[Condition]:
    shapes = list(dict.fromkeys(map(call.dims, present(call)[data])))
    joined_axis = normalized(call.attr("axis"), len(shapes[0]))
    first = next((dims for dims in shapes if all(map(call.solver.nonzero, dims))), shapes[0])
    for other in shapes:
        for axis, (left, right) in enumerate(zip(first, other)):
            if axis != joined_axis and left != right:
                same = condition(_must_agree(axis), equal(left, right), about=(left, right))
                yield same.unless_empty(first + other)


def _must_agree(axis: int) -> str:
    return f"its inputs must have the same size on axis {axis}"


def qlinear_concat(call: Call) -> Fact:
    return Fact(joined(call, [call.dims(index) for index in range(2, len(call.facts), 3)]))


def quantized_concat_roles(call: Call) -> Roles:
    axis, data = normalized(call.attr("axis"), len(call.dims(2))), present(call)[2::3]
    return Roles(aligned(call, data, {axis}), data, any_rank=False, any_size=data)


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


def split_needs(call: Call) -> Iterator[Condition]:
    axis = normalized(call.attr("axis", 0), len(call.dims()))
    parts = total(call.output_dims(index)[axis] for index in range(len(call.node.outputs)))
    yield condition("its parts must add up to the whole", equal(parts, call.dims()[axis]))


OPS = {
    "Concat": Op(concat, concat_roles, needs=concat_needs, any_order=True, computes=True),
    "Split": Op(
        split,
        functools.partial(one_axis, default=0),
        needs=split_needs,
        sizes=(1, "split"),
        effect=Effect.PICKS,
        any_order=True,
        computes=True,
    ),
    "com.microsoft.QLinearConcat": Op(
        qlinear_concat,
        quantized_concat_roles,
        (like(1),),
        functools.partial(concat_needs, data=slice(2, None, 3)),
    ),
}
