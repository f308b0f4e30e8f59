from __future__ import annotations

from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined


class GatherToSlice(Rule):
    """A Gather of neighbouring dims for a target can be a Slice, which TVM can follow."""

    op_types = ("Gather",)

    def propose(self, site: Site) -> Patch:
        call, users = site.call, site.node.outputs[0].consumers()
        if not call.has(1) or any(len(call.fact(index).dims or ()) != 1 for index in (0, 1)):
            raise Declined("the data or the indices are no vector")
        sizes, picks = call.elements(0), static(call.elements(1))
        if not sizes or not picks or static(sizes) is not None:
            raise Declined("the data are no sizes, or the indices are not constant")
        if call.opset < 10 or any(user.op_type != "Concat" for user in users):
            raise Declined("the result is not merely a piece of a target")
        start, end = picks[0] % len(sizes), picks[0] % len(sizes) + len(picks)
        if [pick % len(sizes) for pick in picks] != list(range(start, end)):
            raise Declined("the indices are not consecutive")
        data = site.node.inputs[0]
        return site.replace(lambda b: b.node("Slice", data, b.constant([start]), b.constant([end])))
