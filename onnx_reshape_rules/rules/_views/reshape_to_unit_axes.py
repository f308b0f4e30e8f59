from __future__ import annotations

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.batch_size import batch_free_unit_axes, without_batch_size
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._layouts.unit_axes import one_axis_at_a_time


class ReshapeToUnitAxes(Rule):
    """A computed target that only adds or drops dims of 1 can be an Unsqueeze or a Squeeze.

    `[B,S]` to `[B,1,1,S]` has no constant target, because S moves to another index.
    """

    op_types = ("Reshape",)

    def propose(self, site: Site) -> Patch:
        view = site.view
        if not view.computed:
            raise Declined("the target is already a constant")
        if view.source is None or view.result is None:
            raise Declined("a rank is unknown")
        free = without_batch_size(site.analysis, site.solver, [view])
        plan = batch_free_unit_axes(free, view.source, view.result)
        if plan is None:
            raise Declined("more than dims of 1 change")
        plan = site.backend.choose([plan, one_axis_at_a_time(plan)], [site.step])
        return site.replace_by_steps(view.data, plan)
