"""Dynamic quantisation, in which each sample has a scale and a zero point of its own.

The quantised ops take one of each for a whole tensor, so these are taken out of them. All steps
are exact, as a last bit can move an element by a whole step.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._passes.rebatch.expansions.expansion import Expansion, Outputs

_FLOAT, _SCALARS = ir.DataType.FLOAT, ((), (1,))


def dynamic_quantize(at: Expansion) -> Outputs:
    """The op's own formula. For a tensor of zeros the scale is 1, as in onnxruntime."""
    data = at.input(0)
    zero, one, steps = (at.constant(number, (), _FLOAT) for number in (0, 1, 255))
    # An axis of size 1 that is left alone can hold the samples.
    rank, axes = len(at.call.dims()), [a for a, dim in enumerate(at.call.dims()) if dim != 1]

    low, high = (
        at.node(op, at.reduce(f"Reduce{op}", data, axes) if axes else data, zero)
        for op in ("Min", "Max")
    )
    scale = at.node("Div", at.node("Sub", high, low), steps)
    scale = at.node("Where", at.node("Equal", low, high), one, scale)
    zero_point = at.node("Round", at.node("Neg", at.node("Div", low, scale)))
    shifted = at.node("Add", at.node("Round", at.node("Div", data, scale)), zero_point)
    narrow = at.node("Cast", zero_point, to=ir.DataType.UINT8)
    scalars = [at.step("Squeeze", value, range(rank)) for value in (scale, narrow)]
    return [at.node("QuantizeLinear", shifted, one), *scalars]


def dequantize(at: Expansion) -> Outputs:
    call = at.call
    if (
        not (at.is_batched(1) or at.is_batched(2))
        or call.dims(1) != ()
        or call.attr("output_dtype", 0)
    ):
        return None
    if at.dtype() not in (ir.DataType.UINT8, ir.DataType.INT8) or at.dtype(1) != _FLOAT:
        return None
    steps = at.node("Cast", at.input(0), to=_FLOAT)
    if call.has(2):
        zero_point = at.reshaped(at.input(2), ()) if call.dims(2) else at.input(2)
        steps = at.node("Sub", steps, at.node("Cast", zero_point, to=_FLOAT))
    return [at.node("Mul", steps, at.input(1))]


def integer_product(at: Expansion) -> Outputs:
    """MatMulInteger and ConvInteger are linear: `op(a - z, b)` is `op(a, b) - z * op(ones, b)`."""
    call, is_conv = at.call, at.call.node.op_type == "ConvInteger"
    side = 0 if at.is_batched(2) else 1
    if not at.is_batched(side + 2) or call.dims(side + 2) not in _SCALARS or not call.output_dims():
        return None
    dims, dtype = call.dims(side), at.dtype(side)
    inner = len(dims) - 1 if side == 0 else max(len(dims) - 2, 0)
    # One row, or one column, of ones broadcasts to all.
    shape = [dim if is_conv or axis == inner else 1 for axis, dim in enumerate(dims)]
    if all(isinstance(dim, int) for dim in shape):
        sizes = at.constant(shape)
    else:
        sizes = at.node("Shape", at.input(side))
    inputs = [None if index == side + 2 else v for index, v in enumerate(call.node.inputs)]
    while inputs[-1] is None:
        inputs.pop()
    ones = list(inputs)
    ones[side] = at.node("ConstantOfShape", sizes, value=ir.Tensor(np.ones(1, dtype.numpy())))
    zero_point = at.node("Cast", at.input(side + 2), to=ir.DataType.INT32)
    offsets = at.node("Mul", zero_point, at.restated(call.node, ones)[0])
    return [at.node("Sub", at.restated(call.node, inputs)[0], offsets)]
