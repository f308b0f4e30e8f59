from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.batch_size import has_unpinned_static_batch
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import roles_of
from onnx_reshape_rules._runtimes.onnxruntime_bits import signs_zeros_by_layout
from onnx_reshape_rules._runtimes.onnxruntime_fusion_patterns import masks_a_softmax
from onnx_reshape_rules._runtimes.onnxruntime_kernels import may_hide_a_zero_divisor
from onnx_reshape_rules.rules._layouts.crossings import is_op
from onnx_reshape_rules.rules._layouts.links import users_of


class DropExpand(Rule):
    """An Expand can go if each of its readers would broadcast the input to the same shape."""

    op_types = ("Expand",)

    def propose(self, site: Site) -> Patch:
        data, output = site.node.inputs[0], site.node.outputs[0]
        assert data is not None
        if output.is_graph_output() or graphs.is_crowded(output):
            raise Declined("the result is an output, or has too many readers")
        for reader in users_of(output):
            if not _broadcasts_alike(site, reader, data):
                raise Declined(f"{reader.op_type} {graphs.label(reader)!r} needs the whole shape")
        if is_op(data.producer(), "DequantizeLinear"):
            raise Declined("its readers would become quantised ops, which round otherwise")
        if masks_a_softmax(site):
            raise Declined("onnxruntime finds an attention mask by this node")
        return Patch((), {output: data})


def _broadcasts_alike(site: Site, reader: ir.Node, data: ir.Value) -> bool:
    """Whether a reader gives the same bits in the same shape, with `data` in the Expand's place."""
    expanded, analysis = site.node.outputs[0], site.analysis
    call = analysis.call(reader) if reader.graph is site.node.graph else None
    op, roles = (call.op, roles_of(call)) if call else (None, None)
    if op is None or roles is None or not (op.any_order and roles.elementwise):
        return False
    if any(v is expanded and i not in roles.broadcasts for i, v in enumerate(reader.inputs)):
        return False
    inputs = [data if value is expanded else value for value in reader.inputs]
    if may_hide_a_zero_divisor(site.call, reader) or signs_zeros_by_layout(
        analysis, reader, inputs
    ):
        return False
    others = [value for value in reader.inputs if value is not None and value is not expanded]
    # A computed shape may be what makes the result follow a batch that is static for now.
    if has_unpinned_static_batch(analysis) and not is_constant(site.node.inputs[1], analysis.model):
        others = [value for value in others if not is_constant(value, analysis.model)]
    shapes = [site.shape(value) for value in (data, *others)]
    result = site.shape(expanded)
    return all(_gives(shapes, result, axis) for axis in range(-len(result), 0))


def _gives(shapes: list[Dims], result: Dims, axis: int) -> bool:
    """Whether one of the shapes has the result's size on an axis, which counts from the end."""
    return any(len(shape) >= -axis and (result[axis] in (1, shape[axis])) for shape in shapes)
