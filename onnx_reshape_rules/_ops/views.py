"""Ops that change a tensor's shape or the order of its axes, and nothing else."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

from onnx_reshape_rules._dims.conditions import SAME_COUNT, Condition, condition, equal
from onnx_reshape_rules._dims.poly import Dim, Dims, product, terms_of, variable, without_common
from onnx_reshape_rules._dims.reshape import reshaped_dims
from onnx_reshape_rules._dims.solver import Impossible, Solver
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.elementwise import unary_roles
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.op import NoRoles, Op, having
from onnx_reshape_rules._ops.tracking import rearranged
from onnx_reshape_rules._ops.types import FIRST


def allowzero_of(call: Call) -> bool | None:
    try:
        return call.flag("allowzero", 0)
    except NotKnown:
        return None


def reshape(call: Call) -> Fact:
    entries = call.vector(1)
    dims = reshaped_dims(call.solver, call.maybe_dims(), entries, allowzero_of(call), call.fresh)
    return call.fact().with_dims(dims)


def reshape_needs(call: Call) -> Iterator[Condition]:
    source, result = call.dims(), call.output_dims()
    before, after = without_common(source, result)
    shared = without_common(source, before)[0]
    yield condition(SAME_COUNT, equal(product(before), product(after))).unless_empty(shared)
    for one, other in _side_by_side(call.solver, before, after):
        yield condition(SAME_COUNT, equal(one, other)).unless_empty((*source, *result))


def _side_by_side(solver: Solver, before: list[Dim], after: list[Dim]) -> list[tuple[Dim, Dim]]:
    """`H*W == 16*ceil(H/4)*ceil(W/4)` holds for each side alone, as neither side can shrink."""
    before, after = ([part for dim in dims for part in _factors(dim)] for dims in (before, after))
    keys = {dim: solver.inputs_under([dim]) for dim in (*before, *after)}
    sides = sorted(set(keys.values()) - {()})
    if len(sides) != 2:
        return []
    (a, b, left), (c, d, right) = (
        [product(dim for dim in dims if keys[dim] == side) for side in (*sides, ())]
        for dims in (before, after)
    )
    if not (isinstance(left, int) and isinstance(right, int) and min(left, right) > 0):
        return []
    total = Fraction(right, left)
    root = Fraction(math.isqrt(total.numerator), math.isqrt(total.denominator))
    for ratio in dict.fromkeys(
        (root, *(Fraction(dim) for dim in (*after, 1) if isinstance(dim, int) and dim > 0))
    ):
        rest = total / ratio
        pairs = [
            (a * ratio.denominator, c * ratio.numerator),
            (b * rest.denominator, d * rest.numerator),
        ]
        gaps = [one - other for one, other in pairs]
        if min(map(solver.lower, gaps)) >= 0 or max(map(solver.upper, gaps)) <= 0:
            return pairs
    return []


def _factors(dim: Dim) -> list[Dim]:
    ((term, factor), *others) = terms_of(dim).items()
    return [dim] if others else [factor, *map(variable, term)]


def flatten(call: Call) -> Fact:
    dims, axis = call.maybe_dims(), call.attr("axis", 1)
    if dims is None:
        return Fact((1 if axis == 0 else call.fresh(0), call.fresh(1)))
    return call.fact().with_dims(flattened(dims, axis))


def flattened(dims: Dims, axis: int) -> Dims:
    if not -len(dims) <= axis <= len(dims):
        raise Impossible(f"axis {axis} is out of range for rank {len(dims)}")
    return product(dims[:axis]), product(dims[axis:])


def squeeze(call: Call) -> Fact:
    return call.fact().with_dims(squeezed(call.solver, call.dims(), call.axes()))


def squeezed(solver: Solver, dims: Dims, axes: Sequence[int] | None) -> Dims:
    if axes:
        dropped = {normalized(axis, len(dims)) for axis in axes}
        for axis in dropped:
            solver.require_equal(dims[axis], 1, "an axis that it drops must have size 1")
    else:
        dropped = {axis for axis, dim in enumerate(dims) if not solver.nonzero(dim - 1)}
        # Runtimes disagree on whether an empty list of axes means all or none.
        if any(dims[axis] != 1 or axes is not None for axis in dropped):
            raise NotKnown
    return tuple(dim for axis, dim in enumerate(dims) if axis not in dropped)


def unsqueeze(call: Call) -> Fact:
    axes = call.axes()
    if axes is None:
        raise NotKnown
    return call.fact().with_dims(unsqueezed(call.dims(), axes))


def unsqueezed(dims: Dims, axes: Sequence[int]) -> Dims:
    added = {normalized(axis, len(dims) + len(axes)) for axis in axes}
    if len(added) != len(axes):
        raise Impossible("an axis is repeated")
    result = list(dims)
    for axis in sorted(added):
        result.insert(axis, 1)
    return tuple(result)


def expand_dims(call: Call) -> Fact:
    return Fact(unsqueezed(call.dims(), call.ints(1)))


def transpose(call: Call) -> Fact:
    dims, perm = call.maybe_dims(), call.attr("perm", None)
    if dims is None:
        return Fact(call.fresh_dims(len(perm)) if perm else None)
    perm = perm or range(len(dims) - 1, -1, -1)
    if sorted(perm) != list(range(len(dims))):
        raise Impossible("perm is no permutation of the axes")
    return rearranged(call, tuple(dims[axis] for axis in perm), lambda a: a.transpose(perm))


_LAYOUTS = {
    "Flatten": Op(flatten, NoRoles.LAYOUT, computes=True),
    "Identity": Op(Call.fact, unary_roles, any_order=True),
    "Reshape": Op(reshape, NoRoles.LAYOUT, needs=reshape_needs, sizes=(1,), computes=True),
    "Squeeze": Op(squeeze, NoRoles.LAYOUT, axes=1, computes=True),
    "Transpose": Op(transpose, NoRoles.LAYOUT, computes=True),
    "Unsqueeze": Op(unsqueeze, NoRoles.LAYOUT, axes=1, computes=True),
    "com.microsoft.ExpandDims": Op(expand_dims, NoRoles.UNTESTED, (FIRST,), axes=1),
}
OPS = having(Effect.KEEPS, _LAYOUTS)
