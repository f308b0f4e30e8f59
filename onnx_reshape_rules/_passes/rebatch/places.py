"""Where a tensor holds its samples. Pure algebra, on the dims of one sample."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx_reshape_rules._dims.poly import Dim, Dims, divide_exactly, product, variable
from onnx_reshape_rules._model.limits import MIN_RANK_LIMIT
from onnx_reshape_rules._ops.call import Call, replaced

BATCH = variable(-1)
"""The new number of samples. No solver knows this unknown, so none may be asked about it."""


@dataclass(frozen=True, slots=True)
class Place:
    """The samples are the middle factor of an axis, whose size is `outer * samples * inner`.

    An `extra` place is an axis of its own, put in before `axis`.
    """

    axis: int
    outer: Dim = 1
    extra: bool = False

    def lead(self, dims: Dims) -> Dim:
        """The product of all that comes before the samples. No Reshape changes it."""
        return product(dims[: self.axis]) * self.outer

    def stacked(self, dims: Dims, count: Dim = BATCH) -> Dims:
        if self.extra:
            return (*dims[: self.axis], count, *dims[self.axis :])
        return replaced(dims, self.axis, dims[self.axis] * count)

    def is_whole_axis(self, dims: Dims) -> bool:
        return self.extra or dims[self.axis] == 1

    def is_wasteful(self, dims: Dims) -> bool:
        """Whether it makes the rank high, though a unit axis beside it could hold the samples."""
        return (
            self.extra
            and len(dims) >= MIN_RANK_LIMIT
            and 1 in dims[max(self.axis - 1, 0) : self.axis + 1]
        )

    def awkwardness(self, dims: Dims) -> int:
        """How likely later ops are to need another place. Most work along the last axis."""
        if self.extra:
            return 3
        if dims[self.axis] == 1:
            return 0
        if self.axis == len(dims) - 1:
            return 5
        return 1 if self.outer == 1 else 2 if self.outer == dims[self.axis] else 4


IN_FRONT = Place(0, extra=True)


def place_on(axis: int, lead: Dim, dims: Dims) -> Place | None:
    """The place on this axis that has this lead, if the factors line up."""
    outer = divide_exactly(lead, product(dims[:axis]))
    if outer is None or divide_exactly(dims[axis], outer) is None:
        return None
    return Place(axis, outer)


def places_with(lead: Dim, dims: Dims) -> list[Place]:
    """The places that have this lead, the handiest first."""
    places = [place for axis in range(len(dims)) if (place := place_on(axis, lead, dims))]
    places += [Place(a, extra=True) for a in range(len(dims) + 1) if product(dims[:a]) == lead]
    return sorted(places, key=lambda place: place.awkwardness(dims))


def one_sample(dims: Dims, axis: int, count: int) -> Dims | None:
    """The dims of one sample, where an axis holds `count` of them."""
    size = divide_exactly(dims[axis], count)
    return None if size is None else replaced(dims, axis, size)


def places_after_view(
    source: Dims, place: Place, result: Dims, count: int
) -> list[tuple[Place, Dims]]:
    """Each with the dims of one sample. `source` is of one sample, and `result` of `count`."""
    return [
        (new, dims)
        for axis in range(len(result))
        if 0 not in source
        and (dims := one_sample(result, axis, count))
        and (new := place_on(axis, place.lead(source), dims))
    ]


def permutation(call: Call) -> list[int]:
    return list(call.attr("perm", range(len(call.dims()))[::-1]))


def possible_places(shape: tuple[int, ...], count: int) -> Iterator[Place]:
    for axis, size in enumerate(shape):
        if size % count == 0:
            rest = size // count
            yield from (Place(axis, outer) for outer in range(1, rest + 1) if rest % outer == 0)


def by_sample(array: np.ndarray, place: Place, count: int) -> np.ndarray:
    """The array's samples, along a new first axis."""
    before, size, after = (
        array.shape[: place.axis],
        array.shape[place.axis],
        array.shape[place.axis + 1 :],
    )
    assert isinstance(place.outer, int)
    cut = array.reshape(*before, place.outer, count, size // (place.outer * count), *after)
    return np.moveaxis(cut, place.axis + 1, 0).reshape(count, *before, size // count, *after)
