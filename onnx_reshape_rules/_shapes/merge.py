"""What still holds for a value that may come from any of several places."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from onnx_reshape_rules._shapes.facts import INTEGER_RANGES, UNKNOWN, Fact
from onnx_reshape_rules._shapes.poly import Dim, static
from onnx_reshape_rules._shapes.solver import Solver


def merged(
    solver: Solver, key: Hashable, sources: Sequence[tuple[Solver, Fact]], origin: int
) -> Fact:
    """`key` names the choice. Dims that are equal in each source stay equal under one key."""
    solvers = [source for source, _ in sources]

    def choice(column: Sequence[Any]) -> Dim:
        column = [source.resolve(dim) for source, dim in zip(solvers, column)]
        low = min(source.lower(dim) for source, dim in zip(solvers, column))
        if len(set(column)) == 1 and solver.knows(column[0]):
            return column[0]
        return solver.unknown("choice", key, *column, low=low, origin=origin)

    shapes = [fact.dims for _, fact in sources if fact.dims is not None]
    if len(shapes) < len(sources) or len(set(map(len, shapes))) != 1:
        return UNKNOWN
    dims = tuple(map(choice, zip(*shapes)))
    contents = [fact.elements for _, fact in sources if fact.elements is not None]
    dtype, *other_types = {fact.dtype for _, fact in sources}
    if len(contents) < len(sources) or static(dims) is None or other_types:
        return Fact(dims)
    if dtype not in INTEGER_RANGES:
        return Fact(dims)
    return Fact(dims, tuple(map(choice, zip(*contents))), dtype)
