"""Drafting one op anew, for other axes."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.dims import DimWriter
from onnx_reshape_rules._layouts.frames import Slot
from onnx_reshape_rules._layouts.steps import Declined, Step
from onnx_reshape_rules._ops import roles_of
from onnx_reshape_rules.rules._layouts import resizes
from onnx_reshape_rules.rules._layouts.converter import Converter
from onnx_reshape_rules.rules._layouts.region import Member


def restated(
    converter: Converter,
    node: ir.Node,
    member: Member,
    inputs: list[ir.Value | None],
    sizes: DimWriter,
) -> Sequence[ir.Value]:
    """The node's outputs, given its inputs in the frames that its plan asks for."""
    builder, frame = converter.builder, member.frame(Slot(node.op_type == "Expand", 0))
    if node.op_type == "Gemm" and len(frame) != 2:
        if any(len(converter.site.shape(bias)) > len(frame) for bias in node.inputs[2:] if bias):
            raise Declined("the Gemm's bias would give the sum another axis")
        return [_as_matmul(converter, node, inputs)]
    if node.op_type == "Expand" and _is_idle(member) and inputs[0] is not None:
        return [inputs[0]]  # TVM refuses an Expand of a dynamic dim to 1
    if not frame and not member.crossing.roles.elementwise:
        raise Declined(f"{node.op_type} would be left without an axis")
    moves = {piece.axis: axis for axis, group in enumerate(frame) for piece in group}
    call = converter.site.analysis.call(node)
    if call and node.op_type in resizes.RESIZES and (order := resizes.new_order(*member)):
        return resizes.restated(converter.site, builder, call, inputs, order)
    roles = roles_of(call) if call else None  # a shared crossing knows no node's parameters
    assert roles is not None
    changes = roles.restate(moves, len(frame))
    for index, entries in changes.inputs.items():
        inputs += [None] * (index + 1 - len(inputs))
        if isinstance(entries, int):
            inputs[index] = builder.constant([entries], shape=())
        elif static(entries) is not None or converter.lowers or sizes.is_ready(entries):
            inputs[index] = sizes.vector(entries)
        else:
            raise Declined(f"{node.op_type} would need more shape arithmetic")
    return builder.restated(node, inputs, **changes.attributes)


def _is_idle(member: Member) -> bool:
    data, result, dims = Slot(False, 0), Slot(True, 0), member.crossing.dims
    return dims[data] == dims[result] and member.frame(data) == member.frame(result)


def _as_matmul(converter: Converter, gemm: ir.Node, inputs: list[ir.Value | None]) -> ir.Value:
    builder, (data, weights, *bias) = converter.builder, inputs
    assert weights is not None
    if gemm.attributes.get_int("transB", 0):
        weights = _transposed(converter, weights)
    product = builder.node("MatMul", data, weights)
    return builder.node("Add", product, *bias) if any(bias) else product


def _transposed(converter: Converter, weights: ir.Value) -> ir.Value:
    """Weights that are in memory, and serve nothing else, are turned here and now."""
    site, tensor = converter.site, weights.const_value
    is_own = is_constant(weights, site.analysis.model) and len(weights.uses()) == 1
    if is_own and tensor is not None and not isinstance(tensor, ir.ExternalTensor):
        turned = tensor.numpy().T
        return converter.builder.constant(turned.copy(), turned.shape, tensor.dtype)
    dims = site.shape(weights)
    step = Step("Transpose", (1, 0), dims, dims[::-1])
    converter.steps.append(step)
    return converter.builder.steps(weights, [step])
