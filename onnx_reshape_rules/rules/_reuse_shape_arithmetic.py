from __future__ import annotations

from onnx_reshape_rules._analysis.ops import COMPUTES_ELEMENTS
from onnx_reshape_rules._encoding.steps import Declined
from onnx_reshape_rules._rewriting.builder import Rewrite
from onnx_reshape_rules._rewriting.rule import ShapeRule
from onnx_reshape_rules._rewriting.site import Site


class ReuseShapeArithmetic(ShapeRule):
    """Shape arithmetic repeats an earlier result, such as a dim that was already read."""

    op_types = COMPUTES_ELEMENTS

    @staticmethod
    def propose(site: Site) -> Rewrite:
        equals = {
            value: earlier
            for value in site.node.outputs
            if (value.uses() or value.is_graph_output())
            and (earlier := site.analysis.earlier_equal(value)) is not None
        }
        if not equals:
            raise Declined("no earlier value is known to have the same elements")
        return Rewrite(list(equals), lambda _: list(equals.values()))
