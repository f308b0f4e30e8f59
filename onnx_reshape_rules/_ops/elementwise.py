"""Ops in which each element of the output depends on one element of each operand."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.arithmetic import broadcast_shapes, floor_divide
from onnx_reshape_rules._dims.poly import Dims, TooLarge
from onnx_reshape_rules._model.graphs import constant_tensor
from onnx_reshape_rules._ops import scalars
from onnx_reshape_rules._ops.call import Call, NotKnown, ShapeFunction
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.facts import FLOAT_TYPES, INTEGER_RANGES, Elements, Fact
from onnx_reshape_rules._ops.needs import agree, inputs_broadcast
from onnx_reshape_rules._ops.op import NoRoles, Op, each, microsoft, not_stated
from onnx_reshape_rules._ops.roles import (
    Roles,
    RolesFunction,
    aligned,
    first_axis_of,
    last_axes,
    present,
)
from onnx_reshape_rules._ops.tracking import positions, trackable
from onnx_reshape_rules._ops.types import FIRST, like, named_by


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
    elements, source = call.elements(), fact.dtype
    if source == ir.DataType.FLOAT16 and to in INTEGER_RANGES:
        elements, source = _stored_halves(call), ir.DataType.FLOAT
    if elements is None or source is None:
        return Fact(fact.dims, dtype=to)
    try:
        cast = tuple(scalars.cast(call.solver, x, source, to) for x in elements)
    except NotKnown:
        return Fact(fact.dims)
    return _tracked(fact.dims, cast, to)


def _stored_halves(call: Call) -> Elements | None:
    """A converter to float16 also takes the 0.0 and the 1.0 that PyTorch casts for a Range."""
    value = call.node.inputs[0]
    tensor = None if value is None or value.is_graph_input() else constant_tensor(value)
    if tensor is None or isinstance(tensor, ir.ExternalTensor) or tensor.size != 1:
        return None
    return (float(tensor.numpy().item()),)


def cast(call: Call) -> Fact:
    try:
        return _cast_to(call, ir.DataType(call.attr("to")))
    except NotKnown:
        return same_shape(call)


def cast_like(call: Call) -> Fact:
    like = call.node.inputs[1]
    return _cast_to(call, call.fact(1).dtype or (like.dtype if like else None))


def same_shape_twice(call: Call) -> list[Fact]:
    return [same_shape(call)] * 2


def broadcast_of(*indices: int) -> ShapeFunction:
    """The inputs at these positions, or else all, broadcast to the output."""
    return lambda call: Fact(
        broadcast_shapes(call.solver, [call.dims(i) for i in present(call, indices or None)])
    )


def unary_roles(call: Call) -> Roles:
    """Any further input is a scalar, or gives only a type."""
    return Roles(aligned(call, (0,)), elementwise=True)


def broadcasting_roles(call: Call) -> Roles:
    if call.attr("broadcast", 0) and call.attribute("axis"):
        raise NotKnown  # Before opset 7, operands need not line up from the right.
    data = present(call)
    since = 8 if call.node.op_type in ("Max", "Mean", "Min", "Sum") else 7
    broadcasts = data if call.opset >= since else ()
    if call.node.op_type == "PRelu":
        broadcasts = broadcasts[1:]
    return Roles(aligned(call, data), data, broadcasts=broadcasts, elementwise=True)


def dropout_roles(call: Call) -> Roles:
    if call.has(2) and call.ints(2) != (0,):
        raise NotKnown
    return unary_roles(call)


def operand_roles(*data: int) -> RolesFunction:
    """For a quantised op, whose other inputs are scales and zero points."""
    return lambda call: Roles(aligned(call, data), data, broadcasts=data, elementwise=True)


def _halved(call: Call) -> Fact:
    *leading, width = call.dims()
    return Fact((*leading, floor_divide(call.solver, width, 2)))


_BIAS_FITS = agree("its bias must be as long as its last axis", (0, -1), (1, 0))
_UNARY = Op(same_shape, unary_roles)
_FUSED = Op(same_shape, unary_roles, (FIRST,))
_BROADCASTING = Op(elementwise, broadcasting_roles, needs=inputs_broadcast(), any_order=True)
_ARITHMETIC = Op(elementwise, unary_roles, any_order=True, computes=True)

OPS = {
    **each(
        """Acos Acosh Asin Asinh Atan Atanh Celu Cos Cosh Elu Erf Exp Expm1 Gelu HardSigmoid
        HardSwish Log Log1p Mish RegexFullMatch Selu Shrink Sigmoid Sin Sinh Softplus Softsign Swish
        Tan Tanh""",
        _UNARY,
    ),
    **each("BitwiseNot IsInf IsNaN LeakyRelu ThresholdedRelu", replace(_UNARY, any_order=True)),
    "Clip": replace(_UNARY, numbers=(0, 1, 2, "max", "min"), any_order=True),
    **each("Abs Ceil Floor Neg Not Relu Round Sign", _ARITHMETIC),
    **each("Reciprocal Sqrt", replace(_ARITHMETIC, any_order=False)),
    **each("BitShift BitwiseAnd BitwiseOr BitwiseXor Sum", _BROADCASTING),
    **each("Mean StringConcat", replace(_BROADCASTING, any_order=False)),
    **each(
        """Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Or Sub Where
        Xor""",
        replace(_BROADCASTING, computes=True),
    ),
    "Pow": replace(_BROADCASTING, numbers=(0,), any_order=False, computes=True),
    # The slope may only broadcast to the input, but onnxruntime lets it go both ways.
    "PRelu": replace(_BROADCASTING, shape=broadcast_of(0, 1)),
    "BitCast": Op(same_shape, unary_roles, (named_by("to"),)),
    "Cast": Op(
        cast, unary_roles, (named_by("to"),), effect=Effect.CONVERTS, any_order=True, computes=True
    ),
    "CastLike": Op(cast_like, unary_roles, effect=Effect.CONVERTS, any_order=True, computes=True),
    "Dropout": Op(same_shape_twice, dropout_roles, numbers=(), any_order=True),
    **each("GeGLU SwiGLU", Op(same_shape, NoRoles.UNTESTED, needs=not_stated)),
    # onnx dropped these, but old files hold them and onnxruntime runs them.
    **each("Affine ParametricSoftplus Scale ScaledTanh", _FUSED),
    "ImageScaler": Op(same_shape, first_axis_of(0), (FIRST,), not_stated),
    **microsoft("Gelu QLinearLeakyRelu QLinearSigmoid QuickGelu", _FUSED),
    **microsoft(
        "BiasGelu FastGelu",
        Op(same_shape, functools.partial(last_axes, count=1), (FIRST,), _BIAS_FITS),
    ),
    **microsoft(
        "QLinearAdd QLinearMul",
        Op(broadcast_of(0, 3), operand_roles(0, 3), (FIRST,), inputs_broadcast(0, 3)),
    ),
    "com.microsoft.QLinearWhere": Op(
        broadcast_of(0, 1, 4), operand_roles(0, 1, 4), (like(1),), inputs_broadcast(0, 1, 4)
    ),
    **microsoft(
        "BiasAdd GatedAdd ScaledSiLU", Op(same_shape, NoRoles.UNTESTED, (FIRST,), not_stated)
    ),
    "com.microsoft.BiasSplitGelu": Op(_halved, NoRoles.UNTESTED, (FIRST,), not_stated),
}
