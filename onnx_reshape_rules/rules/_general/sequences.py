from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined, Step
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules.rules._general.constants import array_of, optional_input

_OF_THEIR_INPUTS = ("SequenceConstruct", "SequenceEmpty")


class UnpackSequence(Rule):
    """A sequence of known length can be its tensors, which more backends take.

    SplitToSequence becomes a Split, ConcatFromSequence a Concat, and SequenceAt and SequenceInsert
    go.
    """

    op_types = ("ConcatFromSequence", "SequenceAt", "SequenceInsert", "SplitToSequence")

    def propose(self, site: Site) -> Patch:
        node, source = site.node, site.node.inputs[0]
        if source is None or graphs.has_reference(node):
            raise Declined("the node takes an attribute from its function")
        if node.op_type == "SplitToSequence":
            return site.replace(lambda b: b.node("SequenceConstruct", *_split(site, b, source)))
        maker = source.producer()
        if maker is None or graphs.qualified_op(maker) not in _OF_THEIR_INPUTS:
            raise Declined("the sequence comes from no SequenceConstruct")
        if maker.graph is not node.graph:
            raise Declined("the sequence is made in another graph")
        items = list(filter(None, maker.inputs))
        if node.op_type == "SequenceInsert":
            given = optional_input(node, 2)
            position = len(items) if given is None else array_of(site, given).item()
            if abs(position) > len(items):
                raise Declined("the position is out of range")
            longer = [*items[:position], node.inputs[1], *items[position:]]
            return site.replace(lambda builder: builder.node("SequenceConstruct", *longer))
        if not items:
            raise Declined("the sequence is empty")
        if node.op_type == "SequenceAt":
            position = array_of(site, node.inputs[1]).item()
            if not -len(items) <= position < len(items):
                raise Declined("the position is out of range")
            return Patch((), {node.outputs[0]: items[position]}, rounds=True)
        axis = site.call.attr("axis", 0) % len(site.shape(node.outputs[0]))
        stacking = [Step("Unsqueeze", (axis,), None, None)] * bool(site.call.attr("new_axis", 0))
        return site.replace(
            lambda b: b.node("Concat", *(b.steps(item, stacking) for item in items), axis=axis)
        )


def _split(site: Site, builder: Builder, data: ir.Value) -> list[ir.Value]:
    items, given = site.analysis.fact(site.node.outputs[0]).items, optional_input(site.node, 1)
    if not items:
        raise Declined("the length of the sequence is unknown, or 0")
    axis = site.call.attr("axis", 0) % len(site.shape(data))
    unwanted = site.backend.unwanted
    if not site.call.attr("keepdims", 1):
        squeeze = [Step("Squeeze", (axis,), None, None)]
        return [
            builder.steps(p, squeeze) for p in builder.split(data, axis, [1] * len(items), unwanted)
        ]
    if (sizes := static([(item.dims or ())[axis] for item in items])) is not None:
        return list(builder.split(data, axis, sizes, unwanted))
    if given is None or site.dtype(given) != ir.DataType.INT64 or not site.shape(given):
        raise Declined("the sizes are computed, and are no int64 vector")
    return list(builder.outputs(len(items), "Split", data, given, axis=axis))
