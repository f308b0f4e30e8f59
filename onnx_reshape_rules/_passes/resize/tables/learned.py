"""Tables that were learned. Their head serves a shorter length, and nothing serves a longer."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_reshape_rules._dims.conditions import at_least, condition
from onnx_reshape_rules._dims.poly import terms_of
from onnx_reshape_rules._model.graphs import qualified_op
from onnx_reshape_rules._ops import ops_that
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._passes.resize.makers import ArrayMaker, ConstantFormula, is_float, rounding
from onnx_reshape_rules._passes.resize.tables.table import Table

_MIN_WIDTH, _MIN_ROWS = 4, 5
_DENSE = ops_that(Effect.MULTIPLIES)
"""Each output depends on all their weights, so a part of those gives another function."""


def learned(table: Table) -> ConstantFormula | None:
    axes, node = [table.axes[at] for at in table.moving], table.node
    is_numeric = is_float(table.array) or table.array.dtype in (np.int8, np.uint8)
    if not (table.is_front and is_numeric) or qualified_op(node) in _DENSE:
        return None
    for axis in axes:
        # A table for `2*T - 1` distances has its middle in front, and one behind a cache its past.
        factors = [factor for term, factor in terms_of(axis.size).items() if term]
        if axis.parts or factors != [1] or table.past_of(axis):
            return None
    if not (_is_embedding(table) or _is_relative(table)):
        return None
    reason = f"its learned table has {axes[0].was} positions"
    table.numbers.sizes.conditions.append(
        (node, condition(reason, at_least(axes[0].was, axes[0].size)))
    )

    def make(maker: ArrayMaker) -> Any:
        value = maker.constant(table.array)
        for at, axis in zip(table.moving, axes):
            value = maker.head(value, at, axis)
        return value

    return ConstantFormula(
        make, f"a learned table, whose first rows serve up to {axes[0].was} positions"
    )


def _is_embedding(table: Table) -> bool:
    """One row of features for each position. A window function has no features."""
    widths = [axis.length for axis in table.axes if not axis.changes and axis.size != 1]
    if len(table.moving) != 1 or len(widths) != 1 or widths[0] < _MIN_WIDTH:
        return False
    rows = np.moveaxis(table.array, table.moving[0], 0).astype(float).reshape(-1, widths[0])
    if not np.isfinite(rows).all() or len(np.unique(rows, axis=0)) < len(rows):
        return False
    noise = rounding(table.array) * abs(rows).max() if is_float(table.array) else 1
    # Mirrored rows count from both ends.
    runs = (abs(run) for run in (rows, rows[1:]) if len(run) > 1)
    is_mirrored = any(abs(run - run[::-1]).max() <= noise for run in runs)
    return not (is_mirrored or _is_computed(rows, noise))


def _is_computed(rows: np.ndarray, noise: float) -> bool:
    """Training leaves noise. Waves, smooth curves and interpolated rows may hold the length."""
    if len(rows) < _MIN_ROWS:
        return True
    steps, bends, jerks = (np.diff(rows, order, axis=0) for order in (1, 2, 3))
    # In any wave, the bend is a multiple of the value plus a number.
    ratios = (jerks * steps[1:-1]).sum(0) / np.maximum((steps[1:-1] ** 2).sum(0), 1e-300)
    are_waves = abs(jerks - ratios * steps[1:-1]).max(axis=0) <= 16 * noise
    is_smooth = np.linalg.norm(jerks) < np.linalg.norm(steps) / 4
    is_interpolated = (abs(bends).max(axis=1) <= noise).any()
    is_one_curve = np.linalg.matrix_rank(steps, noise * rows.size**0.5) < 2
    return bool(are_waves.mean() > 0.5 or is_smooth or is_interpolated or is_one_curve)


def _is_relative(table: Table) -> bool:
    """A bias for each head and distance. If it wraps around, it holds the length."""
    if len(table.moving) != 2 or len({table.axes[at].size for at in table.moving}) != 1:
        return False
    array = np.moveaxis(table.array, table.moving, (0, 1))
    is_banded = (array[1:, 1:] == array[:-1, :-1]).all()
    return bool(is_banded and array[0, 0].size > 1 and (array[1:, 0] != array[:-1, -1]).any())
