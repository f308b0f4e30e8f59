"""Writing a change of shape that is right at every size, on empty tensors too."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnx_reshape_rules._dims.operations import RELU
from onnx_reshape_rules._dims.poly import Dim, Dims
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._emit.dims import DimWriter
from onnx_reshape_rules._layouts.plans import equivalents
from onnx_reshape_rules._layouts.steps import Step


def needs_allowzero(solver: Solver, source: Dims, result: Dims) -> bool:
    """Whether a target that names each dim can hold a 0 that would copy another size."""
    # Without allowzero, onnxruntime's optimiser would write a -1 beside a constant 0.
    return 0 in result or not all(
        solver.nonzero(dim) or (axis < len(source) and solver.zero_implies(dim, source[axis]))
        for axis, dim in enumerate(result)
    )


def write_step(dims: DimWriter, data: ir.Value, step: Step) -> ir.Value:
    """The node for a step. A Reshape without entries gets a target that names each dim."""
    if step.entries is not None:
        return dims.builder.steps(data, [step])
    assert step.result is not None
    allowzero = 1 if step.allowzero else None
    return dims.builder.node("Reshape", data, dims.vector(step.result), allowzero=allowzero)


def reshape(
    dims: DimWriter,
    data: ir.Value,
    source: Dims,
    result: Dims,
    is_nonzero: Callable[[Dim], bool] | None = None,
) -> ir.Value:
    """`data`, whose shape is `source`, in the shape `result`. The target is constant if it can be.

    `is_nonzero` is for a caller whose solver assumes that too few dims can be 0.
    Raises `Declined` if a dim that has to be computed does not follow from the writer's sources.
    """
    builder, solver = dims.builder, dims.solver
    is_nonzero = is_nonzero or solver.nonzero
    may_be_zero = [axis for axis, dim in enumerate(result) if not is_nonzero(dim)]
    for steps in equivalents(solver, source, result, prefer="Reshape"):
        if len(steps) <= 1 and all(_suits(step, may_be_zero) for step in steps):
            return builder.steps(data, steps)
    if builder.opset >= 14 or not may_be_zero:
        return write_step(dims, data, Step("Reshape", None, source, result, bool(may_be_zero)))
    if len(may_be_zero) == 1:
        target = tuple(-1 if axis in may_be_zero else dim for axis, dim in enumerate(result))
        return builder.node("Reshape", data, dims.vector(target))
    if any(source[axis : axis + 1] != (result[axis],) for axis in may_be_zero):
        # Each 0 must find a 0 to copy. So a last axis takes up the emptiness, while the others
        # are at least 1, and Expand then takes those down to their sizes.
        filled = tuple(_at_least_one(solver, dim) for dim in result)
        data = builder.node("Reshape", data, dims.vector((*filled, -1)))
        if builder.opset >= 8:
            data = builder.node("Expand", data, dims.vector((*result, 1)))
        else:
            repeats = (dim - full + 1 for dim, full in zip(result, filled))
            data = builder.node("Tile", data, dims.vector((*repeats, 1)))
    return builder.node("Reshape", data, dims.vector(result))


def _suits(step: Step, may_be_zero: Sequence[int]) -> bool:
    """A -1 is undetermined beside a dim of 0. And before opset 9, Flatten takes only floats."""
    entries = step.entries or ()
    if step.op_type == "Reshape":
        return -1 not in entries or all(entries[axis] for axis in may_be_zero)
    return step.op_type != "Flatten"


def _at_least_one(solver: Solver, dim: Dim) -> Dim:
    return max(dim, 1) if isinstance(dim, int) else solver.unknown(RELU, dim - 1, low=0) + 1
