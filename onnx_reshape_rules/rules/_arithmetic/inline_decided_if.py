from __future__ import annotations

from onnx_reshape_rules._analysis.control_flow import taken_branch
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._ops.call import NotKnown


class InlineDecidedIf(Rule):
    """An If whose condition the shapes decide can be replaced by its branch.

    PyTorch puts such a guard around `squeeze(dim)`.
    """

    op_types = ("If",)

    def propose(self, site: Site) -> Patch:
        try:
            branch = taken_branch(site.call)
        except NotKnown:
            raise Declined("the branch is a function's attribute") from None
        if branch is None:
            raise Declined("the condition is not the same on every input")
        if not len(set(branch.outputs)) == len(branch.outputs) == len(site.node.outputs):
            raise Declined("the branch does not have a value of its own for each output")
        pairs = zip(site.node.outputs, branch.outputs)
        return Patch((), {old: new for old, new in pairs if old.name}, hoists=branch)
