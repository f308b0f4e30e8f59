"""One small function per op, from the facts of its inputs to those of its outputs."""

from onnx_reshape_rules._ops import (
    attention,
    contrib,
    creation,
    elementwise,
    encodings,
    indexing,
    layout,
    linear,
    ml,
    selection,
    sequences,
    signal,
    spatial,
    views,
    windows,
)
from onnx_reshape_rules._ops.call import Transfer

TRANSFERS: dict[str, dict[str, Transfer]] = {
    "": {
        **attention.TRANSFERS,
        **creation.TRANSFERS,
        **elementwise.TRANSFERS,
        **encodings.TRANSFERS,
        **indexing.TRANSFERS,
        **layout.TRANSFERS,
        **linear.TRANSFERS,
        **selection.TRANSFERS,
        **sequences.TRANSFERS,
        **signal.TRANSFERS,
        **spatial.TRANSFERS,
        **views.TRANSFERS,
        **windows.TRANSFERS,
    },
    "ai.onnx.ml": ml.TRANSFERS,
    "com.microsoft": contrib.TRANSFERS,
    "com.microsoft.nchwc": contrib.BLOCKED,
}
"""By domain, then by op type."""

COMPUTES_ELEMENTS = (
    *elementwise.COMPUTED,
    *linear.ELEMENT_REDUCTIONS,
    *("Cast", "CastLike", "Concat", "ConstantOfShape", "Expand", "Flatten", "Gather", "Range"),
    *("Reshape", "Shape", "Size", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)
"""The ops of which shape arithmetic is made."""
