"""The Gather and Scatter families, where constant indices pick from an axis that changes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.conditions import at_least, condition
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import ops_that
from onnx_reshape_rules._ops.call import NotKnown, normalized
from onnx_reshape_rules._ops.effects import COPYING, PASSING
from onnx_reshape_rules._ops.extremes import extremes
from onnx_reshape_rules._ops.types import INDEX_TYPES
from onnx_reshape_rules._passes.resize.axes import Axis, SizedAxes, areas, fixed, seams
from onnx_reshape_rules._passes.resize.holders.cuts import is_margin, position_readings
from onnx_reshape_rules._passes.resize.holders.general import by_shape_function
from onnx_reshape_rules._passes.resize.walk import AGREE, Holder, Visit

_SEARCHES = {"ArgMax": 0, "ArgMin": 0, "NonMaxSuppression": 1, "TopK": -1} | dict.fromkeys(
    ("MaxPool", "NonZero")
)
"""The ops that find positions, with the axis along which they do by default. None is for all."""
_ARITHMETIC = "Add Ceil Clip Concat Constant Div Floor Max Min Mul Range Round Shape Sub"
_PIECEWISE_LINEAR = {*_ARITHMETIC.split(), *ops_that(*PASSING)}


def along_one_axis(visit: Visit) -> list[SizedAxes | None]:
    at, is_scatter = normalized(visit.old.attr("axis", 0), len(visit.axes())), visit.old.has(2)
    visit.loosen(1)
    if is_scatter:
        visit.loosen(0)
    is_tied = _tie_to_search(visit, at) | _pick(visit, at, None)
    return by_shape_function(visit, but=0 if is_scatter or is_tied else None)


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
    picked = range(first := visit.old.attr("batch_dims", 0), first + depth)
    tied = [_tie_to_search(visit, at) | _pick(visit, at, at - first) for at in picked]
    if not is_scatter:
        return by_shape_function(visit, but=0 if any(tied) else None)
    for one, other in zip(visit.axes(2), (*visit.axes(1)[:-1], *visit.axes()[depth:])):
        visit.sizes.equate(one, other, AGREE)
    return [visit.axes()]


def _tie_to_search(visit: Visit, at: int) -> bool:
    """In `grid[argmax(scores)]`, a constant has a row for each position that can be found."""
    length = visit.axes()[at].was
    if visit.input() not in visit.walk.constants or length == 1:
        return False
    alike = {axis.size: axis for axis in _searched(visit) if axis.was == length}
    if not any(axis.changes for axis in alike.values()):
        return False
    visit.loosen(0, [at])
    first, *others = alike.values()
    if others:
        visit.doubt(f"its constant has {length} rows, as have several axes that were searched", 0)
    else:
        visit.sizes.equate(visit.axes()[at], first, AGREE)
    return True


def _searched(visit: Visit) -> Iterator[Axis]:
    """The axes along which the node's indices were found, with their factors and areas."""
    walk, values = visit.walk, [visit.input(1)]
    for value in values:  # the list grows
        node = value.producer()
        call = walk.analysis.call(node) if node else None
        if not (node and call) or walk.analysis.fact(value).dtype not in INDEX_TYPES:
            continue
        sources = [v for v in node.inputs[: 1 if call.effect in COPYING else None] if v]
        if node.op_type in _SEARCHES:
            axes = [*map(visit.sizes.known, walk.axes(sources[0]) or ())]
            if axes and (default := _SEARCHES[node.op_type]) is not None:
                axes = [axes[normalized(call.attr("axis", default), len(axes))]]
            yield from (*areas(axes), *(factor for axis in axes for factor in axis.factors))
        elif node.op_type not in graphs.READS_SHAPES_ONLY:
            values += (source for source in dict.fromkeys(sources) if source not in values)


def _pick(visit: Visit, at: int, column: int | None) -> bool:
    """Says whether the axis is as long as the indices, which is so if they run over all of it."""
    axis, indices, constants = visit.axes()[at], visit.input(1), visit.walk.constants
    if indices in constants and _resamples(visit):
        visit.later(_doubt_scale)
    own = enumerate(visit.axes(1)[: None if column is None else -1])
    alike = [(index, one) for index, one in own if one.was == axis.was != 1]
    # Last, as it reads the whole table. A uniform one is a mask of ones, say.
    if not axis.changes and not (alike and constants.is_uniform(visit.input())):
        visit.later(_within_table, axis, column)
        return False
    array = constants.numbers(indices)
    array = array if array is None or column is None else array[..., column]
    counting = [one for index, one in alike if _varies(array, index)]
    if len(counting) == 1 and extremes(visit.old, 1, column) == (0, axis.was - 1):
        visit.loosen(0, [at])
        visit.sizes.equate(counting[0], visit.axes()[at], AGREE)
        return True
    if not axis.changes:
        visit.later(_within_table, axis, column)
    elif indices in constants:
        visit.later(_check, at, array, column is None)
    return False


def _resamples(visit: Visit) -> bool:
    """Whether its indices are `floor(position * scale)`, as in a spelled-out interpolation."""
    nodes = {*filter(None, map(ir.Value.producer, graphs.upstream([visit.input(1)])))}
    scaled = (node.outputs[0] for node in nodes if node.op_type in ("Div", "Mul"))
    return all(node.op_type in _PIECEWISE_LINEAR for node in nodes) and any(
        visit.walk.analysis.fact(value).dtype not in INDEX_TYPES for value in scaled
    )


def _doubt_scale(visit: Visit) -> None:
    if any(axis.changes for axis in visit.axes(1)):
        visit.doubt("its indices are positions times a scale, which may come from a size", 1)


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
