from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.layout import Perm
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules.rules._layouts.links import Surroundings, is_shape, users_of


class ShapeOfTranspose(Rule):
    """A Transpose of which only the shape is read can be a Gather of its input's shape."""

    op_types = ("Transpose",)

    def propose(self, site: Site) -> Patch:
        output = site.node.outputs[0]
        if output.is_graph_output() or not all(map(is_shape, output.consumers())):
            raise Declined("its elements are read")
        around = Surroundings(site)
        link, users = around.link(site.node), users_of(output)
        calls = [c for u in users if not graphs.has_reference(u) and (c := around.call(u))]
        if link is None or not users or len(calls) < len(users):
            raise Declined("the axes are not known, or a subgraph reads the shape")
        perm = link.step.entries or ()
        return site.replace_all(
            lambda b: {
                call.node.outputs[0]: shape_through(b, call, link.data, perm) for call in calls
            }
        )


def shape_through(builder: Builder, shape: Call, data: ir.Value, perm: Perm) -> ir.Value:
    """What a Shape node would give for `Transpose(data, perm)`."""
    if perm == tuple(sorted(perm)):
        return builder.restated(shape.node, [data])[0]
    axes = perm[shape.attr("start", 0) : shape.attr("end", None)]
    return builder.node("Gather", builder.node("Shape", data), builder.constant(axes))
