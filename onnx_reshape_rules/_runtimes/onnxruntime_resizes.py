"""onnxruntime's optimiser moves a Resize to channels last where its kernel then fails.

It does so to cancel a Transpose before the Resize with one behind it. It overlooks `axes`, and
that a cubic Resize cannot shrink there (seen in 1.23 and 1.32). A Reshape behind it stops that.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._ops.spatial import crops, keeps_aspect_ratio

_RANK = 4
_NOT_CROSSED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_ENDS = {"Flatten", "Reshape", "Shape"}
"""Behind these, it looks for no Transpose."""


class SpellOutResizeAxes:
    """Gives a Resize that a Transpose can reach a scale or a size for every axis."""

    name = "SpellOutResizeAxes"

    def patches(self, analysis: Analysis) -> Iterator[tuple[ir.Node, Patch]]:
        for node in analysis.nodes_of(["Resize"]):
            call = analysis.call(node) if "axes" in node.attributes else None
            if call and _can_do_without(call) and _follows_a_transpose(node):
                builder = Builder(call.opset)
                (new,) = builder.restated(node, _for_all_axes(builder, call), axes=None)
                yield node, Patch(builder.drafts, {node.outputs[0]: new})


class HoldResizes:
    """Puts an idle Reshape behind a Resize that must stay, unless the original had none either."""

    name = "HoldResizes"

    def __init__(self, original: Analysis) -> None:
        self._exposed_before = {node.name or node.outputs[0].name for node in _exposed(original)}

    def patches(self, analysis: Analysis) -> Iterator[tuple[ir.Node, Patch]]:
        for node in _exposed(analysis):
            if (node.name or node.outputs[0].name) not in self._exposed_before:
                builder, value = Builder(0), node.outputs[0]
                held = builder.node("Reshape", value, builder.node("Shape", value))
                yield node, Patch(builder.drafts, {value: held})


def require_held(analysis: Analysis, patch: Patch) -> None:
    """Keeps the Reshape behind a Resize that must stay."""
    resizes = {v.producer(): v for v in patch.existing_values() if isinstance(v, ir.Value)}
    resizes |= {draft.like: draft.outputs[0] for draft in patch.drafts if draft.op_type == "Resize"}
    for node, value in resizes.items():
        if node and node.op_type == "Resize" and node.outputs[0] not in patch.replacements:
            readers = {draft.op_type for draft in patch.drafts if value in draft.inputs}
            is_freed = value in patch.replacements.values() or not readers <= _ENDS
            is_held = {user.op_type for user in node.successors()} <= _ENDS
            if is_freed and is_held and _must_stay(analysis, node):
                raise Declined("onnxruntime would move the Resize to channels last, and fail")


def _can_do_without(call: Call) -> bool:
    return (
        len(call.maybe_dims() or ()) == _RANK
        and not graphs.has_reference(call.node)
        and not (keeps_aspect_ratio(call) or crops(call))
    )


def _must_stay(analysis: Analysis, node: ir.Node | None) -> bool:
    """Whether it is a Resize that a Transpose can reach, and that no respelling lets move."""
    call = analysis.call(node) if node and node.op_type == "Resize" else None
    if call is None or graphs.has_reference(call.node) or len(call.maybe_dims() or ()) != _RANK:
        return False
    result = analysis.current_fact(call.node.outputs[0]).dims
    grows = result and all(
        call.solver.lower(new - old) >= 0 for old, new in zip(call.dims(), result)
    )
    is_cubic = call.attr("mode", "") == "cubic" and not call.attr("antialias", 0)
    needs_axes = "axes" in call.node.attributes and not _can_do_without(call)
    return (needs_axes or (is_cubic and not grows)) and _follows_a_transpose(call.node)


def _follows_a_transpose(resize: ir.Node) -> bool:
    def op_of(value: ir.Value) -> str:
        return getattr(value.producer(), "op_type", "")

    values = graphs.upstream(filter(None, resize.inputs[:1]), lambda v: op_of(v) in _NOT_CROSSED)
    return "Transpose" in map(op_of, values)


def _leads_to_a_transpose(resize: ir.Node) -> bool:
    """The optimiser also puts Transposes of its own around a quantised Conv."""
    nodes = [resize]
    for node in nodes:  # the list grows
        if node.op_type not in (*_NOT_CROSSED, *_ENDS):
            nodes += (user for user in node.successors() if user not in nodes)
    return any(node.op_type in ("QuantizeLinear", "Transpose") for node in nodes)


def _exposed(analysis: Analysis) -> list[ir.Node]:
    nodes = analysis.nodes_of(["Resize"])
    return [node for node in nodes if _must_stay(analysis, node) and _leads_to_a_transpose(node)]


def _for_all_axes(builder: Builder, call: Call) -> list[ir.Value | None]:
    """The Resize's inputs, with a scale of 1 or the input's own size on each other axis."""
    data, axes = call.node.inputs[0], [axis % _RANK for axis in call.attr("axes")]
    order = [_RANK + axes.index(axis) if axis in axes else axis for axis in range(_RANK)]
    if call.has(3) and call.fact(3).dims != (0,):
        both = builder.node("Concat", builder.node("Shape", data), call.node.inputs[3], axis=0)
        return [data, None, None, builder.node("Gather", both, builder.constant(order))]
    ones = [1.0] * _RANK
    if (scales := call.elements(2)) and all(isinstance(scale, float) for scale in scales):
        listed = [[*ones, *scales][index] for index in order]
        return [data, None, builder.constant(listed, dtype=ir.DataType.FLOAT)]
    unit = builder.constant(ones, dtype=ir.DataType.FLOAT)
    both = builder.node("Concat", unit, call.node.inputs[2], axis=0)
    return [data, None, builder.node("Gather", both, builder.constant(order))]
