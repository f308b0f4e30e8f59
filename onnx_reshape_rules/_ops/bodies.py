"""How If, Loop and Scan hand values to their bodies, and take them back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._ops.call import Call, normalized


class Trips(NamedTuple):
    """The values of a Loop or a Scan, without those that only steer a Loop.

    In each list, the first `carried` values go from one trip to the next. The other inputs are
    scanned, and the other outputs are collected.
    """

    carried: int
    inputs: Sequence[ir.Value | None]
    body_inputs: Sequence[ir.Value]
    body_outputs: Sequence[ir.Value]


def trips_of(node: ir.Node) -> Trips:
    body = node.attributes["body"].as_graph()
    if node.op_type == "Loop":
        return Trips(len(node.inputs[2:]), node.inputs[2:], body.inputs[2:], body.outputs[1:])
    carried = len(node.inputs) - node.attributes["num_scan_inputs"].as_int()
    return Trips(carried, node.inputs, body.inputs, body.outputs)


def controls(node: ir.Node) -> list[ir.Value | None]:
    """The values that decide which body runs, and how often."""
    if node.op_type == "Loop":
        return [*node.inputs[:2], node.attributes["body"].as_graph().outputs[0]]
    return list(node.inputs) if node.op_type == "If" else []


def flows(node: ir.Node, body: ir.Graph) -> Iterator[tuple[ir.Value | None, ir.Value]]:
    """Each value that enters or leaves a body, with the value that it becomes."""
    if node.op_type == "If":
        yield from zip(body.outputs, node.outputs)
        return
    carried, inputs, entering, results = trips_of(node)
    yield from zip(results, node.outputs)
    yield from zip(inputs, entering)
    yield from zip(results[:carried], entering)
    yield from zip(entering[:carried], node.outputs)


def scanned_axes(call: Call) -> list[int]:
    """The axis along which a Scan cuts each input that it scans. A Loop has none."""
    if call.node.op_type == "Loop":
        return []
    scanned = range(trips_of(call.node).carried, len(call.facts))
    axes = call.attr("scan_input_axes", None) or [0] * len(scanned)
    return [normalized(axis, len(call.dims(index))) for index, axis in zip(scanned, axes)]


def collected_axes(call: Call) -> list[int]:
    """The axis that counts the trips, in each output that collects them."""
    outputs = range(trips_of(call.node).carried, len(call.node.outputs))
    axes = call.attr("scan_output_axes", None) or [0] * len(outputs)
    return [a + len(call.output_dims(index)) if a < 0 else a for index, a in zip(outputs, axes)]
