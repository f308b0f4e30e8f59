from __future__ import annotations

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._ops import roles_of
from onnx_reshape_rules.rules._layouts.links import Surroundings


class EinsumToTranspose(Rule):
    """A high Einsum that only permutes axes can be a Transpose, which has a lower form."""

    op_types = ("Einsum",)

    def propose(self, site: Site) -> Patch:
        (data, *others), roles = site.node.inputs, roles_of(site.call)
        if others or roles is None or not Surroundings(site).is_high(site.node.outputs[0]):
            raise Declined("it has several operands, or is within the rank limit")
        sources = {lane.outputs[0]: lane.inputs[0] for lane in roles.lanes}
        if None in sources:
            raise Declined("it sums over an axis")
        perm = [sources[axis] for axis in range(len(sources))]
        return site.replace(lambda builder: builder.node("Transpose", data, perm=perm))
