"""The forms that a node or a draft has by its op and attributes, and the gate on new ones.

The forms of a Reshape depend on its shapes, and are judged on steps: see `_layouts/forms.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.builder import Draft
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._layouts.forms import (
    OP_FORMS,
    Form,
    Forms,
    forms_of,
    forms_text,
    split_forms,
)
from onnx_reshape_rules._layouts.steps import Declined, Step
from onnx_reshape_rules._ops import OPS
from onnx_reshape_rules._ops.facts import UNKNOWN, Fact

FactOf = Callable[[ir.Value], Fact]

AXES_INPUT = {name: op.axes for name, op in OPS.items() if op.axes is not None}
"""The input that holds an op's axes, in the opsets where no attribute does."""


def node_forms(node: ir.Node | Draft, opset: int, fact_of: FactOf) -> Forms:
    if node.domain:
        return frozenset()
    op_type = node.op_type
    listed = node.attributes.values() if isinstance(node, ir.Node) else node.attributes
    attributes = {attr.name: attr.value for attr in listed}

    def ints(index: int | None) -> tuple[int, ...]:
        value = node.inputs[index] if index is not None and index < len(node.inputs) else None
        return static(fact_of(value).elements) or () if value else ()

    forms = {OP_FORMS[op_type]} if op_type in OP_FORMS else set()
    axes = (attributes.get("axis") or 0, *(attributes.get("axes") or ints(AXES_INPUT.get(op_type))))
    if min(axes) < 0:
        forms.add(Form.NEGATIVE_AXIS)
    match op_type:
        case "ConstantOfShape" if "value" not in attributes:
            forms.add(Form.UNNAMED_FILLER)
        case "DepthToSpace":
            entries = attributes.get("blocksize") or 0, int(attributes.get("mode") == "CRD")
            forms |= forms_of([Step(op_type, entries, None, None)])
        case "LSTM" if len(node.outputs) < 3:
            forms.add(Form.SHORT_LSTM)
        case "Slice" if max(ints(4), default=1) > 1:
            forms.add(Form.STRIDED_SLICE)
        case "Split":
            parts = [fact_of(value).dims for value in node.outputs]
            is_even = len(set(attributes.get("split") or ints(1) or parts)) == 1
            forms |= split_forms(opset, is_even, has_sizes=any(node.inputs[1:]))
    return frozenset(forms)


def require_no_new_form(
    patch: Patch, site: ir.Node, analysis: Analysis, opset: int, unwanted: Forms
) -> None:
    """Declines a patch that brings in an unwanted op, whichever rule it comes from."""
    constants = {
        draft.outputs[0]: Fact.of_tensor(attr.value)
        for draft in patch.drafts
        for attr in draft.attributes
        if draft.op_type == "Constant" and attr.name == "value"
    }

    def fact_of(value: ir.Value) -> Fact:
        is_old = isinstance(value, ir.Value) and value.graph is not None
        return analysis.current_fact(value) if is_old else constants.get(value, UNKNOWN)

    def found(nodes: Iterable[ir.Node | Draft | None]) -> Forms:
        return unwanted & {f for node in nodes if node for f in node_forms(node, opset, fact_of)}

    # A negative axis can always be respelled afterwards.
    if new := found(patch.drafts) - {Form.NEGATIVE_AXIS}:
        old = [site, *(d.like for d in patch.drafts), *(v.producer() for v in patch.replacements)]
        if gained := new - found(old):
            raise Declined(f"the backend refuses {forms_text(gained)}")
