"""Products in which the samples reach more than the left operand."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._passes.rebatch.expansions.expansion import Expansion, Outputs


def matmul(at: Expansion) -> Outputs:
    left, right = len(at.call.dims(0)), len(at.call.dims(1))
    if min(left, right) > 1 or (right <= 2 and not at.is_batched(1)):
        return None
    rank = max(left, right, 2)
    product = at.node(
        "MatMul",
        at.step("Unsqueeze", at.input(0), [0] * (left == 1)),
        at.step("Unsqueeze", at.input(1), [1] * (right == 1)),
    )
    return [at.step("Squeeze", product, [rank - 2] * (left == 1) + [rank - 1] * (right == 1))]


def gemm(at: Expansion) -> Outputs:
    call = at.call
    has_row_bias = call.has(2) and call.dims(2)[:-1] not in ((), (1,))
    if at.is_batched(0) and not at.is_batched(1) and not has_row_bias:
        return None
    factors = [
        at.step("Transpose", at.input(index), (1, 0) if call.attr(name, 0) else ())
        for index, name in enumerate(("transA", "transB"))
    ]
    result = at.scaled(at.node("MatMul", *factors), call.attr("alpha", 1))
    if call.has(2) and call.attr("beta", 1):
        result = at.node("Add", result, at.scaled(at.input(2), call.attr("beta", 1)))
    return [result]


def convolution(at: Expansion) -> Outputs:
    """A Conv takes one kernel for all, so each sample's own is multiplied with its windows."""
    call = at.call
    if not at.is_batched(1):
        return _own_bias(at) if at.is_batched(2) else None
    data, weights, result = map(at.shape, (*call.node.inputs[:2], call.node.outputs[0]))
    if not (data and weights and result) or call.attr("auto_pad", "NOTSET").startswith("SAME"):
        return None
    rank, groups = len(data) - 2, call.attr("group", 1)
    windows, pads = at.input(0), list(call.attr("pads", [0] * 2 * rank))
    if any(pads):
        pads = [0, 0, *pads[:rank], 0, 0, *pads[rank:]]
        if at.opset < 11:
            windows = at.node("Pad", windows, pads=pads)
        else:
            windows = at.node("Pad", windows, at.constant(pads))
    strides, dilations = (call.attr(name, [1] * rank) for name in ("strides", "dilations"))
    for axis in reversed(range(rank)):
        taps, starts = np.arange(weights[2 + axis]), np.arange(result[2 + axis])
        positions = np.add.outer(taps * dilations[axis], starts * strides[axis])
        windows = at.node("Gather", windows, at.constant(positions, positions.shape), axis=2 + axis)
    order = [0, 1, *range(2, 2 + 2 * rank, 2), *range(3, 2 + 2 * rank, 2)]
    windows, depth = at.step("Transpose", windows, order), math.prod(weights[1:])
    product = at.node(
        "MatMul",
        at.reshaped(at.input(1), (1, groups, weights[0] // groups, depth)),
        at.reshaped(windows, (data[0], groups, depth, math.prod(result[2:]))),
    )
    return [_with_bias(at, at.reshaped(product, result))]


def _own_bias(at: Expansion) -> Outputs:
    return [_with_bias(at, at.restated(at.call.node, at.call.node.inputs[:2])[0])]


def _with_bias(at: Expansion, result: ir.Value) -> ir.Value:
    if not at.call.has(2):
        return result
    axes = [0, *range(2, len(at.call.dims()))]
    return at.node("Add", result, at.step("Unsqueeze", at.input(2), axes))
