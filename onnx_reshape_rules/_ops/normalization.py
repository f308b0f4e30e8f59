"""Softmax and the normalisations, which keep their input's shape."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace

import onnx_ir as ir

from onnx_reshape_rules._dims.conditions import Condition, condition, equal
from onnx_reshape_rules._dims.poly import product
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.elementwise import same_shape, same_shape_twice
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.needs import agree, stretches_to
from onnx_reshape_rules._ops.op import NoRoles, Op, each, microsoft, not_stated
from onnx_reshape_rules._ops.roles import Roles, batch_on, one_axis, present, trailing_axes
from onnx_reshape_rules._ops.types import FIRST, FLOAT, like, named_by


def softmax_roles(call: Call) -> Roles:
    return one_axis(call, -1) if call.opset >= 13 else trailing_axes(call, 1)


def quantized_softmax_roles(call: Call) -> Roles:
    return one_axis(call, -1) if call.attr("opset") >= 13 else trailing_axes(call, -1)


def layer_normalization(call: Call) -> list[Fact]:
    dims = call.dims()
    if len(call.node.outputs) == 1:
        return [Fact(dims)]
    axis = normalized(call.attr("axis", -1), len(dims))
    statistics = Fact((*dims[:axis], *[1] * (len(dims) - axis)))
    return [Fact(dims), statistics, statistics]


def layer_normalization_roles(call: Call) -> Roles:
    return trailing_axes(call, -1, present(call))


def layer_normalization_needs(call: Call) -> Iterator[Condition]:
    dims = call.dims()
    count = product(dims[normalized(call.attr("axis", -1), len(dims)) :])
    for shape in map(call.dims, present(call)[1:]):
        for fit in stretches_to(shape, dims, "scale and bias"):
            # onnxruntime has also taken any shape with the right number of elements.
            yield condition(fit.reason, *fit.any_of, equal(product(shape), count))


def _layer_normalization_type(call: Call) -> ir.DataType | None:
    """Before opset 17 the op is onnxruntime's own, whose output has the scale's type."""
    return (FIRST if call.opset >= 17 else like(1))(call)


def batch_normalization(call: Call) -> list[Fact]:
    if len(call.node.outputs) == 1:
        return [same_shape(call)]
    return [same_shape(call), Fact(call.maybe_dims(3)), Fact(call.maybe_dims(4))]


def channel_roles(call: Call) -> Roles:
    """Statistics in training span the batch."""
    if any(value.name for value in call.node.outputs[1:]) or call.attr("training_mode", 0):
        raise NotKnown
    return batch_on(call, {0: 0})


def channel_needs(call: Call) -> Iterable[Condition]:
    if len(call.dims()) < 2:
        return ()
    return agree("its channels must match its scales", (0, 1), (1, 0))(call)


def mean_variance_roles(call: Call) -> Roles:
    if 0 in (normalized(axis, len(call.dims())) for axis in call.attr("axes", (0, 2, 3))):
        raise NotKnown
    return batch_on(call, {0: 0})


def skip_normalization(call: Call) -> list[Fact]:
    return [same_shape(call), Fact(), Fact(), same_shape(call)]


def skip_normalization_roles(call: Call) -> Roles:
    is_stacked = len(call.dims(1)) == len(call.dims(0))
    return batch_on(call, dict.fromkeys((0, 1) if is_stacked else (0,), 0))


_STATISTICS = named_by("stash_type", FLOAT)
_LAYER = Op(same_shape, layer_normalization_roles, needs=layer_normalization_needs)

OPS = {
    **each(
        "Hardmax LogSoftmax Softmax",
        Op(same_shape, softmax_roles, effect=Effect.SURVEYS, any_order=True),
    ),
    "LpNormalization": Op(
        same_shape, functools.partial(one_axis, default=-1), effect=Effect.SURVEYS
    ),
    "LayerNormalization": replace(
        _LAYER,
        shape=layer_normalization,
        types=(_layer_normalization_type, _STATISTICS, _STATISTICS),
        any_order=True,
    ),
    "RMSNormalization": _LAYER,
    "SimplifiedLayerNormalization": replace(_LAYER, types=(like(1), _STATISTICS)),
    "BatchNormalization": Op(batch_normalization, channel_roles, needs=channel_needs),
    "InstanceNormalization": Op(same_shape, channel_roles, needs=channel_needs),
    "GroupNormalization": Op(same_shape, channel_roles, needs=not_stated),
    "LRN": Op(same_shape, channel_roles),
    "MeanVarianceNormalization": Op(same_shape, mean_variance_roles),
    "com.microsoft.QLinearSoftmax": Op(
        same_shape, quantized_softmax_roles, (FIRST,), effect=Effect.SURVEYS
    ),
    **microsoft(
        "SkipLayerNormalization SkipSimplifiedLayerNormalization",
        Op(
            skip_normalization,
            skip_normalization_roles,
            (FIRST, FLOAT, FLOAT, FIRST),
            agree("its inputs must be as wide as its scale", (0, -1), (1, -1), (2, 0)),
        ),
    ),
    **microsoft(
        "BiasSoftmax BranchwiseRMSNorm GatedRMSNorm GroupNorm",
        Op(same_shape, NoRoles.UNTESTED, (FIRST,), not_stated),
    ),
    "com.microsoft.SkipGroupNorm": Op(same_shape_twice, NoRoles.UNTESTED, (FIRST,) * 2, not_stated),
}
