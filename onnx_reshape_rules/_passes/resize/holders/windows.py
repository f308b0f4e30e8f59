"""Pools, convolutions and Pad, whose kernel or pads may have been computed from a side."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._ops import ops_that
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.repeats import pads_of
from onnx_reshape_rules._ops.windows import is_channels_last, is_same_padded, windows_of
from onnx_reshape_rules._passes.resize.axes import Axis, SizedAxes, fixed, scaled, shifted
from onnx_reshape_rules._passes.resize.holders.general import by_shape_function
from onnx_reshape_rules._passes.resize.walk import Holder, Visit

_FEW_CELLS = 8
_LARGEST_STEP = 64
_USUAL = {"AveragePool": ((2, 2), (3, 2)), "MaxPool": ((2, 1), (2, 2), (3, 1), (3, 2), (3, 3))}
"""The kernels and strides that are chosen for their own sake."""


def pool(visit: Visit) -> list[SizedAxes | None]:
    results, old = windowed(visit), visit.old
    if not results or not (axes := results[0]) or is_same_padded(old):
        return results
    kernel, whole, result = old.attr("kernel_shape"), [], list(axes)
    first = 1 if is_channels_last(old) else 2
    spans = list(map(fixed, kernel))
    for at, (extent, stride, *pads) in enumerate(windows_of(old, kernel)):
        side = visit.axes()[first + at]
        if not side.changes or any(pads) or extent != kernel[at]:
            continue
        if extent != side.was:
            visit.later(_doubt_adaptive, result[first + at], extent, stride)
        elif _spans_the_map(visit, extent):
            spans[at], result[first + at] = side, fixed(1)
            whole.append(at)
    visit.edit("its kernel", spans, lambda writer, new: writer.set_kernel(old, new, whole))
    return [tuple(result)] * len(results)


def _spans_the_map(visit: Visit, kernel: int) -> bool:
    """A small kernel is as likely the last of several that halve the map."""
    doubt = f"its kernel of {kernel} may be meant to span the whole map"
    return kernel > 3 or visit.walk.doubts.settle(visit.spot(), doubt, False, {"": True})


def _doubt_adaptive(visit: Visit, cells: Axis, kernel: int, stride: int) -> None:
    """A pool to a given number of cells is exported as one with the kernel that gives those."""
    if not visit.sizes.known(cells).changes or kernel < stride:
        return
    if not (is_few := cells.length <= _FEW_CELLS) and stride < kernel < cells.length:
        return
    others = (user for user in visit.input().consumers() if user is not visit.node)
    in_pyramid = is_few and any(_pools(visit, user) for user in others)
    kernels, sides = set(visit.old.attr("kernel_shape")), visit.old.output_dims()[2:]
    is_idle_axis = kernel == 1 and (max(kernels) > 1 or not is_few)
    is_squared = len(kernels - {1}) > 1 and len(set(sides)) == 1
    is_usual = (kernel, stride) in _USUAL.get(visit.node.op_type, _USUAL["AveragePool"])
    if in_pyramid or is_squared or not (is_usual or is_idle_axis):
        visit.doubt(f"it pools to {cells.was} cells, and its kernel may have been chosen for that")


def _pools(visit: Visit, node: ir.Node) -> bool:
    """A pool to one cell may be written as a mean."""
    is_reduction = node.op_type.startswith("Reduce") and not visit.walk.changing(node.outputs[0])
    return is_reduction or "Pool" in node.op_type


def windowed(visit: Visit) -> list[SizedAxes | None]:
    """Pads that differ on the two ends of a strided axis may be "same" padding for that size."""
    results, strides = by_shape_function(visit), visit.old.attr("strides", None) or ()
    pads = visit.old.attr("pads", None) or [0] * 2 * len(strides)
    sides = visit.axes()[1 if is_channels_last(visit.old) else 2 :] if results else ()
    for side, stride, before, after in zip(sides, strides, pads, pads[len(strides) :]):
        if stride > 1 and side.changes and (after == before + 1 or side in visit.walk.uneven):
            visit.later(_keep_remainder, side, stride)
    return results


def pad(visit: Visit) -> list[SizedAxes | None]:
    results = by_shape_function(visit)
    if results and (axes := results[0]) and not visit.is_computed(1):
        pads = pads_of(visit.old)
        if not any(before or after for _, before, after in pads):  # it pads at other sizes only
            visit.walk.uneven.update(axes)
        for at, before, after in pads:
            if isinstance(before, int) and isinstance(after, int) and (before or after):
                visit.walk.uneven.update([axes[at]] * (after == before + 1))
                visit.later(doubt_filling, visit.axes()[at], before, after)
    return results


def doubt_filling(visit: Visit, side: Axis, before: int, after: int) -> None:
    """Uneven padding may fill a side up: to a multiple, or to a fixed size."""
    if not visit.sizes.known(side).changes:
        return
    filled, most = side.length + before + after, max(abs(before), abs(after))
    is_round = filled.bit_count() == 1 or filled % 100 == 0
    # `pad(x[1:], (0, 1))` comes back to a size that the model had. So may a size that was halved.
    sources = visit.sizes.symbols_in(side)
    earlier = visit.walk.sizes_that_were(filled, visit) if before != after else []
    if aims := [size for size in earlier if visit.sizes.symbols_in(size) == sources]:
        _fill_up_to(visit, shifted(side, before + after), aims)
    elif after - before > 3 or (before - after > 3 and is_round):
        visit.doubt(f"it fills {visit.sizes.text(side)} up to {filled}, which may be its aim")
    elif most > 3 and side.length in (2 * most, 2 * most + 1):
        visit.doubt(f"it pads {visit.sizes.text(side)} by {most}, which may be a share of it")
    elif after > before >= 0 and (step := min(filled & -filled, _LARGEST_STEP)) > before + after:
        _keep_remainder(visit, side, step)


def _fill_up_to(visit: Visit, padded: Axis, aims: list[Axis]) -> None:
    spot, sizes = visit.spot(), visit.sizes
    for aim in aims if visit.walk.doubts.answer(spot, True, {}) is None else ():
        reason = f"its pads may fill up to {sizes.text(aim)} (if not, keep {spot.names[0]!r})"
        if not sizes.assume_equal(padded, aim, visit.node, reason):
            visit.doubt(f"it fills up to {aim.was}, which may be {sizes.text(aim)}")


def center_crop_pad(visit: Visit) -> list[SizedAxes | None]:
    if visit.changing() and not visit.is_computed(1):
        visit.doubt("its shape may have been computed from its input's")
    return by_shape_function(visit)


def _keep_remainder(visit: Visit, side: Axis, step: int) -> None:
    sizes, spot = visit.sizes, visit.spot()
    if sizes.known(side).changes and visit.walk.doubts.answer(spot, True, {}) is None:
        even = shifted(side, -(side.length % step))
        reason = f"the pads may have been computed for that (if not, keep {spot.names[0]!r})"
        whole_steps = scaled(sizes.divided(even, step), step)
        if not sizes.assume_equal(even, whole_steps, visit.node, reason):
            visit.doubt("its pads may have been computed from its input's size")


HOLDERS: dict[str, Holder] = {
    "CenterCropPad": center_crop_pad,
    "Pad": pad,
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool", "com.microsoft.QLinearAveragePool"), pool),
    **dict.fromkeys(ops_that(Effect.CONVOLVES) - {"ConvTranspose"}, windowed),
}
