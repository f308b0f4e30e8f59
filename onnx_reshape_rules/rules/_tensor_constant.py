from __future__ import annotations

from onnx_reshape_rules._analysis.ops.creation import listed_tensor
from onnx_reshape_rules._encoding.steps import Declined
from onnx_reshape_rules._rewriting.builder import Rewrite
from onnx_reshape_rules._rewriting.rule import ShapeRule
from onnx_reshape_rules._rewriting.site import Site


class TensorConstant(ShapeRule):
    """A Constant written as a list or a number, which the backend refuses, can hold a tensor."""

    op_types = ("Constant",)

    @staticmethod
    def propose(site: Site) -> Rewrite:
        for attr in site.node.attributes.values():
            if not attr.is_ref() and (tensor := listed_tensor(attr.name, attr.value)) is not None:
                return site.replace(lambda builder: builder.node("Constant", value=tensor))
        raise Declined("the Constant holds a tensor already, or a function's attribute")
