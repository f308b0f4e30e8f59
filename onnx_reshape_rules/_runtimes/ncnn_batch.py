"""ncnn has no batch axis, so its converter must find the batch. Seen in pnnx 20261020.

It takes axis 0 for that. `nn.MultiheadAttention` holds the batch on axis 1, and works only while
the converter knows the module by the layouts that PyTorch writes.
"""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._layouts.frames import Crossing, Frame
from onnx_reshape_rules._ops.roles import Role
from onnx_reshape_rules._runtimes.paths import after, before, ends

_UNPACKING = (3, 1, 2, 0, 4)
"""The Transpose that brings query, key and value to the front of one projection's result."""
_INSIDE = ("Add", "Div", "Gather", "MatMul", "Mul", "Reshape", "Softmax", "Squeeze", "Transpose")
_MAX_NODES = 48


def takes_the_batch_axis(crossing: Crossing, lane_frame: Frame) -> bool:
    """Whether an op comes to work along axis 0, in place of a batch of 1. ncnn then crashes."""
    lanes = crossing.roles.lanes
    return (
        len(lane_frame) > 2
        and crossing.has_leading_one
        and any(lanes[piece.axis].role is Role.ALONG for piece in lane_frame[0])
    )


def attention_values(analysis: Analysis) -> set[str | None]:
    """The names of the tensors in each such module. A rewrite hands a name on to its new value."""
    names: set[str | None] = set()
    for call in analysis.calls_of(["Transpose"]):
        if tuple(getattr(call.node.attributes.get("perm"), "value", None) or ()) == _UNPACKING:
            nodes = _up_to_the_output(analysis, call.node)
            nodes += _back_to_the_input(call.node) if nodes else ()
            names.update(node.outputs[0].name for node in nodes)
    return names


def _up_to_the_output(analysis: Analysis, start: ir.Node) -> list[ir.Node]:
    """The heads end as a matrix. A product, a Reshape and perhaps a Transpose follow it."""
    nodes, last = [start], list[ir.Node]()
    for node in nodes:  # the list grows
        if len(nodes) > _MAX_NODES:
            return []
        if len(analysis.current_fact(node.outputs[0]).dims or ()) == 2:
            last += [end for op in ("Gemm", "MatMul") for end in ends(node, (op, "Reshape"), after)]
        nodes += [n for n in after(node) if n.op_type in _INSIDE and n not in nodes and not last]
    swaps = [swap for node in last for swap in ends(node, ["Transpose"], after)]
    return [*nodes, *last, *swaps] if last else []


def _back_to_the_input(start: ir.Node) -> list[ir.Node]:
    nodes = [start]
    for op_type in ("Unsqueeze", "Reshape", "Add", "MatMul", "Transpose"):
        nodes += ends(nodes[-1], [op_type], before)[:1]
    return nodes
