"""Ops that change a tensor's shape and keep its elements in order."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_reshape_rules._dims.poly import Dims, product
from onnx_reshape_rules._dims.reshape import reshaped_dims
from onnx_reshape_rules._dims.solver import Impossible, Solver
from onnx_reshape_rules._ops.call import Call, NotKnown, Transfer, normalized
from onnx_reshape_rules._ops.facts import Fact


def allowzero_of(call: Call) -> bool | None:
    try:
        return call.flag("allowzero", 0)
    except NotKnown:
        return None


def reshape(call: Call) -> Fact:
    entries = call.vector(1)
    dims = reshaped_dims(call.solver, call.maybe_dims(), entries, allowzero_of(call), call.fresh)
    return call.fact().with_dims(dims)


def flatten(call: Call) -> Fact:
    dims, axis = call.maybe_dims(), call.attr("axis", 1)
    if dims is None:
        return Fact((1 if axis == 0 else call.fresh(0), call.fresh(1)))
    return call.fact().with_dims(flattened(dims, axis))


def flattened(dims: Dims, axis: int) -> Dims:
    if not -len(dims) <= axis <= len(dims):
        raise Impossible(f"axis {axis} is out of range for rank {len(dims)}")
    return product(dims[:axis]), product(dims[axis:])


def squeeze(call: Call) -> Fact:
    return call.fact().with_dims(squeezed(call.solver, call.dims(), call.axes()))


def squeezed(solver: Solver, dims: Dims, axes: Sequence[int] | None) -> Dims:
    if axes:
        dropped = {normalized(axis, len(dims)) for axis in axes}
        for axis in dropped:
            solver.require_equal(dims[axis], 1)
    else:
        dropped = {axis for axis, dim in enumerate(dims) if not solver.nonzero(dim - 1)}
        # Runtimes disagree on whether an empty list of axes means all or none.
        if any(dims[axis] != 1 or axes is not None for axis in dropped):
            raise NotKnown
    return tuple(dim for axis, dim in enumerate(dims) if axis not in dropped)


def unsqueeze(call: Call) -> Fact:
    axes = call.axes()
    if axes is None:
        raise NotKnown
    return call.fact().with_dims(unsqueezed(call.dims(), axes))


def unsqueezed(dims: Dims, axes: Sequence[int]) -> Dims:
    added = {normalized(axis, len(dims) + len(axes)) for axis in axes}
    if len(added) != len(axes):
        raise Impossible("an axis is repeated")
    result = list(dims)
    for axis in sorted(added):
        result.insert(axis, 1)
    return tuple(result)


TRANSFERS: dict[str, Transfer] = {
    "Flatten": flatten,
    "Identity": Call.fact,
    "Reshape": reshape,
    "Squeeze": squeeze,
    "Unsqueeze": unsqueeze,
}
