"""A patch that restates ops for other axes is put to the shape analysis, as a second opinion."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined


def require_same_shapes(site: Site, patch: Patch) -> None:
    if not any(draft.like for draft in patch.drafts):
        return
    analysis = site.analysis
    # Stand-ins keep the trial nodes from counting as users of the model's values.
    stand_ins = {value: analysis.stand_in(value) for value in set(patch.existing_values())}
    nodes = []
    for draft in patch.drafts:
        inputs = [value and stand_ins[value] for value in draft.inputs]
        outputs = [ir.Value(name="" if value.name == "" else "trial") for value in draft.outputs]
        stand_ins.update(zip(draft.outputs, outputs))
        nodes.append(
            ir.Node(draft.domain, draft.op_type, inputs, draft.attributes, outputs=outputs)
        )
    if failures := analysis.foresee(nodes, site.call.scope):
        raise Declined(f"a new node would fail: {failures[0]}")
    for old, new in patch.replacements.items():
        if _differ(analysis.current_fact(old).dims, analysis.fact(stand_ins[new]).dims):
            raise Declined(f"the shape of {old.name} would change")


def _differ(before: Dims | None, after: Dims | None) -> bool:
    if before is None or after is None:
        return False
    numbers = (pair for pair in zip(before, after) if all(isinstance(dim, int) for dim in pair))
    return len(before) != len(after) or any(a != b for a, b in numbers)
