from __future__ import annotations

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.batch_size import without_batch_size
from onnx_reshape_rules._layouts.forms import Form, forms_of
from onnx_reshape_rules._layouts.steps import Declined, Plan, Step
from onnx_reshape_rules._layouts.target import encode_target


class Flatten2Reshape(Rule):
    """A Flatten can be a Reshape with a constant target.

    Not in the default set, since a Flatten runs on more backends than its Reshape.

    - `[N,3,4]`, axis 1: `[0,12]`. A static batch is copied too, and so never written down.
    - `[N,3,4]`, axis 2: `[-1,4]`.
    - `[N,M,4]`, axis 1: stays, because `[0,-1]` fails at N=0.
    - `[3,4,0]`, axis 1: stays, because a 0 in the target would mean "copy".
    """

    op_types = ("Flatten",)

    def propose(self, site: Site) -> Patch:
        view = site.view
        source, result = view.source, view.result
        if view.entries is None or result is None:
            raise Declined("the axis is a function's attribute, or the sizes are past the limits")
        (axis,) = view.entries
        assert isinstance(axis, int)
        axis += len(source or ()) if axis < 0 else 0
        if result[1] == 0 or (result[0] == 0 and axis != 1):
            raise Declined("the target would hold a static 0, which means 'copy'")
        free = without_batch_size(site.analysis, site.solver, [view])
        plans, reason = [], ""
        for change, copies in ((free, True), (free, False), ((site.solver, source, result), False)):
            try:
                step = encode_target(*change, copies=copies, prefer_copy=axis == 1)
                plans.append([Step("Reshape", step.entries, source, result)])
            except Declined as cause:
                reason = reason or str(cause)
        if not plans:
            raise Declined(reason)
        return site.replace_by_steps(view.data, self._choice(site, plans))

    def _choice(self, site: Site, plans: list[Plan]) -> Plan:
        # Whoever asks for this rule wants the Reshape, whatever other backends make of it.
        return site.backend.without_spared().choose(plans, [site.step])


class DynamicFlatten2Reshape(Flatten2Reshape):
    """A Flatten that merges dynamic dims, which tract refuses, can be a Reshape."""

    def propose(self, site: Site) -> Patch:
        if Form.DYNAMIC_FLATTEN not in forms_of([site.step]):
            raise Declined("a Reshape would run on no more backends than this Flatten")
        return super().propose(site)

    def _choice(self, site: Site, plans: list[Plan]) -> Plan:
        return site.backend.choose(plans, [site.step])
