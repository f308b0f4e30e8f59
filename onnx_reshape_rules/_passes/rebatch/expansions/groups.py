"""Ops that join or cut whole batches, as `cat([left, right])` and its `chunk(2)` do."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._layouts.factors import Place
from onnx_reshape_rules._ops.slices import slice_bounds, slice_indices
from onnx_reshape_rules._passes.rebatch.expansions.expansion import Expansion, Outputs

OPS = ("Concat", "Slice", "Split", "Tile")


def by_whole_batches(at: Expansion, index: int, place: Place) -> Outputs:
    """The op along a new axis that counts batches. Input `index` has the samples at `place`."""
    node, axis = at.call.node, place.axis
    sources = node.inputs if node.op_type == "Concat" else node.inputs[:1]
    shapes = [shape for value in (*sources, *node.outputs) if (shape := at.shape(value))]
    if len(shapes) < len(sources) + len(node.outputs) or not isinstance(place.outer, int):
        return None
    unit = shapes[index][axis] // place.outer
    if any(shape[axis] % unit for shape in shapes):
        return None
    inputs = [
        at.reshaped(at.input(i), (*shape[:axis], shape[axis] // unit, unit, *shape[axis + 1 :]))
        for i, shape in enumerate(shapes[: len(sources)])
    ]
    results = shapes[len(sources) :]
    if node.op_type == "Concat":
        outputs: Outputs = [at.node("Concat", *inputs, axis=axis)]
    elif node.op_type == "Split":
        outputs = at.split(inputs[0], axis, [shape[axis] // unit for shape in results])
    elif node.op_type == "Tile":
        counts = list(at.call.ints(1))
        counts.insert(axis + 1, 1)
        outputs = [at.node("Tile", inputs[0], at.constant(counts))]
    else:
        outputs = _sliced(at, inputs[0], shapes[0], axis, unit)
    return outputs and [at.reshaped(value, shape) for value, shape in zip(outputs, results)]


def _sliced(at: Expansion, data: ir.Value, shape: Sequence[int], axis: int, unit: int) -> Outputs:
    cuts = []
    for along, *bounds in slice_bounds(at.call):
        if (numbers := static(tuple(bounds))) is None:
            return None
        if along == axis:
            taken = slice_indices(shape[axis], *numbers)
            if taken.step != 1 or taken.start % unit:
                return None
            numbers = (taken.start // unit, taken.stop // unit, 1)
        cuts.append((*numbers[:2], along + (along > axis), numbers[2]))
    starts, ends, axes, steps = map(list, zip(*cuts))
    if at.opset < 10:
        return [at.node("Slice", data, starts=starts, ends=ends, axes=axes)]
    return [at.node("Slice", data, *map(at.constant, (starts, ends, axes, steps)))]
