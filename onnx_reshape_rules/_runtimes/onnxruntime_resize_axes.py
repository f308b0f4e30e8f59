"""onnxruntime's optimiser moves a Transpose across a Resize as if that had no `axes`.

It does so between channels first and last, and the Resize then fails (seen in 1.23 and 1.32).
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import Call

_RANK = 4
_PERMS = ((0, 2, 3, 1), (0, 3, 1, 2))
_NOT_CROSSED = ("Conv", "ConvTranspose", "Gemm", "MatMul")


class SpellOutResizeAxes:
    """Gives a Resize that such a Transpose can reach a scale or a size for every axis."""

    name = "SpellOutResizeAxes"

    def patches(self, analysis: Analysis) -> Iterator[tuple[ir.Node, Patch]]:
        for node in analysis.nodes_of(["Resize"]):
            call = analysis.call(node) if "axes" in node.attributes else None
            if call and _can_do_without(call) and _follows_a_transpose(node):
                builder = Builder(call.opset)
                (new,) = builder.restated(node, _for_all_axes(builder, call), axes=None)
                yield node, Patch(builder.drafts, {node.outputs[0]: new})


def _can_do_without(call: Call) -> bool:
    return (
        len(call.maybe_dims() or ()) == _RANK
        and not graphs.has_reference(call.node)
        and call.attr("keep_aspect_ratio_policy", "stretch") == "stretch"
        and call.attr("coordinate_transformation_mode", "") != "tf_crop_and_resize"
    )


def _follows_a_transpose(resize: ir.Node) -> bool:
    def is_fixed(value: ir.Value) -> bool:
        return getattr(value.producer(), "op_type", "") in _NOT_CROSSED

    makers = (
        value.producer() for value in graphs.upstream(filter(None, resize.inputs[:1]), is_fixed)
    )
    transposes = (node for node in makers if node and node.op_type == "Transpose")
    return any(getattr(node.attributes.get("perm"), "value", None) in _PERMS for node in transposes)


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
