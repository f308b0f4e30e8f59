"""Lifting If, Loop and Scan, where all samples take the same way."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import onnx_ir as ir

from onnx_reshape_rules._layouts.factors import Place
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.bodies import collected_axes, scanned_axes, trips_of
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._passes.rebatch.following import Places
from onnx_reshape_rules._passes.rebatch.lifting import Lift, Lifter
from onnx_reshape_rules._passes.rebatch.stacks import placed


def _whole_axes(lifter: Lifter, values: Sequence[ir.Value]) -> list[Place | None]:
    follower = lifter.follower
    return [follower.whole_axis(v) if v in follower.batched else None for v in values]


def _inputs(lifter: Lifter, node: ir.Node, places: Places) -> list[ir.Value | None]:
    pairs = zip(lifter.operands(node), places)
    return [placed(tensor, lifter.writer, place) if tensor else None for tensor, place in pairs]


def _lifted(lifter: Lifter, body: ir.Graph, entering: Places, leaving: Places) -> ir.Graph:
    inner = lifter.inside(body)
    inputs = [inner.enter(value, place) for value, place in zip(body.inputs, entering)]
    inner.walk(body)
    results = [placed(inner.operand(body, i), inner.writer, at) for i, at in enumerate(leaving)]
    graph = inner.finish(body, inputs, results)
    for old, new, place in zip(body.outputs, graph.outputs, leaving):
        if place is None and old.shape is not None:
            new.shape = old.shape.copy()  # Runtimes shape an empty scan by it.
    return graph


def if_(lifter: Lifter, call: Call) -> None:
    node = call.node
    lifter.follower.require_shared_control(node)
    places = _whole_axes(lifter, node.outputs)
    branches = {name: _lifted(lifter, body, (), places) for name, body in graphs.subgraphs(node)}
    lifter.write(node, _inputs(lifter, node, [None]), places, **branches)


def iteration(lifter: Lifter, call: Call) -> None:
    node, body = call.node, call.attr("body")
    lifter.follower.require_shared_control(node)
    carried, _, entering, results = trips_of(node)
    steering = [None] * (len(body.inputs) - len(entering))
    places = _whole_axes(lifter, entering)
    states, collected = places[:carried], _whole_axes(lifter, results[carried:])
    scanned = list(map(_with_trips, places[carried:], scanned_axes(call)))
    stacked = list(map(_with_trips, collected, collected_axes(call)))
    leaving = [*steering[:1], *states, *collected]
    attributes: dict[str, object] = {"body": _lifted(lifter, body, [*steering, *places], leaving)}
    if node.op_type == "Scan":
        attributes["scan_input_axes"] = [axis for _, axis in scanned]
        attributes["scan_output_axes"] = [axis for _, axis in stacked] or None
    inputs = _inputs(lifter, node, [*steering, *states, *(place for place, _ in scanned)])
    lifter.write(node, inputs, [*states, *(place for place, _ in stacked)], **attributes)


def _with_trips(place: Place | None, axis: int) -> tuple[Place | None, int]:
    """The place in a tensor that also has an axis for the trips, and that axis's new number."""
    if place is None:
        return None, axis
    if axis <= place.axis:
        return dataclasses.replace(place, axis=place.axis + 1), axis
    return place, axis + place.extra


LIFTS: dict[str, Lift] = {"If": if_, "Loop": iteration, "Scan": iteration}
