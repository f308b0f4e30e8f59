"""The valid forms that some backend refuses, and how to tell them."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Sequence

from onnx_reshape_rules._dims.poly import Dims, Poly, static
from onnx_reshape_rules._dims.remembering import remembered
from onnx_reshape_rules._layouts.steps import Step


class Form(enum.Enum):
    COMPUTED_TARGET = "a computed target"
    ALLOWZERO = "allowzero=1"
    ALLOWZERO_ATTRIBUTE = "an allowzero attribute"
    ZERO_ENTRY = "a 0 in the target"
    LITERAL_ZERO = "a 0 in the target under allowzero=1"
    COPY_BEHIND_ONE = "a 0 in the target of a tensor whose dim 0 can be 1"
    COPY_AND_INFERRED = "a 0 beside a -1 in the target of a tensor whose dim 0 can be 1"
    INFERRED_STATIC_SIZE = "a -1 in place of a known size"
    DYNAMIC_MERGE = "a Reshape that merges dynamic dims and changes others too"
    DYNAMIC_RESHAPE = "a Reshape of a dynamic tensor"
    SCALAR_RESHAPE = "a Reshape from or to a scalar"
    RANK_RAISING = "a Reshape to a higher rank"
    BATCH_CHANGE = "a Reshape that changes dim 0"
    DYNAMIC_BATCH = "a Reshape under a dynamic batch"
    LEADING_UNSQUEEZE = "an Unsqueeze at axis 0"
    SEVERAL_AXES = "an Unsqueeze with several axes"
    BATCH_SQUEEZE = "a Squeeze under a dynamic batch"
    BATCH_UNSQUEEZE = "an Unsqueeze past rank 3 of a tensor whose only dynamic dim is the batch"
    EDGE_FLATTEN = "a Flatten of all axes of a dynamic tensor"
    GENERAL_FLATTEN = "a Flatten other than axis=1 on rank 4"
    DYNAMIC_FLATTEN = "a Flatten over two dynamic dims"
    TRANSPOSE = "a Transpose"
    SCALAR_VIEW = "a Flatten, Squeeze or Unsqueeze of a scalar"
    FLATTEN = "a Flatten"
    SQUEEZE = "a Squeeze"
    UNSQUEEZE = "an Unsqueeze"
    DEPTH_TO_SPACE = "a DepthToSpace"
    DEPTH_TO_SPACE_DCR = "a DepthToSpace in DCR mode"
    DEPTH_TO_SPACE_CRD = "a DepthToSpace in CRD mode"
    WIDE_CRD = "a DepthToSpace in CRD mode with a block size above 2"
    SPACE_TO_DEPTH = "a SpaceToDepth"
    # `_emit/node_forms.py` finds these, on nodes of any op.
    EXPAND = "an Expand"
    SPLIT = "a Split"
    OLD_SPLIT = "a Split before opset 13"
    UNEVEN_SPLIT = "a Split into uneven parts"
    SPLIT_BY_SIZES = "a Split with a list of sizes, from opset 18 on"
    STRIDED_SLICE = "a Slice with a step above 1"
    NEGATIVE_AXIS = "a negative axis"
    UNNAMED_FILLER = "a ConstantOfShape without a value"
    SHORT_LSTM = "an LSTM that lists fewer than three outputs"
    # These belong to no step. `_backends/tensors.py` finds them.
    SHAPE_RANGE = "a Shape with start or end"
    DYNAMIC_SHAPE = "a Shape of a dynamic tensor"
    HIGH_RANK = "a tensor above its rank limit"
    DYNAMIC_SIZE = "a dynamic size"

    __hash__ = object.__hash__  # Enum's own runs Python code, for each form of each plan


Forms = frozenset[Form]
_Found = dict[Form, object]
_LEAVE_A_STRAY_ONE = frozenset({Form.BATCH_SQUEEZE, Form.BATCH_UNSQUEEZE})

OP_FORMS = {
    "Flatten": Form.FLATTEN,
    "Squeeze": Form.SQUEEZE,
    "Unsqueeze": Form.UNSQUEEZE,
    "Expand": Form.EXPAND,
    "Split": Form.SPLIT,
    "DepthToSpace": Form.DEPTH_TO_SPACE,
    "SpaceToDepth": Form.SPACE_TO_DEPTH,
}
"""The ops that can be refused as a whole, since each has another spelling."""
VIEW_FORMS = frozenset({Form.FLATTEN, Form.SQUEEZE, Form.UNSQUEEZE})
SPLIT_FORMS = frozenset({Form.SPLIT, Form.OLD_SPLIT, Form.UNEVEN_SPLIT, Form.SPLIT_BY_SIZES})
BLOCK_FORMS = frozenset(
    {
        Form.DEPTH_TO_SPACE,
        Form.DEPTH_TO_SPACE_DCR,
        Form.DEPTH_TO_SPACE_CRD,
        Form.WIDE_CRD,
        Form.SPACE_TO_DEPTH,
    }
)


def forms_of(steps: Sequence[Step]) -> Forms:
    """The forms of a run of steps."""
    forms: Forms = frozenset()
    for step in steps:
        if step.op_type in ("Reshape", "Flatten"):
            forms -= _LEAVE_A_STRAY_ONE  # which these drop again
        forms |= _of_step(step)
    return forms


@remembered
def _of_step(step: Step) -> Forms:
    found = finder(step) if (finder := _FINDERS.get(step.op_type)) else {}
    if (whole := OP_FORMS.get(step.op_type)) is not None:
        found |= {whole: True, Form.SCALAR_VIEW: whole in VIEW_FORMS and step.source == ()}
    return frozenset(itertools.compress(found, found.values()))


def forms_text(forms: Forms) -> str:
    return " and ".join(form.value for form in Form if form in forms)


def _of_reshape(step: Step) -> _Found:
    source, result, entries = step.source, step.result, step.entries or ()
    sizes, leading = static(result), None if source is None else static(source[:1])
    copies = 0 in entries and not step.allowzero and leading in (None, (1,))
    return {
        Form.COMPUTED_TARGET: step.entries is None,
        Form.ALLOWZERO: step.allowzero is not False,
        Form.ZERO_ENTRY: 0 in entries,
        Form.LITERAL_ZERO: 0 in entries and step.allowzero is not False,
        Form.COPY_BEHIND_ONE: copies,
        Form.COPY_AND_INFERRED: copies and -1 in entries,
        Form.INFERRED_STATIC_SIZE: -1 in entries and sizes and 0 not in sizes,
        Form.DYNAMIC_MERGE: entries and 0 not in entries and _merges_and_more(source, result),
        Form.DYNAMIC_RESHAPE: static(source) is None,
        Form.SCALAR_RESHAPE: () in (source, result),
        Form.RANK_RAISING: source is not None and result and len(result) > len(source),
        Form.BATCH_CHANGE: source and result is not None and source[:1] != result[:1],
        Form.DYNAMIC_BATCH: leading is None,
    }


def _of_flatten(step: Step) -> _Found:
    source, axes = step.source or (), step.entries or ()
    return {
        Form.GENERAL_FLATTEN: axes != (1,) or len(source) != 4,
        Form.EDGE_FLATTEN: _dynamic(source) and any(abs(axis) in (0, len(source)) for axis in axes),
        Form.DYNAMIC_FLATTEN: _dynamic(source) > _dynamic(step.result or source),
    }


def _of_squeeze(step: Step) -> _Found:
    return {Form.BATCH_SQUEEZE: step.entries and _leads_with_a_batch(step.source)}


def _of_unsqueeze(step: Step) -> _Found:
    source, axes, rank = step.source or (), step.entries or (), len(step.result or ())
    is_plain_batch = _leads_with_a_batch(source) and _dynamic(source) == 1
    return {
        Form.SEVERAL_AXES: len(axes) > 1,
        Form.LEADING_UNSQUEEZE: 0 in axes or -rank in axes,
        Form.BATCH_UNSQUEEZE: is_plain_batch and rank > 3,
    }


def _leads_with_a_batch(dims: Dims | None) -> bool:
    """OpenCV 4 takes a dynamic dim 0 for 1 at load, and later leaves that 1 behind the batch."""
    batch = dims[0] if dims else None
    return isinstance(batch, Poly) and sum(batch.terms.values()) == 1


def _of_depth_to_space(step: Step) -> _Found:
    """The entries are the block size, and 0 for DCR or 1 for CRD."""
    block, is_crd = step.entries or (0, 0)
    return {
        Form.DEPTH_TO_SPACE_DCR: not is_crd,
        Form.DEPTH_TO_SPACE_CRD: is_crd,
        Form.WIDE_CRD: is_crd and block > 2,
    }


def split_forms(opset: int, is_even: bool, has_sizes: bool = True) -> Forms:
    found = {
        Form.SPLIT: True,
        Form.OLD_SPLIT: opset < 13,
        Form.UNEVEN_SPLIT: not is_even,
        Form.SPLIT_BY_SIZES: opset >= 18 and has_sizes,
    }
    return frozenset(itertools.compress(found, found.values()))


def _merges_and_more(source: Dims | None, result: Dims | None) -> bool:
    """Whether several dynamic dims become one, and the dims around them do not stay as they are."""
    if source is None or result is None or _dynamic(source) < 2 or _dynamic(result) != 1:
        return False
    axis = next(axis for axis, dim in enumerate(result) if isinstance(dim, Poly))
    before, after = result[:axis], result[axis + 1 :]
    return source[:axis] != before or source[len(source) - len(after) :] != after


def _dynamic(dims: Dims) -> int:
    return list(map(type, dims)).count(Poly)


_FINDERS: dict[str, Callable[[Step], _Found]] = {
    "Reshape": _of_reshape,
    "Flatten": _of_flatten,
    "Squeeze": _of_squeeze,
    "Unsqueeze": _of_unsqueeze,
    "Transpose": lambda step: {Form.TRANSPOSE: True},
    "DepthToSpace": _of_depth_to_space,
}
