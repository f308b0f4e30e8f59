"""Printing the conditions that tie several dims together, and dropping those that others imply."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from onnx_reshape_rules._dims.conditions import Comparison
from onnx_reshape_rules._dims.naming import NoFormula, Speller
from onnx_reshape_rules._dims.poly import (
    Dim,
    Poly,
    divide_exactly,
    from_terms,
    primitive_part,
    terms_of,
    variable,
)
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._requirements.grid import Grid
from onnx_reshape_rules._requirements.stated import Stated

_SAMPLES = 1500
_ENOUGH = 30


class Printer:
    """Prints a condition as a Python expression, such as `past + seq <= 1024`."""

    def __init__(self, solver: Solver) -> None:
        def name_of(index: int) -> str:
            return str(solver.unknowns[index].args[0])

        self._solver = solver
        # What was learned resolves to `0 == 0`, so it is printed as it was stated.
        self._as_stated, self._solved = (
            Speller(solver.unsolved(), name_of),
            Speller(solver, name_of),
        )

    def formula(self, any_of: Sequence[Comparison]) -> str | None:
        """None if it is too long to be of use."""
        try:
            text = " or ".join(map(self._comparison, any_of)) or "False"
        except NoFormula:
            return None
        return ast.unparse(ast.parse(text))  # for the spaces

    def _comparison(self, comparison: Comparison) -> str:
        gap, is_equality, modulus = comparison
        assert isinstance(gap, Poly)
        speller = self._solved if self._solver.resolve(gap) == gap else self._as_stated
        if modulus:
            common = math.gcd(modulus, *gap.terms.values())
            return f"{speller.dividend(divide_exactly(gap, common) or 0)}%{modulus // common}==0"
        core, scale = primitive_part(gap)
        if not (is_equality and gap.constant % scale):
            gap = core + gap.constant // scale
        more = from_terms({term: c for term, c in terms_of(gap).items() if c > 0})
        less = more - gap
        is_plainer = is_equality and len(terms_of(less)) < len(terms_of(more))
        if isinstance(less, Poly) and (isinstance(more, int) or is_plainer):
            return f"{speller.text(less)}{'==' if is_equality else '<='}{speller.text(more)}"
        return f"{speller.text(more)}{'==' if is_equality else '>='}{speller.text(less)}"


def not_implied(
    solver: Solver, conditions: Sequence[Stated], runs_at: Mapping[int, np.ndarray]
) -> Iterator[Stated]:
    """Those that rule out a size which the earlier ones, and `runs_at` for each dim, allow.

    Sizes are sampled. A mistake would only lose a line, and can raise no false alarm.
    """
    gaps = [case.gap for stated in conditions for case in stated.any_of]
    if not (inputs := solver.inputs_under(gaps)):
        yield from conditions
        return
    operands = (arg for u in solver.unknowns_under(gaps) for arg in solver.unknowns[u].args)
    numbers = {abs(dim.constant) for dim in (*gaps, *operands) if isinstance(dim, Poly)}
    near = [number + step for number in numbers if 8 < number < 2**24 for step in (-1, 0, 1)]
    pool = np.array([*range(1, 6), *range(1, 6), *range(1, 65, 7), 64, 100, 4096, *sorted(near)])
    rng, sizes = np.random.default_rng(0), {}
    for index in inputs:
        sizes[index] = np.concatenate([rng.choice(pool, _SAMPLES), rng.integers(1, 6, _SAMPLES)])
        if (allowed := runs_at.get(index)) is not None:
            early = allowed[np.minimum(sizes[index] - 1, len(allowed) - 1)]
            sizes[index] = np.where(np.isin(sizes[index], allowed), sizes[index], early)
    for index in inputs:  # random sizes would seldom meet an equality
        solved = solver.resolve(variable(index))
        if index not in solver.inputs_under([solved]) and _rests_on(solver, solved, inputs):
            exact = Grid(solver, sizes).value(solved)
            sizes[index] = np.where(rng.random(2 * _SAMPLES) < 0.8, exact, sizes[index])
    grid, kept = Grid(solver, sizes), list[tuple[np.ndarray, set[int]]]()
    for stated in conditions:
        holds = grid.holds(stated.any_of)
        own = set(solver.inputs_under([case.gap for case in stated.any_of]))
        passing = np.ones_like(holds)
        for others, theirs in kept:
            passing &= others if theirs & own else True
        if passing.sum() < _ENOUGH or not holds[passing].all():
            kept.append((holds, own))
            yield stated


def _rests_on(solver: Solver, dim: Dim, inputs: Sequence[int]) -> bool:
    return solver.evaluate(dim, dict.fromkeys(inputs, 64)) is not None
