"""Where the factors of a tensor's axes land when it is reshaped.

A Reshape keeps the elements in order. So a factor keeps its *lead*: the product of all the factors
before it. In `[S, B, H*D]` the factor B has the lead S. In `[S*B*H, D]` it is therefore on axis 0,
with S outside it.

`overlaps` places all factors of a shape at once, and `places_at` a single one, whatever becomes of
the others. Layouts, frames, `rebatch` and `resize` all rest on these two.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnx_reshape_rules._dims.poly import Dim, Dims, divide_exactly, product
from onnx_reshape_rules._dims.remembering import remembered
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._ops.call import replaced


class Overlap(NamedTuple):
    """A factor that lies within one dim of each of two shapes."""

    size: Dim
    left: int
    right: int


def overlaps(solver: Solver, left: Dims, right: Dims) -> Sequence[Overlap] | None:
    """The fewest factors, none of them 1, into which both shapes can be cut, in their order.

    None if the cuts do not line up, as those of `[6, 4]` and `[4, 6]` do not.
    """
    found, quotients = _overlaps(left, right)
    # `B*(N-1)` is a size at B = N = 0, but `N-1` is not.
    return None if quotients and min(map(solver.lower, quotients)) < 0 else found


@remembered
def _overlaps(left: Dims, right: Dims) -> tuple[tuple[Overlap, ...] | None, Dims]:
    lefts, rights = (
        [(axis, dim) for axis, dim in enumerate(dims) if dim != 1][::-1] for dims in (left, right)
    )
    found, quotients = [], []
    while lefts and rights:
        (i, a), (j, b) = lefts.pop(), rights.pop()
        if a == b:
            found.append(Overlap(a, i, j))
            continue
        if a != 0 and (rest := divide_exactly(a, b)) is not None:
            found.append(Overlap(b, i, j))
            lefts.append((i, rest))
        elif b != 0 and (rest := divide_exactly(b, a)) is not None:
            found.append(Overlap(a, i, j))
            rights.append((j, rest))
        else:
            return None, ()
        if not isinstance(rest, int) or rest < 0:
            quotients.append(rest)
    return (None, ()) if lefts or rights else (tuple(found), tuple(quotients))


@dataclass(frozen=True, slots=True)
class Place:
    """Where a factor stands: on `axis`, inside factors whose product is `outer`.

    An `extra` place is a new axis, put in before `axis`. The dims that the methods take have the
    factor left out, as `[S, 1, H*D]` and `[S*H, D]` have B.
    """

    axis: int
    outer: Dim = 1
    extra: bool = False

    def lead(self, dims: Dims) -> Dim:
        return product(dims[: self.axis]) * self.outer

    def filled(self, dims: Dims, factor: Dim) -> Dims:
        """The dims with the factor put in."""
        if self.extra:
            return (*dims[: self.axis], factor, *dims[self.axis :])
        return replaced(dims, self.axis, dims[self.axis] * factor)

    def is_whole_axis(self, dims: Dims) -> bool:
        return self.extra or dims[self.axis] == 1


IN_FRONT = Place(0, extra=True)


def place_on(axis: int, lead: Dim, dims: Dims) -> Place | None:
    """The place on this axis that has this lead, if the factors line up."""
    outer = divide_exactly(lead, product(dims[:axis]))
    if outer is None or divide_exactly(dims[axis], outer) is None:
        return None
    return Place(axis, outer)


def places_at(lead: Dim, dims: Dims) -> list[Place]:
    """Where a factor with this lead can be put in. Between two axes, it fits on either."""
    return [place for axis in range(len(dims)) if (place := place_on(axis, lead, dims))]


def without_factor(dims: Dims, axis: int, factor: Dim) -> Dims | None:
    size = divide_exactly(dims[axis], factor)
    return None if size is None else replaced(dims, axis, size)


def places_after_reshape(
    source: Dims, place: Place, result: Dims, factor: Dim
) -> list[tuple[Place, Dims]]:
    """Where the factor can land, each with `result` less the factor. `source` lacks it already.

    Only a factor of 1 can land in several places.
    """
    return [
        (new, dims)
        for axis in range(len(result))
        if 0 not in source
        and (dims := without_factor(result, axis, factor))
        and (new := place_on(axis, place.lead(source), dims))
    ]


def possible_places(shape: tuple[int, ...], factor: int) -> Iterator[Place]:
    """Each place that the factor could have in a shape that includes it."""
    for axis, size in enumerate(shape):
        if size % factor == 0:
            rest = size // factor
            yield from (Place(axis, outer) for outer in range(1, rest + 1) if rest % outer == 0)


def factor_first(array: np.ndarray, place: Place, factor: int) -> np.ndarray:
    """The array with the factor moved to a new first axis."""
    assert isinstance(place.outer, int)
    before, (size, *after) = array.shape[: place.axis], array.shape[place.axis :]
    cut = array.reshape(*before, place.outer, factor, size // (place.outer * factor), *after)
    return np.moveaxis(cut, place.axis + 1, 0).reshape(factor, *before, size // factor, *after)
