from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.forms import Form, split_forms
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._ops.call import NotKnown
from onnx_reshape_rules._ops.slices import slice_bounds, slice_indices


class SlicesToSplit(Rule):
    """Two Slices that take the halves of the last axis can be one Split."""

    op_types = ("Slice",)

    def propose(self, site: Site) -> Patch:
        node, data = site.node, site.node.inputs[0]
        half = _half(site, node)
        if data is None or half is None:
            raise Declined("the Slice is no half of a static last axis")
        others = [user for user in data.consumers() if _half(site, user) == 1 - half]
        if not others:
            raise Declined("no Slice takes the other half")
        *rest, width = site.call.dims()
        assert isinstance(width, int)
        sizes = [width // 2, width - width // 2]
        # One node fewer is not worth Core ML or NNAPI, which take the Slices.
        if site.backend.spared and split_forms(site.opset, width % 2 == 0) != {Form.SPLIT}:
            raise Declined("some backends take only an even Split, of opsets 13 to 17")
        halves = [node.outputs[0], others[0].outputs[0]][:: -1 if half else 1]
        return site.replace_all(lambda b: dict(zip(halves, b.split(data, len(rest), sizes))))


def _half(site: Site, node: ir.Node) -> int | None:
    """0 or 1 for a Slice that takes that half of the site's data."""
    if node.op_identifier() != ("", "Slice", "") or node.graph is not site.node.graph:
        return None
    call = site.analysis.call(node)
    if call is None or node.inputs[0] is not site.node.inputs[0]:
        return None
    if node in site.analysis.failures:
        return None
    try:
        dims, ((axis, *bounds), *more) = call.dims(), slice_bounds(call)
    except (NotKnown, ValueError):
        return None
    numbers = static((dims[-1], *bounds))
    if more or axis != len(dims) - 1 or numbers is None or numbers[0] < 2 or numbers[3] != 1:
        return None
    width = numbers[0]
    return {range(width // 2): 0, range(width // 2, width): 1}.get(slice_indices(*numbers))
