"""Ops that hold no size of their own. Their records tell which axes meet, and what results."""

from __future__ import annotations

import contextlib

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dim, Poly
from onnx_reshape_rules._dims.unknowns import UNEXPLAINED
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import NotKnown
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.facts import INTEGER_RANGES, Fact
from onnx_reshape_rules._ops.op import not_stated
from onnx_reshape_rules._ops.roles import Lane, Role
from onnx_reshape_rules._passes.resize.axes import Axis, SizedAxes, fixed
from onnx_reshape_rules._passes.resize.walk import AGREE, WEIGHTS, Visit

_WEIGHTED = (Effect.CONVOLVES, Effect.MULTIPLIES, Effect.PICKS)
"""A constant input of these is weights or a table, whose own axes follow no size."""


def by_shape_function(visit: Visit, but: int | None = None) -> list[SizedAxes | None]:
    """`but` is a constant input that the caller has dealt with."""
    is_measure = visit.node.op_type in graphs.READS_SHAPES_ONLY
    for index, value in enumerate(() if is_measure else graphs.operands(visit.node)):
        if value in visit.walk.constants and visit.inputs[index] and index != but:
            loose = _loose_axes(visit, index)
            visit.loosen(index, loose)
            visit.pin(index, set(range(len(visit.axes(index)))) - loose)
    if roles := visit.roles:
        for lane in roles.lanes:
            if lane.role is Role.BATCH or not roles.any_size:
                _line_up(visit, lane)
    return computed(visit)


def _loose_axes(visit: Visit, index: int) -> set[int]:
    """The axes of a constant input that may be no axes of weights."""
    op, roles = visit.old.op, visit.roles
    loose = _namesakes(visit, index)
    if op and op.needs is not_stated:
        visit.later(_doubt_namesakes, index)
    elif visit.old.fact(index).dtype in INTEGER_RANGES or not (
        loose and visit.walk.constants.is_uniform(visit.input(index))
    ):
        loose = set()  # but a LayerNormalization's ones, say, may be as many as the tokens
    if roles is None or index not in roles.data:
        return loose
    for lane in roles.lanes:
        passes = lane.role is Role.BATCH or (visit.is_constant and lane.outputs[0] is not None)
        is_own = len(visit.on_lane(lane)) == 1 and visit.old.effect not in _WEIGHTED
        if passes or is_own or index in roles.any_size:
            loose.update(at for at in [lane.inputs[index]] if at is not None)
    return loose


def _namesakes(visit: Visit, index: int) -> set[int]:
    """A constant's axes that were as long as one that changes."""
    known = (visit.sizes.known(axis) for axes in visit.inputs for axis in axes or ())
    lengths = {axis.was for axis in known if axis.changes}
    return {at for at, a in enumerate(visit.axes(index)) if a.was in lengths and not a.changes}


def _doubt_namesakes(visit: Visit, index: int) -> None:
    for at in sorted(_namesakes(visit, index))[:1]:
        visit.doubt(f"axis {at} of its input {index} is as long as an axis that changes", index)


def _line_up(visit: Visit, lane: Lane) -> None:
    """Axes that meet, and were equal, stay equal. All take the parts of the first that has data."""
    members = [(index, at) for index, at in enumerate(lane.inputs) if at is not None]
    members.sort(key=lambda member: visit.node.inputs[member[0]] in visit.walk.constants)
    first: dict[Dim, Axis] = {}
    for index, at in members if members[1:] else ():
        axes = visit.axes(index)
        if axes[at].size != 1:
            agreed = first.setdefault(axes[at].was, axes[at])
            is_weight = visit.node.inputs[index] in visit.walk.constants
            visit.sizes.equate(agreed, axes[at], WEIGHTS if is_weight else AGREE)
            visit.inputs[index] = (*axes[:at], agreed, *axes[at + 1 :])


def computed(visit: Visit) -> list[SizedAxes | None]:
    node, walk = visit.node, visit.walk
    reads_sizes = any(value in walk.elements for value in node.inputs)
    inputs = [axis for i, axes in enumerate(visit.inputs) if axes for axis in visit.axes(i)]
    if not reads_sizes and not any(axis.changes for axis in inputs):
        return []
    if (op := visit.old.op) is None:
        raise NotKnown
    call = visit.new_call()
    results = op.shape(call)
    facts = [results] if isinstance(results, Fact) else list(results)
    call.scope.facts.update(zip(node.outputs, facts))
    with contextlib.suppress(NotKnown, LookupError):
        # What is needed of indices is read from the constants as they are, and those may change.
        for need in () if node.op_type.startswith(("Gather", "Scatter")) else op.needs(call):
            visit.sizes.require(need)
    if not all(map(graphs.is_idle, node.outputs[len(facts) :])):
        raise NotKnown
    outputs = [_result(visit, i, fact) for i, fact in enumerate(facts[: len(node.outputs)])]
    if reads_sizes or node.op_type in graphs.READS_SHAPES_ONLY:
        for value, fact, axes in zip(node.outputs, facts, outputs):
            if not any(axis.changes for axis in axes):
                _note_elements(visit, value, fact)
    return [*outputs]


def _result(visit: Visit, index: int, fact: Fact) -> SizedAxes:
    if graphs.is_idle(visit.node.outputs[index]):
        return ()
    old, axes = visit.old.output_dims(index), []
    given = {axis.was for axes in visit.inputs for axis in axes or ()}
    if fact.dims is None or visit.sizes.origin(set(old) - given) & UNEXPLAINED:
        raise NotKnown
    for at, (size, was) in enumerate(zip(fact.dims, old, strict=True)):
        lanes = visit.roles.lanes if visit.roles else ()
        met = (axis for lane in lanes if lane.outputs[index] == at for axis in visit.on_lane(lane))
        same = next((axis for axis in met if axis.size == size), None)
        axes.append(
            (same or visit.walk.axis_of(size, was)) if visit.sizes.roots(size) else fixed(was)
        )
    return tuple(axes)


def _note_elements(visit: Visit, value: ir.Value, fact: Fact) -> None:
    walk, old = visit.walk, visit.walk.analysis.fact(value).elements
    if old is None or old == fact.elements:
        return
    if fact.elements is not None:
        walk.elements[value] = fact.elements
    else:  # They depend on sizes, by a formula that is not known.
        read = [e for v in visit.node.inputs if v for e in walk.elements.get(v, ())]
        sizes = [element for element in read if isinstance(element, Poly)]
        walk.elements[value] = tuple(
            visit.sizes.opaque("element", value, at, *sizes) for at in range(len(old))
        )
