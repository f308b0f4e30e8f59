"""What a patch must satisfy on any runtime."""

from __future__ import annotations

import functools

import onnx
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._emit.builder import Draft
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model.opsets import is_understood, schema_of


def require_valid(site: Site, patch: Patch) -> None:
    opset, olds = site.opset, filter(None, (value.producer() for value in patch.replacements))
    touched: list[ir.Node | Draft] = [site.node, *olds, *patch.drafts]
    for node in touched:
        if not node.domain and not is_understood(node.op_type, opset):
            raise Declined(
                f"opset {opset} is newer than this library, and may change {node.op_type}"
            )
    for draft in patch.drafts:
        if not draft.domain and onnx.defs.has(draft.op_type):
            _require_in_opset(draft, opset)
    named = site.analysis.derived(_read_by_opaque_bodies)
    if not named.isdisjoint((*patch.replacements, *patch.replacements.values())):
        raise Declined("the body of an op of another domain reads the value, and stays as it is")
    _require_same_shapes(site, patch)


def _read_by_opaque_bodies(analysis: Analysis) -> set[ir.Value | None]:
    return {value for graph in analysis.opaque_graphs for node in graph for value in node.inputs}


def _require_in_opset(draft: Draft, opset: int) -> None:
    schema = schema_of(draft.op_type, opset)
    if schema is None:
        raise Declined(f"opset {opset} has no {draft.op_type}")
    known = _attribute_names(draft.op_type, opset)
    for attr in draft.attributes:
        if attr.name not in known and not (draft.like and attr.name in draft.like.attributes):
            raise Declined(f"{draft.op_type} has no attribute {attr.name} at opset {opset}")
    if not schema.min_input <= len(draft.inputs) <= schema.max_input:
        raise Declined(f"{draft.op_type} does not take {len(draft.inputs)} inputs at opset {opset}")


@functools.lru_cache(maxsize=1024)
def _attribute_names(op_type: str, opset: int) -> frozenset[str]:
    schema = schema_of(op_type, opset)
    return frozenset(schema.attributes if schema else ())


def _require_same_shapes(site: Site, patch: Patch) -> None:
    """A patch that restates ops for other axes is put to the analysis, as a second opinion."""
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
