"""Resampling and cropping."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_reshape_rules._dims.arithmetic import floor_divide
from onnx_reshape_rules._dims.poly import Dim
from onnx_reshape_rules._ops.call import Call, NotKnown, Transfer, normalized
from onnx_reshape_rules._ops.facts import Fact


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
    scales = scales_of(call)
    if not scales or call.attr("coordinate_transformation_mode", "") == "tf_crop_and_resize":
        raise NotKnown
    return [_scaled(call, dim, scale) for dim, scale in zip(dims, scales, strict=True)]


def scales_of(call: Call) -> Sequence[Any]:
    index = 2 if call.node.op_type == "Resize" and call.opset >= 11 else 1
    return (call.elements(index) if call.has(index) else None) or ()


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


def max_roi_pool(call: Call) -> Fact:
    return Fact((call.dims(1)[0], call.dims(0)[1], *call.attr("pooled_shape")))


def affine_grid(call: Call) -> Fact:
    batch, _, *area = call.vector(1)
    return Fact((batch, *area, len(area)))


def center_crop_pad(call: Call) -> Fact:
    dims = list(call.dims())
    for axis, size in zip(call.attr("axes", range(len(dims))), call.vector(1), strict=True):
        dims[normalized(axis, len(dims))] = size
    return Fact(tuple(dims))


TRANSFERS: dict[str, Transfer] = {
    "AffineGrid": affine_grid,
    "CenterCropPad": center_crop_pad,
    "GridSample": grid_sample,
    "MaxRoiPool": max_roi_pool,
    "RoiAlign": roi_align,
    **dict.fromkeys(("Resize", "Upsample"), resize),
}
