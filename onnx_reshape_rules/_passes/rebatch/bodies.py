"""Lifting If, Loop and Scan, where all samples take the same way."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import onnx_ir as ir

from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._passes.rebatch.dependence import carried_count, passed
from onnx_reshape_rules._passes.rebatch.following import (
    require_shared_control,
    scan_axes,
    stacking_axes,
)
from onnx_reshape_rules._passes.rebatch.lifting import Lifter, Rule
from onnx_reshape_rules._passes.rebatch.places import Place
from onnx_reshape_rules._passes.rebatch.stacks import placed

Places = Sequence[Place | None]


def _resting(lifter: Lifter, values: Sequence[ir.Value]) -> list[Place | None]:
    follower = lifter.follower
    return [follower.resting_place(v) if v in follower.batched else None for v in values]


def _inputs(lifter: Lifter, node: ir.Node, places: Places) -> list[ir.Value | None]:
    return [
        placed(t, lifter.writer, p) if t else None for t, p in zip(lifter.operands(node), places)
    ]


def _lifted(lifter: Lifter, body: ir.Graph, entering: Places, leaving: Places) -> ir.Graph:
    inner = lifter.inside(body)
    inputs = [inner.enter(value, place) for value, place in zip(body.inputs, entering)]
    inner.walk(body)
    results = [
        placed(inner.operand(body, i), inner.writer, place) for i, place in enumerate(leaving)
    ]
    graph = inner.finish(body, inputs, results)
    for old, new, place in zip(body.outputs, graph.outputs, leaving):
        if place is None and old.shape is not None:
            new.shape = old.shape.copy()  # Runtimes shape an empty scan by it.
    return graph


def if_(lifter: Lifter, call: Call) -> None:
    node = call.node
    require_shared_control(node, lifter.follower.batched)
    places = _resting(lifter, node.outputs)
    branches = {name: _lifted(lifter, body, (), places) for name, body in graphs.subgraphs(node)}
    lifter.write(node, _inputs(lifter, node, [None]), places.__getitem__, **branches)


def iteration(lifter: Lifter, call: Call) -> None:
    node, body = call.node, call.attr("body")
    require_shared_control(node, lifter.follower.batched)
    lifter.inside(body)
    (inputs_skipped, outputs_skipped), count = passed(node), carried_count(node)
    entering = _resting(lifter, body.inputs)
    carried, sliced = entering[: inputs_skipped + count], entering[inputs_skipped + count :]
    states, collected = (
        carried[inputs_skipped:],
        _resting(lifter, body.outputs[outputs_skipped + count :]),
    )
    scanned = list(map(_with_trips, sliced, scan_axes(call)))
    stacked = list(map(_with_trips, collected, stacking_axes(call, lifter.follower.dims)))
    leaving = [*[None] * outputs_skipped, *states, *collected]
    attributes: dict[str, object] = {"body": _lifted(lifter, body, entering, leaving)}
    if node.op_type == "Scan":
        attributes["scan_input_axes"] = [axis for _, axis in scanned]
        attributes["scan_output_axes"] = [axis for _, axis in stacked] or None
    inputs = _inputs(lifter, node, [*carried, *(place for place, _ in scanned)])
    lifter.write(
        node, inputs, [*states, *(place for place, _ in stacked)].__getitem__, **attributes
    )


def _with_trips(place: Place | None, axis: int) -> tuple[Place | None, int]:
    """The place in a tensor that also has an axis for the trips, and that axis's new number."""
    if place is None:
        return None, axis
    if axis <= place.axis:
        return dataclasses.replace(place, axis=place.axis + 1), axis
    return place, axis + place.extra


RULES: dict[str, Rule] = {"If": if_, "Loop": iteration, "Scan": iteration}
