from __future__ import annotations

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.forms import Form
from onnx_reshape_rules._layouts.plans import spell_view
from onnx_reshape_rules._layouts.steps import Declined, Plan
from onnx_reshape_rules._layouts.target import encode_target


class FitBackend(Rule):
    """A form that the backend refuses has an equivalent that it takes."""

    op_types = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")

    def propose(self, site: Site) -> Patch:
        view, present = site.view, site.refused_forms
        if not present:
            raise Declined("the backend takes the node as it is")
        plan = fitting_plan(site)
        if plan is not None and site.backend.refusals(plan) < present:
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


def fitting_plan(site: Site) -> Plan | None:
    """The equivalent of the node that has the fewest refused forms."""
    view = site.view
    return spell_view(
        site.solver,
        view.source,
        view.result,
        site.backend,
        replaced=[site.step],
        nonzero_axes=view.nonzero_axes,
        batch_axes=(),
        prefer=view.node.op_type,
    )
