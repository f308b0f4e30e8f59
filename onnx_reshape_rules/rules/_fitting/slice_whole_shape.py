from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model.graphs import has_reference
from onnx_reshape_rules._model.limits import INT64_MAX


class SliceWholeShape(Rule):
    """A Shape with `start` or `end`, which the backend ignores, can be a Slice of the whole."""

    op_types = ("Shape",)

    def propose(self, site: Site) -> Patch:
        attributes = site.node.attributes
        if not attributes or has_reference(site.node):
            raise Declined("the Shape is whole already, or its range is a function's attribute")
        start, end = site.call.attr("start", 0), site.call.attr("end", INT64_MAX)
        if (dims := site.call.maybe_dims()) is not None:
            start, end, _ = slice(start, end).indices(len(dims))

        def build(builder: Builder) -> ir.Value:
            whole = builder.node("Shape", site.node.inputs[0])
            return builder.node("Slice", whole, builder.constant([start]), builder.constant([end]))

        return site.replace(build)
