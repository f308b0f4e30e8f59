from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined


class SoftmaxOnLastAxis(Rule):
    """A Softmax's axis can be swapped to the end, where ggmlR merges no other axis with it.

    onnxruntime makes the same swap inside its kernel, so no bit changes.
    """

    op_types = ("Softmax",)

    def propose(self, site: Site) -> Patch:
        if site.opset < 13:
            raise Declined("before opset 13, a Softmax is meant to merge the axes that follow")
        data, rank = site.node.inputs[0], len(site.shape(site.node.outputs[0]))
        axis = site.call.attr("axis", -1) % max(rank, 1)
        if axis >= rank - 1 and ("axis" in site.node.attributes or rank <= 2):
            raise Declined("the Softmax names its last axis already")
        perm = list(range(rank))
        perm[axis], perm[-1] = perm[-1], perm[axis]

        def swapped(builder: Builder, value: ir.Value | None) -> ir.Value:
            assert value is not None
            return value if axis == rank - 1 else builder.node("Transpose", value, perm=perm)

        return site.replace(lambda b: swapped(b, b.node("Softmax", swapped(b, data), axis=-1)))
