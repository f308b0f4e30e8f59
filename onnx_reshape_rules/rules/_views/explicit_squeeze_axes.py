from __future__ import annotations

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined, Step


class ExplicitSqueezeAxes(Rule):
    """A Squeeze can name its axes, because no dynamic dim can be 1."""

    op_types = ("Squeeze",)

    def propose(self, site: Site) -> Patch:
        view = site.view
        if site.call.has(1) or "axes" in site.node.attributes:
            raise Declined("the axes are already given")
        source, result = view.source, view.result
        if source is None or any(d != 1 and not site.solver.nonzero(d - 1) for d in source):
            raise Declined("a dynamic dim can be 1")
        axes = tuple(axis for axis, dim in enumerate(source) if dim == 1)
        plan = [Step("Squeeze", axes, source, result)] if axes else []
        site.backend.require(plan, [site.step])
        return site.replace_by_steps(view.data, plan)
