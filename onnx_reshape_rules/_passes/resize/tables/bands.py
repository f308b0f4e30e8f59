"""Constants that are a function of column minus row: causal and banded masks, and distances."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from onnx_reshape_rules._passes.resize.axes import Axis, shifted
from onnx_reshape_rules._passes.resize.makers import (
    ArrayMaker,
    ConstantFormula,
    as_exported,
    in_type_of,
    is_float,
    reproduces,
    working_type,
)
from onnx_reshape_rules._passes.resize.numbers import plain_meanings
from onnx_reshape_rules._passes.resize.tables.lines import MIN_POINTS, check_step
from onnx_reshape_rules._passes.resize.tables.table import Table


def _diagonals(table: Table, maker: ArrayMaker, dtype: Any) -> Any:
    """Column minus row."""
    rank = table.array.ndim
    rows, columns = (maker.count(table.axes[at], rank - 1 - at, dtype) for at in table.moving)
    return maker.op("Sub", columns, rows)


def _is_square_enough(table: Table) -> bool:
    lengths = [table.array.shape[at] for at in table.moving]
    return len(lengths) == 2 and max(lengths) >= MIN_POINTS


def band(table: Table) -> ConstantFormula | None:
    array = table.array
    if not _is_square_enough(table) or len(values := np.unique(array)) != 2:
        return None
    diagonals = np.broadcast_to(as_exported(lambda m: _diagonals(table, m, np.int64)), array.shape)
    runs = [(diagonals[array == value].min(), diagonals[array == value].max()) for value in values]
    is_band = [
        ((array == v) == ((diagonals >= low) & (diagonals <= high))).all()
        for v, (low, high) in zip(values, runs)
    ]
    if not any(is_band):
        return None
    inside, outside = values if is_band[0] else values[::-1]
    low, high = map(int, runs[is_band.index(True)])
    pool = [r for at in table.moving for r in plain_meanings(table.axes[at])]
    if any(table.numbers.matching(float(value), array, pool) for value in values):
        table.doubt("is a mask, one of whose values may be a size")
    above = _edge(table, high + 1) if high < diagonals.max() else None
    below = _edge(table, low - 1) if low > diagonals.min() else None

    def make(maker: ArrayMaker) -> Any:
        steps = _diagonals(table, maker, np.int64)
        pairs = [(steps, maker.number(above, np.int64))] if above else []
        pairs += [(maker.number(below, np.int64), steps)] if below else []
        tests = (maker.op("Less", *pair) for pair in pairs)
        is_inside = functools.reduce(functools.partial(maker.op, "And"), tests)
        # Gather has a kernel for every type, which Where lacks.
        picked = maker.pick(maker.constant(np.array([outside, inside])), is_inside)
        return maker.reshape(picked, table.axes)

    return ConstantFormula(make, f"a band around the diagonal, checked on {diagonals.size} points")


def _edge(table: Table, diagonal: int) -> Axis:
    """The first diagonal outside a band. Behind a cache, it counts from the last row's end."""
    rows, columns = (table.axes[at] for at in table.moving)
    offset = Axis(columns.size - rows.size, columns.length - rows.length)
    width = abs(diagonal - offset.length)
    if table.numbers.sizes.final(offset).changes:
        is_behind = columns.segments[-1].size == rows.size
        if not is_behind or (width > 1 and 0 <= diagonal < width):
            table.doubt("is a mask whose diagonal may start at either corner")
    if width > 2 and any(
        table.numbers.walk.readings(near) or rows.length in (2 * near, near + 1)
        for near in (width - 1, width)
    ):
        table.doubt(f"is a band of {width}, which may come from the size")
    return shifted(offset, diagonal - offset.length)


def distances(table: Table) -> ConstantFormula | None:
    """A slope for each head, times the distance from the diagonal."""
    array, dtype = table.array, working_type(table.array)
    if not _is_square_enough(table) or not is_float(array):
        return None
    rows, columns = table.moving
    slopes = array.take([0], rows).take([1], columns).astype(dtype)

    def make(maker: ArrayMaker) -> Any:
        steps = maker.op("Abs", _diagonals(table, maker, dtype))
        return maker.op("Mul", steps, maker.constant(slopes))

    if table.axes[rows].size != table.axes[columns].size or not np.isfinite(slopes).all():
        return None
    if not reproduces(in_type_of(array, make), array, abs(array.astype(float))):
        return None
    check_step(table, table.axes[rows], np.unique(abs(slopes.astype(float))))
    return ConstantFormula(
        in_type_of(array, make), f"distances, checked on {array.shape[rows]} positions"
    )
