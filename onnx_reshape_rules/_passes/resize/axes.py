"""An axis at the new sizes and at the exported ones, and what it is made of. Pure algebra."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from onnx_reshape_rules._dims.poly import Dim, Dims, divide_exactly, product, total
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._layouts.factors import overlaps
from onnx_reshape_rules._ops.call import NotKnown


class Axis(NamedTuple):
    """A flattened 8 by 8 map is `Axis(H*W, 64, (Axis(H, 8), Axis(W, 8)))`."""

    size: Dim
    was: Dim
    """The size in the export. It is a number, unless it holds a dim that was dynamic already."""
    parts: tuple[Axis, ...] = ()
    """Its factors, the outermost first. Or, if it is joined, its segments."""
    is_joined: bool = False

    @property
    def changes(self) -> bool:
        return self.size != self.was

    @property
    def length(self) -> int:
        """The size in the export, where that has to be a number."""
        if not isinstance(self.was, int):
            raise NotKnown
        return self.was

    @property
    def factors(self) -> SizedAxes:
        return self.parts if self.parts and not self.is_joined else (self,)

    @property
    def segments(self) -> SizedAxes:
        return self.parts if self.is_joined else (self,)

    def pieces(self) -> Iterator[Axis]:
        """The axis and all that it is made of, as far as they change."""
        if self.changes:
            yield self
            for part in self.parts:
                yield from part.pieces()


SizedAxes = tuple[Axis, ...]
Splitter = Callable[[Axis, Dim, Dim], tuple[Axis, Axis] | None]
"""Cuts an axis that has no known factors into two, whose exported sizes are given."""


def fixed(size: Dim) -> Axis:
    return Axis(size, size)


def shifted(axis: Axis, by: int) -> Axis:
    return Axis(axis.size + by, axis.was + by)


def scaled(axis: Axis, by: int) -> Axis:
    return Axis(axis.size * by, axis.was * by)


def sizes_of(axes: Iterable[Axis]) -> Dims:
    return tuple(axis.size for axis in axes)


def exported(axes: Iterable[Axis]) -> Dims:
    return tuple(axis.was for axis in axes)


def merged(axes: Iterable[Axis]) -> Axis:
    """The axis into which a Reshape flattens these."""
    factors: list[Axis] = []
    for factor in (factor for axis in axes for factor in axis.factors if factor.size != 1):
        if factors and not (factor.changes or factors[-1].changes):
            factor = fixed(factors.pop().was * factor.was)
        factors.append(factor)
    if len(factors) < 2:
        return factors[0] if factors else fixed(1)
    return Axis(product(sizes_of(factors)), product(exported(factors)), tuple(factors))


def areas(axes: Sequence[Axis]) -> list[Axis]:
    """Each axis that changes, and its products with its neighbours, which may keep their size."""
    runs = (axes[start:stop] for stop in range(len(axes) + 1) for start in range(stop))
    found = (
        piece
        for run in runs
        if len(run) < 3 or len(run) == len(axes) or all(a.changes for a in run)
        for piece in merged(run).pieces()
    )
    return list(dict.fromkeys(found))


def joined(axes: Iterable[Axis]) -> Axis:
    """The axis that a Concat makes of these."""
    segments = tuple(segment for axis in axes for segment in axis.segments if segment.size != 0)
    whole = Axis(total(sizes_of(segments)), total(exported(segments)), segments, True)
    if not whole.changes:
        return fixed(whole.was)
    return merged([fixed(len(segments)), segments[0]]) if len(set(segments)) == 1 else whole


def seams(axis: Axis) -> Sequence[tuple[Axis, Axis]]:
    """Each way to cut an axis between its parts: what lies before, and what behind."""
    if axis.is_joined:
        cuts = range(1, len(axis.parts))
        return [(joined(axis.parts[:cut]), joined(axis.parts[cut:])) for cut in cuts]
    first, *rest = axis.factors
    if not rest or first.changes or not isinstance(count := first.was, int) or count > 64:
        return []
    return [
        (merged([fixed(cut), *rest]), merged([fixed(count - cut), *rest]))
        for cut in range(1, count)
    ]


def between(axis: Axis, start: Axis, end: Axis) -> Axis:
    """The stretch from one position to another. It keeps its parts if both are seams."""
    stops = itertools.accumulate(sizes_of(axis.segments), initial=0)
    index = {stop: at for at, stop in enumerate(stops)}
    if start.size in index and end.size in index:
        return joined(axis.segments[index[start.size] : index[end.size]])
    for _, behind in seams(axis):
        if behind.size == end.size - start.size and not axis.is_joined:
            return behind
    return end if start.size == 0 else Axis(end.size - start.size, end.was - start.was)


def regrouped(
    solver: Solver, source: Iterable[Axis], wanted: Dims, split: Splitter = lambda *_: None
) -> list[Axis] | None:
    """The axes after a Reshape to these exported sizes, if each factor can keep its place.

    A factor that was 1 has no place of its own, and goes with the one behind it.
    """
    factors = list(merged(source).factors)
    pieces = None if 0 in wanted else overlaps(solver, exported(factors), wanted)
    if pieces is None:
        return None
    groups, placed = [list[Axis]() for _ in wanted], 0
    for size, at, to in pieces:
        groups[to] += factors[placed:at]
        factor, placed = factors[at], at + 1
        if (inner := divide_exactly(factor.was, size) or 1) != 1:
            if (halves := _halves(factor, size, inner, split)) is None:
                return None
            factor, factors[at] = halves
        groups[to].append(factor)
    return list(map(merged, groups)) if merged(factors[placed:]).size == 1 else None


def _halves(axis: Axis, outer: Dim, inner: Dim, split: Splitter) -> tuple[Axis, Axis] | None:
    if not axis.changes:
        return fixed(outer), fixed(inner)
    # A detector joins its flattened scales, and then takes the numbers of each box apart.
    tails = [segment.factors[-1] for segment in axis.segments]
    numbers = [t.was if isinstance(t.was, int) and not t.changes else 1 for t in tails]
    if isinstance(inner, int) and math.gcd(*numbers) % inner == 0:
        heads = (
            merged([*segment.factors[:-1], fixed(number // inner)])
            for segment, number in zip(axis.segments, numbers)
        )
        return joined(heads), fixed(inner)
    return split(axis, outer, inner)
