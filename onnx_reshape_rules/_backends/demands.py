"""What each backend asks of a model. docs/backends.md says how we know."""

from __future__ import annotations

from onnx_reshape_rules._layouts.backend import IREE_REFUSES, OPENCV4_REFUSES, Backend
from onnx_reshape_rules._layouts.forms import Form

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
    avoided=frozenset({Form.DEPTH_TO_SPACE, Form.SPACE_TO_DEPTH}),
    spared=(),
    kept_ops=frozenset({"Softmax"}),
    max_rank=4,  # a tensor may have rank 5, but not a Transpose
    tolerated_rank=5,
)

OPENCV4 = Backend(OPENCV4_REFUSES | {Form.LITERAL_ZERO, Form.DYNAMIC_SHAPE}, spared=())

IREE = Backend(IREE_REFUSES, spared=())

# QNN and Core ML hold rank 5, but many of their ops stop at 4.
QNN = Backend(
    frozenset({Form.COMPUTED_TARGET, Form.LITERAL_ZERO}),
    spared=(),
    max_rank=4,
    tolerated_rank=5,
    needs_static_sizes=True,
)

_MOBILE = frozenset({Form.COMPUTED_TARGET, Form.LITERAL_ZERO, Form.SCALAR_RESHAPE})
_UNKNOWN_TO_MOBILE = frozenset({Form.DEPTH_TO_SPACE_CRD, Form.SPACE_TO_DEPTH})

COREML = Backend(
    _MOBILE | {Form.DYNAMIC_RESHAPE},
    avoided=_UNKNOWN_TO_MOBILE,
    spared=(),
    max_rank=4,
    tolerated_rank=5,
)

NNAPI = Backend(_MOBILE, avoided=_UNKNOWN_TO_MOBILE, spared=(), max_rank=4, needs_static_sizes=True)
