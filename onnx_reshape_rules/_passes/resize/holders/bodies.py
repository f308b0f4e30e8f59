"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import NotKnown
from onnx_reshape_rules._passes.resize.axes import SizedAxes, exported, fixed
from onnx_reshape_rules._passes.resize.walk import Holder, Visit

_SAME = "its results must have one shape, whichever way it goes"


def if_(visit: Visit) -> list[SizedAxes | None]:
    walk = visit.walk
    if visit.is_computed(0):  # other sizes may take the other branch
        condition, taken = visit.entries(0)[0], visit.old.ints(0)[0]
        visit.sizes.equate(condition, fixed(taken), "it must take the branch that it took")
    branches = [body for _, body in graphs.subgraphs(visit.node) if walk.analysis.scope(body)]
    for branch in branches:
        walk.run(branch)
    visit.sizes.source = visit.node
    return [_shared(visit, values) for values in zip(*(branch.outputs for branch in branches))]


def _shared(visit: Visit, values: Sequence[ir.Value]) -> SizedAxes | None:
    if not any(map(visit.walk.changing, values)):
        return None
    first, *others = map(visit.walk.axes, values)
    for other in others:
        if first is None or other is None or exported(first) != exported(other):
            raise NotKnown
        for pair in zip(first, other):
            visit.sizes.equate(*pair, _SAME)
    return first


def loop(visit: Visit) -> list[SizedAxes | None]:
    """Only where the carried values keep their shapes."""
    walk, body = visit.walk, visit.node.attributes["body"].as_graph()
    carried = len(body.inputs) - 2
    for index, inner in enumerate(body.inputs[2:], 2):
        visit.loosen(index)
        if visit.inputs[index] is not None and any(axis.changes for axis in visit.axes(index)):
            if walk.analysis.fact(inner).dims != exported(visit.axes(index)):
                raise NotKnown
            walk.note(inner, visit.axes(index))
    walk.run(body)
    visit.sizes.source = visit.node
    results = [_shared(visit, pair) for pair in zip(body.inputs[2:], body.outputs[1:])]
    for index, value in enumerate(body.outputs[1 + carried :], carried):
        trips = fixed(visit.old.output_dims(index)[0])
        if visit.is_computed(0):
            (count,) = visit.entries(0)
            if count.was != trips.was:
                raise NotKnown
            trips = count
        results.append((trips, *(walk.axes(value) or ())))
    return results


def scan(visit: Visit) -> list[SizedAxes | None]:
    """Only along the first axes, which is the default."""
    walk, body, old = visit.walk, visit.node.attributes["body"].as_graph(), visit.old
    if any((*old.attr("scan_input_axes", ()), *old.attr("scan_output_axes", ()))) or old.opset < 9:
        raise NotKnown
    carried = len(body.inputs) - old.attr("num_scan_inputs")
    for index, inner in enumerate(body.inputs):
        visit.loosen(index)
        walk.note(inner, visit.axes(index)[index >= carried :])
        if index > carried:
            visit.sizes.equate(visit.axes(carried)[0], visit.axes(index)[0], _SAME)
    walk.run(body)
    visit.sizes.source = visit.node
    results = [_shared(visit, pair) for pair in zip(body.inputs[:carried], body.outputs)]
    trips = visit.axes(carried)[0]
    return [*results, *((trips, *(walk.axes(value) or ())) for value in body.outputs[carried:])]


HOLDERS: dict[str, Holder] = {"If": if_, "Loop": loop, "Scan": scan}
