"""What is known about the unknowns: their ranges, and which of them equal what."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Hashable, Iterable, MutableMapping
from typing import Any, NamedTuple, TypeAlias

from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._shapes.poly import (
    Dim,
    Dims,
    Poly,
    TooLarge,
    divide_exactly,
    from_terms,
    substitute,
    variable,
)

Bound: TypeAlias = int | float
"""An int, or an infinity."""

# Where an unknown comes from, as bits. With neither set, it follows from input sizes alone.
FROM_SIZES = 0
FROM_DATA = 1  # a count of selected elements, as after NonZero
UNEXPLAINED = 2  # an op that the analysis does not know, or a value given at run time

_RELAXATION_DEPTH = 3
_MAX_RELAXED_TERMS = 10


class Impossible(Exception):
    """The node under analysis fails on every input."""


class Unknown(NamedTuple):
    op: str
    args: tuple[Any, ...]
    origin: int


def _layered(table: MutableMapping[Any, Any]) -> MutableMapping[Any, Any]:
    return table.new_child() if isinstance(table, ChainMap) else ChainMap({}, table)


class Solver:
    """Facts that hold wherever one graph runs.

    A fork sees its parent's facts and keeps its own to itself, as an If branch must.
    """

    def __init__(self, parent: Solver | None = None) -> None:
        self.learns = True
        """Whether a requirement is recorded, besides being checked."""
        self.unknowns: list[Unknown] = parent.unknowns if parent else []
        self.learned_late = False
        """Whether a fact arrived after an operation that could have used it."""
        self._interned: MutableMapping[Hashable, Poly] = {}
        self._ranges: MutableMapping[int, tuple[Bound, Bound]] = {}
        self._equal: MutableMapping[int, Dim] = {}
        self._minimums: MutableMapping[Dim, int] = {}
        if parent:
            self._interned, self._ranges = _layered(parent._interned), _layered(parent._ranges)
            self._equal, self._minimums = _layered(parent._equal), _layered(parent._minimums)
        self._operands: set[int] = set()
        self._lower_cache: dict[Poly, Bound] = {}

    def fork(self) -> Solver:
        return Solver(self)

    def unknown(
        self,
        op: str,
        *args: Hashable,
        low: Bound = 0,
        high: Bound = math.inf,
        origin: int = FROM_SIZES,
    ) -> Dim:
        """The result of `op` on `args`. The same operation gives the same unknown."""
        if low == high:
            return int(low)
        poly = self._interned.get((op, args))
        if poly is None:
            operands = [arg for arg in args if isinstance(arg, Poly)]
            for operand in operands:
                self._operands |= operand.unknowns
            poly = self._interned[op, args] = variable(len(self.unknowns))
            self.unknowns.append(Unknown(op, args, origin | self.origin(operands)))
        (index,) = poly.unknowns
        self._narrow(index, low, high)
        return self.resolve(poly)

    def definition(self, dim: Dim) -> Unknown | None:
        index = dim.sole_unknown if isinstance(dim, Poly) else None
        return None if index is None else self.unknowns[index]

    def knows(self, dim: Dim) -> bool:
        """Whether a dim means anything here, rather than only inside a fork."""
        return isinstance(dim, int) or all(index in self._ranges for index in dim.unknowns)

    def origin(self, dims: Iterable[object]) -> int:
        bits = FROM_SIZES
        for dim in dims:
            if isinstance(dim, Poly):
                for index in dim.unknowns:
                    bits |= self.unknowns[index].origin
        return bits

    def resolve(self, dim: Dim) -> Dim:
        """The dim with every learned equality applied."""
        equal = self._equal
        # An unknown only ever maps to older ones, so this ends.
        while isinstance(dim, Poly) and not equal.keys().isdisjoint(dim.unknowns):
            try:
                dim = substitute(dim, equal)
            except TooLarge:
                break
        return dim

    def resolve_all(self, dims: Dims) -> Dims:
        if not self._equal:
            return dims
        return tuple([self.resolve(dim) if type(dim) is Poly else dim for dim in dims])

    def lower(self, dim: Dim) -> Bound:
        if isinstance(dim, int):
            return dim
        bound = self._lower_cache.get(dim)
        if bound is None:
            bound = self._lower_cache[dim] = self._lower(dim, _RELAXATION_DEPTH)
        return bound

    def upper(self, dim: Dim) -> Bound:
        return -self.lower(-dim)

    def nonzero(self, dim: Dim) -> bool:
        low = self.lower(dim)
        return low >= 1 or (low < 0 and self.upper(dim) <= -1)

    def zero_implies(self, dim: Dim, other: Dim) -> bool:
        """Whether the size `other` is 0 whenever `dim` is."""
        if dim == other or other == 0 or self.nonzero(dim):
            return True
        if isinstance(dim, int) or isinstance(other, int):
            return False
        supposed = self.fork()
        try:
            supposed.require_at_least(other, 1)
        except Impossible:
            return True
        return supposed.nonzero(dim)

    def require_at_least(self, dim: Dim, minimum: int) -> None:
        """Records what must hold for the model to run."""
        if self.lower(dim) >= minimum:
            return
        if self.upper(dim) < minimum:
            raise Impossible("a size is out of range")
        if self.learns:
            self.assume_at_least(dim, minimum)

    def assume_at_least(self, dim: Dim, minimum: int, depth: int = 8) -> None:
        dim = self.resolve(dim)
        if isinstance(dim, int) or not depth or self.lower(dim) >= minimum:
            return
        core, scale = _primitive_part(dim)
        minimum = -((dim.constant - minimum) // scale)
        if (index := core.sole_unknown) is not None:
            self._narrow(index, minimum, math.inf)
            self._push_into_operands(self.unknowns[index], minimum, depth - 1)
        elif (index := (-core).sole_unknown) is not None:
            self._narrow(index, -math.inf, -minimum)
        else:
            self._minimums[core] = minimum
            self._changed(core.unknowns)
            if minimum >= 1:
                # A positive product has no factor of 0.
                for index in core.unknowns:
                    if self._range(index)[0] == 0 and all(index in term for term in core.terms):
                        self.assume_at_least(variable(index), 1, depth - 1)

    def _push_into_operands(self, unknown: Unknown, minimum: int, depth: int) -> None:
        if unknown.op == "floor":
            self.assume_at_least(unknown.args[0], minimum * unknown.args[1], depth)
        elif unknown.op == "relu" and minimum >= 1:
            self.assume_at_least(unknown.args[0], minimum, depth)
        elif unknown.op == "broadcast" and minimum >= 1:
            for operand in unknown.args:
                self.assume_at_least(operand, 1, depth)

    def require_equal(self, left: Dim, right: Dim) -> Dim:
        """Records that two sizes must agree, and returns the better known of them."""
        if left == right:
            return left
        difference = self.resolve(left - right)
        if self.nonzero(difference):
            raise Impossible("two sizes that must agree differ")
        if self.learns and isinstance(difference, Poly):
            newest = max(difference.unknowns)
            factor = difference.linear_factor(newest)
            if factor is not None:
                value = divide_exactly(variable(newest) * factor - difference, factor)
                if value is not None:
                    low = self._range(newest)[0]
                    self._equal[newest] = value
                    self._changed((newest,))
                    if isinstance(low, int):
                        self.assume_at_least(value, low)
        return right if isinstance(right, int) else self.resolve(left)

    def _range(self, index: int) -> tuple[Bound, Bound]:
        return self._ranges.get(index, (-math.inf, math.inf))

    def _narrow(self, index: int, low: Bound, high: Bound) -> None:
        # Huge bounds are dropped, so that products of bounds stay within a float's range.
        low = -math.inf if low < -INT64_MAX else min(low, INT64_MAX)
        high = math.inf if high > INT64_MAX else max(high, -INT64_MAX)
        old = self._ranges.get(index)
        if old is None:
            self._ranges[index] = (low, high)
        elif low > old[0] or high < old[1]:
            self._ranges[index] = (max(low, old[0]), min(high, old[1]))
            self._changed((index,))

    def _changed(self, indices: Iterable[int]) -> None:
        self._lower_cache.clear()
        if not self._operands.isdisjoint(indices):
            self.learned_late = True

    def _lower(self, dim: Dim, depth: int) -> Bound:
        dim = self.resolve(dim)
        if isinstance(dim, int):
            return dim
        best = self._interval_lower(dim)
        try:
            if self._minimums:
                core, scale = _primitive_part(dim)
                if core in self._minimums:
                    best = max(best, self._minimums[core] * scale + dim.constant)
            if len(dim.terms) > 1 and any(len(term) > 1 for term in dim.terms):
                best = max(best, self._shifted_lower(dim))
            if depth and len(dim.terms) <= _MAX_RELAXED_TERMS:
                best = max(best, self._relaxed_lower(dim, depth - 1))
        except TooLarge:
            pass
        return best

    def _interval_lower(self, poly: Poly) -> Bound:
        bound: Bound = 0
        for monomial, factor in poly.terms.items():
            low: Bound = factor
            high: Bound = factor
            for index in monomial:
                ends = [a * b if a and b else 0 for a in (low, high) for b in self._range(index)]
                low, high = min(ends), max(ends)
            bound += low
        return bound

    def _shifted_lower(self, poly: Poly) -> Bound:
        """Counts each unknown from its minimum, which proves `(H - 2) * (W - 2) >= 1`."""
        shifts: dict[int, Dim] = {}
        for index in poly.unknowns:
            low = self._range(index)[0]
            if not isinstance(low, int):
                return -math.inf
            shifts[index] = variable(index) + low
        shifted = substitute(poly, shifts)
        assert isinstance(shifted, Poly)
        grows = all(factor > 0 for monomial, factor in shifted.terms.items() if monomial)
        return shifted.constant if grows else -math.inf

    def _relaxed_lower(self, poly: Poly, depth: int) -> Bound:
        """Puts the newest floor or relu in terms of its operand, which proves `N >= N // 2`."""
        for index in sorted(poly.unknowns, reverse=True):
            op, args, _ = self.unknowns[index]
            if op == "relu":
                cases = [self._lower(substitute(poly, {index: v}), depth) for v in (0, args[0])]
                return max(cases) if (poly.linear_factor(index) or 0) > 0 else min(cases)
            if op == "floor" and (factor := poly.linear_factor(index)):
                operand, divisor = args
                rest = poly - variable(index) * factor
                slack = divisor - 1 if factor > 0 else 0
                bound = self._lower(rest * divisor + (operand - slack) * factor, depth)
                return -(-bound // divisor) if isinstance(bound, int) else bound
        return -math.inf


def _primitive_part(poly: Poly) -> tuple[Poly, int]:
    """`core` and a positive `scale` such that `poly == scale * core + poly.constant`."""
    terms = {monomial: factor for monomial, factor in poly.terms.items() if monomial}
    scale = math.gcd(*terms.values())
    core = from_terms({monomial: factor // scale for monomial, factor in terms.items()})
    assert isinstance(core, Poly)
    return core, scale
