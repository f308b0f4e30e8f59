"""Sizes at whose one value a model runs, and which entry of a target holds them. Pure algebra."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx_reshape_rules._dims.poly import Dim, Dims, Poly, divide_exactly, product, variable
from onnx_reshape_rules._dims.solver import Solver


@dataclass
class BakedSizes:
    solver: Solver
    values: dict[Poly, int] = field(default_factory=dict)
    """Mostly of single unknowns, but of a height and a width only the product may be known."""

    def learn(self, dim: Dim, value: int) -> None:
        dim = self.fixed(dim)
        if isinstance(dim, int):
            return
        value, dim = value - dim.constant, dim - dim.constant
        assert isinstance(dim, Poly)
        factor = math.gcd(*dim.terms.values())
        if len(dim.terms) > 1 or min(dim.terms.values()) < 0 or value <= 0 or value % factor:
            return
        (unknowns,), value = dim.terms, value // factor
        root = round(value ** (1 / len(unknowns)))
        if value == 1 or (len(set(unknowns)) == 1 and root ** len(unknowns) == value):
            self.values.update(dict.fromkeys(map(variable, unknowns), root))
        else:
            self.values[Poly({unknowns: 1})] = value

    def _value(self, dim: Dim) -> int | None:
        given = {size.sole_unknown: value for size, value in self.values.items()}
        return self.solver.evaluate(dim, {u: value for u, value in given.items() if u is not None})

    def factors(self, dims: Dims) -> dict[Poly, int]:
        """The baked sizes that the dims may be made of."""
        found = dict(self.values)
        for dim in (dim for dim in dims if isinstance(dim, Poly)):
            primitive = divide_exactly(dim, math.gcd(*dim.terms.values()))
            for part in map(variable, dim.unknowns) if len(dim.terms) == 1 else [primitive]:
                if isinstance(part, Poly) and (value := self._value(part)):
                    found[part] = value
        return found

    def fixed(self, dim: Dim, among: Dims = ()) -> Dim:
        """The dim as the original has it. It may be a product of the dims `among`."""
        for size, value in self.factors((dim, *among)).items():
            while isinstance(dim, Poly) and (rest := divide_exactly(dim, size)) is not None:
                dim = rest * value
        return dim

    def holders(self, source: Dims, result: Dims) -> Iterator[tuple[Poly, int, list[int]]]:
        """Each baked size in the source, its value, and the likeliest axes of the result for it.

        A Reshape keeps the elements in order, so an axis must span the size's place among them.
        """
        before, after = (
            [self.fixed(product(dims[:axis]), (*source, *result)) for axis in range(len(dims) + 1)]
            for dims in (source, result)
        )
        for size, value in self.factors(source).items():
            for start, stop in _spans(source, size):
                axes = [
                    axis
                    for axis in range(len(result))
                    if _overlap(
                        (before[start], before[stop]), (after[axis], after[axis + 1]), value
                    )
                ]
                whole = [axis for axis in axes if after[axis] * value == after[axis + 1]]
                # Unit axes in a row look alike, but if none comes or goes, each keeps its turn.
                units = [
                    a for a in range(len(source)) if before[a] == before[a + 1] == before[start]
                ]
                if start in units and len(units) == len(whole):
                    whole = [whole[units.index(start)]]
                yield size, value, whole or axes


def _spans(dims: Dims, size: Poly) -> Iterator[tuple[int, int]]:
    """The shortest runs of axes whose product holds the size."""
    first = 0
    for stop in range(1, len(dims) + 1):
        for start in reversed(range(first, stop)):
            if divide_exactly(product(dims[start:stop]), size) is not None:
                yield start, stop
                first = stop
                break


def _overlap(one: tuple[Dim, Dim], other: tuple[Dim, Dim], value: int) -> bool:
    """Whether two runs of factors, each given by the products at its ends, share one of `value`."""
    return any(
        all(
            divide_exactly(lead, start) is not None
            and divide_exactly(stop, lead * value) is not None
            for start, stop in (one, other)
        )
        for lead in (one[0], other[0])
    )


def inputs_behind(solver: Solver, dim: Dim) -> set[int]:
    """The unknowns that a dim follows from, and that follow from no others."""
    found: set[int] = set()
    seen: set[int] = set()
    pending = [dim]
    while pending:
        if isinstance(top := pending.pop(), Poly):
            for index in top.unknowns - seen:
                seen.add(index)
                operands = [arg for arg in solver.unknowns[index].args if isinstance(arg, Poly)]
                pending += operands
                found |= set() if operands else {index}
    return found
