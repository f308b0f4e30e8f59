"""Convolution, pooling and resampling."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onnx_reshape_rules._shapes.arithmetic import ceil_divide, floor_divide
from onnx_reshape_rules._shapes.call import Call, NotKnown, Transfer, normalized
from onnx_reshape_rules._shapes.facts import Fact
from onnx_reshape_rules._shapes.poly import Dim, Dims, static


def _windows(call: Call, kernel: Sequence[int]) -> Iterator[tuple[int, int, int, int]]:
    """For each spatial axis: the dilated kernel's extent, the stride, and the two pads."""
    rank = len(kernel)
    explicit = call.attr("auto_pad", "NOTSET") in ("NOTSET", "")
    pads = (explicit and call.attr("pads", None)) or [0] * (2 * rank)
    strides = call.attr("strides", None) or [1] * rank
    dilations = call.attr("dilations", None) or [1] * rank
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]
    return zip(extents, strides, pads[:rank], pads[rank:], strict=True)


def _same_padded(call: Call) -> bool:
    return bool(call.attr("auto_pad", "NOTSET").startswith("SAME"))


def _image_and_kernel(call: Call, weights: Dims) -> tuple[Dims, Sequence[int]]:
    kernel = static(weights[2:]) or call.attr("kernel_shape")
    return call.maybe_dims() or call.fresh_dims(len(weights), output=-1), kernel


def conv(call: Call, weights_at: int = 1) -> Fact:
    weights, solver = call.dims(weights_at), call.solver
    (batch, _, *area), kernel = _image_and_kernel(call, weights)
    sizes = []
    for size, (extent, stride, before, after) in zip(area, _windows(call, kernel), strict=True):
        room = size - 1 if _same_padded(call) else size + (before + after - extent)
        solver.require_at_least(room, 0)
        sizes.append(floor_divide(solver, room, stride) + 1)
    return Fact((batch, weights[0], *sizes))


def conv_transpose(call: Call) -> Fact:
    weights = call.dims(1)
    (batch, _, *area), kernel = _image_and_kernel(call, weights)
    channels = weights[1] * call.attr("group", 1)
    if output_shape := call.attr("output_shape", None):
        return Fact((batch, channels, *output_shape[-len(area) :]))
    extras = call.attr("output_padding", None) or [0] * len(area)
    sizes = []
    for size, extra, window in zip(area, extras, _windows(call, kernel), strict=True):
        extent, stride, before, after = window
        if not _same_padded(call):
            sizes.append((size - 1) * stride + (extra + extent - before - after))
        elif extent >= stride and not extra:
            sizes.append(size * stride)
        else:
            sizes.append(call.solver.opaque("conv_transpose", size, extra, window))
    return Fact((batch, channels, *sizes))


def pool(call: Call) -> list[Fact]:
    kernel = call.attr("kernel_shape")
    batch, channels, *area = call.maybe_dims() or call.fresh_dims(len(kernel) + 2, output=-1)
    windows = _windows(call, kernel)
    sizes = [_pooled(call, size, *window) for size, window in zip(area, windows, strict=True)]
    return [Fact((batch, channels, *sizes))] * 2


def _pooled(call: Call, size: Dim, extent: int, stride: int, before: int, after: int) -> Dim:
    """Unknown wherever runtimes disagree, as when the window overhangs the padded input."""
    solver, ceil, same = call.solver, call.attr("ceil_mode", 0), _same_padded(call)
    room = size + (before + after - extent)
    if same:
        plain = not ceil and set(call.attr("dilations", None) or [1]) == {1}
        if plain and extent >= stride and (stride == 1 or solver.nonzero(size)):
            return ceil_divide(solver, size, stride)
    elif not ceil:
        if stride == 1 or solver.lower(room) >= 0:
            return floor_divide(solver, room, stride) + 1
    elif solver.lower(room) >= 0:
        last = ceil_divide(solver, room, stride)
        if solver.lower(size + before - last * stride) >= 1:
            return last + 1
        if isinstance(last, int):  # a window may not start in the right padding
            return last
    mode = (call.node.op_type, ceil, same, tuple(call.attr("dilations", None) or ()))
    return solver.opaque("pool", size, extent, stride, before, after, mode)


def global_pool(call: Call) -> Fact:
    dims = call.dims()
    return Fact((*dims[:2], *[1] * (len(dims) - 2)))


def resize(call: Call) -> Fact:
    dims = list(call.dims())
    axes = [normalized(axis, len(dims)) for axis in call.attr("axes", range(len(dims)))]
    try:
        sizes = _resized(call, [dims[axis] for axis in axes])
    except NotKnown:
        sizes = call.fresh_dims(len(axes))
    for axis, size in zip(axes, sizes, strict=True):
        dims[axis] = size
    return Fact(tuple(dims))


def _resized(call: Call, dims: Sequence[Dim]) -> Sequence[Dim]:
    if call.has(3) and (sizes := call.vector(3)):
        if call.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise NotKnown
        return sizes
    scales = call.elements(2 if call.node.op_type == "Resize" and call.opset >= 11 else 1)
    if not scales or call.attr("coordinate_transformation_mode", "") == "tf_crop_and_resize":
        raise NotKnown
    return [_scaled(call, dim, scale) for dim, scale in zip(dims, scales, strict=True)]


def _scaled(call: Call, size: Dim, scale: Any) -> Dim:
    if isinstance(scale, float) and 0 < scale < 2**16:
        numerator, denominator = scale.as_integer_ratio()
        if denominator <= 16:
            return floor_divide(call.solver, size * numerator, denominator)
        if isinstance(size, int):
            return math.floor(np.float32(size) * np.float32(scale))
    return call.solver.opaque("scaled", size, scale)


def grid_sample(call: Call) -> Fact:
    return Fact((*call.dims(0)[:2], *call.dims(1)[1:-1]))


def roi_align(call: Call) -> Fact:
    area = call.attr("output_height", 1), call.attr("output_width", 1)
    return Fact((call.dims(1)[0], call.dims(0)[1], *area))


TRANSFERS: dict[str, Transfer] = {
    "ConvTranspose": conv_transpose,
    "GridSample": grid_sample,
    "QLinearConv": functools.partial(conv, weights_at=3),
    "RoiAlign": roi_align,
    **dict.fromkeys(("Conv", "ConvInteger"), conv),
    **dict.fromkeys(("Resize", "Upsample"), resize),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), pool),
    **dict.fromkeys(("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"), global_pool),
}
