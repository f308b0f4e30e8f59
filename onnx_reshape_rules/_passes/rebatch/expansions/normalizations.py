"""Normalisations whose parameters come from the sample."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._passes.rebatch.expansions.expansion import Expansion, Outputs

SCALING = (
    "InstanceNormalization",
    "LayerNormalization",
    "RMSNormalization",
    "SimplifiedLayerNormalization",
)


def own_scale(at: Expansion) -> Outputs:
    call, node = at.call, at.call.node
    if not (at.is_batched(1) or at.is_batched(2)):
        return None
    is_by_channel = node.op_type == "InstanceNormalization"
    shape = at.shape(at.input(1 if is_by_channel else 0))
    if shape is None or at.dtype(1) != at.dtype():
        return None
    shape = shape if is_by_channel else shape[call.attr("axis", -1) :]
    ones, zeros = (at.constant(np.full(shape, n), shape, at.dtype()) for n in (1, 0))
    result, *statistics = at.restated(node, [at.input(0), ones, *[zeros] * is_by_channel])
    for index, op_type in ((1, "Mul"), (2, "Add")):
        if call.has(index):
            factor = _by_channel(at, at.input(index)) if is_by_channel else at.input(index)
            result = at.node(op_type, result, factor)
    return [result, *statistics]


def own_statistics(at: Expansion) -> Outputs:
    """That is how tf2onnx writes the layer normalisation of Keras."""
    call = at.call
    if not any(map(at.is_batched, range(1, 5))) or call.node.outputs[1:]:
        return None
    is_plain = call.attr("spatial", 1) and not call.attr("training_mode", 0)
    if not is_plain or len(set(map(at.dtype, range(5)))) > 1:
        return None
    scale, bias, mean, variance = (_by_channel(at, at.input(index)) for index in range(1, 5))
    epsilon = at.constant(call.attr("epsilon", 1e-5), (), at.dtype())
    factor = at.node("Div", scale, at.node("Sqrt", at.node("Add", variance, epsilon)))
    return [at.node("Add", at.node("Mul", at.node("Sub", at.input(0), mean), factor), bias)]


def _by_channel(at: Expansion, vector: ir.Value) -> ir.Value:
    return at.step("Unsqueeze", vector, range(1, len(at.call.dims()) - 1))
