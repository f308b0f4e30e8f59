"""Slice and Split, whose numbers are positions on an axis."""

from __future__ import annotations

import itertools
from fractions import Fraction

from onnx_reshape_rules._dims.arithmetic import ceil_divide, minimum
from onnx_reshape_rules._dims.conditions import at_least, condition
from onnx_reshape_rules._dims.poly import Dim, divide_exactly
from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._ops.call import NotKnown, normalized
from onnx_reshape_rules._ops.slices import is_endless, slice_bounds
from onnx_reshape_rules._passes.resize.axes import (
    Axis,
    SizedAxes,
    between,
    exported,
    fixed,
    scaled,
    seams,
    shifted,
    sizes_of,
)
from onnx_reshape_rules._passes.resize.doubts import Spot
from onnx_reshape_rules._passes.resize.equations import BlankKind
from onnx_reshape_rules._passes.resize.holders.general import by_shape_function
from onnx_reshape_rules._passes.resize.walk import Holder, Visit
from onnx_reshape_rules._passes.resize.writer import NodeWriter

_FITS = "it must cut within its input"
_FEW_PARTS = 8


def is_margin(number: int, length: int) -> bool:
    """Whether a distance from an end is too small to be a share of the length, as in `x[2:]`."""
    if number <= 1:
        return number == 0 or length > 3
    return 8 * number < length and (number <= 3 or length % number != 0)


def position_readings(visit: Visit, axis: Axis, number: int) -> dict[str, Axis]:
    """What a position may stand for: a distance from the end, a share, or another size."""
    axis, sizes = visit.sizes.known(axis), visit.sizes
    if not isinstance(axis.was, int):
        return {}
    found = [shifted(axis, number - axis.was)]
    if number >= axis.was - 1:
        return sizes.readings(found)
    if number > 1 and (parts := round(axis.was / number)) > 1 and axis.was // parts == number:
        found.insert(0, sizes.divided(axis, parts))
    elif 1 < (share := Fraction(number, axis.was)).numerator < share.denominator <= _FEW_PARTS:
        found.append(sizes.divided(scaled(axis, share.numerator), share.denominator))
    return sizes.readings([*found, *visit.walk.readings(number).values()])


def _position(visit: Visit, axis: Axis, number: int, spot: Spot) -> Axis:
    """A number that counts from the front of an axis that changes, or from its end if negative."""
    distance, length = abs(number), axis.length
    for parts in seams(axis):
        if (part := parts[number < 0]).was == distance:
            return part
    if distance == 0 or (distance == 1 and (number < 0 or length > 3)):
        return fixed(distance)

    def guess() -> Axis:
        walk = visit.walk
        if not visit.sizes.symbols_in(axis):
            return fixed(distance)
        alike = visit.sizes.symbols.values() if distance <= 3 else walk.sizes_that_were(distance)
        if is_margin(distance, length) and distance not in exported(alike):
            return fixed(distance)
        readings = position_readings(visit, axis, distance)
        doubt = f"it cuts at {number} of {length}, which may be {' or '.join(readings)}"
        return walk.doubts.settle(spot, doubt, fixed(distance), readings)

    return visit.sizes.blank(distance, BlankKind.TELLING, guess)


def slice_(visit: Visit) -> list[SizedAxes | None]:
    old, is_table = slice_bounds(visit.old), visit.node.inputs[0] in visit.walk.constants
    # `table[:T]` may be a part of a longer table. `table[-T:]`, if that is all of it, is not.
    cut = {at for at, start, *_ in old if is_table and start != -visit.axes()[at].was}
    visit.loosen(0, set(range(len(visit.axes()))) - cut)
    source, axes, starts, ends = visit.axes(), list(visit.axes()), [], []
    for (at, *was), (_, *now) in zip(old, slice_bounds(visit.new_call())):
        start, end, step = map(Axis, now, was)
        if step.changes or not isinstance(step.was, int):
            raise NotKnown
        if not (is_table or axes[at].changes or start.changes or end.changes):
            axes[at] = fixed(visit.old.output_dims()[at])
        elif step.was > 0:
            bounds_of = _table_cut if is_table and not visit.sizes.symbols_in(axes[at]) else _cut
            start, end = bounds_of(visit, axes[at], start, end)
            visit.later(_doubt_step, axes[at], step.was)
            axes[at] = _length(visit, axes[at], start, end, step.was, at)
        elif not (step.was == -1 and start.size == -1 and is_endless(end.size)):
            if axes[at].changes or start.changes or end.changes:
                raise NotKnown  # of all steps backward, only a whole flip is followed
            axes[at] = fixed(visit.old.output_dims()[at])
        starts.append(start)
        ends.append(end)
    for index, (name, bounds) in enumerate((("starts", starts), ("ends", ends)), 1):
        if not visit.is_computed(index) or sizes_of(bounds) != sizes_of(visit.entries(index)):
            _edit_bounds(visit, index, name, bounds, [source[at] for at, *_ in old])
    return [tuple(axes)]


