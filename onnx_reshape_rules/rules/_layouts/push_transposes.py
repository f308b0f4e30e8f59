from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules.rules._products.cancel_around_products import CancelAroundProducts


class PushTransposes(CancelAroundProducts):
    """A Transpose that nothing cancels can move to where it copies the fewest elements.

    Behind a Slice it copies less, and behind a sum over the axes that it moves, nothing.
    """

    op_types = ("Transpose",)
    counts_copies = True

    def may_gain(self, site: Site, start: ir.Value) -> bool:
        return site.analysis.current_fact(start).elements is None
