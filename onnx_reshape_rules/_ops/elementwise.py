"""Ops that work element by element, or otherwise keep their input's shape."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.arithmetic import broadcast_shapes
from onnx_reshape_rules._dims.poly import Dims, TooLarge
from onnx_reshape_rules._ops import scalars
from onnx_reshape_rules._ops.call import Call, NotKnown, Transfer, normalized
from onnx_reshape_rules._ops.facts import FLOAT_TYPES, INTEGER_RANGES, Elements, Fact
from onnx_reshape_rules._ops.tracking import positions, trackable


def same_shape(call: Call) -> Fact:
    return Fact(call.fact().dims)


def elementwise(call: Call) -> Fact:
    dims = broadcast_shapes(call.solver, [call.dims(i) for i in range(len(call.facts))])
    shape = trackable(dims)
    if shape is None:
        return Fact(dims)
    try:
        operands = [_spread(call, index, shape) for index in range(len(call.facts))]
        compute, dtype = _scalar_function(call)
        return _tracked(dims, tuple(map(compute, *operands)), dtype)
    except (NotKnown, TooLarge):
        return Fact(dims)


def _spread(call: Call, index: int, shape: tuple[int, ...]) -> Sequence[Any]:
    elements, count = call.elements(index), math.prod(shape)
    if elements is None:
        raise NotKnown
    if len(elements) == count:
        return elements
    if len(elements) == 1:
        return elements * count
    return [elements[i] for i in np.broadcast_to(positions(call.fact(index)), shape).flat]


def _scalar_function(call: Call) -> tuple[Callable[..., Any], ir.DataType]:
    op, solver = call.node.op_type, call.solver
    dtype = call.fact(1 if op == "Where" else 0).dtype
    assert dtype is not None
    if op == "Mod" and call.attr("fmod", 0):
        op = "fmod"
    if dtype in FLOAT_TYPES and op in scalars.FLOAT_OPS:
        function = functools.partial(scalars.float_op, solver, op, dtype)
    elif dtype not in FLOAT_TYPES and op in scalars.INTEGER_OPS:
        function = functools.partial(scalars.INTEGER_OPS[op], solver)
    else:
        raise NotKnown
    if op in ("Min", "Max"):
        return lambda *args: functools.reduce(function, args), dtype
    return function, ir.DataType.BOOL if op in scalars.COMPARISONS else dtype


def _tracked(dims: Dims | None, elements: Elements, dtype: ir.DataType) -> Fact:
    if all(scalars.fits(element, dtype) for element in elements):
        return Fact(dims, elements, dtype)
    return Fact(dims)


def _cast_to(call: Call, to: ir.DataType | None) -> Fact:
    fact = call.fact()
    if to is None or (to not in INTEGER_RANGES and to not in FLOAT_TYPES):
        return Fact(fact.dims)
    elements = call.elements()
    if elements is None or fact.dtype is None:
        return Fact(fact.dims, dtype=to)
    try:
        cast = tuple(scalars.cast(call.solver, x, fact.dtype, to) for x in elements)
    except NotKnown:
        return Fact(fact.dims)
    return _tracked(fact.dims, cast, to)


def cast(call: Call) -> Fact:
    try:
        return _cast_to(call, ir.DataType(call.attr("to")))
    except NotKnown:
        return same_shape(call)


def cast_like(call: Call) -> Fact:
    like = call.node.inputs[1]
    return _cast_to(call, call.fact(1).dtype or (like.dtype if like else None))


def dropout(call: Call) -> list[Fact]:
    return [same_shape(call)] * 2


def dynamic_quantize(call: Call) -> list[Fact]:
    return [same_shape(call), Fact(()), Fact(())]


def layer_normalization(call: Call) -> list[Fact]:
    dims = call.dims()
    if len(call.node.outputs) == 1:
        return [Fact(dims)]
    axis = normalized(call.attr("axis", -1), len(dims))
    statistics = Fact((*dims[:axis], *[1] * (len(dims) - axis)))
    return [Fact(dims), statistics, statistics]


def batch_normalization(call: Call) -> list[Fact]:
    if len(call.node.outputs) == 1:
        return [same_shape(call)]
    return [same_shape(call), Fact(call.maybe_dims(3)), Fact(call.maybe_dims(4))]


def prelu(call: Call) -> Fact:
    # The slope may only broadcast to the input, but onnxruntime lets it go both ways.
    return Fact(broadcast_shapes(call.solver, [call.dims(0), call.dims(1)]))


COMPUTED = tuple(sorted({*scalars.INTEGER_OPS, *scalars.FLOAT_OPS} - {"fmod"}))
_BROADCAST = "BitShift BitwiseAnd BitwiseOr BitwiseXor Mean StringConcat Sum"
_SAME_SHAPE = """Acos Acosh Asin Asinh Atan Atanh Bernoulli BitCast BitwiseNot Celu Clip Cos Cosh
    CumProd CumSum DequantizeLinear Elu Erf Exp Expm1 EyeLike GeGLU Gelu GroupNormalization
    HardSigmoid HardSwish Hardmax InstanceNormalization IsInf IsNaN LRN LeakyRelu Log Log1p
    LogCumSumExp LogSoftmax LpNormalization MeanVarianceNormalization Mish QuantizeLinear
    RMSNormalization RandomNormalLike RandomUniformLike RegexFullMatch ReverseSequence
    RotaryEmbedding Scatter ScatterElements ScatterND Selu Shrink Sigmoid
    SimplifiedLayerNormalization Sin Sinh Softmax Softplus Softsign SwiGLU Swish Tan Tanh
    TensorScatter ThresholdedRelu Trilu"""
_RETIRED = "Affine ImageScaler ParametricSoftplus Scale ScaledTanh"
"""onnx dropped these, but old files hold them and onnxruntime runs them."""

TRANSFERS: dict[str, Transfer] = {
    **dict.fromkeys((*COMPUTED, *_BROADCAST.split()), elementwise),
    **dict.fromkeys(f"{_SAME_SHAPE} {_RETIRED}".split(), same_shape),
    "BatchNormalization": batch_normalization,
    "Cast": cast,
    "CastLike": cast_like,
    "Dropout": dropout,
    "DynamicQuantizeLinear": dynamic_quantize,
    "LayerNormalization": layer_normalization,
    "PRelu": prelu,
}
