"""The least and the greatest element of a tensor of indices, as dims.

Positions are mostly a Range that has been reshaped, expanded and shifted. For
`Unsqueeze(Range(past, past + seq, 1))` they are `past` and `past + seq - 1`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnx_reshape_rules._dims.arithmetic import maximum, minimum
from onnx_reshape_rules._dims.poly import Dim
from onnx_reshape_rules._model.graphs import constant_tensor
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.effects import PASSING, Effect
from onnx_reshape_rules._ops.roles import present
from onnx_reshape_rules._ops.slices import slice_bounds
from onnx_reshape_rules._ops.types import INDEX_TYPES

_MAX_DEPTH = 24


class Extremes(NamedTuple):
    """Both occur in the tensor, unless it is empty."""

    least: Dim
    most: Dim


def is_given(call: Call, index: int) -> bool:
    """Whether indices are a graph's input in some shape, whose range is no matter of sizes."""
    indices = call.node.inputs[index]
    while indices and (node := indices.producer()) and Call(node, call.scope).effect in PASSING:
        indices = node.inputs[0]
    return indices is not None and indices.is_graph_input()


def extremes(call: Call, index: int, column: int | None = None, depth: int = 0) -> Extremes | None:
    """Of one input, or of one index on its last axis. None where the data has a say."""
    value, fact = call.node.inputs[index], call.fact(index)
    if value is None or fact.dtype not in INDEX_TYPES or fact.dims is None or depth > _MAX_DEPTH:
        return None
    width = call.dims(index)[-1] if fact.dims and column is not None else 1
    if not isinstance(width, int) or not width:
        return None
    if elements := (call.elements(index) or ())[column or 0 :: width]:
        return _spanning(call, elements)
    if not value.is_graph_input() and (tensor := constant_tensor(value)) is not None:
        picked = tensor.numpy().reshape(-1, width)[:, column or 0]
        return Extremes(int(picked.min()), int(picked.max())) if picked.size else None
    node = value.producer()
    if node is None or node.domain or node.graph is not call.node.graph:
        return None
    try:
        return _of_result(Call(node, call.scope), None if width == 1 else column, depth + 1)
    except NotKnown:
        return None


def _spanning(call: Call, dims: Sequence[Dim]) -> Extremes:
    return Extremes(
        functools.reduce(functools.partial(minimum, call.solver), dims),
        functools.reduce(functools.partial(maximum, call.solver), dims),
    )


def _of_result(call: Call, column: int | None, depth: int) -> Extremes | None:
    op = call.node.op_type
    if column is not None:
        is_stacked = op == "Concat" and call.attr("axis") in (-1, len(call.dims()) - 1)
        if is_stacked and all(call.dims(index)[-1] == 1 for index in present(call)):
            return extremes(call, column, None, depth)
        return extremes(call, 0, column, depth) if op in ("Cast", "Identity") else None
    if call.effect in PASSING:
        return extremes(call, 0, None, depth)
    if op == "Range":
        start, step = call.scalar(0), call.scalar(2)
        last = start + step * (call.output_dims()[0] - 1)
        return (
            Extremes(start, last) if call.solver.lower(step) > 0 else _spanning(call, (start, last))
        )
    if op == "ConstantOfShape":
        return _spanning(call, [int(call.attr("value").numpy().item())])
    if call.effect is Effect.PICKS:
        if (whole := extremes(call, 0, None, depth)) and whole.least == whole.most:
            return whole
        return _of_sliced_count(call) if op == "Slice" else None
    if op in ("Add", "Mul", "Sub"):
        left, right = extremes(call, 0, None, depth), extremes(call, 1, None, depth)
        return _combined(call, left, right) if left and right else None
    return None


def _of_sliced_count(call: Call) -> Extremes | None:
    """`position_ids[:, past : past + seq]`, of a constant that counts up in steps of 1."""
    data = call.node.inputs[0]
    tensor = constant_tensor(data) if data and not data.is_graph_input() else None
    cuts = slice_bounds(call)
    if tensor is None or not tensor.size or len(cuts) != 1:
        return None
    (axis, start, _, step), counts = cuts[0], tensor.numpy().ravel()
    if step != 1 or call.solver.lower(start) < 0 or call.dims()[axis] != counts.size:
        return None
    first = start + int(counts[0])
    is_count = (np.diff(counts) == 1).all()
    return Extremes(first, first + call.output_dims()[axis] - 1) if is_count else None


def _combined(call: Call, left: Extremes, right: Extremes) -> Extremes | None:
    """The extremes meet if one operand is uniform, or the two vary along different axes."""
    pairs = zip(reversed(call.dims(0)), reversed(call.dims(1)))
    if left.least != left.most and right.least != right.most and any(1 not in p for p in pairs):
        return None
    if call.node.op_type == "Add":
        return Extremes(left.least + right.least, left.most + right.most)
    if call.node.op_type == "Sub":
        return Extremes(left.least - right.most, left.most - right.least)
    return _spanning(call, [one * other for one in left for other in right])
