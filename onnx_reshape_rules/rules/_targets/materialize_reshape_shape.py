from __future__ import annotations

from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._dims.reshape import baked_size
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.batch_size import without_batch_size
from onnx_reshape_rules._layouts.steps import Declined, Step
from onnx_reshape_rules._layouts.target import encode_target
from onnx_reshape_rules._layouts.unit_axes import merge_first


class MaterializeReshapeShape(Rule):
    """A computed target can be a constant.

    - One dynamic dim becomes -1: `[N,12]` to `[N,3,4]` is `[-1,3,4]`.
    - Several are copied: `[B,S,32]` to `[B,S,-1,8]` is `[0,0,4,8]`, without `allowzero`.
    - A dim that really is 0 is written under `allowzero=1`, from opset 14 and never beside a -1.
    - A static batch that the target only reads is not written down: `[1,12]` gets `[-1,3,4]` too.
    - A target without a 0 leaves `allowzero` as it was.
    - A target that works at one size only gets no -1, which would garble the other sizes.
    """

    op_types = ("Reshape",)

    def propose(self, site: Site) -> Patch:
        view = site.view
        if not view.computed:
            raise Declined("the target is already a constant")
        step = _constant_reshape(site)
        plans = [[step], merge_first(view.source or (), step) or [step]]
        plan = site.backend.choose(plans, [site.step])
        entries, allowzero = step.entries or (), site.node.attributes.get("allowzero")
        if 0 in entries or allowzero is None or len(plan) > 1:
            return site.replace_by_steps(view.data, plan)
        return site.replace(
            lambda b: b.node("Reshape", view.data, b.constant(entries), allowzero=allowzero)
        )


def _constant_reshape(site: Site) -> Step:
    view = site.view
    sizes, entries = static(view.result), static(view.entries)
    if sizes is not None and 0 in sizes and site.call.opset >= 14:
        return Step("Reshape", sizes, view.source, sizes, allowzero=True)
    is_baked, free = _is_baked(site), without_batch_size(site.analysis, site.solver, [view])
    try:
        step = encode_target(*free, prefer_copy=is_baked, nonzero_axes=view.nonzero_axes)
    except Declined as cause:
        if free.solver is not site.solver:
            raise Declined(f"to keep the static batch out of the target, {cause}") from None
        # The target's own value may be known where the output's shape is not.
        if entries is None or view.allowzero is None or (view.allowzero and -1 in entries):
            raise
        return Step("Reshape", entries, view.source, view.result, view.allowzero)
    if is_baked and -1 in (step.entries or ()):
        raise Declined("the target bakes in a size, and a -1 would hide the error at other sizes")
    return Step("Reshape", step.entries, view.source, view.result)


def _is_baked(site: Site) -> bool:
    view = site.view
    if view.source is None or view.result is None or view.entries is None or -1 in view.entries:
        return False
    return static(view.result) is None and bool(baked_size(site.solver, view.source, view.result))
