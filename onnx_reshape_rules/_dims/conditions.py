"""What sizes must satisfy for a node to run, and why."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from onnx_reshape_rules._dims.poly import Dim

SAME_COUNT = "its target must hold as many elements as its input"
BROADCASTS = "its inputs' sizes must be equal, or 1"


class Comparison(NamedTuple):
    """`gap == 0` or `gap >= 0`. With a modulus, `gap % modulus == 0`."""

    gap: Dim
    is_equality: bool
    modulus: int = 0


def equal(left: Dim, right: Dim) -> Comparison:
    return Comparison(left - right, True)


def at_least(left: Dim, right: Dim) -> Comparison:
    return Comparison(left - right, False)


def multiple_of(dim: Dim, modulus: int) -> Comparison:
    return Comparison(dim, True, modulus)


class Condition(NamedTuple):
    """A node runs only if one of the comparisons holds. The reason says why, in plain words."""

    reason: str
    any_of: tuple[Comparison, ...]
    about: tuple[Dim, ...] = ()
    """The sizes that the reason speaks of."""

    def unless_empty(self, dims: Iterable[Dim]) -> Condition:
        """The same, for a node that skips its check when one of these dims is 0."""
        return self._replace(any_of=(*self.any_of, *(equal(dim, 0) for dim in dims)))


def condition(reason: str, *any_of: Comparison, about: tuple[Dim, ...] = ()) -> Condition:
    return Condition(reason, any_of, about)
