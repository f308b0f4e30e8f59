"""onnxruntime's own ops, as its optimisers, its quantiser and onnxruntime-genai write them."""

from __future__ import annotations

import functools

import onnx_ir as ir

from onnx_reshape_rules._dims.arithmetic import broadcast_shapes, floor_divide
from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._dims.unknowns import FROM_DATA
from onnx_reshape_rules._ops import attention, indexing, linear, spatial, windows
from onnx_reshape_rules._ops.call import Call, NotKnown, Transfer, normalized, replaced
from onnx_reshape_rules._ops.elementwise import same_shape
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.layout import joined
from onnx_reshape_rules._ops.views import unsqueezed


def matmul_packed_weights(call: Call) -> Fact:
    if not call.attr("transB", 1):
        raise NotKnown
    return Fact((*call.dims()[:-1], call.attr("N")))


def fused_matmul(call: Call) -> Fact:
    return Fact(linear.multiplied(call, _operand(call, 0, "A"), _operand(call, 1, "B")))


def _operand(call: Call, index: int, letter: str) -> Dims:
    dims = call.dims(index)
    if len(dims) > 2 and call.attr(f"transBatch{letter}", 0):
        dims = (*dims[1:-1], dims[0], dims[-1])
    if len(dims) > 1 and call.attr(f"trans{letter}", 0):
        dims = (*dims[:-2], dims[-1], dims[-2])
    return dims


def skip_normalization(call: Call) -> list[Fact]:
    return [same_shape(call), Fact(), Fact(), same_shape(call)]


def _broadcast_of(*indices: int) -> Transfer:
    return lambda call: Fact(broadcast_shapes(call.solver, [call.dims(i) for i in indices]))


def qlinear_concat(call: Call) -> Fact:
    return Fact(joined(call, [call.dims(index) for index in range(2, len(call.facts), 3)]))


def gather_block_quantized(call: Call) -> Fact:
    data, dtype = call.dims(), call.fact().dtype
    if dtype is None:
        raise NotKnown
    if dtype == ir.DataType.UINT8:  # a byte holds several values of the last axis
        data = replaced(data, len(data) - 1, data[-1] * (8 // call.attr("bits", 4)))
    axis = normalized(call.attr("gather_axis", 0), len(data))
    return Fact((*data[:axis], *call.dims(1), *data[axis + 1 :]))


def bias_split_gelu(call: Call) -> Fact:
    *leading, width = call.dims()
    return Fact((*leading, floor_divide(call.solver, width, 2)))


def expand_dims(call: Call) -> Fact:
    return Fact(unsqueezed(call.dims(), call.ints(1)))


def distances(call: Call) -> Fact:
    return Fact((call.dims(0)[0], call.dims(1)[0]))


def nhwc_conv(call: Call) -> Fact:
    """Unlike NhwcFusedConv, it has its weights' channels last too."""
    return windows.convolved(call, windows.channels_first(call, call.dims(1)))


def crop_and_resize(call: Call) -> Fact:
    return Fact((call.dims(1)[0], call.dims(0)[1], *call.vector(3)))


def unfold(call: Call) -> Fact:
    dims, size = call.dims(), call.attr("size")
    axis = normalized(call.attr("dim", -1), len(dims))
    call.solver.require_at_least(dims[axis], size)
    count = floor_divide(call.solver, dims[axis] - size, call.attr("step", 1)) + 1
    return Fact((*replaced(dims, axis, count), size))


def unique(call: Call) -> list[Fact]:
    per_value = Fact((call.fresh("count", FROM_DATA),))
    return [per_value, same_shape(call), per_value]


def _twice(call: Call) -> list[Fact]:
    return [same_shape(call)] * 2


_SAME_SHAPE = """BiasAdd BiasGelu BiasSoftmax BranchwiseRMSNorm DequantizeLinear FastGelu GatedAdd
    GatedRMSNorm Gelu GroupNorm Inverse MRotaryEmbedding MoE MurmurHash3 QLinearLeakyRelu
    QLinearSigmoid QLinearSoftmax QMoE QuantizeLinear QuickGelu RotaryEmbedding ScaledSiLU Trilu"""
_MATMULS = "DynamicQuantizeMatMul GemmFastGelu MatMulInteger16 MatMulIntegerToFloat"

TRANSFERS: dict[str, Transfer] = {
    **attention.MICROSOFT,
    "BiasSplitGelu": bias_split_gelu,
    "CDist": distances,
    "CropAndResize": crop_and_resize,
    "DynamicQuantizeLSTM": linear.recurrent,
    "ExpandDims": expand_dims,
    "FusedGemm": linear.gemm,
    "GatherBlockQuantized": gather_block_quantized,
    "GatherND": indexing.gather_nd,
    "GridSample": spatial.grid_sample,
    "NGramRepeatBlock": lambda call: Fact(call.dims(1)),
    "NhwcConv": nhwc_conv,
    "NhwcMaxPool": windows.pool,
    "QGemm": functools.partial(linear.gemm, second=3),
    "QLinearAveragePool": windows.pool,
    "QLinearConcat": qlinear_concat,
    "QLinearConv": windows.TRANSFERS["QLinearConv"],
    "QLinearGlobalAveragePool": windows.global_pool,
    "QLinearWhere": _broadcast_of(0, 1, 4),
    "UnfoldTensor": unfold,
    "Unique": unique,
    **dict.fromkeys(("FusedMatMul", "FusedMatMulActivation", "TransposeMatMul"), fused_matmul),
    **dict.fromkeys(("FusedConv", "NhwcFusedConv"), windows.conv),
    **dict.fromkeys(("LinearAttentionGate", "SkipGroupNorm"), _twice),
    **dict.fromkeys(("MatMulBnb4", "MatMulNBits"), matmul_packed_weights),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), _broadcast_of(0, 3)),
    **dict.fromkeys(
        ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), skip_normalization
    ),
    **dict.fromkeys(_MATMULS.split(), linear.matmul),
    **dict.fromkeys(_SAME_SHAPE.split(), same_shape),
}


def reorder_input(call: Call) -> Fact:
    """The channels are padded to a block whose size depends on the processor."""
    return Fact(replaced(windows.channels_first(call, call.dims()), 1, call.fresh("channels")))


def reorder_output(call: Call) -> Fact:
    return Fact(windows.laid_out(call, replaced(call.dims(), 1, call.attr("channels"))))


def upsample_blocks(call: Call) -> Fact:
    return Fact(tuple(dim * scale for dim, scale in zip(call.dims(), call.attr("scales"))))


BLOCKED: dict[str, Transfer] = {
    "Conv": windows.conv,
    "ReorderInput": reorder_input,
    "ReorderOutput": reorder_output,
    "Upsample": upsample_blocks,
    **dict.fromkeys(("AveragePool", "MaxPool"), windows.pool),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), windows.global_pool),
}
"""The domain com.microsoft.nchwc, of a model that was saved at the highest optimisation level."""
