from __future__ import annotations

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined


class BroadcastScalar(Rule):
    """A size that is unsqueezed only to be broadcast can be used as the scalar that it is.

    TVM cannot do arithmetic between a tensor and a vector of sizes.
    """

    op_types = ("Add", "Sub", "Mul", "Div")

    def propose(self, site: Site) -> Patch:
        operands = list(site.node.inputs)
        for index, value in enumerate(operands if len(operands) == 2 else ()):
            if value is None or site.call.fact(index).dims != (1,):
                continue
            view = site.producer_view(value)
            is_size = view is not None and view.source == () and site.call.elements(index)
            if view and is_size and len(site.call.fact(1 - index).dims or ()) >= 2:
                operands[index] = view.data
                return site.replace(lambda builder: builder.node(site.node.op_type, *operands))
        raise Declined("no operand is an unsqueezed size that meets a larger tensor")
