"""Comparing the sizes that a runtime infers with those that are proven."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.inference import Readings
from onnx_reshape_rules._shapes.analysis import Analysis


def misjudged(analysis: Analysis, readings: Readings) -> set[ir.Value]:
    """The values of the main graph to which a runtime gives a wrong size, and plans with it."""
    values = {value.name: value for node in analysis.model.graph for value in node.outputs}
    suspects = _misled(analysis)
    wrong = set()
    for name, axis, size in readings.propagating.sizes():
        if (value := values.get(name)) is not None:
            proven = (analysis.fact(value).dims or ())[axis : axis + 1]
            if proven != (size,) and (value in suspects or int in map(type, proven)):
                wrong.add(value)
    return wrong


def _misled(analysis: Analysis) -> set[ir.Value]:
    """What a node that is misinferred gives, and all that follows from it."""
    misled = {value for node in analysis.misinferred for value in node.outputs}
    for node in analysis.model.graph if misled else ():
        if not misled.isdisjoint(graphs.read_by(node)):
            misled.update(node.outputs)
    return misled
