from __future__ import annotations

from onnx_reshape_rules._axes.forms import Form
from onnx_reshape_rules._axes.plans import best_plan, refused_forms
from onnx_reshape_rules._axes.steps import Declined
from onnx_reshape_rules._axes.target import encode_target
from onnx_reshape_rules._rewriting.patch import Patch
from onnx_reshape_rules._rewriting.rule import Rule
from onnx_reshape_rules._rewriting.site import Site


class FitBackend(Rule):
    """A form that the backend refuses has an equivalent that it takes."""

    op_types = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")

    def propose(self, site: Site) -> Patch:
        view, present = site.view, site.refused_forms
        if not present:
            raise Declined("the backend takes the node as it is")
        plan = best_plan(site.solver, site.step, view.nonzero_axes, site.refused)
        if plan is not None and refused_forms(plan, site.refused) < present:
            return site.replace_by_steps(view.data, plan)
        # What is only a matter of spelling can be mended even if the rest cannot.
        if Form.ALLOWZERO_ATTRIBUTE in present and view.allowzero is False:
            return site.replace(lambda builder: builder.node("Reshape", *site.node.inputs))
        if view.node.op_type == "Reshape":
            copies = Form.ZERO_ENTRY not in site.refused
            encode_target(
                site.solver, view.source, view.result, copies=copies, nonzero_axes=view.nonzero_axes
            )
        raise Declined("no equivalent avoids that")
