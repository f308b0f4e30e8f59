"""Reshape and its kin, and Concat. Each factor of an axis keeps its place among the elements."""

from __future__ import annotations

import itertools
from collections import Counter

from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._dims.conditions import SAME_COUNT
from onnx_reshape_rules._dims.naming import shape_text
from onnx_reshape_rules._dims.poly import Dim, Dims, Poly, divide_exactly, product
from onnx_reshape_rules._ops.call import NotKnown, normalized
from onnx_reshape_rules._ops.roles import Role
from onnx_reshape_rules._passes.resize.axes import (
    Axis,
    SizedAxes,
    Splitter,
    exported,
    fixed,
    joined,
    merged,
    regrouped,
    sizes_of,
)
from onnx_reshape_rules._passes.resize.equations import BlankKind
from onnx_reshape_rules._passes.resize.holders.general import by_shape_function
from onnx_reshape_rules._passes.resize.holders.windows import doubt_filling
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
    result = _placed(visit, source, wanted, entries, _Splits(visit))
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
    if changing := [
        axis for axis in (*visit.axes(), *map(visit.sizes.known, entries)) if axis.changes
    ]:
        target, names = shape_text(visit.sizes, exported(entries)), map(visit.sizes.text, changing)
        reason = (
            f"no one entry of its target {target} stands for {' and '.join(dict.fromkeys(names))}"
        )
        visit.walk.doubts.refuse(visit.place(), reason)


def _placed(
    visit: Visit, source: SizedAxes, wanted: Dims, entries: list[Axis], split: Splitter
) -> SizedAxes | None:
    factors = [factor for axis in source for factor in axis.factors]
    result = regrouped([factor for factor in factors if factor.was != 1], wanted, split)
    for at, unit in enumerate(factors):
        if result is not None and unit.was == 1 and unit.changes:
            homes = _homes(visit, factors, at, wanted, entries)
            if len(homes) != 1:
                return None
            (home,), before = homes, product(exported(factors[:at]))
            outer = divide_exactly(before, product(wanted[:home])) or 1
            inner = divide_exactly(wanted[home], outer) or 1
            own = result[home]
            if any(factor.was == 1 and factor.changes for factor in own.factors):
                halves = [own, fixed(1)] if inner == 1 else None
            else:
                halves = regrouped([own], (outer, inner), lambda *_: None)
            if halves is None:
                return None
            result[home] = merged([halves[0], unit, halves[1]])
    return None if result is None else tuple(result)


def _homes(
    visit: Visit, factors: list[Axis], at: int, wanted: Dims, entries: list[Axis]
) -> list[int]:
    """The axes of the result that may hold a factor which was 1."""
    unit, before = factors[at], product(exported(factors[:at]))
    stops = [product(wanted[:axis]) for axis in range(len(wanted) + 1)]
    homes = [
        axis
        for axis in range(len(wanted))
        if divide_exactly(before, stops[axis]) and divide_exactly(stops[axis + 1], before)
    ]
    declared = declared_dims(visit.node.outputs[0]) or ()
    said = [a for a in homes if divide_exactly(entries[a].size, unit.size)]
    said = said or [a for a in homes if declared[a : a + 1] == (visit.sizes.text(unit),)]
    units = [axis for axis in homes if wanted[axis] == 1]
    # Unit axes in a row look alike, but if none comes or goes, each keeps its turn.
    row = [
        i for i, f in enumerate(factors) if f.was == 1 and product(exported(factors[:i])) == before
    ]
    return said or ([units[row.index(at)]] if len(row) == len(units) else units or homes)


