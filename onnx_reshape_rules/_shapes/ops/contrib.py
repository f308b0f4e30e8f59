"""onnxruntime's own ops, which its quantiser and transformer optimiser leave in models."""

from __future__ import annotations

from onnx_reshape_rules._shapes.call import Call, Transfer
from onnx_reshape_rules._shapes.facts import Fact
from onnx_reshape_rules._shapes.ops.elementwise import same_shape
from onnx_reshape_rules._shapes.ops.linear import matmul, recurrent


def matmul_n_bits(call: Call) -> Fact:
    return Fact((*call.dims()[:-1], call.attr("N")))


def skip_layer_normalization(call: Call) -> list[Fact]:
    return [same_shape(call), Fact(), Fact(), same_shape(call)]


_SAME_SHAPE = "BiasGelu DequantizeLinear FastGelu Gelu QuantizeLinear QuickGelu RotaryEmbedding"

TRANSFERS: dict[str, Transfer] = {
    "DynamicQuantizeLSTM": recurrent,
    "MatMulNBits": matmul_n_bits,
    "SkipLayerNormalization": skip_layer_normalization,
    "SkipSimplifiedLayerNormalization": skip_layer_normalization,
    **dict.fromkeys(("DynamicQuantizeMatMul", "MatMulIntegerToFloat"), matmul),
    **dict.fromkeys(_SAME_SHAPE.split(), same_shape),
}
