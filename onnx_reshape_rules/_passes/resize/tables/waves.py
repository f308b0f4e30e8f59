"""Sines and cosines of the position: rotary tables, and sinusoidal embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx_reshape_rules._passes.resize.axes import Axis, fixed, shifted
from onnx_reshape_rules._passes.resize.makers import (
    ArrayMaker,
    ConstantFormula,
    is_float,
    reproduces,
    rounding,
)
from onnx_reshape_rules._passes.resize.tables.lines import check_step
from onnx_reshape_rules._passes.resize.tables.table import Table

_MIN_POINTS = 4
_KINDS = np.array([(1, 0), (-1, 0), (0, 1)])
"""How much of the sine and of the cosine a column has."""


class _Fit(NamedTuple):
    start: Axis
    rates: np.ndarray
    kinds: np.ndarray


class Waves:
    """A slow cosine is 1 to the last bit, so its rate is taken from the sine that goes with it."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = [table.compact() for table in tables]

    def __call__(self, table: Table) -> ConstantFormula | None:
        if (fit := _fitted(table)) is None:
            return None
        (at,), is_cosine = table.moving, fit.kinds[:, 1] != 0
        alike = (t for t in self._tables if t.axes == table.axes and t.spot != table.spot)
        partners = [fit, *filter(None, map(_fitted, alike if is_cosine.all() else ()))]
        for partner in partners:
            rates, sines = fit.rates.copy(), partner.rates[partner.kinds[:, 1] == 0]
            if is_cosine.sum() not in (0, len(sines)):
                continue
            rates[is_cosine] = sines[: is_cosine.sum()]
            for candidate in (_geometric(rates), rates):
                if formula := _checked(table, fit._replace(rates=candidate)):
                    check_step(table, table.axes[at], np.unique(candidate))
                    return formula
        return None


def _fitted(table: Table) -> _Fit | None:
    if len(table.moving) != 1 or not is_float(table.array):
        return None
    (at,) = table.moving
    columns = np.moveaxis(table.array, at, 0).astype(float).reshape(table.array.shape[at], -1)
    if len(columns) < _MIN_POINTS or not (abs(columns) <= 1).all():
        return None
    # Any wave has x[i-1] + x[i+1] == 2 cos(rate) x[i].
    middle, around = columns[1:-1], columns[2:] + columns[:-2]
    cosines = (middle * around).sum(0) / np.maximum(2 * (middle * middle).sum(0), 1e-300)
    cosines[~columns.any(axis=0)] = 1
    guess, past = np.arccos(cosines.clip(-1, 1)), table.past_of(table.axes[at])
    if abs(around - 2 * cosines * middle).max() > 1e-2:
        return None
    for start in (shifted(past or fixed(0), by) for by in (0, 1, 2)):
        positions = np.arange(len(columns))[:, None] + float(start.length)
        tries = [_refined(columns, positions, guess, *kind) for kind in _KINDS]
        rates, errors = np.array(tries).transpose(1, 0, 2)
        best = errors.argmin(0), np.arange(columns.shape[1])
        if (errors[best] <= _tolerance(table.array, positions[-1] * rates[best])).all():
            return _Fit(start, rates[best], _KINDS[best[0]])
    return None


def _tolerance(array: np.ndarray, angles: np.ndarray) -> Any:
    """Angles are computed in float32, even for a table of float16."""
    return rounding(array) + 2.0**-22 * angles


def _refined(
    columns: np.ndarray, positions: np.ndarray, guess: np.ndarray, sine: int, cosine: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's rate by Gauss-Newton steps on ever more rows, and its largest error."""
    rates = np.maximum(guess, 1e-3 / positions[-1])
    for rows in [4, 4, 16, 16, 64, 64, 512, 512, *[len(columns)] * 8]:
        angles = positions[:rows] * rates
        error = columns[:rows] - (sine * np.sin(angles) + cosine * np.cos(angles))
        slope = positions[:rows] * (sine * np.cos(angles) - cosine * np.sin(angles))
        rates = abs(rates + (slope * error).sum(0) / np.maximum((slope * slope).sum(0), 1e-12))
    angles = positions * rates
    return rates, abs(columns - sine * np.sin(angles) - cosine * np.cos(angles)).max(0)


def _geometric(rates: np.ndarray) -> np.ndarray:
    """The nearest `base ** (-k / n)` with a round base, which is exact where a fit is not."""
    order = np.argsort(-rates)
    is_new = np.r_[False, rates[order][1:] < rates[order][:-1] * 0.99]
    ranks = np.cumsum(is_new)[np.argsort(order)]
    if not ranks.any() or rates.min() <= 0:
        return rates
    steps = np.median(-np.log(rates[ranks > 0] / rates.max()) / ranks[ranks > 0])
    top = float(f"{rates.max():.2e}")
    options = [
        top * float(f"{np.exp(min(steps * count, 80)):.1e}") ** (-ranks / count)
        for count in (ranks.max() + 1, ranks.max())
    ]
    return min(options, key=lambda option: abs(np.log(option / rates)).mean())


def _checked(table: Table, fit: _Fit) -> ConstantFormula | None:
    (at,), array = table.moving, table.array
    shape = (*array.shape[:at], 1, *array.shape[at + 1 :])
    rates = fit.rates.reshape(shape).astype(np.float32)

    def angles(maker: ArrayMaker) -> Any:
        positions = maker.count(table.axes[at], array.ndim - 1 - at, np.float32)
        if fit.start.size != 0:
            positions = maker.op("Add", positions, maker.number(fit.start, np.float32))
        return maker.op("Mul", positions, maker.constant(rates))

    def make(maker: ArrayMaker) -> Any:
        turned, waves = angles(maker), []
        for op_type, shares in zip(("Sin", "Cos"), fit.kinds.T):
            if shares.any():
                wave, factor = maker.op(op_type, turned), shares.reshape(shape).astype(np.float32)
                waves.append(
                    wave if (shares == 1).all() else maker.op("Mul", wave, maker.constant(factor))
                )
        made = maker.op("Add", *waves) if waves[1:] else waves[0]
        return made if array.dtype == np.float32 else maker.cast(made, array.dtype)

    scale = _tolerance(array, angles(ArrayMaker(lambda axis: axis.was))) / rounding(array)
    if not reproduces(make, array, scale):
        return None
    return ConstantFormula(make, f"waves along the position, checked on {array.shape[at]} points")
