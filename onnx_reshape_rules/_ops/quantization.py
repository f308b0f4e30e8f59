"""Quantising and packing."""

from __future__ import annotations

from collections.abc import Iterator

from onnx_reshape_rules._dims.arithmetic import ceil_divide
from onnx_reshape_rules._dims.conditions import Condition, condition, equal
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized, replaced
from onnx_reshape_rules._ops.creation import shape_attribute
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.elementwise import same_shape, unary_roles
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.op import NoRoles, Op, not_stated
from onnx_reshape_rules._ops.roles import Restated, Roles, aligned, present
from onnx_reshape_rules._ops.types import UINT8, TypeSource, like, named_by

_UINT32 = 12


def dynamic_quantize(call: Call) -> list[Fact]:
    return [same_shape(call), Fact(()), Fact(())]


def quantization_roles(call: Call) -> Roles:
    if call.dims(1) in ((), (1,)) and not call.attr("block_size", 0):
        return unary_roles(call)
    axis = normalized(call.attr("axis", 1), len(call.dims()))
    data = present(call) if call.attr("block_size", 0) else (0,)
    return Roles(
        aligned(call, data, {axis}), data, lambda moves, _: Restated({"axis": moves[axis]})
    )


def quantization_needs(call: Call) -> Iterator[Condition]:
    if call.attr("block_size", 0):
        raise NotKnown
    for scales in call.dims(1):
        if scales != 1:
            size = call.dims()[normalized(call.attr("axis", 1), len(call.dims()))]
            reason = "it needs a scale for each index on its axis"
            yield condition(reason, equal(size, scales), equal(scales, 1))


def pack(call: Call) -> Fact:
    dims, group = call.dims(), call.attr("group_size", 1)
    axis = normalized(call.attr("axis", -1), len(dims))
    bits = call.attr("bits", None) or (call.attr("radix") ** min(group, 64) - 1).bit_length()
    word = 32 if call.attr("output_type", 0) == _UINT32 else 8
    groups = ceil_divide(call.solver, dims[axis], group)
    return Fact(replaced(dims, axis, ceil_divide(call.solver, groups * bits, word)))


def unpack(call: Call) -> Fact:
    dims = call.dims()
    return Fact(replaced(dims, normalized(call.attr("axis", -1), len(dims)), call.scalar(1)))


def _quantization(output: TypeSource, any_order: bool = False) -> Op:
    return Op(
        same_shape,
        quantization_roles,
        (output,),
        quantization_needs,
        numbers=(),
        effect=Effect.CONVERTS,
        any_order=any_order,
    )


_ZERO_POINT = like(2, otherwise=UINT8)

OPS = {
    "DequantizeLinear": _quantization(named_by("output_dtype", like(1)), any_order=True),
    "QuantizeLinear": _quantization(named_by("output_dtype", _ZERO_POINT), any_order=True),
    "com.microsoft.DequantizeLinear": _quantization(like(1)),
    "com.microsoft.QuantizeLinear": _quantization(_ZERO_POINT),
    "DynamicQuantizeLinear": Op(dynamic_quantize, NoRoles.WHOLE),
    "DequantizePacked": Op(
        shape_attribute, NoRoles.UNTESTED, (named_by("output_dtype"),), not_stated, ("shape",)
    ),
    "Pack": Op(pack, NoRoles.UNTESTED, (named_by("output_type", UINT8),)),
    "Unpack": Op(unpack, NoRoles.UNTESTED, needs=not_stated, sizes=(1,)),
}
