from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._layouts.frames import Frame, frame_of
from onnx_reshape_rules.rules._layouts.cancel_layouts import CancelLayouts
from onnx_reshape_rules.rules._layouts.links import Surroundings


class CancelAroundProducts(CancelLayouts):
    """Reshapes can cancel across a MatMul or a Gemm, and across any elementwise op.

    Reshape, Gemm, Reshape becomes MatMul and Add.
    """

    rounds = True

    def seeds(self, around: Surroundings) -> Iterator[tuple[ir.Value, Frame]]:
        """Also the node's input, as it will be: the layout before a Gemm may merge heads too."""
        yield from super().seeds(around)
        link = around.link(around.site.node)
        if link and (frame := frame_of(around.solver, link.layout)) is not None:
            yield link.data, frame
