"""What is known about the unknowns: their ranges, and which of them equal what."""

from __future__ import annotations

import functools
import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Mapping, MutableMapping
from typing import Any, TypeVar

from onnx_reshape_rules._dims.bounds import UNBOUNDED, interval_lower, shifted_lower
from onnx_reshape_rules._dims.conditions import Condition, at_least, condition, equal, multiple_of
from onnx_reshape_rules._dims.operations import INPUT, OPAQUE, QUOTIENT, Bound, Operation, Range
from onnx_reshape_rules._dims.poly import (
    Dim,
    Dims,
    Poly,
    TooLarge,
    divide_exactly,
    primitive_part,
    substitute,
    variable,
)
from onnx_reshape_rules._dims.unknowns import FROM_SIZES, Unknown, evaluate, new_unknown
from onnx_reshape_rules._model.limits import INT64_MAX

_T = TypeVar("_T")
_RELAXATION_DEPTH = 3
_MAX_RELAXED_TERMS = 10


class Impossible(Exception):
    """The node under analysis fails on every input."""


def _layered(table: MutableMapping[Any, Any]) -> MutableMapping[Any, Any]:
    return table.new_child() if isinstance(table, ChainMap) else ChainMap({}, table)


class Solver:
    """Facts that hold wherever one graph runs.

    A fork sees its parent's facts and keeps its own to itself, as an If branch must.
    """

    def __init__(self, parent: Solver | None = None, *, spells_corners: bool = False) -> None:
        self.spells_corners: bool = parent.spells_corners if parent else spells_corners
        """Whether a size at which runtimes differ, or that takes cases, gets onnxruntime's formula.

        A written shape is better with one. A rewrite gains nothing, and must suit every runtime.
        """
        self.learns = True
        """Whether a requirement is recorded, besides being checked."""
        self.source: Any = None
        """The node whose requirements are being stated."""
        self.learned: list[tuple[Any, Condition]] = []
        """Each requirement that was recorded, with its source."""
        self.unknowns: list[Unknown] = parent.unknowns if parent else []
        self._is_fork = parent is not None
        self._inputs: list[int] = parent._inputs if parent else []
        self.shared_names: dict[int, str] = parent.shared_names if parent else {}
        """The dim name of each input's unknown whose name another input declares too."""
        self._inputs_by_dim: dict[Dim, list[int]] = {}
        self.learned_late = False
        """Whether a fact arrived after an operation that could have used it."""
        self._interned: MutableMapping[Hashable, Poly] = {}
        self._ranges: MutableMapping[int, Range] = {}
        self._equal: MutableMapping[int, Dim] = {}
        self._minimums: MutableMapping[Poly, int] = {}
        self._cores: dict[int, dict[Poly, None]] = parent._cores if parent else {}
        """For each unknown, the polynomials with it that have a minimum, here or in some fork."""
        if parent:
            self._interned, self._ranges = _layered(parent._interned), _layered(parent._ranges)
            self._equal, self._minimums = _layered(parent._equal), _layered(parent._minimums)
        self.computed_sizes: set[Dim] = parent.computed_sizes if parent else set()
        """The sizes that nodes were given as inputs. A rewrite may fold their arithmetic."""
        self._operands: set[int] = set()
        self._lower_cache: dict[Poly, Bound] = {}
        self._implications: dict[tuple[Poly, Poly], bool] = {}
        self._resolved: set[Dim] = set()
        self.sizes: set[Dim] = set()
        """Dims that were found to be valid sizes since the last new fact."""
        self.texts: dict[Dim, str] = {}
        """How dims were printed since the last new fact."""
        self.reshapes: dict[Hashable, Dims] = {}
        """What Reshapes gave since the last new fact. A new fact starts a new table."""

    def fork(self) -> Solver:
        return Solver(self)

    def unsolved(self) -> Solver:
        """A fork that knows the ranges, and none of the equalities."""
        fork = self.fork()
        fork._equal = {}
        return fork

    def unknown(
        self,
        operation: Operation,
        *args: Hashable,
        low: Bound | None = None,
        high: Bound = math.inf,
        origin: int = FROM_SIZES,
    ) -> Dim:
        """The result of an operation, within its own bounds or those given.

        The same operation on the same arguments gives the same unknown.
        """
        least, most = operation.bounds(self, *args)
        low, high = least if low is None else low, min(high, most)
        if low == high:
            return int(low)
        poly = self._interned.get((operation, args))
        if poly is None:
            for arg in args:
                if isinstance(arg, Poly):
                    self._operands |= arg.unknowns
            if operation is INPUT and not self._is_fork:
                self._inputs_by_dim.clear()
                self._inputs.append(len(self.unknowns))
            poly = self._interned[operation, args] = variable(len(self.unknowns))
            self.unknowns.append(new_unknown(self.unknowns, operation, args, origin))
        (index,) = poly.unknowns
        self._narrow(index, low, high)
        return self.resolve(poly)

    def opaque(
        self, *key: Hashable, low: Bound = 0, high: Bound = math.inf, origin: int = FROM_SIZES
    ) -> Dim:
        """A number without a formula. Equal keys give the same one, and nothing else reads them."""
        return self.unknown(OPAQUE, *key, low=low, high=high, origin=origin)

    def input(
        self,
        name: str,
        *key: Hashable,
        low: int = 0,
        high: Bound = math.inf,
        origin: int = FROM_SIZES,
    ) -> Dim:
        """A size that the caller chooses."""
        return self.unknown(INPUT, name, *key, low=low, high=high, origin=origin)

    def inputs_equal_to(self, dim: Dim) -> list[int]:
        """The inputs' unknowns that resolve to a dim, oldest first."""
        if not self._inputs_by_dim:
            for index in self._inputs:
                self._inputs_by_dim.setdefault(self.resolve(variable(index)), []).append(index)
        return self._inputs_by_dim.get(dim, [])

    def evaluate(self, dim: Dim, given: Mapping[int, int]) -> int | None:
        """A dim's value, if it follows from the values given for some unknowns."""
        return evaluate(self.unknowns, dim, given)

    def unknowns_under(self, dims: Iterable[object]) -> set[int]:
        """The unknowns in some dims, and in the operands of those."""
        seen: set[int] = set()
        pending = list(dims)
        while pending:
            if isinstance(dim := pending.pop(), Poly):
                for index in dim.unknowns - seen:
                    seen.add(index)
                    pending += self.unknowns[index].args
        return seen

    def inputs_under(self, dims: Iterable[object]) -> tuple[int, ...]:
        """The unknowns of the inputs' dims on which some dims rest, oldest first."""
        under = self.unknowns_under(dims)
        return tuple(sorted(index for index in under if self.unknowns[index].operation is INPUT))

    def definition(self, dim: Dim) -> Unknown | None:
        index = dim.sole_unknown if isinstance(dim, Poly) else None
        return None if index is None else self.unknowns[index]

    def knows(self, dim: Dim) -> bool:
        """Whether a dim means anything here, rather than only inside a fork."""
        return isinstance(dim, int) or all(index in self._ranges for index in dim.unknowns)

    def shares(self, other: Solver, dim: Dim) -> bool:
        """Whether a dim that another solver made means the same here."""
        return other.unknowns is self.unknowns and self.knows(dim)

    def origin(self, dims: Iterable[object]) -> int:
        bits = FROM_SIZES
        for dim in dims:
            if isinstance(dim, Poly):
                for index in dim.unknowns:
                    bits |= self.unknowns[index].origin
        return bits

    def add_origin(self, bits: int, since: int) -> None:
        """For all unknowns from an index on."""
        newest = self.unknowns[since:]
        self.unknowns[since:] = [one._replace(origin=one.origin | bits) for one in newest]

    def resolve(self, dim: Dim) -> Dim:
        """The dim with every learned equality applied."""
        equal = self._equal
        if not isinstance(dim, Poly) or equal.keys().isdisjoint(dim.unknowns):
            return dim
        passed = []
        while isinstance(dim, Poly) and not equal.keys().isdisjoint(dim.unknowns):
            passed.append(index := dim.sole_unknown)
            try:
                dim = substitute(dim, equal) if index is None else equal[index]
            except TooLarge:
                break
        for index in passed[:-1]:  # so that a long chain of equalities is walked only once
            if index is not None:
                equal[index] = dim
        return dim

    def resolve_all(self, dims: Dims) -> Dims:
        """The very same tuple if nothing changes."""
        if self._equal and not self._resolved.issuperset(dims):
            replaced = self._equal.keys()
            for dim in dims:
                if type(dim) is Poly and not replaced.isdisjoint(dim.unknowns):
                    return tuple([self.resolve(d) if type(d) is Poly else d for d in dims])
            if not self._is_fork:  # a fork is not told what its parent learns
                self._resolved.update(dims)
        return dims

    def lower(self, dim: Dim) -> Bound:
        if isinstance(dim, int):
            return dim
        bound = self._lower_cache.get(dim)
        if bound is None:
            bound = self._lower_cache[dim] = self._lower(dim, _RELAXATION_DEPTH)
        return bound

    def with_bounds_used(
        self, function: Callable[..., _T], *args: object
    ) -> tuple[_T, Mapping[Poly, Bound]]:
        """Calls a function that teaches this solver nothing, and notes the bounds it asks for."""
        known = self._lower_cache
        used = self._lower_cache = {}
        try:
            return function(self, *args), used
        finally:
            known.update(used)
            self._lower_cache = known

    def has_bounds(self, bounds: Mapping[Poly, Bound]) -> bool:
        return bounds.items() <= self._lower_cache.items() or all(
            self.knows(dim) and self.lower(dim) == bound for dim, bound in bounds.items()
        )

    def upper(self, dim: Dim) -> Bound:
        return dim if isinstance(dim, int) else -self.lower(-dim)

    def nonzero(self, dim: Dim) -> bool:
        if isinstance(dim, int):
            return dim != 0
        if (low := self.lower(dim)) >= 0:
            return low != 0
        return self.upper(dim) <= -1 or dim.constant % primitive_part(dim)[1] != 0

    def zero_implies(self, dim: Dim, other: Dim) -> bool:
        """Whether the size `other` is 0 whenever `dim` is."""
        if dim == other or other == 0 or self.nonzero(dim):
            return True
        if isinstance(dim, int) or isinstance(other, int):
            return False
        if (dim, other) not in self._implications:
            self._implications[dim, other] = self._is_nonzero_beside(dim, other)
        return self._implications[dim, other]

    def _is_nonzero_beside(self, dim: Poly, other: Poly) -> bool:
        supposed = self.fork()
        try:
            supposed.require_at_least(other, 1, "")
        except Impossible:
            return True
        return supposed.nonzero(dim)

    def require_at_least(self, dim: Dim, minimum: int, reason: str) -> None:
        """Records what must hold for the source to run, as in "its window must fit its input"."""
        if self.lower(dim) >= minimum:
            return
        if self.upper(dim) < minimum:
            raise Impossible(reason)
        if self.learns:
            self.learned.append((self.source, condition(reason, at_least(dim, minimum))))
            self.assume_at_least(dim, minimum)

    def require_multiple(self, dim: Dim, modulus: int, reason: str) -> None:
        if self.learns and self.assume_multiple(dim, modulus):
            self.learned.append((self.source, condition(reason, multiple_of(dim, modulus))))

    def assume_at_least(self, dim: Dim, minimum: int, depth: int = 8) -> None:
        dim = self.resolve(dim)
        if isinstance(dim, int) or not depth or self.lower(dim) >= minimum:
            return
        core, scale = primitive_part(dim)
        minimum = -((dim.constant - minimum) // scale)
        if (index := core.sole_unknown) is not None:
            self._narrow(index, minimum, math.inf)
            operation, args, *_ = self.unknowns[index]
            for operand, least in operation.implied_minimums(minimum, *args):
                self.assume_at_least(operand, least, depth - 1)
        elif (index := (-core).sole_unknown) is not None:
            self._narrow(index, -math.inf, -minimum)
        else:
            self._minimums[core] = minimum
            for index in core.unknowns:
                self._cores.setdefault(index, {})[core] = None
            self._changed(core.unknowns)
            if minimum >= 1:
                # A positive product has no factor of 0.
                for index in core.unknowns:
                    if self._range(index)[0] == 0 and all(index in term for term in core.terms):
                        self.assume_at_least(variable(index), 1, depth - 1)

    def require_equal(self, left: Dim, right: Dim, reason: str) -> Dim:
        """Records that two sizes must agree, and returns the better known of them."""
        if left == right:
            return left
        difference = self.resolve(left - right)
        if self.nonzero(difference):
            are_numbers = isinstance(left, int) and isinstance(right, int)
            raise Impossible(f"{reason}, not {left} and {right}" if are_numbers else reason)
        if self.learns and isinstance(difference, Poly):
            self.learned.append(
                (self.source, Condition(reason, (equal(difference, 0),), (left, right)))
            )
            self._solve(difference)
        return right if isinstance(right, int) else self.resolve(left)

    def _solve(self, zero: Poly) -> None:
        index = max(zero.unknowns, key=lambda index: self.unknowns[index].precedence)
        factor = zero.linear_factor(index)
        if factor is None:
            return
        multiple = variable(index) * factor - zero
        # If the source fails at other sizes only since they reach it through shape arithmetic,
        # then folding that arithmetic would turn its error into a wrong result.
        is_pin = isinstance(multiple, int) and self.unknowns[index].operation is INPUT
        if is_pin and index in self.unknowns_under(self.computed_sizes):
            return
        if (value := divide_exactly(multiple, factor)) is not None:
            self._equate(index, value)
        elif self.assume_multiple(multiple, abs(factor)):
            value = divide_exactly(self.resolve(multiple), factor)
            assert value is not None
            self._equate(index, value)

    def assume_multiple(self, dim: Dim, modulus: int) -> bool:
        """Writes the unknown `H` of a dim such as `H+2` as `4*k+2`. False for any other dim."""
        dim = self.resolve(dim)
        if isinstance(dim, int):
            return False
        inexact = [(term, c) for term, c in dim.terms.items() if term and c % modulus]
        if len(inexact) != 1 or len(inexact[0][0]) != 1:
            return False
        (((index,), factor),) = inexact
        common = math.gcd(factor, modulus)
        if dim.constant % common:
            return False
        step = modulus // common
        remainder = -dim.constant // common * pow(factor // common, -1, step) % step
        was_operand = index in self._operands
        quotient = self.unknown(QUOTIENT, variable(index), step)
        if not was_operand:  # nothing that was computed before could have used this
            self._operands.discard(index)
        self._equate(index, quotient * step + remainder)
        return True

    def _equate(self, index: int, value: Dim) -> None:
        """Replaces an unknown, and hands on all that was known of it."""
        low, high = self._range(index)
        known, cores = self._minimums, self._cores.get(index, ())
        minimums: list[tuple[Dim, int]] = [(core, known[core]) for core in cores if core in known]
        self._equal[index] = value
        self._resolved.clear()
        self._inputs_by_dim.clear()
        self._changed((index,))
        if isinstance(low, int):
            minimums.append((value, low))
        if isinstance(high, int):
            minimums.append((-value, -high))
        for dim, minimum in minimums:
            self.assume_at_least(dim, minimum)

    def _range(self, index: int) -> Range:
        return self._ranges.get(index, UNBOUNDED)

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
        self._implications.clear()
        self.sizes.clear()
        self.texts.clear()
        self.reshapes = {}
        if not self._operands.isdisjoint(indices):
            self.learned_late = True

    def _lower(self, dim: Dim, depth: int) -> Bound:
        dim = self.resolve(dim)
        if isinstance(dim, int):
            return dim
        best = interval_lower(dim, self._ranges)
        try:
            if self._minimums:
                core, scale = primitive_part(dim)
                if core in self._minimums:
                    best = max(best, self._minimums[core] * scale + dim.constant)
            if len(dim.terms) > 1 and any(len(term) > 1 for term in dim.terms):
                best = max(best, shifted_lower(dim, self._ranges))
            if depth and len(dim.terms) <= _MAX_RELAXED_TERMS:
                best = max(best, self._relaxed_lower(dim, depth - 1))
        except TooLarge:
            pass
        return best

    def _relaxed_lower(self, poly: Poly, depth: int) -> Bound:
        """Puts the newest unknown in terms of its operands, which proves `N >= N // 2`."""
        for index in sorted(poly.unknowns, reverse=True):
            unknown = self.unknowns[index]
            if unknown.operation is not INPUT:
                lower = functools.partial(self._lower, depth=depth)
                bound = unknown.operation.relaxed_lower(lower, poly, index, *unknown.args)
                if bound is not None:
                    return bound
        return -math.inf
