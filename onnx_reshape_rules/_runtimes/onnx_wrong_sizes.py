"""Comparing the sizes that a runtime infers with those that are proven."""

from __future__ import annotations

from collections import Counter

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._runtimes.onnx_wrong_shapes import wrongly_inferred
from onnx_reshape_rules._runtimes.onnxruntime_loading import Readings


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


def is_fragile(analysis: Analysis) -> bool:
    """Whether the model may load only because a runtime knows less than we do."""
    return bool(analysis.derived(wrongly_inferred) or analysis.doomed or analysis.has_failing_body)


def exposed(analysis: Analysis, readings: Readings) -> set[ir.Value]:
    """The static values whose Shape an optimiser could fold on the way to a fragile node."""
    sources = analysis.derived(_folded_on_the_way)
    static = Counter(name for name, _, _ in readings.propagating.sizes()) if sources else {}
    return {v for v in sources if static.get(str(v.name)) == len(analysis.fact(v).dims or ())}


def _folded_on_the_way(analysis: Analysis) -> set[ir.Value]:
    fragile = {*analysis.derived(wrongly_inferred), *analysis.doomed}
    fragile.update(node for node in analysis.failures if node.graph is not analysis.model.graph)
    leading, sources = set[ir.Value](), set[ir.Value]()
    for node in reversed(analysis.model.graph) if fragile else ():
        inner = [n for _, body in graphs.subgraphs(node) for n in body.all_nodes()]
        if not (fragile.isdisjoint([node, *inner]) and leading.isdisjoint(node.outputs)):
            leading.update(graphs.read_by(node))
            if any(reader.op_type in ("Shape", "Size") for reader in (node, *inner)):
                sources.update(graphs.read_by(node))
    return sources


def _misled(analysis: Analysis) -> set[ir.Value]:
    """What a node that is misinferred gives, and all that follows from it."""
    misled = {value for node in analysis.derived(wrongly_inferred) for value in node.outputs}
    for node in analysis.model.graph if misled else ():
        if not misled.isdisjoint(graphs.read_by(node)):
            misled.update(node.outputs)
    return misled
