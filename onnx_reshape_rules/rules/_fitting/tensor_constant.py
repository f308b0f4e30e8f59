from __future__ import annotations

from onnx_reshape_rules._axes.steps import Declined
from onnx_reshape_rules._rewriting.patch import Patch
from onnx_reshape_rules._rewriting.rule import Rule
from onnx_reshape_rules._rewriting.site import Site
from onnx_reshape_rules._shapes.ops.creation import listed_tensor


class TensorConstant(Rule):
    """A Constant written as a list or a number, which the backend refuses, can hold a tensor."""

    op_types = ("Constant",)

    def propose(self, site: Site) -> Patch:
        for attr in site.node.attributes.values():
            if not attr.is_ref() and (tensor := listed_tensor(attr.name, attr.value)) is not None:
                return site.replace(lambda builder: builder.node("Constant", value=tensor))
        raise Declined("the Constant holds a tensor already, or a function's attribute")
