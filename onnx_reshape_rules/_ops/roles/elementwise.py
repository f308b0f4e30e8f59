"""Ops in which each element of the output depends on one element of each operand."""

from __future__ import annotations

from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.roles.lanes import (
    Describe,
    Moves,
    Restated,
    Roles,
    aligned,
    lane,
    present,
    spread,
)


def unary(call: Call) -> Roles:
    """Any further input is a scalar, or gives only a type."""
    return Roles(aligned(call, (0,)), elementwise=True)


def broadcasting(call: Call) -> Roles:
    if call.attr("broadcast", 0) and call.attribute("axis"):
        raise NotKnown  # Before opset 7, operands need not line up from the right.
    data = present(call)
    since = 8 if call.node.op_type in ("Max", "Mean", "Min", "Sum") else 7
    broadcasts = data if call.opset >= since else ()
    if call.node.op_type == "PRelu":
        broadcasts = broadcasts[1:]
    return Roles(aligned(call, data), data, broadcasts=broadcasts, elementwise=True)


def quantized_broadcasting(call: Call) -> Roles:
    """Each operand is followed by its scale and its zero point."""
    return Roles(aligned(call, (0, 3)), (0, 3), broadcasts=(0, 3), elementwise=True)


def dropout(call: Call) -> Roles:
    if call.has(2) and call.ints(2) != (0,):
        raise NotKnown
    return unary(call)


def quantization(call: Call) -> Roles:
    if call.dims(1) in ((), (1,)) and not call.attr("block_size", 0):
        return unary(call)
    axis = normalized(call.attr("axis", 1), len(call.dims()))
    data = present(call) if call.attr("block_size", 0) else (0,)
    return Roles(
        aligned(call, data, {axis}), data, lambda moves, _: Restated({"axis": moves[axis]})
    )


def expand(call: Call) -> Roles:
    """It works along each axis that it may stretch."""
    dims, target = call.dims(), call.vector(1)
    rank = max(len(dims), len(target))
    lacking = rank - len(dims)
    stretched = {
        axis: size
        for axis, size in enumerate(target, rank - len(target))
        if axis < lacking or size not in (1, dims[axis - lacking])
    }
    lanes = tuple(
        lane(call, {0: axis - lacking} if axis >= lacking else {}, axis, axis in stretched)
        for axis in range(rank)
    )

    def restate(moves: Moves, rank: int) -> Restated:
        return Restated(inputs={1: spread(stretched, moves, rank, 1)})

    return Roles(lanes, restate=restate, holds_sizes=True)


_UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast CastLike Ceil Celu Clip Cos Cosh
    Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not
    Reciprocal RegexFullMatch Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt
    Swish Tan Tanh ThresholdedRelu com.microsoft.Gelu com.microsoft.QuickGelu
    com.microsoft.QLinearLeakyRelu com.microsoft.QLinearSigmoid"""
_BROADCASTING = """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater
    GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow PRelu StringConcat Sub Sum Where
    Xor"""
_QUANTIZATION = """DequantizeLinear QuantizeLinear com.microsoft.DequantizeLinear
    com.microsoft.QuantizeLinear"""

TABLE: dict[str, Describe] = {
    **dict.fromkeys(_UNARY.split(), unary),
    **dict.fromkeys(_BROADCASTING.split(), broadcasting),
    **dict.fromkeys(_QUANTIZATION.split(), quantization),
    "Dropout": dropout,
    "Expand": expand,
    "com.microsoft.QLinearAdd": quantized_broadcasting,
    "com.microsoft.QLinearMul": quantized_broadcasting,
}
