from __future__ import annotations

from onnx_reshape_rules.rules._layouts.cancel_layouts import CancelLayouts


class CancelAroundProducts(CancelLayouts):
    """Reshapes can cancel across a MatMul or a Gemm, and across any elementwise op.

    Reshape, Gemm, Reshape becomes MatMul and Add.
    """

    rounds = True
