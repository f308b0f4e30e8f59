from __future__ import annotations

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined


class GatherSize(Rule):
    """A Squeeze of one size to a scalar can be a Gather, through which ggmlR follows sizes."""

    op_types = ("Squeeze",)

    def propose(self, site: Site) -> Patch:
        view = site.view
        if (view.source, view.result) != ((1,), ()) or site.call.elements() is None:
            raise Declined("the Squeeze does not make a scalar of a size")
        return site.replace(lambda b: b.node("Gather", view.data, b.constant([0], shape=())))
