"""The valid forms that some backend refuses, and how to tell them."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from onnx_reshape_rules._axes.steps import Step
from onnx_reshape_rules._shapes.poly import static


class Form(enum.Enum):
    COMPUTED_TARGET = "a computed target"
    ALLOWZERO = "allowzero=1"
    ALLOWZERO_ATTRIBUTE = "an allowzero attribute"
    ZERO_ENTRY = "a 0 in the target"
    INFERRED_STATIC_SIZE = "a -1 in place of a known size"
    RANK_RAISING = "a Reshape to a higher rank"
    BATCH_CHANGE = "a Reshape that changes dim 0"
    DYNAMIC_BATCH = "a Reshape under a dynamic batch"
    LEADING_UNSQUEEZE = "an Unsqueeze at axis 0"
    GENERAL_FLATTEN = "a Flatten other than axis=1 on rank 4"


Forms = frozenset[Form]


@dataclass(frozen=True)
class Backend:
    """What a backend asks of a model."""

    refused: Forms = frozenset()
    max_rank: int | None = None


ANY_BACKEND = Backend()


def forms_of(step: Step) -> Forms:
    source, result, entries = step.source, step.result, step.entries or ()
    found: dict[Form, object] = {}
    if step.op_type == "Reshape":
        sizes = static(result)
        found = {
            Form.COMPUTED_TARGET: step.entries is None,
            Form.ALLOWZERO: step.allowzero is not False,
            Form.ZERO_ENTRY: 0 in entries,
            Form.INFERRED_STATIC_SIZE: -1 in entries and sizes and 0 not in sizes,
            Form.RANK_RAISING: source is not None and result and len(result) > len(source),
            Form.BATCH_CHANGE: source and result is not None and source[:1] != result[:1],
            Form.DYNAMIC_BATCH: source is None or static(source[:1]) is None,
        }
    elif step.op_type == "Unsqueeze":
        found[Form.LEADING_UNSQUEEZE] = 0 in entries or (result and -len(result) in entries)
    elif step.op_type == "Flatten":
        found[Form.GENERAL_FLATTEN] = entries != (1,) or len(source or ()) != 4
    return frozenset(form for form, present in found.items() if present)


def forms_text(forms: Forms) -> str:
    return " and ".join(form.value for form in Form if form in forms)
