from __future__ import annotations

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._engine.sweep import needs_elements
from onnx_reshape_rules._layouts.steps import SCALAR_TO_VECTOR, Declined
from onnx_reshape_rules._model.graphs import is_idle
from onnx_reshape_rules._ops import COMPUTES_ELEMENTS


class ReuseShapeArithmetic(Rule):
    """Shape arithmetic repeats an earlier result, such as a dim that was already read."""

    op_types = COMPUTES_ELEMENTS

    @needs_elements
    def propose(self, site: Site) -> Patch:
        equals = {
            value: earlier
            for value in site.node.outputs
            if (earlier := site.analysis.earlier_equal(value)) is not None and not is_idle(value)
        }
        if equals:
            return Patch((), equals)
        value = site.node.outputs[0]
        is_piece = site.node.op_type == "Gather" and site.analysis.fact(value).dims == (1,)
        if is_piece and any(user.op_type == "Concat" for user in value.consumers()):
            scalar = site.analysis.earlier_equal(value, dims=())
            if scalar is not None:
                return site.replace_by_steps(scalar, [SCALAR_TO_VECTOR])
        raise Declined("no earlier value is known to have the same elements")
