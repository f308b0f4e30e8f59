from __future__ import annotations

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.batch_size import without_batch_size
from onnx_reshape_rules._layouts.forms import Form
from onnx_reshape_rules._layouts.steps import Declined, Step


class ResolveInferredDim(Rule):
    """A -1 beside a copied dim can be written out, so that it also holds on an empty tensor.

    `[N,10]` with `[0,1,-1]` becomes `[0,1,10]`.
    """

    op_types = ("Reshape",)

    def propose(self, site: Site) -> Patch:
        view = site.view
        entries, source, result = view.constant_entries, view.source, view.result
        if entries is None or view.allowzero is not False or 0 not in entries or -1 not in entries:
            raise Declined("the target is no constant with both a copy and a -1")
        axis = entries.index(-1)
        if source is None or result is None:
            raise Declined("the input's shape is unknown")
        size = result[axis]
        if axis < len(source) and size == source[axis] and not isinstance(size, int):
            size = 0
        elif not isinstance(size, int) or size == 0:
            raise Declined("the -1 stands for a size that is dynamic or 0")
        elif without_batch_size(site.analysis, site.solver, [view]).moves(axis):
            raise Declined("the -1 may hold the batch size")
        target = (*entries[:axis], size, *entries[axis + 1 :])
        plan = [Step("Reshape", target, source, result)]
        if size == 0 and site.backend.refusals(plan) & {Form.ZERO_ENTRY, Form.COPY_BEHIND_ONE}:
            raise Declined("it would bring in one more copy, which the backend refuses")
        return site.replace_by_steps(view.data, plan)
