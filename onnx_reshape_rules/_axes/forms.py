"""The valid forms that some backend refuses, and how to tell them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable

from onnx_reshape_rules._axes.steps import Step
from onnx_reshape_rules._shapes.poly import Dim, Dims, Poly, static


class Form(enum.Enum):
    COMPUTED_TARGET = "a computed target"
    ALLOWZERO = "allowzero=1"
    ALLOWZERO_ATTRIBUTE = "an allowzero attribute"
    ZERO_ENTRY = "a 0 in the target"
    COPY_BEHIND_ONE = "a 0 in the target of a tensor whose dim 0 can be 1"
    INFERRED_STATIC_SIZE = "a -1 in place of a known size"
    DYNAMIC_MERGE = "a Reshape that merges dynamic dims"
    RANK_RAISING = "a Reshape to a higher rank"
    BATCH_CHANGE = "a Reshape that changes dim 0"
    DYNAMIC_BATCH = "a Reshape under a dynamic batch"
    LEADING_UNSQUEEZE = "an Unsqueeze at axis 0"
    SEVERAL_AXES = "several axes in one node"
    GENERAL_FLATTEN = "a Flatten other than axis=1 on rank 4"
    DYNAMIC_FLATTEN = "a Flatten over two dynamic dims"
    TRANSPOSE = "a Transpose"
    DEPTH_TO_SPACE = "a DepthToSpace"
    SPACE_TO_DEPTH = "a SpaceToDepth"


Forms = frozenset[Form]
_Found = dict[Form, object]


def forms_of(steps: Iterable[Step]) -> Forms:
    return frozenset(
        form
        for step in steps
        if step.op_type in _FINDERS
        for form, present in _FINDERS[step.op_type](step).items()
        if present
    )


def forms_text(forms: Forms) -> str:
    return " and ".join(form.value for form in Form if form in forms)


def _of_reshape(step: Step) -> _Found:
    source, result, entries = step.source, step.result, step.entries or ()
    sizes = static(result)
    may_lead_with_one = source is None or static(source[:1]) in (None, (1,))
    return {
        Form.COMPUTED_TARGET: step.entries is None,
        Form.ALLOWZERO: step.allowzero is not False,
        Form.ZERO_ENTRY: 0 in entries,
        Form.COPY_BEHIND_ONE: 0 in entries and may_lead_with_one,
        Form.INFERRED_STATIC_SIZE: -1 in entries and sizes and 0 not in sizes,
        Form.DYNAMIC_MERGE: _merges_dynamic_dims(source, result),
        Form.RANK_RAISING: source is not None and result and len(result) > len(source),
        Form.BATCH_CHANGE: source and result is not None and source[:1] != result[:1],
        Form.DYNAMIC_BATCH: source is None or static(source[:1]) is None,
    }


def _of_flatten(step: Step) -> _Found:
    return {
        Form.GENERAL_FLATTEN: step.entries != (1,) or len(step.source or ()) != 4,
        Form.DYNAMIC_FLATTEN: _merges_dynamic_dims(step.source, step.result),
    }


def _of_squeeze(step: Step) -> _Found:
    return {Form.SEVERAL_AXES: len(step.entries or ()) > 1}


def _of_unsqueeze(step: Step) -> _Found:
    axes, rank = step.entries or (), len(step.result or ())
    return {Form.SEVERAL_AXES: len(axes) > 1, Form.LEADING_UNSQUEEZE: 0 in axes or -rank in axes}


def _merges_dynamic_dims(source: Dims | None, result: Dims | None) -> bool:
    return source is not None and result is not None and _dynamic(source) > _dynamic(result) > 0


def _dynamic(dims: Iterable[Dim]) -> int:
    return sum(isinstance(dim, Poly) for dim in dims)


_FINDERS: dict[str, Callable[[Step], _Found]] = {
    "Reshape": _of_reshape,
    "Flatten": _of_flatten,
    "Squeeze": _of_squeeze,
    "Unsqueeze": _of_unsqueeze,
    "Transpose": lambda step: {Form.TRANSPOSE: True},
    "DepthToSpace": lambda step: {Form.DEPTH_TO_SPACE: True},
    "SpaceToDepth": lambda step: {Form.SPACE_TO_DEPTH: True},
}
