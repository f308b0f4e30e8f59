from __future__ import annotations

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._layouts.target import encode_target


class ResolveCopiedDims(Rule):
    """A copy-0 can be replaced by its size, for loaders that copy from the wrong axis.

    Not in the default set. For input `[2,3,1]`, `[0,-1]` becomes `[2,3]` and `[0,0,-1]`
    becomes `[2,3,1]`. One dynamic dim becomes -1; several stay copies.
    """

    op_types = ("Reshape",)

    def propose(self, site: Site) -> Patch:
        view = site.view
        entries = view.constant_entries
        if entries is None or view.allowzero is not False or 0 not in entries:
            raise Declined("the target is no constant with a copy")
        step = encode_target(site.solver, view.source, view.result, nonzero_axes=view.nonzero_axes)
        if (step.entries or ()).count(0) >= entries.count(0):
            raise Declined("the copied dims are dynamic or 0")
        return site.replace_by_steps(view.data, [step])
