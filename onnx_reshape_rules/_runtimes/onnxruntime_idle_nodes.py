"""The nodes that onnxruntime's optimiser removes first, so that they hide nothing from it."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis

MAY_BE_IDLE = ("Cast", "Dropout", "Identity")
_NEUTRAL = {"Add": (0,), "Sub": (0,), "Mul": (1,), "Div": (1,)}


def readers(analysis: Analysis, value: ir.Value) -> Iterator[ir.Node]:
    """The nodes that read a value once the idle ones are gone."""
    pending = [value]
    while pending:
        for node in (value := pending.pop()).consumers():
            if _is_idle(analysis, node, value):
                pending.append(node.outputs[0])
            elif node not in analysis.dead:
                yield node


def _is_idle(analysis: Analysis, node: ir.Node, data: ir.Value) -> bool:
    fact = analysis.current_fact
    if node.op_type in _NEUTRAL:
        others = [fact(value).elements for value in node.inputs if value and value is not data]
        return others == [_NEUTRAL[node.op_type]]
    return node.op_type in MAY_BE_IDLE and fact(node.outputs[0]).dtype == fact(data).dtype
