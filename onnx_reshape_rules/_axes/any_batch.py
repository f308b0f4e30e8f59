"""A run of steps, replayed as if its static dim 0 were any positive size."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from onnx_reshape_rules._axes.layout import permuted
from onnx_reshape_rules._axes.steps import Step
from onnx_reshape_rules._shapes.call import NotKnown
from onnx_reshape_rules._shapes.ops.views import flattened, squeezed, unsqueezed
from onnx_reshape_rules._shapes.poly import Dim, Dims, product
from onnx_reshape_rules._shapes.reshape import reshaped_dims
from onnx_reshape_rules._shapes.solver import Impossible, Solver


def steps_at_any_batch(solver: Solver, steps: Sequence[Step]) -> tuple[Solver, list[Step]]:
    """The real size is one of those, so nodes that fit these dims fit the real ones.

    Where the steps themselves fix the size, they are returned as they are.
    """
    source, real = steps[0].source, (solver, list(steps))
    if not source or not isinstance(source[0], int) or source[0] == 0:
        return real
    supposed = solver.fork()
    shapes: list[Dims] = [(supposed.input("batch", low=1), *source[1:])]
    try:
        for step in steps:
            shapes.append(_through(supposed, step, shapes[-1]))
    except (Impossible, NotKnown):
        return real
    shapes = [supposed.resolve_all(dims) for dims in shapes]
    if len({product(dims) for dims in shapes}) > 1:
        return real
    ends = zip(steps, shapes, shapes[1:])
    return supposed, [dataclasses.replace(step, source=a, result=b) for step, a, b in ends]


def _through(solver: Solver, step: Step, dims: Dims) -> Dims:
    op_type, entries = step.op_type, step.entries
    if op_type == "Identity":
        return dims
    if not entries:
        raise NotKnown
    if op_type == "Reshape":
        return reshaped_dims(solver, dims, entries, step.allowzero, _give_up)
    if op_type == "Flatten":
        return flattened(dims, entries[0])
    if op_type == "Transpose":
        return permuted(dims, entries)
    return squeezed(solver, dims, entries) if op_type == "Squeeze" else unsqueezed(dims, entries)


def _give_up(axis: int) -> Dim:
    raise NotKnown
