"""What a run of Reshape, Flatten, Squeeze, Unsqueeze and Transpose does, as one value.

Only a Transpose moves data. So a run is the dims at its two ends, and how it reorders the elements
between them. Dims may be 0: an empty tensor has no order to keep, and only its dims matter.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from onnx_reshape_rules._dims.poly import Dim, Dims, product
from onnx_reshape_rules._dims.remembering import remembered, remembered_with_bounds
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._layouts.factors import overlaps
from onnx_reshape_rules._layouts.steps import Step

Perm = tuple[int, ...]


def permuted(dims: Dims, perm: Perm) -> Dims:
    return tuple([dims[axis] for axis in perm])


@remembered
def inverted(perm: Perm) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


class Shuffle(NamedTuple):
    """Cut the elements into `factors`, and permute those. Made by `of`, at the lowest rank."""

    factors: Dims
    perm: Perm

    @staticmethod
    @remembered
    def of(dims: Dims, perm: Perm) -> Shuffle:
        """What a Transpose does. It has no factors if it moves no data."""
        kept = [axis for axis, dim in enumerate(dims) if dim != 1]
        place = {axis: index for index, axis in enumerate(kept)}
        runs: list[tuple[int, Dim]] = []
        previous = -2
        for axis in perm:
            if axis in place:
                if place[axis] == previous + 1:
                    runs[-1] = runs[-1][0], runs[-1][1] * dims[axis]
                else:
                    runs.append((axis, dims[axis]))
                previous = place[axis]
        if len(runs) < 2 or 0 in dims:
            return STILL
        order = tuple(sorted(range(len(runs)), key=lambda index: runs[index][0]))
        return Shuffle(tuple(runs[index][1] for index in order), inverted(order))

    @property
    def moved(self) -> Dims:
        return permuted(self.factors, self.perm)

    @remembered
    def inverse(self) -> Shuffle:
        return Shuffle(self.moved, inverted(self.perm))

    def then(self, other: Shuffle, solver: Solver) -> Shuffle | None:
        """One shuffle that does both. None if they cut the elements at places that do not nest."""
        pieces = overlaps(solver, self.moved, other.factors)
        if pieces is None:
            return None
        turn = inverted(other.perm)
        before = sorted(range(len(pieces)), key=lambda index: self.perm[pieces[index].left])
        after = sorted(range(len(pieces)), key=lambda index: turn[pieces[index].right])
        return Shuffle.of(tuple(pieces[i].size for i in before), tuple(map(before.index, after)))

    def perm_at(self, dims: Dims, solver: Solver, wanted: Dims = ()) -> Perm | None:
        """The Transpose that does this to a tensor of `dims`, if one can.

        Axes of size 1 may go anywhere, and go where they make the result `wanted`.
        """
        pieces = overlaps(solver, dims, self.factors)
        if pieces is None or any(piece.size != dims[piece.left] for piece in pieces):
            return None
        turn = inverted(self.perm)
        order = [piece.left for piece in sorted(pieces, key=lambda piece: turn[piece.right])]
        units = [axis for axis, dim in enumerate(dims) if dim == 1]
        if len(wanted) == len(dims) and wanted.count(1) == len(units):
            full, unit = iter(order), iter(units)
            return tuple(next(unit if dim == 1 else full) for dim in wanted)
        for axis in units:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
        return tuple(order)


STILL = Shuffle((), ())


class Layout(NamedTuple):
    source: Dims
    result: Dims
    shuffles: tuple[Shuffle, ...] = ()
    """In the order in which they apply. There are several only where cuts do not line up."""

    @staticmethod
    @remembered
    def transposing(source: Dims, perm: Perm) -> Layout:
        shuffle = Shuffle.of(source, perm)
        return Layout(source, permuted(source, perm), (shuffle,) if shuffle.factors else ())

    @classmethod
    def of_steps(cls, steps: Sequence[Step], solver: Solver) -> Layout:
        """Of one step or more, whose dims are known."""
        layouts = []
        for step in steps:
            assert step.source is not None and step.result is not None
            moved = (
                cls.transposing(step.source, step.entries or ())
                if step.op_type == "Transpose"
                else None
            )
            layouts.append(cls(step.source, step.result, moved.shuffles if moved else ()))
        return functools.reduce(lambda first, second: first.then(second, solver), layouts)

    @property
    def is_identity(self) -> bool:
        return not self.shuffles and self.source == self.result

    @property
    def adds_only_leading_ones(self) -> bool:
        """If any. Broadcasting does that by itself."""
        added = len(self.result) - len(self.source)
        return not self.shuffles and self.result == (1,) * added + self.source

    def as_perm(self, solver: Solver) -> Perm | None:
        """The one Transpose that does all of it, if there is one."""
        if len(self.shuffles) > 1 or len(self.source) != len(self.result):
            return None
        whole = Shuffle((product(self.source),), (0,))
        perm = (self.shuffles or (whole,))[0].perm_at(self.source, solver, self.result)
        return perm if perm is not None and permuted(self.source, perm) == self.result else None

    @remembered
    def inverse(self) -> Layout:
        return Layout(self.result, self.source, tuple(s.inverse() for s in self.shuffles[::-1]))

    def then(self, other: Layout, solver: Solver) -> Layout:
        """This layout, and then another on its result."""
        if not (self.shuffles and other.shuffles):
            return Layout(self.source, other.result, self.shuffles or other.shuffles)
        return Layout(self.source, other.result, _chained(solver, self.shuffles, other.shuffles))


@remembered_with_bounds
def _chained(
    solver: Solver, first: tuple[Shuffle, ...], second: tuple[Shuffle, ...]
) -> tuple[Shuffle, ...]:
    shuffles = list(first)
    for shuffle in second:
        both = shuffles[-1].then(shuffle, solver) if shuffles else None
        if both is None:
            shuffles.append(shuffle)
        else:
            shuffles[-1:] = [both] if both.factors else []
    return tuple(shuffles)