def _edit_bounds(visit: Visit, index: int, name: str, bounds: list[Axis], axes: list[Axis]) -> None:
    """A dynamic bound at a fixed distance from the end is written as that distance."""

    def write(writer: NodeWriter, new: SizedAxes) -> None:
        written = []
        for bound, axis in zip(new, map(visit.sizes.final, axes)):
            rest = bound.size - axis.size
            is_plain = isinstance(rest, int) and rest <= 0 and not isinstance(bound.size, int)
            written.append(fixed(rest or INT64_MAX) if is_plain else bound)
        writer.set_sizes(visit.node, index if visit.old.has(index) else name, written)

    visit.edit(f"its {name}", bounds, write)


def _cut(visit: Visit, axis: Axis, start: Axis, end: Axis) -> tuple[Axis, Axis]:
    def bound(given: Axis, index: int) -> Axis:
        if not isinstance(number := given.size, int) or is_endless(number) or not axis.changes:
            return given
        if isinstance(axis.was, int) and abs(number) > axis.was:
            visit.later(_doubt_overshoot, axis, abs(number))
            return given
        if not isinstance(axis.was, int) and abs(number) <= 1:
            return given
        found = _position(visit, axis, number, visit.spot(entry=index))
        return found if number >= 0 else Axis(-found.size, number)

    # `x[1:T]` runs to the end. But `x[:T]` may be a limit, and `x[T-4:T]` a window.
    if end.size == axis.was and isinstance(first := start.size, int) and first > 0:
        at_seam = any(before.was == first for before, _ in seams(axis))
        if at_seam or is_margin(first, axis.length):
            return bound(start, 0), axis
    return bound(start, 0), bound(end, 1)


def _doubt_overshoot(visit: Visit, axis: Axis, number: int) -> None:
    """A bound far past the end is a limit. One just past it may have been computed from sizes."""
    is_near = number <= axis.length + 3 or visit.walk.readings(number)
    if is_near and visit.sizes.known(axis).changes:
        visit.doubt(f"it cuts at {number} of {axis.was}, which may come from a size")


def _doubt_step(visit: Visit, axis: Axis, step: int) -> None:
    """`x[::T // 4]` takes four frames of any length, and `x.flatten()[::T + 1]` a diagonal."""
    if step <= 3 or not (axis := visit.sizes.known(axis)).changes:
        return
    if not is_margin(step, axis.length):
        visit.doubt(f"its step of {step} may be a share of {visit.sizes.text(axis)}")
    elif axis.factors[1:] and (row := axis.factors[-1]).changes:
        visit.doubt(f"its step of {step} may come from {visit.sizes.text(row)}")
    elif readings := visit.walk.near_readings(step):
        visit.doubt(f"its step of {step} may be {' or '.join(readings)}")


