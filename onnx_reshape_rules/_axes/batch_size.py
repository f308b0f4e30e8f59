"""Keeping a static batch size out of new nodes, because users make it dynamic later."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from onnx_reshape_rules._axes.steps import Step
from onnx_reshape_rules._shapes.call import NotKnown
from onnx_reshape_rules._shapes.ops.views import flattened, squeezed, unsqueezed
from onnx_reshape_rules._shapes.poly import Dim, Dims
from onnx_reshape_rules._shapes.reshape import reshaped_dims
from onnx_reshape_rules._shapes.solver import Impossible, Solver
from onnx_reshape_rules._shapes.view import View


def bakes_batch(plan: Sequence[Step], batch_axes: Collection[int]) -> bool:
    """Whether a plan fixes the size of any of these axes of its result."""
    for step in reversed(plan):
        entries = step.entries or ()
        if not batch_axes or step.op_type == "Flatten":
            return False
        if step.op_type == "Reshape":
            return any(entry > 0 for axis, entry in enumerate(entries) if axis in batch_axes)
        if step.op_type == "Squeeze":
            if 0 in entries and step.result and step.result[0] != 1 and 0 in batch_axes:
                return True  # the batch of 1 was to merge with the dim that now leads
            kept = [axis for axis in range(len(step.source or ())) if axis not in entries]
            batch_axes = [old for new, old in enumerate(kept) if new in batch_axes]
        else:
            kept = [axis for axis in range(len(step.result or ())) if axis not in entries]
            batch_axes = [old for old, new in enumerate(kept) if new in batch_axes]
    return False


def without_batch_size(
    solver: Solver, chain: Sequence[View]
) -> tuple[Solver, Dims | None, Dims | None]:
    """The chain's input and output dims if its dim 0 were any positive size.

    The real size is one of those, so a target that fits these dims fits the real ones. Where the
    chain itself fixes the size, the real dims are returned.
    """
    source, real = chain[0].source, (solver, chain[0].source, chain[-1].result)
    if not source or not isinstance(source[0], int) or source[0] == 0:
        return real
    supposed = solver.fork()
    dims = source = (supposed.input("batch", chain[0].node, low=1), *source[1:])
    try:
        for view in chain:
            dims = _through(supposed, view, dims)
    except (Impossible, NotKnown):
        return real
    return supposed, supposed.resolve_all(source), supposed.resolve_all(dims)


def _through(solver: Solver, view: View, dims: Dims) -> Dims:
    op_type, entries = view.node.op_type, view.constant_entries
    if op_type == "Identity":
        return dims
    if entries is None:
        raise NotKnown
    if op_type == "Reshape":
        return reshaped_dims(solver, dims, entries, view.allowzero, _give_up)
    if op_type == "Flatten":
        return flattened(dims, entries[0])
    return squeezed(solver, dims, entries) if op_type == "Squeeze" else unsqueezed(dims, entries)


def _give_up(axis: int) -> Dim:
    raise NotKnown
