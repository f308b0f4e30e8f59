from __future__ import annotations

from onnx_reshape_rules._encoding.axes import unit_axes_step
from onnx_reshape_rules._encoding.plans import refused_forms
from onnx_reshape_rules._encoding.steps import Declined
from onnx_reshape_rules._rewriting.builder import Rewrite
from onnx_reshape_rules._rewriting.rule import ShapeRule
from onnx_reshape_rules._rewriting.site import Site


class ReshapeToUnitAxes(ShapeRule):
    """A Reshape that only adds or drops dims of 1 can be an Unsqueeze or a Squeeze.

    It fires on a computed target, as in `[B,S]` to `[B,1,1,S]`, and on `Reshape(scalar, [-1])`,
    which TVM cannot follow in shape arithmetic.
    """

    op_types = ("Reshape",)

    @staticmethod
    def propose(site: Site) -> Rewrite:
        view = site.view
        if not view.computed and view.source != ():
            raise Declined("the target is a constant, and the input is no scalar")
        if view.source is None or view.result is None:
            raise Declined("a rank is unknown")
        plan = unit_axes_step(view.source, view.result)
        if plan is None:
            raise Declined("more than dims of 1 change")
        if view.source == () and not view.computed and refused_forms(plan, site.refused):
            raise Declined("the backend refuses the Unsqueeze")
        return site.replace_by_steps(view.data, plan)
