"""Sequences of known length, which stand for a Split or a Concat."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._passes.rebatch.expansions.expansion import Expansion, Outputs

Item = Callable[[], ir.Value]
"""Drafts an item only if it is asked for."""


def item(at: Expansion) -> Outputs:
    items, position = _items(at, at.input(0)), static(at.call.elements(1))
    if items is None or position is None:
        return None
    return [at.node("Identity", items[position[0]]())]


def joined(at: Expansion) -> Outputs:
    if not (items := _items(at, at.input(0))):
        return None
    axis = at.call.attr("axis")
    new_axes = [axis] * at.call.attr("new_axis", 0)
    return [at.node("Concat", *(at.step("Unsqueeze", i(), new_axes) for i in items), axis=axis)]


def _items(at: Expansion, sequence: ir.Value) -> list[Item] | None:
    inserts, analysis = [], at.contents.analysis
    while (call := (node := sequence.producer()) and analysis.call(node)) and not node.domain:
        if node.op_type != "SequenceInsert" or node.inputs[0] is None:
            break
        inserts.append(call)
        sequence = node.inputs[0]
    if not call or analysis.fact(sequence).items is None:
        return None
    if call.node.op_type == "SplitToSequence":
        items = _parts(at, call)
    elif call.node.op_type in ("SequenceConstruct", "SequenceEmpty"):
        items = list(map(_given, call.node.inputs))
    else:
        return None
    for call in reversed(inserts):
        items.insert(call.ints(2)[0] if call.has(2) else len(items), _given(call.node.inputs[1]))
    return items


def _given(value: ir.Value | None) -> Item:
    assert value is not None
    return lambda: value


def _parts(at: Expansion, call: Call) -> list[Item]:
    data, axis = call.node.inputs[0], normalized(call.attr("axis", 0), len(call.dims()))
    parts = at.contents.analysis.fact(call.node.outputs[0]).items or ()
    if not call.attr("keepdims", 1):
        return [functools.partial(_picked, at, data, axis, index) for index in range(len(parts))]
    sizes = static(tuple((part.dims or ())[axis] for part in parts))
    if sizes is None:
        raise NotKnown
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [functools.partial(_sliced, at, data, (*edge, axis)) for edge in edges]


def _picked(at: Expansion, data: ir.Value | None, axis: int, index: int) -> ir.Value:
    return at.node("Gather", data, at.constant(index, ()), axis=axis)


def _sliced(at: Expansion, data: ir.Value | None, bounds: Sequence[int]) -> ir.Value:
    return at.node("Slice", data, *(at.constant([bound]) for bound in bounds))
