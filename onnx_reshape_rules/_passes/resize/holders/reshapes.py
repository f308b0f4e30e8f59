"""Reshape. Each factor of an axis keeps its place among the elements."""

from __future__ import annotations

import functools
import itertools
from collections import Counter

from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._dims.conditions import SAME_COUNT
from onnx_reshape_rules._dims.naming import shape_text
from onnx_reshape_rules._dims.poly import Dim, Dims, divide_exactly, product
from onnx_reshape_rules._layouts.factors import Place, places_at
from onnx_reshape_rules._ops.call import NotKnown
from onnx_reshape_rules._ops.roles import Role
from onnx_reshape_rules._passes.resize.axes import (
    Axis,
    SizedAxes,
    Splitter,
    exported,
    fixed,
    merged,
    regrouped,
    sizes_of,
)
from onnx_reshape_rules._passes.resize.equations import BlankKind
from onnx_reshape_rules._passes.resize.walk import Holder, Visit
from onnx_reshape_rules._passes.resize.writer import NodeWriter


def reshape(visit: Visit) -> list[SizedAxes]:
    visit.loosen(0)
    source, wanted, entries = visit.axes(), visit.old.output_dims(), visit.entries(1)
    if not any(axis.changes for axis in (*source, *entries)):
        return []
    if not visit.old.attr("allowzero", 0):
        entries = [source[at] if e.size == 0 else e for at, e in enumerate(entries)]
    is_computed = any(entry.changes for entry in entries) and -1 not in sizes_of(entries)
    if is_computed and product(sizes_of(entries)) == product(sizes_of(source)):
        placed = _placed(visit, source, wanted, entries, lambda *_: None)
        return [placed if placed and sizes_of(placed) == sizes_of(entries) else (*entries,)]
    result = _placed(visit, source, wanted, entries, functools.partial(_split, visit))
    if result is None or _looks_permuted(source, result):
        return [_as_written(visit, entries)]
    for axis, entry in zip(result, entries):
        if entry.changes:
            visit.sizes.equate(axis, entry, SAME_COUNT)
    if any(e.size not in (-1, axis.size) for e, axis in zip(entries, result)):
        _edit(visit, source, result, entries)
    return [result]


def _edit(visit: Visit, source: SizedAxes, result: SizedAxes, entries: list[Axis]) -> None:
    """An entry that is -1, or computed, may be right as it is."""
    held = [
        fixed(-1) if entry.size == -1 else fixed(entry.was) if entry.changes else axis
        for entry, axis in zip(entries, result)
    ]

    def write(writer: NodeWriter, _: SizedAxes) -> None:
        writer.reshape(visit.node, *(tuple(map(visit.sizes.final, a)) for a in (source, result)))

    visit.edit("its target", held, write)


def _looks_permuted(source: SizedAxes, result: SizedAxes) -> bool:
    """In a view of `[16, T]` as `[8, 16]` at T = 8, the 8 may be T, or half of the 16."""
    before, after = ([a for a in axes if a.was != 1] for axes in (source, result))
    is_same = Counter(exported(before)) == Counter(exported(after))
    return is_same and any(axis.changes and axis not in after for axis in before)


def _as_written(visit: Visit, entries: list[Axis]) -> SizedAxes:
    """For a target that cuts across factors. It is right only if it was computed."""
    source, wanted = visit.axes(), visit.old.output_dims()
    count, others = product(sizes_of(source)), product(e.size for e in entries if e.size != -1)
    rest = divide_exactly(count, others) if any(entry.changes for entry in entries) else None
    if -1 in sizes_of(entries) and rest is not None:
        return tuple(Axis(rest, was) if e.size == -1 else e for e, was in zip(entries, wanted))
    visit.later(_refuse_target, entries)
    return tuple(map(fixed, wanted))


def _refuse_target(visit: Visit, entries: list[Axis]) -> None:
    axes = (*visit.axes(), *map(visit.sizes.known, entries))
    if names := dict.fromkeys(visit.sizes.text(axis) for axis in axes if axis.changes):
        target = shape_text(visit.sizes, exported(entries))
        reason = f"no one entry of its target {target} stands for {' and '.join(names)}"
        visit.walk.doubts.refuse(visit.spot(), reason)


