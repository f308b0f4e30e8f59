from __future__ import annotations

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined


class DropEmptyPieces(Rule):
    """A Concat of vectors can do without the empty ones, at which ggmlR loses track of sizes."""

    op_types = ("Concat",)

    def propose(self, site: Site) -> Patch:
        pieces = site.node.inputs
        full = [piece for index, piece in enumerate(pieces) if site.call.fact(index).dims != (0,)]
        if not 0 < len(full) < len(pieces):
            raise Declined("no piece is an empty vector, or all are")
        return site.replace(lambda builder: builder.restated(site.node, full)[0])
