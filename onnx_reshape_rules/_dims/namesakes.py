"""Dims that different inputs declare under one name.

No runtime checks that `a[1,seq]` and `b[1,seq]` are equally long, so each `seq` is an unknown of
its own. The two count as equal once a node lines them up, as `Add(a, b)` does.
"""

from __future__ import annotations

from collections.abc import Hashable

from onnx_reshape_rules._dims.poly import Dim, Poly
from onnx_reshape_rules._dims.solver import Solver

_MAX_DEPTH = 6


def are_namesakes(solver: Solver, left: Dim, right: Dim) -> bool:
    """Whether two dims would be equal if each name stood for one size, as `2*seq` and `2*seq`."""
    if not solver.shared_names or isinstance(left, int) or isinstance(right, int):
        return False
    if not _names(solver, left).isdisjoint(_names(solver, right)):
        return True
    return _by_name(solver, left, _MAX_DEPTH) == _by_name(solver, right, _MAX_DEPTH)


def _names(solver: Solver, dim: Dim) -> set[str]:
    inputs = solver.inputs_equal_to(solver.resolve(dim))
    return {solver.shared_names[index] for index in inputs if index in solver.shared_names}


def _by_name(solver: Solver, dim: Hashable, depth: int) -> Hashable:
    """A dim's formula, with names in place of the inputs' unknowns."""
    if not isinstance(dim, Poly) or not isinstance(dim := solver.resolve(dim), Poly) or not depth:
        return dim

    def unknown(index: int) -> Hashable:
        operation, args, *_ = solver.unknowns[index]
        if index in solver.shared_names:
            return solver.shared_names[index]
        return operation, *(_by_name(solver, arg, depth - 1) for arg in args)

    keys = {index: unknown(index) for index in dim.unknowns}
    if len(set(keys.values())) < len(keys):  # as `seq - seq`, of two inputs
        return dim
    return frozenset(
        (frozenset((keys[index], term.count(index)) for index in term), factor)
        for term, factor in dim.terms.items()
    )
