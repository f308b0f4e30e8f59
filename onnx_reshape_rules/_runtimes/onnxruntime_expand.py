"""onnxruntime's optimiser drops an Expand that only makes a tensor empty (seen in 1.23 to 1.32).

It takes a constant shape to change nothing unless some entry is above 1. So `Expand(x, [0, 4])`
leaves a tensor of `[1, 4]` as it is, with no error.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch


class SliceEmptyAxes:
    """Makes the tensor empty with a Slice, before such an Expand."""

    name = "SliceEmptyAxes"

    def patches(self, analysis: Analysis) -> Iterator[tuple[ir.Node, Patch]]:
        for node, axes in dropped_expands(analysis).items():
            call, (data, shape) = analysis.call(node), node.inputs
            assert call is not None and data is not None
            builder = Builder(call.opset)
            for axis in axes:
                data = builder.slice(data, axis, 0, 0)
            (new,) = builder.restated(node, [data, shape])
            yield node, Patch(builder.drafts, {node.outputs[0]: new})


def dropped_expands(analysis: Analysis) -> dict[ir.Node, list[int]]:
    """Each Expand that is dropped once its shape is constant, and the axes that it empties."""
    found = {}
    for call in analysis.calls_of(["Expand"]):
        facts = [analysis.current_fact(value) for value in call.node.inputs if value]
        shape, dims = static(facts[-1].elements) or (), facts[0].dims or ()
        if len(facts) == 2 and 0 in shape and len(shape) <= len(dims):
            entries = list(enumerate(shape, len(dims) - len(shape)))
            emptied = [axis for axis, size in entries if size == 0 and dims[axis] != 0]
            if emptied and all(size in (0, 1, dims[axis]) for axis, size in entries):
                found[call.node] = emptied
    return found
