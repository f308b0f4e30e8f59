"""One small function per op, from the facts of its inputs to those of its outputs."""

from onnx_reshape_rules._shapes.call import Transfer
from onnx_reshape_rules._shapes.ops import (
    contrib,
    creation,
    elementwise,
    indexing,
    layout,
    linear,
    selection,
    sequences,
    signal,
    spatial,
    views,
)

TRANSFERS: dict[str, dict[str, Transfer]] = {
    "": {
        **creation.TRANSFERS,
        **elementwise.TRANSFERS,
        **indexing.TRANSFERS,
        **layout.TRANSFERS,
        **linear.TRANSFERS,
        **selection.TRANSFERS,
        **sequences.TRANSFERS,
        **signal.TRANSFERS,
        **spatial.TRANSFERS,
        **views.TRANSFERS,
    },
    "com.microsoft": contrib.TRANSFERS,
}
"""By domain, then by op type."""

COMPUTES_ELEMENTS = (
    *elementwise.COMPUTED,
    *linear.ELEMENT_REDUCTIONS,
    *("Cast", "CastLike", "Concat", "ConstantOfShape", "Expand", "Flatten", "Gather", "Range"),
    *("Reshape", "Shape", "Size", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)
"""The ops of which shape arithmetic is made."""
