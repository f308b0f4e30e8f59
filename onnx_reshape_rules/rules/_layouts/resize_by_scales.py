from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import divide_exactly, static
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.spatial import crops, keeps_aspect_ratio

_EXACT_IN_FLOAT = 2**24


class ResizeByScales(Rule):
    """A Resize whose computed sizes are whole multiples of the input's can take constant scales."""

    op_types = ("Resize",)

    def propose(self, site: Site) -> Patch:
        node, call = site.node, site.call
        if not call.has(3) or graphs.has_reference(node):
            raise Declined("it has no sizes, or takes an attribute from its function")
        if keeps_aspect_ratio(call) or crops(call):
            raise Declined("it crops, or keeps the aspect ratio")
        assert node.inputs[0] is not None
        source, result = site.shape(node.inputs[0]), site.shape(node.outputs[0])
        axes = call.attr("axes", range(len(source)))
        if static(result[axis] for axis in axes) is not None:
            raise Declined("the sizes are constant")
        scales = static(divide_exactly(result[axis], source[axis]) for axis in axes)
        if scales is None or not all(0 < scale < _EXACT_IN_FLOAT for scale in scales):
            raise Declined("a size is not proven to be a whole multiple of the input's")

        def build(builder: Builder) -> ir.Value:
            constant = builder.constant(scales, dtype=ir.DataType.FLOAT)
            return builder.restated(node, [*node.inputs[:2], constant])[0]

        return site.replace(build)
