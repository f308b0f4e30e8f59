"""What each backend asks of a model. docs/backends.md says how we know."""

from __future__ import annotations

import dataclasses

from onnx_reshape_rules._layouts.backend import IREE_REFUSES, OPENCV4_REFUSES, Backend
from onnx_reshape_rules._layouts.forms import OP_FORMS, Form, Forms

AVOIDABLE = {**OP_FORMS, "negative-axes": Form.NEGATIVE_AXIS}
"""The names that `avoid` takes."""


def lacking(*names: str) -> Forms:
    return frozenset(AVOIDABLE[name] for name in names)


CONSTANT = Backend(frozenset({Form.COMPUTED_TARGET, Form.ALLOWZERO}))

EXPLICIT = Backend(
    CONSTANT.refused | {Form.ALLOWZERO_ATTRIBUTE, Form.ZERO_ENTRY, Form.INFERRED_STATIC_SIZE}
)

HELAYERS = Backend(
    EXPLICIT.refused
    | {
        Form.RANK_RAISING,
        Form.BATCH_CHANGE,
        Form.DYNAMIC_BATCH,
        Form.LEADING_UNSQUEEZE,
        Form.GENERAL_FLATTEN,
    },
    spared=(),
    kept_ops=frozenset({"Flatten"}),
)

TVM = Backend(spared=(), prefers_computed_targets=True)

GGMLR = Backend(
    frozenset({Form.COPY_BEHIND_ONE, Form.LITERAL_ZERO, Form.SHAPE_RANGE}),
    avoided=lacking("DepthToSpace", "SpaceToDepth"),
    spared=(),
    kept_ops=frozenset({"Softmax"}),
    max_rank=4,  # a tensor may have rank 5, but not a Transpose
    tolerated_rank=5,
)

OPENCV4 = Backend(
    OPENCV4_REFUSES | {Form.LITERAL_ZERO, Form.DYNAMIC_SHAPE} | lacking("negative-axes"), spared=()
)

IREE = Backend(IREE_REFUSES, spared=())

# QNN and Core ML hold rank 5, but many of their ops stop at 4.
QNN = Backend(
    frozenset({Form.COMPUTED_TARGET, Form.LITERAL_ZERO}),
    spared=(),
    max_rank=4,
    tolerated_rank=5,
    needs_static_sizes=True,
)

_MOBILE = lacking("SpaceToDepth") | {
    Form.COMPUTED_TARGET,
    Form.LITERAL_ZERO,
    Form.SCALAR_RESHAPE,
    Form.OLD_SPLIT,
}

_COREML = Backend(_MOBILE | {Form.DYNAMIC_RESHAPE}, spared=(), max_rank=4, tolerated_rank=5)
COREML_NEURALNETWORK = _COREML.refusing(lacking("Unsqueeze") | {Form.DEPTH_TO_SPACE_CRD})
COREML_MLPROGRAM = dataclasses.replace(
    _COREML.refusing(lacking("Flatten")),
    avoided=frozenset({Form.DEPTH_TO_SPACE_CRD}),  # it takes one only under static sizes
)
COREML = COREML_NEURALNETWORK.refusing(COREML_MLPROGRAM.refused)

NNAPI = Backend(
    _MOBILE | {Form.DEPTH_TO_SPACE_CRD, Form.SCALAR_VIEW, Form.SPLIT_BY_SIZES, Form.UNEVEN_SPLIT},
    spared=(),
    max_rank=4,
    needs_static_sizes=True,
)

MNN = Backend(frozenset({Form.UNNAMED_FILLER, Form.SHORT_LSTM}), spared=())

# ncnn holds rank 4 besides the batch, which it takes to be axis 0.
NCNN = Backend(
    lacking("SpaceToDepth") | {Form.DEPTH_TO_SPACE_DCR, Form.STRIDED_SLICE},
    spared=(),
    max_rank=4,
    tolerated_rank=5,
    tracks_batch_axis=True,
)