def _placed(
    visit: Visit, source: SizedAxes, wanted: Dims, entries: list[Axis], split: Splitter
) -> SizedAxes | None:
    """The result's axes. A factor that was 1 could lie anywhere, and is put in afterwards."""
    factors = [factor for axis in source for factor in axis.factors]
    result = regrouped(visit.sizes, [f for f in factors if f.was != 1], wanted, split)
    for at, unit in enumerate(factors):
        if result is not None and unit.was == 1 and unit.changes:
            home, *others = _places_of_unit(visit, factors, at, wanted, entries)
            axis = result[home.axis]
            inner = divide_exactly(axis.was, home.outer) or 1
            halves = (
                [axis, fixed(1)]
                if inner == 1
                else regrouped(visit.sizes, [axis], (home.outer, inner))
            )
            if others or halves is None:
                return None
            result[home.axis] = merged([halves[0], unit, halves[1]])
    return None if result is None else tuple(result)


def _places_of_unit(
    visit: Visit, factors: list[Axis], at: int, wanted: Dims, entries: list[Axis]
) -> list[Place]:
    """The likeliest places in the result for a factor that was 1."""
    unit, lead = factors[at], product(exported(factors[:at]))
    if not (places := places_at(lead, wanted)):
        raise NotKnown
    declared, name = declared_dims(visit.node.outputs[0]) or (), visit.sizes.text(unit)
    said = [p for p in places if divide_exactly(entries[p.axis].size, unit.size)]
    said = said or [p for p in places if declared[p.axis : p.axis + 1] == (name,)]
    units = [place for place in places if place.is_whole_axis(wanted)]
    # Unit axes in a row look alike, but if none comes or goes, each keeps its turn.
    row = [
        i for i, f in enumerate(factors) if f.was == 1 and product(exported(factors[:i])) == lead
    ]
    return said or ([units[row.index(at)]] if len(row) == len(units) else units or places)


def _split(visit: Visit, side: Axis, outer: Dim, inner: Dim) -> tuple[Axis, Axis] | None:
    """Cuts a side into two factors. One of them grows, and later nodes have to tell which."""
    if not (isinstance(outer, int) and isinstance(inner, int)):
        return None
    sizes = visit.sizes

    def guess() -> Axis:
        is_loose = not sizes.symbols_in(side) and visit.walk.is_in_use(count)  # as a grid is
        if is_loose and (readings := visit.walk.near_readings(side.length)):
            visit.doubt(f"it cuts up {side.was}, which may be {' or '.join(readings)}", 1)
        if not sizes.symbols_in(side) or sizes.symbols_in(length):
            return fixed(outer)
        grown = sizes.divided(side, inner)
        if _are_windows(
            visit.walk.visits[visit.position + 1 :], sizes.known(count), sizes.known(length)
        ):
            return grown
        doubt = (
            f"it cuts {sizes.text(side)} into {outer} parts of {inner}, and nothing tells "
            "whether their number follows the size, or is kept so that their length does"
        )
        return visit.walk.doubts.settle(visit.spot(1), doubt, fixed(outer), {"": grown})

    count = sizes.blank(outer, BlankKind.TELLING, guess)
    length = sizes.blank(inner, BlankKind.TELLING, lambda: fixed(inner))
    sizes.equate(merged([count, length]), side, "it must cut its input into whole parts")
    return count, length


def _are_windows(later: list[Visit], count: Axis, length: Axis) -> bool:
    """Ops work within each part and never across them, and then the parts are put together."""
    along = set[Axis]()
    for visit in later:
        for lane in visit.roles.lanes if visit.roles else ():
            if lane.role is Role.ALONG:
                along.update(piece for axis in visit.on_lane(lane) for piece in axis.pieces())
        results = visit.walk.changing(visit.node.outputs[0])
        if any((count, length) in itertools.pairwise(axis.factors) for axis in results):
            return length in along and count not in along
    return False


HOLDERS: dict[str, Holder] = {"Reshape": reshape}
