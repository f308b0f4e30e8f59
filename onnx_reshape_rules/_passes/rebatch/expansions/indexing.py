"""Gathers and scatters, which have no axis in front for the samples."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._ops.call import normalized
from onnx_reshape_rules._passes.rebatch.expansions.expansion import Expansion, Outputs


def gather(at: Expansion) -> Outputs:
    """Where each sample picks from its own data, the picked axis goes first for a GatherND."""
    if not (at.is_batched(0) and at.is_batched(1)) or at.opset < 11:
        return None
    dims, picks = at.call.dims(0), len(at.call.dims(1))
    axis = normalized(at.call.attr("axis", 0), len(dims))
    indices = at.input(1)
    if at.dtype(1) != ir.DataType.INT64:
        indices = at.node("Cast", indices, to=ir.DataType.INT64)
    indices = at.step("Unsqueeze", indices, [picks])
    if all(dim == 1 for dim in dims[:axis]):
        picked = at.node("GatherND", at.step("Squeeze", at.input(0), range(axis)), indices)
        return [at.step("Unsqueeze", picked, range(axis))]
    data = at.step("Transpose", at.input(0), [axis, *range(axis), *range(axis + 1, len(dims))])
    order = [
        *range(picks, picks + axis),
        *range(picks),
        *range(picks + axis, picks + len(dims) - 1),
    ]
    return [at.step("Transpose", at.node("GatherND", data, indices), order if picks else ())]


def slice_assignment(at: Expansion) -> Outputs:
    """Exporters write `x[:, 2:4] = y` as a ScatterND. Split and Concat need no indices."""
    shape, updates = at.shape(at.input(0)), at.shape(at.input(2))
    if not (shape and updates) or at.call.attr("reduction", "none") != "none":
        return None
    if (indices := at.contents.of(at.input(1))) is None:
        return None
    depth = indices.shape[-1]
    rows = indices.reshape(-1, depth)
    rows = np.where(rows < 0, rows + shape[:depth], rows)
    starts, sizes = rows[0], rows[-1] + 1 - rows[0]
    is_inside = (starts >= 0).all() and (sizes > 0).all() and (rows[-1] < shape[:depth]).all()
    if not is_inside or math.prod(sizes.tolist()) != len(rows):
        return None
    if not np.array_equal(rows - starts, np.indices(sizes).reshape(depth, -1).T):
        return None
    cuts = [axis for axis in range(depth) if sizes[axis] < shape[axis]]
    middle, around = at.input(0), []
    for axis in cuts:
        before, size = int(starts[axis]), int(sizes[axis])
        lengths = [n for n in (before, size, shape[axis] - before - size) if n]
        pieces, index = at.split(middle, axis, lengths), int(before > 0)
        middle = pieces[index]
        around.append((axis, pieces[:index], pieces[index + 1 :]))
    result = at.reshaped(at.input(2), (*sizes.tolist(), *shape[depth:]))
    for axis, front, back in reversed(around):
        result = at.node("Concat", *front, result, *back, axis=axis)
    return [result]
