"""What equal element counts say about sizes that were divided and rounded down.

`[H,W]` becomes `[H//4,4,W//4,4]` only if both divisions are exact, which shows once `H` is
written as `4*(H//4)` plus a remainder.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence

from onnx_reshape_rules._dims.conditions import SAME_COUNT
from onnx_reshape_rules._dims.operations import FLOOR
from onnx_reshape_rules._dims.poly import (
    Dim,
    Dims,
    Poly,
    TooLarge,
    product,
    substitute,
    variable,
    without_common,
)
from onnx_reshape_rules._dims.solver import Impossible, Solver

_MAX_FLOORS = 3


def rule_out_copies(solver: Solver, source: Dims, entries: Dims) -> None:
    """Learns that no entry is 0, if copying a dim in its place would change the element count."""
    doubtful = [axis for axis, entry in enumerate(entries) if not solver.nonzero(entry)]
    doubtful = [axis for axis in doubtful if axis < len(source) and entries[axis] != 0]
    floors = _floors(solver, [entries[axis] for axis in doubtful])
    if not floors or len(doubtful) > _MAX_FLOORS or not all(map(solver.nonzero, source)):
        return
    if any(solver.lower(entry) < 0 for entry in entries):
        return
    possible: set[int] = set()
    for count in range(1, len(doubtful) + 1):
        for zeros in itertools.combinations(doubtful, count):
            if not _fails_with_zeros(solver.fork(), source, entries, doubtful, zeros):
                possible.update(zeros)
    for axis in doubtful:
        if axis not in possible:
            solver.require_at_least(entries[axis], 1, SAME_COUNT)


def _fails_with_zeros(
    supposed: Solver, source: Dims, entries: Dims, doubtful: Sequence[int], zeros: Sequence[int]
) -> bool:
    floors = _floors(supposed, entries)
    try:
        for axis in doubtful:
            if axis in zeros:
                supposed.require_equal(entries[axis], 0, SAME_COUNT)
            else:
                supposed.require_at_least(entries[axis], 1, SAME_COUNT)
    except Impossible:
        return True
    result = [
        source[axis] if axis in zeros or (entry == 0 and axis < len(source)) else entry
        for axis, entry in enumerate(entries)
    ]
    return _counts_differ(supposed, source, result, floors)


def require_exact_divisions(solver: Solver, source: Dims, result: Dims) -> None:
    """Learns which divisions must be exact for two nonempty shapes to hold as many elements."""
    floors = _floors(solver, (*source, *result))
    for index in [i for i in floors if _counts_differ(solver, source, result, floors, inexact=i)]:
        operand, divisor = solver.unknowns[index].args
        solver.require_equal(operand, variable(index) * divisor, SAME_COUNT)


def _floors(solver: Solver, dims: Sequence[Dim]) -> list[int]:
    unknowns = {index for dim in dims if isinstance(dim, Poly) for index in dim.unknowns}
    floors = sorted(index for index in unknowns if solver.unknowns[index].operation is FLOOR)
    return floors if len(floors) <= _MAX_FLOORS else []


def _counts_differ(
    solver: Solver, source: Dims, result: Sequence[Dim], floors: list[int], inexact: int = -1
) -> bool:
    """Whether they differ at all remainders, where that of the floor `inexact` is not 0."""
    with contextlib.suppress(TooLarge):
        before, after = map(product, without_common(source, result))
        gaps = [before - after]
        for index in floors:
            operand, divisor = solver.unknowns[index].args
            operand = solver.resolve(operand)
            # Where a gap is linear in a remainder, it is extreme at that remainder's ends.
            unknown = _linear_unknown(operand, gaps)
            if unknown is not None:
                whole = variable(index) * divisor - (operand - variable(unknown))
                gaps = [
                    substitute(gap, {unknown: whole + rest}) if isinstance(gap, Poly) else gap
                    for gap in gaps
                    for rest in {int(index == inexact), divisor - 1}
                ]
        return all(solver.lower(gap) >= 1 for gap in gaps) or all(
            solver.upper(gap) <= -1 for gap in gaps
        )
    return False


def _linear_unknown(operand: Dim, gaps: Sequence[Dim]) -> int | None:
    terms = [term for gap in gaps if isinstance(gap, Poly) for term in gap.terms]
    if isinstance(operand, Poly):
        for index in sorted(operand.unknowns, reverse=True):
            if operand.linear_factor(index) == 1 and all(term.count(index) < 2 for term in terms):
                return index
    return None
