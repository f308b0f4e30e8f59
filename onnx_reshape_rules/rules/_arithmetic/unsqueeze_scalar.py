from __future__ import annotations

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._layouts.unit_axes import unit_axes_step


class UnsqueezeScalar(Rule):
    """A Reshape of a scalar can be an Unsqueeze, which TVM can follow in shape arithmetic."""

    op_types = ("Reshape",)

    def propose(self, site: Site) -> Patch:
        view = site.view
        plan = unit_axes_step((), view.result) if view.source == () and view.result else None
        if plan is None:
            raise Declined("the input is no scalar, or the output's rank is unknown")
        site.backend.require(plan, [site.step])
        return site.replace_by_steps(view.data, plan)
