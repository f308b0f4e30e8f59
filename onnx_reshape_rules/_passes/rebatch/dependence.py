"""Which values differ from sample to sample. Those are called batched, and all others shared."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.bodies import controls, flows


def batched_values(graph: ir.Graph, inputs: Iterable[ir.Value]) -> set[ir.Value]:
    batched = set(inputs)
    _spread(graph, batched)
    return batched


def _spread(graph: ir.Graph, batched: set[ir.Value]) -> None:
    for node in graph:
        if (op := graphs.qualified_op(node)) in ("If", "Loop", "Scan"):
            _spread_through(node, batched)
        elif op not in graphs.READS_SHAPES_ONLY and not batched.isdisjoint(graphs.read_by(node)):
            batched.update(node.outputs)


def _spread_through(node: ir.Node, batched: set[ir.Value]) -> None:
    known = -1
    while known < len(batched):
        known = len(batched)
        for _, body in graphs.subgraphs(node):
            _spread(body, batched)
            batched.update(to for source, to in flows(node, body) if source in batched)
    if not batched.isdisjoint(controls(node)):
        batched.update(node.outputs)
