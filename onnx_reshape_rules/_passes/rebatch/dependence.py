"""Which values differ from sample to sample. All others are shared."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx_ir as ir

from onnx_reshape_rules._model import graphs

READS_SHAPES_ONLY = ("Shape", "Size")


def batched_values(graph: ir.Graph, inputs: Iterable[ir.Value]) -> set[ir.Value]:
    batched = set(inputs)
    _spread(graph, batched)
    return batched


def _spread(graph: ir.Graph, batched: set[ir.Value]) -> None:
    for node in graph:
        op, bodies = graphs.qualified_op(node), [body for _, body in graphs.subgraphs(node)]
        if op in ("If", "Loop", "Scan"):
            _spread_through(node, bodies, batched)
        elif op not in READS_SHAPES_ONLY:
            readers = [node, *(inner for body in bodies for inner in body.all_nodes())]
            if any(value in batched for reader in readers for value in reader.inputs):
                batched.update(node.outputs)


def _spread_through(node: ir.Node, bodies: list[ir.Graph], batched: set[ir.Value]) -> None:
    known = -1
    while known < len(batched):
        known = len(batched)
        for body in bodies:
            batched.update(to for source, to in flows(node, body) if source in batched)
            _spread(body, batched)
            batched.update(to for source, to in flows(node, body) if source in batched)
    if any(value in batched for value in controls(node)):
        batched.update(node.outputs)


def carried_count(node: ir.Node) -> int:
    """How many values a Loop or a Scan hands from one trip to the next."""
    if node.op_type == "Loop":
        return len(node.inputs[2:])
    return len(node.inputs) - node.attributes["num_scan_inputs"].as_int()


def passed(node: ir.Node) -> tuple[int, int]:
    """How many inputs, and how many of the body's outputs, only steer a Loop."""
    return (2, 1) if node.op_type == "Loop" else (0, 0)


def controls(node: ir.Node) -> list[ir.Value | None]:
    """The values that decide which body runs, and how often."""
    if node.op_type == "Loop":
        return [*node.inputs[:2], node.attributes["body"].as_graph().outputs[0]]
    return list(node.inputs) if node.op_type == "If" else []


def flows(node: ir.Node, body: ir.Graph) -> Iterator[tuple[ir.Value | None, ir.Value]]:
    """Each value that enters or leaves a body, with the value that it becomes."""
    inputs_skipped, outputs_skipped = passed(node)
    results = body.outputs[outputs_skipped:]
    yield from zip(results, node.outputs)
    if node.op_type != "If":
        entering, carried = body.inputs[inputs_skipped:], carried_count(node)
        yield from zip(node.inputs[inputs_skipped:], entering)
        yield from zip(results[:carried], entering)
        yield from zip(entering[:carried], node.outputs)