def _table_cut(visit: Visit, axis: Axis, start: Axis, end: Axis) -> tuple[Axis, Axis]:
    """`table[:T]`, `table[-T:]` or `table[past : past + T]`. The result has to meet a size."""
    sizes, first, last = visit.sizes, start.was, end.was
    if start.changes or end.changes or not (isinstance(first, int) and isinstance(last, int)):
        return start, end
    if isinstance(axis.was, int) and -axis.was <= first < -1 and is_endless(last):
        is_whole = -first == axis.was
        tail = axis if is_whole else visit.silent_blank(-first, visit.spot(1), "its length")
        return scaled(tail, -1), end
    if not isinstance(axis.was, int) or first < 0 or not 0 < last <= axis.was:
        return start, end

    def guess() -> Axis:
        pasts = sizes.readings(past for past, _ in sizes.caches if past.was == first)
        if len(pasts) == 1:
            return next(iter(pasts.values()))
        length = Axis(end.size - start.size, last - first)
        if first <= 2 or not sizes.symbols_in(length):
            return fixed(first)
        doubt = f"it starts at {first} of a constant, which may depend on the size"
        readings = visit.walk.readings(first)
        return visit.walk.doubts.settle(visit.spot(1), doubt, fixed(first), readings)

    if first:
        start = sizes.blank(first, BlankKind.TELLING, guess)
    if last - first > 1:
        end = visit.silent_blank(last, visit.spot(2), "its end")
    else:
        end = Axis(start.size + (last - first), last)
    return start, end


def _length(visit: Visit, axis: Axis, start: Axis, end: Axis, step: int, at: int) -> Axis:
    sizes, was = visit.sizes, visit.old.output_dims()[at]

    def from_front(bound: Axis) -> Axis:
        if is_endless(bound.was):
            return axis if sizes.lower(bound.was) > 0 else fixed(0)
        if sizes.upper(bound.was) < 0:
            inside = Axis(axis.size + bound.size, axis.was + bound.was)
            if sizes.upper(inside.was) >= 0:
                return inside
            return Axis(axis.size - minimum(sizes, -bound.size, axis.size), 0)
        if sizes.lower(axis.was - bound.was) >= 0:
            return bound
        return Axis(minimum(sizes, bound.size, axis.size), minimum(sizes, bound.was, axis.was))

    first, last = from_front(start), from_front(end)
    for low, high in itertools.pairwise((0, first.size, last.size, axis.size)):
        sizes.require(condition(_FITS, at_least(high, low)))
    stretch = between(axis, first, last)
    size: Dim = ceil_divide(sizes, stretch.size, step)
    if not sizes.roots(size):
        return fixed(was)
    return stretch._replace(was=was) if step == 1 else Axis(size, was)


def split(visit: Visit) -> list[SizedAxes | None]:
    is_listed = visit.old.has(1) or visit.old.attr("split", None)
    at = normalized(visit.old.attr("axis", 0), len(visit.axes()))
    visit.loosen(0, set(range(len(visit.axes()))) - {at})
    axes, count = visit.axes(), len(visit.node.outputs)
    if not is_listed and count > 1:
        visit.later(_doubt_equal_parts, axes[at], count)
    if not is_listed or not axes[at].changes or visit.is_computed(1):
        return by_shape_function(visit)
    was = [visit.old.output_dims(index)[at] for index in range(count)]
    stops = [fixed(0)]
    for index, stop in enumerate(itertools.accumulate(was[:-1])):
        if not isinstance(stop, int) or not isinstance(length := axes[at].was, int):
            raise NotKnown
        from_end = stop > length - stop and (stop == length or is_margin(length - stop, length))
        spot = visit.spot(1, index)
        if from_end:
            rest = _position(visit, axes[at], stop - length, spot)
            stops.append(Axis(axes[at].size - rest.size, stop))
        else:
            stops.append(_position(visit, axes[at], stop, spot))
    parts = [between(axes[at], *ends) for ends in itertools.pairwise([*stops, axes[at]])]
    for part in parts:
        visit.sizes.require(condition(_FITS, at_least(part.size, 0)))
    visit.edit_sizes("its parts", parts, 1, "split")
    return [(*axes[:at], part, *axes[at + 1 :]) for part in parts]


def _doubt_equal_parts(visit: Visit, axis: Axis, count: int) -> None:
    """PyTorch writes `split(8)` of 24 just as `chunk(3)`. Parts that a Concat joined are plain."""
    axis = visit.sizes.known(axis)
    outer = axis.factors[0]
    if axis.changes and (outer.changes or not divide_exactly(outer.was, count)):
        text = visit.sizes.text(axis)
        visit.doubt(f"it cuts {text} into {count} equal parts, whose length may be what is meant")


HOLDERS: dict[str, Holder] = {"Slice": slice_, "Split": split}
