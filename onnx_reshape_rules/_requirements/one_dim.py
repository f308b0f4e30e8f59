"""Solving all the conditions on one dim into a range and a multiple.

Divisions make a condition repeat with some period. So the sizes are cut into blocks of that
period. Blocks behave alike until the difference between a comparison's two sides, or an operand of
a min or a max, changes its sign. Those few sizes are found by halving.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onnx_reshape_rules._dims.conditions import Comparison
from onnx_reshape_rules._dims.operations import BROADCAST, DIVIDE, INPUT, MODULO, Floor
from onnx_reshape_rules._dims.poly import Poly
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._requirements.grid import Grid
from onnx_reshape_rules._requirements.stated import Stated

_MAX_PERIOD = 2**13
_MAX_LISTED = 8
_MAX_HALVINGS = 40


class Line(NamedTuple):
    formula: str
    words: str
    """The same for a message, as in "a multiple of 32"."""
    source: Stated
    holds_at_zero: bool = False
    is_maximum: bool = False


class Solution(NamedTuple):
    lines: list[Line]
    runs_at: np.ndarray
    """Sizes that work, from each stretch of them."""
    period: int
    most: int | None = None

    @property
    def as_range(self) -> range:
        """A range that holds all the sizes that work. There must be one."""
        step = int(np.gcd.reduce(np.diff(self.runs_at), initial=self.period))
        return range(self.runs_at[0], INT64_MAX if self.most is None else self.most + 1, step)

    @property
    def is_one_size(self) -> bool:
        """Whether one size works, or a narrow range such as the 224 to 227 that a stride of 4 makes
        alike. A size of 1 may pass besides, by broadcasting."""
        sizes = self.runs_at[self.runs_at > 1]
        if self.most is None or not sizes.size:
            return self.most is not None
        return bool(sizes.size == 1 or 2 < sizes[0] <= self.most < 2 * sizes[0])


def solve(
    solver: Solver, unknown: int, name: str, conditions: Sequence[Stated], least: int
) -> Solution | None:
    """For the sizes from `least` up. None if there are too many cases to try."""
    cases = [case for stated in conditions for case in stated.any_of]
    if (tried := sizes_to_try(solver, unknown, cases)) is None:
        return None
    sizes, period = tried
    sizes = sizes[sizes >= least]
    grid = Grid(solver, {unknown: sizes})
    holds = np.array([grid.holds(stated.any_of) for stated in conditions])
    works = np.logical_and.reduce(holds)
    is_bounded = not works[-period:].any()
    if is_bounded and _turns_beyond(solver, unknown, cases, int(sizes[-1]), period):
        return None
    if not works.any():
        return Solution([], sizes[:0], period)

    def blamed(failing: np.ndarray) -> Stated:
        """The first condition that the first of these sizes breaks."""
        return conditions[int(holds[:, np.searchsorted(sizes, failing[0])].argmin())]

    good = sizes[works]
    lines = _lines(name, sizes, works, period, blamed, is_bounded)
    return Solution(list(lines), good, period, int(good[-1]) if is_bounded else None)


def sizes_to_try(
    solver: Solver, unknown: int, cases: Sequence[Comparison]
) -> tuple[np.ndarray, int] | None:
    """Sizes that show all that the comparisons do, and their period. None if too many would."""
    period, degree = _period_and_degree(solver, cases)
    if period > _MAX_PERIOD:
        return None
    top = 2 ** min(26, 46 // degree)  # so that products stay within int64
    sizes = _telling_sizes(solver, unknown, cases, period, max(top // period, 4))
    return None if sizes is None else (sizes, period)


def _turns_beyond(
    solver: Solver, unknown: int, cases: Sequence[Comparison], last: int, period: int
) -> bool:
    """Whether a comparison changes its sign past the last size that was tried."""
    grid = Grid(solver, {unknown: np.array([last, last + period * INT64_MAX], object)})
    gaps = (grid.value(c.gap) for c in cases if isinstance(c.gap, Poly) and not c.modulus)
    return any(near < 0 <= far or near > 0 >= far for near, far in gaps)


def _period_and_degree(solver: Solver, cases: Sequence[Comparison]) -> tuple[int, int]:
    periods: dict[int, int] = {}
    degrees: dict[int, int] = {}

    def period(dims: Iterable[object]) -> int:
        return math.lcm(*(periods[u] for d in dims if isinstance(d, Poly) for u in d.unknowns))

    def degree(dims: Iterable[object]) -> int:
        terms = (term for dim in dims if isinstance(dim, Poly) for term in dim.terms)
        return max((sum(degrees[index] for index in term) for term in terms), default=1)

    gaps = [case.gap for case in cases]
    for index in sorted(solver.unknowns_under(gaps)):
        operation, args, *_ = solver.unknowns[index]
        periods[index], degrees[index] = period(args), degree(args)
        if isinstance(operation, Floor) or operation in (DIVIDE, MODULO):
            is_periodic = isinstance(args[1], int)
            periods[index] *= abs(args[1]) if is_periodic else _MAX_PERIOD + 1
    return math.lcm(*(period([c.gap]) * (c.modulus or 1) for c in cases)), degree(gaps)


def _telling_sizes(
    solver: Solver, unknown: int, cases: Sequence[Comparison], period: int, last: int
) -> np.ndarray | None:
    """Whole blocks, such that each block that is left out behaves as the one before it."""
    signed = {case.gap for case in cases if not case.modulus}
    for index in solver.unknowns_under([case.gap for case in cases]):
        operation, args, *_ = solver.unknowns[index]
        if operation is not INPUT and not isinstance(operation, Floor):
            signed.update(arg - (operation is BROADCAST) for arg in args)
    blocks = np.unique([0, 1, 2, 3, *np.geomspace(4, last, 6).astype(np.int64)])
    for _ in range(_MAX_HALVINGS):
        sizes = blocks[:, None] * period + np.arange(period)
        grid, changes = Grid(solver, {unknown: sizes}), np.zeros(len(blocks) - 1, bool)
        for dim in signed:
            if isinstance(dim, Poly):
                changes |= np.diff(np.sign(grid.value(dim)), axis=0).any(axis=1)
        unsure = np.flatnonzero(changes & (np.diff(blocks) > 1))
        if not unsure.size:
            return sizes.ravel()
        between = np.linspace(blocks[unsure], blocks[unsure + 1], 9)
        blocks = np.union1d(blocks, between.astype(np.int64))
        if len(blocks) > 8 * _MAX_HALVINGS:
            break
    return None


def _lines(
    name: str,
    sizes: np.ndarray,
    works: np.ndarray,
    period: int,
    blamed: Callable[[np.ndarray], Stated],
    is_bounded: bool,
) -> Iterator[Line]:
    good, bad = sizes[works], sizes[~works]
    most = int(good[-1])

    def is_complete(listed: np.ndarray) -> bool:
        """Whether no size like these hides in the blocks that were left out."""
        return len(listed) <= _MAX_LISTED and bool(np.isin(listed + period, sizes).all())

    if is_bounded and is_complete(good) and (len(good) == 1 or most - good[0] >= len(good)):
        yield Line(*_one_of(name, good), blamed(bad[bad > most]))
        return
    modulus, remainders, least = _pattern(sizes[sizes <= most], works[sizes <= most], period)
    fits = np.isin(bad % modulus, remainders)
    parts, witnesses = [], bad[fits & (bad < least)][::-1]
    if witnesses.size and is_bounded and modulus == 1 and good[0] == least > most // 2:
        yield Line(f"{least} <= {name} <= {most}", f"from {least} to {most}", blamed(witnesses))
        return
    if witnesses.size:
        parts.append((f"{name} >= {least}", f"at least {least}"))
    if len(remainders) < modulus:
        parts.insert(0, _remainder_in(name, modulus, remainders))
        # Of a U-Net's skip connections, only the deepest rules out half the modulus.
        halfway = bad[~fits & (bad > least) & ((bad - least) * 2 % modulus == 0)]
        witnesses = np.concatenate([halfway, bad[~fits & (bad > least)], bad[~fits]])
    zero_fits = 0 in remainders
    if parts:
        formula, words = (" and ".join(texts) for texts in zip(*parts))
        if (small := good[good < least]).size:
            few = _one_of(name, small) if is_complete(small) else _at_most(name, int(small[-1]))
            formula, words = f"{formula} or {few[0]}", f"{words}, or {few[1]}"
        yield Line(formula, words, blamed(witnesses), len(parts) == 1 < modulus and zero_fits)
    if is_bounded:
        yield Line(*_at_most(name, most), blamed(bad[fits & (bad > most)]), True, True)


def _pattern(sizes: np.ndarray, works: np.ndarray, period: int) -> tuple[int, list[int], int]:
    """A modulus and the remainders that work, and the size from which on that is exact."""
    good, options = sizes[works], []
    for modulus in np.flatnonzero(period % np.arange(1, period + 1) == 0) + 1:
        remainders = np.unique(good[good > good[-1] - period] % modulus)
        wrong = sizes[np.isin(sizes % modulus, remainders) != works]
        exact = good[good > wrong[-1]] if wrong.size else good
        options.append((-len(exact), int(modulus), remainders.tolist(), int(exact[0])))
    return min(options)[1:]


def _one_of(name: str, sizes: np.ndarray) -> tuple[str, str]:
    listed = tuple(sizes.tolist())
    formula = f"{name} in {listed}" if listed[1:] else f"{name} == {listed[0]}"
    return formula, " or ".join(map(str, listed))


def _at_most(name: str, size: int) -> tuple[str, str]:
    return f"{name} <= {size}", f"at most {size}"


def _remainder_in(name: str, modulus: int, remainders: list[int]) -> tuple[str, str]:
    first, *others = remainders
    if not others:
        words = f"a multiple of {modulus}" + (f" plus {first}" if first else "")
        return f"{name} % {modulus} == {first}", words
    starts = [rest for rest in remainders if (rest - 1) % modulus not in remainders]
    if len(starts) > 1 or len(remainders) <= 3:
        formula = f"{name} % {modulus} in {tuple(remainders)}"
    else:  # one run, which may wrap around
        shifted = f"({name} + {modulus - starts[0]})" if starts[0] else name
        formula = f"{shifted} % {modulus} < {len(remainders)}"
    return formula, f"such that {formula}"
