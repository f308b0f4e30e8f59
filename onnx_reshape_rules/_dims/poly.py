"""Dims as integer polynomials over numbered unknowns. Pure algebra, with no facts."""

from __future__ import annotations

import functools
import math
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, TypeAlias

from onnx_reshape_rules._model.limits import INT64_MAX, MAX_DEGREE, MAX_TERMS

Monomial: TypeAlias = tuple[int, ...]
"""The unknowns of one term, sorted, with repeats for powers. Empty for the constant term."""


class TooLarge(ArithmeticError):
    def __str__(self) -> str:
        return "a dim expression is past the limits"


_remembered = functools.lru_cache(maxsize=4096, typed=True)
"""A model's layers repeat the same few sums and products."""


class Poly:
    """A polynomial with at least one unknown. Constants are plain ints.

    Equal polynomials are one object, so comparing or hashing dims runs no Python code.
    """

    __slots__ = ("__weakref__", "order", "terms", "unknowns")
    _alive: ClassVar[weakref.WeakValueDictionary[object, Poly]] = weakref.WeakValueDictionary()
    _lock = threading.RLock()
    order: int
    """Sorts polynomials alike in every process, which their hashes do not."""
    terms: Mapping[Monomial, int]
    unknowns: frozenset[int]

    def __new__(cls, terms: Mapping[Monomial, int]) -> Poly:
        key = tuple(sorted(terms.items()))
        with cls._lock:
            poly = cls._alive.get(key)
            if poly is None:
                poly = object.__new__(cls)
                poly.terms, poly.order = dict(key), hash(key)
                poly.unknowns = frozenset().union(*poly.terms)
                cls._alive[key] = poly
        return poly

    def __reduce__(self) -> tuple[type[Poly], tuple[object]]:
        return Poly, (self.terms,)

    def __repr__(self) -> str:
        return f"Poly({self.terms})"

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else _plus(self, other, 1)

    __radd__ = __add__

    def __neg__(self) -> Poly:
        return _negated(self)

    def __sub__(self, other: Dim) -> Dim:
        return _plus(self, other, -1)

    def __rsub__(self, other: Dim) -> Dim:
        return _plus(other, self, -1)

    def __mul__(self, other: Dim) -> Dim:
        return self if other == 1 else _times(self, other)

    __rmul__ = __mul__

    @property
    def constant(self) -> int:
        return self.terms.get((), 0)

    @property
    def leading(self) -> tuple[Monomial, int]:
        monomial = max(self.terms, key=_graded)
        return monomial, self.terms[monomial]

    @property
    def sole_unknown(self) -> int | None:
        """The unknown, if the polynomial is that and nothing more."""
        if len(self.terms) == 1:
            ((monomial, factor),) = self.terms.items()
            if factor == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    def at(self, values: Mapping[int, int]) -> int:
        return sum(c * math.prod(values[u] for u in term) for term, c in self.terms.items())

    def linear_factor(self, unknown: int) -> int | None:
        """`c`, if the unknown appears only as the term `c * unknown`."""
        if any(unknown in monomial and len(monomial) > 1 for monomial in self.terms):
            return None
        return self.terms.get((unknown,))


Dim: TypeAlias = int | Poly
Dims: TypeAlias = tuple[Dim, ...]


@_remembered
def _plus(left: Dim, right: Dim, sign: int) -> Dim:
    terms = dict(terms_of(left))
    for monomial, factor in terms_of(right).items():
        terms[monomial] = terms.get(monomial, 0) + sign * factor
    return from_terms(terms)


@_remembered
def _negated(poly: Poly) -> Poly:
    return Poly({monomial: -factor for monomial, factor in poly.terms.items()})


@_remembered
def _times(poly: Poly, other: Dim) -> Dim:
    terms: dict[Monomial, int] = {}
    for right, right_factor in terms_of(other).items():
        for left, left_factor in poly.terms.items():
            monomial = tuple(sorted(left + right))
            terms[monomial] = terms.get(monomial, 0) + left_factor * right_factor
    return from_terms(terms)


def _graded(monomial: Monomial) -> tuple[int, Monomial]:
    return len(monomial), monomial[::-1]


@_remembered
def variable(unknown: int) -> Poly:
    return Poly({(unknown,): 1})


def terms_of(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Poly) else {(): dim}


def from_terms(terms: Mapping[Monomial, int]) -> Dim:
    kept = {monomial: factor for monomial, factor in terms.items() if factor}
    if not any(kept):
        return kept.get((), 0)
    if len(kept) > MAX_TERMS:
        raise TooLarge
    for monomial, factor in kept.items():
        if len(monomial) > MAX_DEGREE or abs(factor) > INT64_MAX:
            raise TooLarge
    return Poly(kept)


def product(dims: Iterable[Dim]) -> Dim:
    constant = 1
    symbolic: Dim = 1
    for dim in dims:
        if isinstance(dim, int):
            constant *= dim
        else:
            symbolic = dim if symbolic == 1 else _times(dim, symbolic)
    if abs(constant) > INT64_MAX:
        raise TooLarge
    return symbolic if constant == 1 else symbolic * constant


def total(dims: Iterable[Dim]) -> Dim:
    result: Dim = 0
    for dim in dims:
        result = result + dim
    return result


def substitute(poly: Poly, values: Mapping[int, Dim]) -> Dim:
    return total(
        product(values[u] if u in values else variable(u) for u in monomial) * factor
        for monomial, factor in poly.terms.items()
    )


@_remembered
def primitive_part(poly: Poly) -> tuple[Poly, int]:
    """`core` and a positive `scale` such that `poly == scale * core + poly.constant`."""
    terms = {monomial: factor for monomial, factor in poly.terms.items() if monomial}
    scale = math.gcd(*terms.values())
    return Poly({monomial: factor // scale for monomial, factor in terms.items()}), scale


@_remembered
def divide_exactly(dividend: Dim, divisor: Dim) -> Dim | None:
    """The polynomial `q` with `dividend == q * divisor`, if there is one."""
    if isinstance(divisor, int):
        terms = terms_of(dividend)
        if divisor == 0 or any(factor % divisor for factor in terms.values()):
            return None
        return from_terms({monomial: factor // divisor for monomial, factor in terms.items()})
    lead, lead_factor = divisor.leading
    quotient: Dim = 0
    while isinstance(dividend, Poly):
        monomial, factor = dividend.leading
        rest, missing = without_common(monomial, lead)
        if missing or factor % lead_factor:
            return None
        term = from_terms({tuple(u for u in rest if isinstance(u, int)): factor // lead_factor})
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient if dividend == 0 else None


def without_common(left: Iterable[Dim], right: Iterable[Dim]) -> tuple[list[Dim], list[Dim]]:
    """Both lists, with the items that they share cancelled one for one."""
    left_only, right_only = list(left), []
    for item in right:
        if item in left_only:
            left_only.remove(item)
        else:
            right_only.append(item)
    return left_only, right_only


def static(dims: Iterable[object] | None) -> tuple[int, ...] | None:
    """The dims as ints, if they all are."""
    if dims is None:
        return None
    sizes: tuple[Any, ...] = tuple(dims)
    for dim in sizes:
        if not isinstance(dim, int):
            return None
    return sizes
