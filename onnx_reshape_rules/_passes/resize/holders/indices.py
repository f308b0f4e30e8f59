"""The Gather and Scatter families, where constant indices pick from an axis that changes."""

from __future__ import annotations

import numpy as np

from onnx_reshape_rules._dims.conditions import at_least, condition
from onnx_reshape_rules._ops.call import NotKnown, normalized
from onnx_reshape_rules._ops.extremes import extremes
from onnx_reshape_rules._passes.resize.axes import Axis, SizedAxes, fixed, seams
from onnx_reshape_rules._passes.resize.holders.cuts import is_margin, position_readings
from onnx_reshape_rules._passes.resize.holders.general import by_shape_function
from onnx_reshape_rules._passes.resize.walk import AGREE, Holder, Visit


def along_one_axis(visit: Visit) -> list[SizedAxes | None]:
    visit.loosen(1)
    _pick(visit, normalized(visit.old.attr("axis", 0), len(visit.axes())), None)
    return by_shape_function(visit)


def by_coordinates(visit: Visit) -> list[SizedAxes | None]:
    *picks, depth = visit.old.dims(1)
    if not isinstance(depth, int):
        raise NotKnown
    visit.sizes.equate(visit.axes(1)[-1], fixed(depth), AGREE)
    visit.loosen(1, range(len(picks)))
    is_scatter = visit.node.op_type == "ScatterND"
    if is_scatter:
        visit.loosen(0)
        visit.loosen(2)
    for column in range(depth):
        _pick(visit, visit.old.attr("batch_dims", 0) + column, column)
    if not is_scatter:
        return by_shape_function(visit)
    for one, other in zip(visit.axes(2), (*visit.axes(1)[:-1], *visit.axes()[depth:])):
        visit.sizes.equate(one, other, AGREE)
    return [visit.axes()]


def _pick(visit: Visit, at: int, column: int | None) -> None:
    axis, indices, constants = visit.axes()[at], visit.input(1), visit.walk.constants
    if not axis.changes:
        return visit.later(_within_table, axis, column)
    array = constants.numbers(indices)
    array = array if array is None or column is None else array[..., column]
    own = enumerate(visit.axes(1)[: None if column is None else -1])
    counting = [one for index, one in own if one.was == axis.was != 1 and _varies(array, index)]
    # Indices that run over the whole of an axis are as many as it is long.
    if len(counting) == 1 and extremes(visit.old, 1, column) == (0, axis.was - 1):
        visit.sizes.equate(counting[0], axis, AGREE)
    elif indices in constants:
        visit.later(_check, at, array, column is None)


def _varies(array: np.ndarray | None, at: int) -> bool:
    return array is None or (at < array.ndim and bool(np.diff(array, axis=at).any()))


def _within_table(visit: Visit, table: Axis, column: int | None) -> None:
    """Positions that count up must not pass the end of the table that they are looked up in."""
    counts = [axis for axis in visit.axes(1) if axis.changes]
    span = extremes(visit.old, 1, column) if len(counts) == 1 else None
    if span and span.most - span.least + 1 == counts[0].was:
        pasts = [p for p, _ in visit.sizes.caches if span.least - p.was in (0, 1, 2)]
        first = span.least + sum(visit.sizes.known(past).size - past.was for past in pasts[:1])
        need = at_least(table.size, counts[0].size + first)
        visit.sizes.conditions.append((visit.node, condition("its table has no more rows", need)))


def _check(visit: Visit, at: int, array: np.ndarray | None, is_plain: bool) -> None:
    """Positions near either end stay. A list whose length changes is left to its formula."""
    axis = visit.axes()[at]
    is_table = any(own.changes and _varies(array, i) for i, own in enumerate(visit.axes(1)))
    if is_table or not axis.changes:
        return
    numbers = [] if array is None else [int(number) for number in np.unique(array)]
    if numbers and all(_stays(number, axis) for number in numbers):
        return
    if array is None or array.size != 1 or not is_plain or numbers[0] < 0:
        return visit.doubt(f"its indices were made for {visit.sizes.text(axis)} as exported", 1)
    readings = position_readings(visit, axis, numbers[0])
    doubt = f"it picks {numbers[0]} of {axis.was}, which may be {' or '.join(readings)}"
    index = visit.walk.doubts.settle(visit.spot(1), doubt, fixed(numbers[0]), readings)
    visit.edit_sizes("its index", [index], 1)


def _stays(number: int, axis: Axis) -> bool:
    """An index into a flattened map holds the length of a row, unless it is the first or last."""
    in_front = [before.size for before, _ in seams(axis) if isinstance(before.size, int)]
    if number in (0, -1) or 0 <= number <= max(in_front, default=0):
        return True
    is_line = all(len(segment.factors) == 1 for segment in axis.segments)
    return is_line and isinstance(axis.was, int) and is_margin(abs(number), axis.was)


HOLDERS: dict[str, Holder] = {
    **dict.fromkeys(("Gather", "GatherElements", "Scatter", "ScatterElements"), along_one_axis),
    **dict.fromkeys(("GatherND", "ScatterND"), by_coordinates),
}
