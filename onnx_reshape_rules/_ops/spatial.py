"""Resampling and cropping."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_reshape_rules._dims.arithmetic import floor_divide
from onnx_reshape_rules._dims.poly import Dim
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.needs import agree
from onnx_reshape_rules._ops.op import NoRoles, Op, blocked, not_stated
from onnx_reshape_rules._ops.roles import Roles, alike_along, first_axis_of
from onnx_reshape_rules._ops.types import FIRST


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
        if keeps_aspect_ratio(call):
            raise NotKnown
        return sizes
    scales = scales_of(call)
    if not scales or crops(call):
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


def resize_roles(call: Call) -> Roles:
    """Each of the first two axes is a batch if it is provably left as it is."""
    dims, mode = call.dims(), call.attr("coordinate_transformation_mode", "")
    rounds_down = call.attr("mode", "nearest") == "nearest" and "floor" in call.attr(
        "nearest_mode", "round_prefer_floor"
    )
    if mode == "tf_crop_and_resize" or (mode == "tf_half_pixel_for_nn" and not rounds_down):
        raise NotKnown
    kept = [axis for axis in range(len(dims))[:2] if is_left_as_it_is(call, axis)]
    if not kept:
        raise NotKnown
    return alike_along(call, kept)


def keeps_aspect_ratio(call: Call) -> bool:
    return bool(call.attr("keep_aspect_ratio_policy", "stretch") != "stretch")


def crops(call: Call) -> bool:
    return bool(call.attr("coordinate_transformation_mode", "") == "tf_crop_and_resize")


def is_left_as_it_is(call: Call, axis: int) -> bool:
    dims = call.dims()
    axes = [normalized(listed, len(dims)) for listed in call.attr("axes", range(len(dims)))]
    if axis not in axes:
        return True
    if call.has(3) and (sizes := call.vector(3)):
        return not keeps_aspect_ratio(call) and sizes[axes.index(axis)] == dims[axis]
    position = 2 if call.node.op_type == "Resize" and call.opset >= 11 else 1
    scales = call.elements(position) if call.has(position) else call.attr("scales")
    return bool(scales) and (scales or ())[axes.index(axis)] == 1


def upsample_blocks(call: Call) -> Fact:
    return Fact(tuple(dim * scale for dim, scale in zip(call.dims(), call.attr("scales"))))


def grid_sample(call: Call) -> Fact:
    return Fact((*call.dims(0)[:2], *call.dims(1)[1:-1]))


def roi_align(call: Call) -> Fact:
    area = call.attr("output_height", 1), call.attr("output_width", 1)
    return Fact((call.dims(1)[0], call.dims(0)[1], *area))


def max_roi_pool(call: Call) -> Fact:
    return Fact((call.dims(1)[0], call.dims(0)[1], *call.attr("pooled_shape")))


def crop_and_resize(call: Call) -> Fact:
    return Fact((call.dims(1)[0], call.dims(0)[1], *call.vector(3)))


def affine_grid(call: Call) -> Fact:
    batch, _, *area = call.vector(1)
    return Fact((batch, *area, len(area)))


def center_crop_pad(call: Call) -> Fact:
    dims = list(call.dims())
    for axis, size in zip(call.attr("axes", range(len(dims))), call.vector(1), strict=True):
        dims[normalized(axis, len(dims))] = size
    return Fact(tuple(dims))


_GRID_SAMPLE = Op(
    grid_sample, first_axis_of(0, 1), (FIRST,), agree("each image needs a grid", (0, 0), (1, 0))
)
_BY_INDEX = NoRoles.WHOLE  # each region names the image that it is taken from

OPS = {
    "AffineGrid": Op(affine_grid, first_axis_of(0), sizes=(1,)),
    "CenterCropPad": Op(center_crop_pad, NoRoles.UNTESTED, sizes=(1,)),
    "GridSample": _GRID_SAMPLE,
    "MaxRoiPool": Op(max_roi_pool, _BY_INDEX),
    "Resize": Op(resize, resize_roles, sizes=(3,), scales=(1, 2)),
    "RoiAlign": Op(
        roi_align,
        _BY_INDEX,
        needs=agree("each region needs an image", (1, 0), (2, 0)),
        numbers=(1,),
    ),
    "Upsample": Op(resize, resize_roles, scales=(1,)),
    "com.microsoft.CropAndResize": Op(crop_and_resize, _BY_INDEX, (FIRST,), not_stated, (3,)),
    "com.microsoft.GridSample": _GRID_SAMPLE,
    **blocked("Upsample", upsample_blocks),
}
