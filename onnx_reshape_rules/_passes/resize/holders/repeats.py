"""Ops that are told the sizes to fill. Only what their result meets can explain those."""

from __future__ import annotations

from onnx_reshape_rules._ops.call import NotKnown
from onnx_reshape_rules._passes.resize.axes import Axis, SizedAxes, fixed, merged
from onnx_reshape_rules._passes.resize.holders.general import by_shape_function
from onnx_reshape_rules._passes.resize.walk import AGREE, Holder, Visit


def _loosened(visit: Visit, entry: Axis, index: int, at: int) -> Axis:
    if not isinstance(entry.size, int) or entry.size < 2:
        return entry
    return visit.silent_blank(entry.size, visit.spot(index, at), f"its entry {at}")


def _edit(visit: Visit, what: str, entries: list[Axis], index: int) -> None:
    if entries != visit.entries(index):
        visit.edit_sizes(what, entries, index)


def expand(visit: Visit) -> list[SizedAxes]:
    visit.loosen(0)
    source, entries, result = list(visit.axes()), visit.entries(1), []
    for at in reversed(range(len(entries))):
        own, entry = source.pop() if source else fixed(1), entries[at]
        if own.size == 1:
            own = entries[at] = _loosened(visit, entry, 1, at)
        elif entry.changes:
            visit.sizes.equate(own, entry, AGREE)
        elif entry.was == own.was != 1:
            entries[at] = own
        elif entry.was != 1:
            visit.sizes.equate(own, fixed(own.was), AGREE)
            own = fixed(visit.old.output_dims()[at - len(entries)])
        result.append(own)
    _edit(visit, "its shape", entries, 1)
    return [(*source, *result[::-1])]


def constant_of_shape(visit: Visit) -> list[SizedAxes]:
    entries = [_loosened(visit, entry, 0, at) for at, entry in enumerate(visit.entries(0))]
    _edit(visit, "its shape", entries, 0)
    return [tuple(entries)]


def tile(visit: Visit) -> list[SizedAxes]:
    visit.loosen(0)
    entries = [_loosened(visit, entry, 1, at) for at, entry in enumerate(visit.entries(1))]
    _edit(visit, "its repeats", entries, 1)
    return [tuple(map(merged, zip(entries, visit.axes(), strict=True)))]


def range_(visit: Visit) -> list[SizedAxes | None]:
    """A Range of constants is a table that was not folded."""
    if not visit.is_constant:
        return by_shape_function(visit)
    (length,) = visit.old.output_dims()
    if not isinstance(length, int):
        raise NotKnown
    axes = (_loosened(visit, fixed(length), 1, 0),)
    visit.walk.tables[visit.node, None] = axes
    visit.walk.ranges.update(axes)
    return [axes]


def given_shape(visit: Visit) -> list[SizedAxes | None]:
    """MaxUnpool, Col2Im and AffineGrid, whose result has the sides that their last sizes say."""
    index = 2 if visit.node.op_type == "MaxUnpool" else 1
    if not visit.old.has(index):
        return by_shape_function(visit)
    entries, count = visit.entries(index), len(visit.old.output_dims()) - 2
    entries[-count:] = [_loosened(visit, e, index, at) for at, e in enumerate(entries[-count:])]
    _edit(visit, "its sizes", entries, index)
    leading, was = visit.axes()[0], visit.old.output_dims()
    if leading.changes:
        raise NotKnown
    if visit.node.op_type == "AffineGrid":
        return [(leading, *entries[-count:], fixed(was[-1]))]
    return [(leading, fixed(was[1]), *entries[-count:])]


HOLDERS: dict[str, Holder] = {
    "ConstantOfShape": constant_of_shape,
    "Expand": expand,
    "Range": range_,
    "Tile": tile,
    **dict.fromkeys(("AffineGrid", "Col2Im", "MaxUnpool"), given_shape),
}
