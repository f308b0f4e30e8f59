"""Indices that the samples compute, beside a constant that leads each to its own rows.

That is `x[arange(batch), i]`, or `flat[i + arange(batch) * length]`. The constant is taken out, so
the new node is right only for one sample at a time, which is how it is lifted.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.view import VIEW_OPS
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import ops_that
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.effects import COPYING
from onnx_reshape_rules._ops.types import INDEX_TYPES
from onnx_reshape_rules._passes.rebatch.expansions.expansion import (
    Contents,
    Expansion,
    Outputs,
    replace_nodes,
)

_COPYING = ops_that(*COPYING)


def count_within_samples(analysis: Analysis, batched: set[ir.Value], count: int) -> set[ir.Node]:
    """Returns the new nodes. All their tensors must have the samples outermost."""
    contents, planned = Contents(analysis), []
    for node in graphs.all_nodes(analysis.model):
        is_indexing = graphs.qualified_op(node) in ("GatherND", "ScatterND")
        if is_indexing and node.outputs[0] in batched and (call := analysis.call(node)):
            at = Expansion(call, batched, contents)
            with contextlib.suppress(NotKnown):
                if outputs := _within_samples(at, count):
                    planned.append((at, outputs))
    return set(replace_nodes(analysis.model, planned))


def _within_samples(at: Expansion, count: int) -> Outputs:
    call, indices = at.call, at.input(1)
    sizes = static((call.dims(0)[0], call.dims(1)[0]))
    if sizes is None or any(size % count for size in sizes) or not call.dims(1)[1:]:
        return None
    if call.attr("batch_dims", 0) or at.contents.of(indices) is not None:
        return None
    rows = sizes[0] // count
    own = _beside_numbers(at, count, rows)
    if own and own[1:] and sizes == (count, count) and _takes_batch_dims(call):
        rest = at.node("Concat", *own[1:], axis=len(call.dims(1)) - 1) if own[2:] else own[1]
        return at.restated(call.node, [at.input(0), rest], batch_dims=1)
    if count == 1:
        return None
    new = at.node("Concat", *own, axis=-1) if own else _less_offsets(at, count, rows)
    return at.restated(call.node, [at.input(0), new, *call.node.inputs[2:]]) if new else None


def _takes_batch_dims(call: Call) -> bool:
    return call.node.op_type == "GatherND" and call.opset >= 12


def _beside_numbers(at: Expansion, count: int, rows: int) -> list[ir.Value | None] | None:
    """The pieces of the coordinates, with the first counted within each sample."""
    joining, rank = _source(at, at.input(1), ("Concat",)), len(at.call.dims(1))
    if not joining or normalized(joining.attr("axis"), rank) != rank - 1:
        return None
    first, *others = joining.node.inputs
    if first is None or joining.dims(0)[-1] != 1:
        return None
    if (array := at.contents.of(first)) is not None:
        own = _from_own_start(array, count, rows, 0)
        if own is None:
            return None
        first = at.constant(own, own.shape)
    elif rows == 1 and _numbers_the_samples(at, first, count):
        zero = ir.tensor(np.zeros(1, np.int64))
        first = at.node("ConstantOfShape", at.node("Shape", first), value=zero)
    else:
        return None
    return [first, *others]


def _numbers_the_samples(at: Expansion, value: ir.Value, count: int) -> bool:
    """Whether each element is its own position on axis 0, whatever the other dims are."""
    while (array := at.contents.of(value)) is None:
        call = _source(at, value, (*VIEW_OPS, "Expand"))
        if not call or call.dims()[:1] != (count,):
            return False
        rank = len(at.contents.analysis.fact(value).dims or ())
        if call.node.op_type == "Expand" and len(call.dims()) != rank:
            return False
        value = _input(call, 0)
    return _from_own_start(array, count, 1, 0) is not None


def _less_offsets(at: Expansion, count: int, rows: int) -> ir.Value | None:
    shape, adding = at.shape(at.input(1)), _source(at, _unviewed(at, at.input(1)), ("Add",))
    if not shape or shape[-1] != 1 or not adding:
        return None
    total = at.shape(adding.node.outputs[0])
    for picks, offsets in itertools.permutations((_input(adding, 0), _input(adding, 1))):
        array, largest = at.contents.of(offsets), _largest(at, picks)
        if total and array is not None and largest is not None:
            own = _from_own_start(np.broadcast_to(array, total), count, rows, largest)
            if own is not None:
                is_all = not own.any() and at.shape(picks) == total
                if adding.fact().dtype != ir.DataType.INT64:
                    picks = at.node("Cast", picks, to=ir.DataType.INT64)
                if not is_all:
                    picks = at.node("Add", picks, at.constant(own, total))
                return at.reshaped(picks, shape)
    return None


def _from_own_start(array: np.ndarray, count: int, rows: int, added: int) -> np.ndarray | None:
    """Rows counted within each sample, if none leaves its sample even with `added` more."""
    own = array.reshape(count, -1).astype(np.int64) - np.arange(count)[:, None] * rows
    return own.reshape(array.shape) if ((own >= 0) & (own + added < rows)).all() else None


def _largest(at: Expansion, value: ir.Value) -> int | None:
    """A bound on positions that an op found. None of them is negative."""
    while moving := _source(at, value := _unviewed(at, value), _COPYING):
        value = _input(moving, 0)
    call = _source(at, value, ("ArgMax", "ArgMin", "TopK"))
    if not call or value is not call.node.outputs[-1]:
        return None
    size = call.dims()[call.attr("axis", -1 if call.node.op_type == "TopK" else 0)]
    return size - 1 if isinstance(size, int) and size < 2**31 else None


def _unviewed(at: Expansion, value: ir.Value) -> ir.Value:
    while call := _source(at, value, (*VIEW_OPS, "Cast")):
        if call.fact().dtype not in INDEX_TYPES:
            break
        value = _input(call, 0)
    return value


def _source(at: Expansion, value: ir.Value, op_types: Collection[str]) -> Call | None:
    node = value.producer()
    is_wanted = node is not None and graphs.qualified_op(node) in op_types
    return at.contents.analysis.call(node) if node and is_wanted else None


def _input(call: Call, index: int) -> ir.Value:
    value = call.node.inputs[index]
    assert value is not None
    return value
