"""What still holds for a value that may come from any of several places."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from onnx_reshape_rules._dims.poly import Dim, static
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._dims.unknowns import FROM_CONSTANT
from onnx_reshape_rules._ops.facts import INTEGER_RANGES, Fact


def merged(
    solver: Solver, key: Hashable, sources: Sequence[tuple[Solver, Fact]], origin: int
) -> Fact:
    """`key` names the choice. Dims that are equal in each source stay equal under one key."""
    solvers = [source for source, _ in sources]

    def choice(column: Sequence[Any]) -> Dim:
        resolved = [source.resolve(dim) for source, dim in zip(solvers, column)]
        for dim in (*resolved, *column):
            if solver.knows(dim) and [source.resolve(dim) for source in solvers] == resolved:
                return dim
        low = min(source.lower(dim) for source, dim in zip(solvers, resolved))
        constant = FROM_CONSTANT if any(isinstance(dim, int) for dim in resolved) else 0
        return solver.opaque("choice", key, *resolved, low=low, origin=origin | constant)

    dtypes = {fact.dtype for _, fact in sources}
    dtype = dtypes.pop() if len(dtypes) == 1 else None
    shapes = [fact.dims for _, fact in sources if fact.dims is not None]
    if len(shapes) < len(sources) or len(set(map(len, shapes))) != 1:
        return Fact(dtype=dtype)
    dims = tuple(map(choice, zip(*shapes)))
    contents = [fact.elements for _, fact in sources if fact.elements is not None]
    if len(contents) < len(sources) or static(dims) is None or dtype not in INTEGER_RANGES:
        return Fact(dims, dtype=dtype)
    return Fact(dims, tuple(map(choice, zip(*contents))), dtype)