class _Splits:
    """Cuts a side into two factors. One of them grows, and later nodes have to tell which."""

    def __init__(self, visit: Visit) -> None:
        self._visit, self._position = visit, len(visit.walk.visits)

    def __call__(self, side: Axis, outer: Dim, inner: Dim) -> tuple[Axis, Axis] | None:
        if not (isinstance(outer, int) and isinstance(inner, int)):
            return None
        sizes = self._visit.sizes
        halves: tuple[Axis, Axis] = (
            sizes.blank(outer, BlankKind.TELLING, lambda: self._guess(side, halves, 0)),
            sizes.blank(inner, BlankKind.TELLING, lambda: self._guess(side, halves, 1)),
        )
        sizes.equate(merged(halves), side, "it must cut its input into whole parts")
        return halves

    def _guess(self, side: Axis, halves: tuple[Axis, Axis], which: int) -> Axis:
        visit, sizes = self._visit, self._visit.sizes
        own, other = halves[which], sizes.known(halves[1 - which])
        if not sizes.symbols_in(side) or sizes.symbols_in(other) or which:
            return fixed(own.was)
        grown = sizes.divided(side, other.length)
        outer, inner = halves
        if self._are_windows(outer, inner):
            return grown
        doubt = (
            f"it cuts {sizes.text(side)} into {outer.was} parts of {inner.was}, and nothing tells "
            "whether their number follows the size, or is kept so that their length does"
        )
        return visit.walk.doubts.settle(visit.place(1), doubt, fixed(own.was), {"": grown})

    def _are_windows(self, outer: Axis, inner: Axis) -> bool:
        """Ops work within each part and never across them, and then the parts are put together."""
        walk, sizes = self._visit.walk, self._visit.sizes
        outer, inner = sizes.known(outer), sizes.known(inner)
        along = set[Axis]()
        for visit in walk.visits[self._position :]:
            for lane in visit.roles.lanes if visit.roles else ():
                if lane.role is Role.ALONG:
                    along.update(piece for axis in visit.on_lane(lane) for piece in axis.pieces())
            results = walk.changing(visit.node.outputs[0])
            if any((outer, inner) in itertools.pairwise(axis.factors) for axis in results):
                return inner in along and outer not in along
        return False


def flatten(visit: Visit) -> list[SizedAxes]:
    visit.loosen(0)
    axes, at = visit.axes(), visit.old.attr("axis", 1)
    return [(merged(axes[:at]), merged(axes[at:]))]


def transpose(visit: Visit) -> list[SizedAxes]:
    visit.loosen(0)
    axes = visit.axes()
    return [tuple(axes[at] for at in visit.old.attr("perm", None) or range(len(axes))[::-1])]


def squeeze(visit: Visit) -> list[SizedAxes]:
    visit.loosen(0)
    axes = visit.axes()
    listed = visit.old.axes() or [at for at, axis in enumerate(axes) if axis.was == 1]
    dropped = {normalized(at, len(axes)) for at in listed}
    for at in dropped:
        visit.sizes.equate(axes[at], fixed(1), "an axis that it drops must have size 1")
    return [tuple(axis for at, axis in enumerate(axes) if at not in dropped)]


def unsqueeze(visit: Visit) -> list[SizedAxes]:
    visit.loosen(0)
    axes, listed = list(visit.axes()), visit.old.axes()
    if listed is None:
        raise NotKnown
    for at in sorted(normalized(at, len(axes) + len(listed)) for at in listed):
        axes.insert(at, fixed(1))
    return [tuple(axes)]


def concat(visit: Visit) -> list[SizedAxes | None]:
    results = by_shape_function(visit)
    if not results or not (axes := results[0]) or visit.roles is None:
        return results
    at = normalized(visit.old.attr("axis"), len(axes))
    segments = [visit.axes(index)[at] for index in visit.roles.data]
    padding = [visit.walk.constants.is_uniform(visit.input(i)) for i in visit.roles.data]
    if len(padding) == 2 and padding.count(True) == 1:
        visit.later(_doubt_padding, segments, padding[0])
    front = segments[0].size
    if segments[1:] and isinstance(front, Poly) and not segments[0].parts and _is_past(visit):
        visit.sizes.caches.append((segments[0], joined(segments[1:])))
    return [(*axes[:at], joined(segments), *axes[at + 1 :])]


def _doubt_padding(visit: Visit, segments: list[Axis], is_in_front: bool) -> None:
    added, side = map(visit.sizes.known, segments if is_in_front else segments[::-1])
    if not added.changes:
        doubt_filling(visit, side, added.length * is_in_front, added.length * (not is_in_front))


def _is_past(visit: Visit) -> bool:
    """Whether the first input is one of the model's, or a piece of one, and the last is not."""

    def is_given(index: int) -> bool:
        value = visit.node.inputs[index]
        while value and (node := value.producer()) and node.op_type in _UNPACKING:
            value = node.inputs[0]
        return value is not None and value.is_graph_input() and not value.is_initializer()

    return is_given(0) and not is_given(-1) and visit.node.inputs[-1] not in visit.walk.constants


_UNPACKING = ("Cast", "Gather", "Identity", "Split", "Squeeze", "Transpose")

HOLDERS: dict[str, Holder] = {
    "Concat": concat,
    "Flatten": flatten,
    "Reshape": reshape,
    "Squeeze": squeeze,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
    "com.microsoft.QLinearConcat": concat,
}
