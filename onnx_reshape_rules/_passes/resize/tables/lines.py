"""Constants that are affine in the position: counts, grids, rotary angles and priors."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from onnx_reshape_rules._passes.resize.axes import Axis, fixed, scaled, shifted
from onnx_reshape_rules._passes.resize.makers import (
    ArrayMaker,
    ConstantFormula,
    Make,
    in_type_of,
    is_float,
    reproduces,
    working_type,
)
from onnx_reshape_rules._passes.resize.numbers import Meaning, is_close, plain_meanings
from onnx_reshape_rules._passes.resize.tables.table import Table

MIN_POINTS = 3


class _Term(NamedTuple):
    """`factor * position * meaning`. The factor has a number for each column of the table."""

    factor: np.ndarray
    at: int | None = None
    meaning: Meaning | None = None


def lines(table: Table) -> ConstantFormula | None:
    if table.array.dtype == bool or not np.isfinite(array := table.array.astype(float)).all():
        return None
    moving = table.moving
    if any(array.shape[at] < MIN_POINTS for at in moving):
        return None

    def corner(far: int | None) -> np.ndarray:
        ends = [slice(None)] * array.ndim
        for at in moving:
            ends[at] = slice(-1, None) if at == far else slice(1)
        return array[tuple(ends)]

    base = corner(None)
    slopes = {at: (corner(at) - base) / (array.shape[at] - 1) for at in moving}
    terms = [_Term(base), *(_Term(slope, at) for at, slope in slopes.items())]
    if not _fits(table, terms):
        return None
    counted = [table.axes[at] for at in moving]
    table.findings.counts += counted
    table.numbers.counted.update(counted)
    points = " by ".join(str(array.shape[at]) for at in moving)
    if terms := _as_fractions(table, base, slopes) or []:
        words = "fractions of a side"
    else:
        terms = [*_intercept(table, base, slopes), *(_slope(table, slopes, at) for at in moving)]
        words = "affine in the position"
    return ConstantFormula(_sum(table, terms), f"{words}, checked on {points} points")


def _fits(table: Table, terms: list[_Term]) -> bool:
    largest = abs(table.array.astype(float)).max(axis=tuple(table.moving), keepdims=True)
    return reproduces(_sum(table, terms), table.array, largest)


def _sum(table: Table, terms: list[_Term]) -> Make:
    dtype, rank = working_type(table.array), table.array.ndim
    terms = [term for term in terms if term.factor.any()] or terms[:1]

    def product(maker: ArrayMaker, term: _Term) -> Any:
        factors = []
        if term.at is not None:
            factors.append(maker.count(table.axes[term.at], rank - 1 - term.at, dtype))
        # The first factor has the table's rank.
        if term is terms[0] or (term.factor != 1).any() or not (factors or term.meaning):
            factors.append(maker.constant(term.factor.astype(dtype)))
        if term.meaning:
            factors.append(term.meaning.make(maker, dtype))
        return functools.reduce(functools.partial(maker.op, "Mul"), factors)

    def make(maker: ArrayMaker) -> Any:
        products = [product(maker, term) for term in terms]
        return functools.reduce(functools.partial(maker.op, "Add"), products)

    return in_type_of(table.array, make)


def _as_fractions(
    table: Table, base: np.ndarray, slopes: dict[int, np.ndarray]
) -> list[_Term] | None:
    """`(i + 0.5) / W`, `i / (W - 1)`, and the same from -1 to 1."""
    moves = {at: slope != 0 for at, slope in slopes.items()}
    if not is_float(table.array) or (np.sum([*moves.values()], axis=0) > 1).any():
        return None
    if all((slope % 1 == 0).all() for slope in slopes.values()):
        return None
    still = ~np.any([*moves.values()], axis=0)
    forms = ((0, 0.5), (0, 0), (0, 1), (-1, 0))
    for (less, start), (span, low) in itertools.product(forms, ((1, 0), (2, -1), (1, -0.5))):
        terms = [_Term(np.where(still, base, low))]
        for at, columns in moves.items():
            share = Meaning(fixed(1), shifted(table.axes[at], less))
            terms += [
                _Term(columns * float(span), at, share),
                _Term(columns * float(span * start), None, share),
            ]
        if _fits(table, terms):
            break
    else:
        return None
    sides = [table.axes[at] for at in slopes]
    others = [
        _counts_along(base, at) for at, axis in enumerate(table.axes) if isinstance(axis.size, int)
    ]
    other_side = np.any([np.zeros(base.shape, bool), *others], axis=0)
    # On one axis, `i / 8` at a length of 8 may as well be a step of an eighth.
    if len(sides) < 2 and not other_side.any() and start != 0.5 and (less, low) != (-1, -1):
        doubt = f"its constant may count in fractions of {table.numbers.sizes.text(sides[0])}"
        if not table.numbers.walk.doubts.settle(table.spot, doubt, False, {"": True}):
            return [_Term(base), *(_Term(slope, at) for at, slope in slopes.items())]
    table.findings.has_fractions = True
    table.findings.small_values |= bool((still & ~other_side & (base % 1 != 0)).any())
    for side in sides if not less else ():
        _divides_its_input(table, side)
    return terms


def _counts_along(base: np.ndarray, at: int) -> np.ndarray:
    """The columns that are fractions of a side which keeps its size."""
    if (length := base.shape[at]) < MIN_POINTS:
        return np.zeros(base.shape, bool)
    steps = np.diff(base, axis=at)
    spans = [
        np.isclose(steps * n, span, rtol=0.05) for n in (length, length - 1) for span in (1, 2)
    ]
    is_even = np.isclose(steps, steps.mean(axis=at, keepdims=True), rtol=0.05)
    return np.broadcast_to((np.any(spans, axis=0) & is_even).all(at, keepdims=True), base.shape)


def _divides_its_input(table: Table, side: Axis) -> None:
    """`1 / w` is also `stride / W`, and the two differ where the stride does not divide W."""
    sizes, reason = table.numbers.sizes, "its priors may be fractions of the map, or of the input"
    for whole in sizes.symbols_in(side):
        if whole.length % side.length == 0:
            sizes.assume_equal(whole, scaled(side, whole.length // side.length), table.node, reason)


def _slope(table: Table, slopes: dict[int, np.ndarray], at: int) -> _Term:
    slope = slopes[at]
    for other, inner in slopes.items():  # `row * W + column`
        width = table.axes[other]
        if other == at or not isinstance(width.was, int):
            continue
        if (columns := is_close(slope, inner * width.was, table.array)).all():
            return _Term(slope / width.was, at, Meaning(width))
        if (columns & (slope != 0)).any():
            table.doubt(f"may step by {table.numbers.sizes.text(width)} from row to row")
    check_step(table, table.axes[at], np.unique(abs(slope[slope != 0])))
    return _Term(slope, at)


def check_step(table: Table, axis: Axis, steps: np.ndarray) -> None:
    """Raises a doubt if the step from one position to the next may come from a size."""
    numbers, top, length = table.numbers, float(steps.max()), axis.length
    if is_close(top, 1, table.array) or numbers.is_stride(top, [axis]):
        return
    wholes = [whole.length for whole in numbers.sizes.symbols_in(axis) if whole != axis]
    spans = np.array([top * n for n in (length, length - 1, *wholes)])
    if top % 1 == 0:
        sizes = (size for size in (*numbers.inputs, *table.axes) if size.changes)
        pool = [meaning for size in sizes for meaning in plain_meanings(size)]
        is_suspect = any(
            (numbers.matching(top, table.array, pool), numbers.walk.readings(int(top)))
        )
    else:
        chosen = [float(f"{top:.1e}"), 2 ** (round(2 * math.log2(top)) / 2)]  # such as 0.1 or 1/16
        is_span = is_close(spans, spans.round(), table.array) & ((spans < 2.5) | (len(steps) == 1))
        is_suspect = is_span.any() or not is_close(top, chosen, table.array).any()
    if is_suspect:
        table.doubt(f"goes up by {top:g} for each position, which may come from the size")


def _intercept(table: Table, base: np.ndarray, slopes: dict[int, np.ndarray]) -> list[_Term]:
    """The terms that say where the count starts."""
    terms = []
    for at in sorted(slopes, key=lambda at: not table.past_of(table.axes[at])):
        slope = slopes[at]
        starts = base[slope != 0] / slope[slope != 0]
        start = round(2 * float(starts[0])) / 2
        is_shared = is_close(starts, start, table.array).all() and start not in (0, 0.5, -0.5, 1)
        if is_shared and (meaning := _start(table, table.axes[at], start)):
            terms.append(_Term(slope, None, meaning))
            base = np.where(slope != 0, 0.0, base)
    return [_Term(base), *terms]


def _start(table: Table, axis: Axis, start: float) -> Meaning | None:
    """A count may start behind a cache, or so that it ends at 0. None is for a plain number."""
    numbers, last = table.numbers, shifted(axis, -1)
    if (past := table.past_of(axis)) and start - past.length in (0, 1, 2):
        return Meaning(shifted(past, int(start) - past.length))
    if -start == last.was and len(table.moving) == 1:
        return Meaning(last).negated()
    pool = [Meaning(size, fixed(parts)) for parts in (1, 2) for size in (axis, last)]
    others = (numbers.walk.sizes_that_were(int(abs(start)) + more) for more in (0, 1))
    pool += (meaning for size in itertools.chain(*others) for meaning in plain_meanings(size))
    found: dict[str, Meaning | bool] = {**numbers.matching(start, table.array, pool)}
    if start == -1 and axis.was == MIN_POINTS:
        found = {"the middle": Meaning(last, fixed(2)).negated()}
    if found:
        doubt = f"its constant counts from {start:g}, which may be {' or '.join(found)}"
        chosen = numbers.walk.doubts.settle(table.spot, doubt, False, found)
        return chosen if isinstance(chosen, Meaning) else None
    if start < -1 and (table.array >= 0).all() and not is_float(table.array):
        table.doubt("counts down, and would pass 0 at a larger size")
    return None
