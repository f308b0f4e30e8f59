"""Runtimes find a quantised op by the DequantizeLinear and QuantizeLinear right beside it."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx_reshape_rules._analysis.constants import stored_tensor
from onnx_reshape_rules._layouts.steps import Declined, Plan
from onnx_reshape_rules._runtimes.onnxruntime_quantisation import round_trips
from onnx_reshape_rules.rules._layouts.converter import QUANTISED_PAIR, Conversion, Converter
from onnx_reshape_rules.rules._layouts.crossings import is_op

_SMALL_INTEGERS = (ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16, ir.DataType.UINT16)


def is_quantised(source: ir.Node | None, users: Sequence[ir.Node | None]) -> bool:
    return is_op(source, "DequantizeLinear") or any(is_op(u, "QuantizeLinear") for u in users)


def draft_with_pairs(
    converter: Converter,
    conversion: Conversion,
    plan: Plan,
    source: ir.Node | None,
    users: Sequence[ir.Node | None],
) -> ir.Value:
    """Drafts a plan with a copy of the neighbouring Q/DQ pair around each node, which is exact."""
    starts_quantised = is_op(source, "DequantizeLinear")
    like = source if starts_quantised else users[0] if len(users) == 1 else None
    if not converter.lowers or like is None or not _round_trips(converter, like):
        raise Declined(
            "a new node would part a quantised op from its QuantizeLinear or DequantizeLinear"
        )

    def paired(value: ir.Value) -> ir.Value:
        for op_type in QUANTISED_PAIR:
            value = converter.builder.node(f"{like.domain}.{op_type}", value, *like.inputs[1:])
        return value

    value = conversion.origin
    for index, step in enumerate(plan):
        value = value if starts_quantised and not index else paired(value)
        value = converter.draft(conversion._replace(origin=value), [step])
    return value if all(is_op(user, "QuantizeLinear") for user in users) else paired(value)


def _round_trips(converter: Converter, node: ir.Node) -> bool:
    """Whether it has one constant scale, under which each level comes back as itself."""
    if len(node.inputs) < 3 or set(node.attributes) - {"axis"}:
        return False
    model, (_, scale, zero) = converter.site.analysis.model, node.inputs[:3]
    levels = stored_tensor(zero, model) if zero else None
    return levels is not None and levels.dtype in _SMALL_INTEGERS and round_trips(scale, model)
