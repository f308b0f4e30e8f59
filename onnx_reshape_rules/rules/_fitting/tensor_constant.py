from __future__ import annotations

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._ops.creation import listed_tensor


class TensorConstant(Rule):
    """A Constant written as a list or a number, which the backend refuses, can hold a tensor."""

    op_types = ("Constant",)

    def propose(self, site: Site) -> Patch:
        for attr in site.node.attributes.values():
            if not attr.is_ref() and (tensor := listed_tensor(attr.name, attr.value)) is not None:
                return site.replace(lambda builder: builder.node("Constant", value=tensor))
        raise Declined("the Constant holds a tensor already, or a function's attribute")
