from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._analysis.view import VIEW_OPS, View
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.engine import can_become
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.batch_size import (
    ShapeChange,
    batch_free_unit_axes,
    without_batch_size,
)
from onnx_reshape_rules._layouts.steps import Declined, Plan, Step, step_of
from onnx_reshape_rules._layouts.target import encode_target
from onnx_reshape_rules._model.graphs import is_crowded, is_unused
from onnx_reshape_rules._runtimes.onnxruntime_annotations import require_distinct_names
from onnx_reshape_rules._runtimes.onnxruntime_fusion_patterns import shapes_a_mask

_MAX_LOOKBACK = 8
_ALONE = "the input comes from no such node, and the shape changes"


class FuseReshapes(Rule):
    """A chain of Reshape, Flatten, Squeeze, Unsqueeze and Identity can be one node, or none.

    - A chain that ends in the shape it began with disappears.
    - A last target that does not refer to the middle tensor is kept as it is.
    - Otherwise the result is spelled anew, and always with constants.
    - A middle value with other users stays for them.
    - The nodes by which onnxruntime recognises an attention mask stay.
    """

    op_types = VIEW_OPS

    def propose(self, site: Site) -> Patch:
        if _stands_alone(site.view):
            raise Declined(_ALONE)
        if shapes_a_mask(site, site.node):
            raise Declined("onnxruntime finds attention by these nodes of its mask")
        chain = [site.view]
        while len(chain) < _MAX_LOOKBACK and (view := site.producer_view(chain[0].data)):
            if shapes_a_mask(site, view.node):
                break
            chain.insert(0, view)
        last = chain[-1]
        for start, first in enumerate(chain):
            only_identities = all(view.node.op_type == "Identity" for view in chain[start:])
            if only_identities or (first.source is not None and first.source == last.result):
                if first is last and _is_needed_identity(site):
                    break
                steps = [step_of(view) for view in chain]
                if start and not site.backend.takes(steps[:start], steps):
                    break
                return site.replace_by_steps(first.data, [])
        if last.node.op_type == "Identity" and site.call.elements() is not None:
            raise Declined("the Identity may stand for reused arithmetic, which this would repeat")
        reason = _ALONE
        for start in range(len(chain) - 1):
            if chain[start].node.op_type == "Identity":
                continue  # it goes by itself, and is no reason to respell its user
            try:
                return _fuse(site, chain[start:])
            except Declined as cause:
                reason = str(cause)
        raise Declined(reason)


def _stands_alone(view: View) -> bool:
    """A quick look, which settles most nodes."""
    earlier = view.data.producer()
    is_first = earlier is None or earlier.op_type not in VIEW_OPS
    return is_first and view.source != view.result and view.node.op_type != "Identity"


def _is_needed_identity(site: Site) -> bool:
    output = site.node.outputs[0]
    is_last = site.node.op_type == "Identity" and output.is_graph_output()
    return is_last and not can_become(site.view.data, output)


def _fuse(site: Site, chain: list[View]) -> Patch:
    first, last = chain[0], chain[-1]
    op_types = {view.node.op_type for view in chain}
    if kept := site.backend.kept_ops & op_types:
        raise Declined(f"the backend needs the {min(kept)} as it is")
    if last.node.op_type == "Reshape" and _ignores_input_shape(site, first, last):
        step = Step("Reshape", site.step.entries, first.source, last.result, last.allowzero)
        site.backend.require([step], [step_of(view) for view in chain])
        require_distinct_names(site.analysis, site.node, [step])
        target, attributes = last.node.inputs[1], dict(last.node.attributes)
        return site.replace(lambda b: b.node("Reshape", first.data, target, **attributes))
    gets_heavier = last.node.op_type != "Reshape" and len(op_types) > 1
    if gets_heavier and any(_has_other_users(view.data) for view in chain[1:]):
        raise Declined("a middle value has other users, so nothing would be saved")
    if [view.node.op_type for view in chain if view.node.op_type != "Identity"] == ["Flatten"]:
        return site.replace(lambda b: b.node("Flatten", first.data, **first.node.attributes))
    plans = _single_steps(site, chain, prefer_axes=not op_types & {"Reshape", "Flatten"})
    plan = site.backend.choose(plans, [step_of(view) for view in chain])
    return site.replace_by_steps(first.data, plan)


def _has_other_users(value: ir.Value) -> bool:
    if value.is_graph_output() or is_crowded(value):
        return True
    return sum(not is_unused(user) for user, _ in value.uses()) > 1


def _ignores_input_shape(site: Site, first: View, last: View) -> bool:
    """Whether the last target means the same on the chain's input as on the middle tensor."""
    solver, entries = site.solver, last.entries
    if entries is None:
        return False
    zero_axes = [axis for axis, entry in enumerate(entries) if not solver.nonzero(entry)]
    if not zero_axes or (last.allowzero and all(solver.lower(entry) >= 0 for entry in entries)):
        return True
    source, middle = first.source, last.source
    return (
        last.allowzero is False
        and source is not None
        and middle is not None
        and all(source[i : i + 1] == middle[i : i + 1] for i in zero_axes)
    )


def _single_steps(site: Site, chain: list[View], prefer_axes: bool) -> list[Plan]:
    """The ways to spell the chain as one node, the best first."""
    source, result = chain[0].source, chain[-1].result
    free = without_batch_size(site.analysis, site.solver, chain)
    by_axes = None
    if source is not None and result is not None:
        by_axes = batch_free_unit_axes(free, source, result)
    plans = [] if by_axes is None else [by_axes]
    prefer_copy = any(0 in (view.constant_entries or ()) for view in _reshapes(chain))
    attempts = [(free, prefer_copy), (free, False)]
    if site.refused:  # what the backend asks for counts for more than a free batch
        attempts.append((ShapeChange(site.solver, source, result), False))
    reshapes, reason = [], ""
    for change, copies in attempts:
        try:
            step = encode_target(*change, prefer_copy=copies, nonzero_axes=chain[-1].nonzero_axes)
            reshapes.append([Step("Reshape", step.entries, source, result)])
        except Declined as cause:
            reason = reason or str(cause)
    if not plans and not reshapes:
        raise Declined(reason)
    return plans + reshapes if prefer_axes or source == () else reshapes + plans


def _reshapes(chain: list[View]) -> list[View]:
    return [view for view in chain if view.node.op_type == "Reshape"]
