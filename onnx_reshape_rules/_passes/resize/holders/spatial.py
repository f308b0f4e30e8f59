"""Resize and ConvTranspose, which may hold the sides of their result."""

from __future__ import annotations

import math

from onnx_reshape_rules._ops.call import NotKnown, normalized
from onnx_reshape_rules._ops.spatial import keeps_aspect_ratio, scales_of
from onnx_reshape_rules._passes.resize.axes import Axis, SizedAxes, fixed, scaled
from onnx_reshape_rules._passes.resize.equations import BlankKind
from onnx_reshape_rules._passes.resize.holders.general import by_shape_function
from onnx_reshape_rules._passes.resize.walk import Holder, Visit
from onnx_reshape_rules._passes.resize.writer import NodeWriter

_TWO_READINGS = "its size may be a multiple of its input's, or that of an earlier tensor"


def resize(visit: Visit) -> list[SizedAxes | None]:
    old = visit.old
    by_sizes = old.has(3) and bool(old.vector(3))
    if not by_sizes and any(map(visit.is_computed, (1, 2))):
        return by_shape_function(visit)
    if keeps_aspect_ratio(old):
        raise NotKnown
    visit.pin(0)
    result = list(visit.axes())
    listed = [normalized(at, len(result)) for at in old.attr("axes", range(len(result)))]
    for at, axis in zip(listed, (_by_sizes if by_sizes else _by_scales)(visit, listed)):
        result[at] = axis
    return [tuple(result)]


def _by_sizes(visit: Visit, listed: list[int]) -> list[Axis]:
    entries, result = visit.entries(3), []
    for at, entry in zip(listed, entries, strict=True):
        source = visit.axes()[at]
        is_other_axis = at < 2 or not isinstance(entry.was, int)
        if entry.changes:
            result.append(entry)
        elif entry.was == source.was and is_other_axis:
            result.append(source)
        else:
            result.append(_side(visit, at, entry.length) if isinstance(entry.was, int) else entry)
    if result != entries:
        visit.edit_sizes("its sizes", result, 3)
    return result


def _by_scales(visit: Visit, listed: list[int]) -> list[Axis]:
    """Before opset 11 there were no sizes, so exporters turned them into scales."""
    scales = visit.old.attr("scales", None) or scales_of(visit.old)
    if len(scales) != len(listed):
        raise NotKnown
    sources, result, held = [visit.axes()[at] for at in listed], [], list[Axis]()
    for at, source, scale in zip(listed, sources, scales):
        was = visit.old.output_dims()[at]
        if scale == 1:
            result.append(source)
        elif not isinstance(was, int) and not source.changes:
            result.append(fixed(was))
        elif source.was != 1 and _is_round(scale):
            numerator, denominator = float(scale).as_integer_ratio()
            result.append(visit.sizes.divided(scaled(source, numerator), denominator))
            if visit.old.opset < 11:
                visit.later(_compare_with_inputs, result[-1])
        else:
            result.append(_side(visit, at, fixed(was).length))
            held += (source, result[-1])

    def write(writer: NodeWriter, _: SizedAxes) -> None:
        before, after = (tuple(map(visit.sizes.final, axes)) for axes in (sources, result))
        writer.set_scales(visit.node, before, after, scales)

    visit.edit("each side before and after its scales,", held, write)
    return result


def _is_round(scale: float) -> bool:
    """Whether someone chose a scale. One such as 257/33 was computed from sizes."""
    return scale * 2 % 1 == 0 or math.log2(scale) % 1 == 0


def _side(visit: Visit, at: int, was: int) -> Axis:
    return visit.sizes.blank(was, BlankKind.TELLING, lambda: _guess(visit, at, was))


def _guess(visit: Visit, at: int, was: int) -> Axis:
    """For a side that meets no other. A map that was scaled down may be coming back up."""
    walk, sizes, source = visit.walk, visit.sizes, visit.axes()[at]
    inputs, spot = sizes.symbols_in(source), visit.spot(entry=at)
    if source.was == 1:
        found = walk.sizes_that_were(was)
    elif inputs:
        found = [axis for axis in walk.sizes_that_were(was) if sizes.symbols_in(axis) == inputs]
        found.sort(key=lambda axis: axis not in inputs)
        if was % source.length == 0:
            found.append(scaled(source, was // source.length))
    else:
        return fixed(was)
    by_ratio = sizes.divided(scaled(source, was), source.length)
    readings = sizes.readings(found or [by_ratio])
    if (answer := walk.doubts.answer(spot, fixed(was), readings)) is not None:
        return answer
    # The input itself, or a map that outgrows it, may well be brought to one size whatever it had.
    is_return = source not in inputs and source.length <= was <= max(
        (a.length for a in inputs), default=0
    )
    if found and source.was != 1 and is_return and _agree(visit, found):
        return found[0]
    doubt = f"it gives a side of {was}, which may be {' or '.join(readings) or 'from a size'}"
    return walk.doubts.settle(spot, doubt, fixed(was), readings)


def _agree(visit: Visit, readings: list[Axis]) -> bool:
    first, *others = readings
    return all(visit.sizes.assume_equal(first, o, visit.node, _TWO_READINGS) for o in others)


def _compare_with_inputs(visit: Visit, side: Axis) -> None:
    """A side that follows by a ratio, and was an input's, may have been copied from that."""
    if visit.walk.doubts.answer(visit.spot(), True, {}) is None:
        _agree(visit, [side, *(one for one in visit.sizes.symbols_in(side) if one.was == side.was)])


def conv_transpose(visit: Visit) -> list[SizedAxes | None]:
    """With `output_shape`, the result keeps its distance from the input times the stride."""
    results, shape = by_shape_function(visit), visit.old.attr("output_shape", None)
    if not results or not (axes := results[0]):
        return results
    if not shape:  # PyTorch turns a wanted size into `output_padding`.
        for side, extra in zip(axes[2:], visit.old.attr("output_padding", None) or ()):
            if extra:
                visit.later(_compare_with_inputs, side)
        return results
    sides, strides = visit.axes()[2:], visit.old.attr("strides", None) or [1] * (len(axes) - 2)
    new = [
        Axis((side.size - side.was) * stride + old.was, old.was)
        for side, stride, old in zip(sides, strides, axes[2:])
    ]
    for side in new:
        visit.later(_compare_with_inputs, side)
    listed = [*axes[:2], *new][-len(shape) :]
    visit.edit("its output_shape", listed, lambda w, wanted: w.set_output_shape(visit.old, wanted))
    return [(*axes[:2], *new)]


HOLDERS: dict[str, Holder] = {"ConvTranspose": conv_transpose, "Resize": resize, "Upsample": resize}
