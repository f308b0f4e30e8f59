"""Spelling an output shape as a constant Reshape target."""

from __future__ import annotations

from collections.abc import Collection

from onnx_reshape_rules._dims.naming import dim_text
from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._layouts.steps import Declined, Step


def encode_target(
    solver: Solver,
    source: Dims | None,
    result: Dims | None,
    *,
    copies: bool = True,
    prefer_copy: bool = False,
    nonzero_axes: Collection[int] = (),
    free_axes: Collection[int] = (),
) -> Step:
    """A Reshape without `allowzero` that turns `source` into `result` at every size.

    A positive size is written out, except on `free_axes`. Any other dim is a copy (0) or the one
    inferred dim (-1).
    """
    if result is None:
        raise Declined("the output's rank is unknown")
    entries = [dim if isinstance(dim, int) and dim > 0 else 0 for dim in result]
    entries = [0 if axis in free_axes else entry for axis, entry in enumerate(entries)]
    open_axes = [axis for axis, entry in enumerate(entries) if not entry]
    copied = []
    if copies and source is not None and (prefer_copy or len(open_axes) > 1):
        copied = [axis for axis in open_axes if axis < len(source) and source[axis] == result[axis]]
    inferred = [axis for axis in open_axes if axis not in copied]
    if len(inferred) > 1:
        names = " and ".join(dim_text(solver, result[axis]) for axis in inferred)
        how = "cannot be copied from the same index" if copies else "cannot be written out"
        raise Declined(f"{names} {how}, and a target holds only one -1")
    if inferred:
        for axis in copied:
            if axis not in nonzero_axes and not solver.nonzero(result[axis]):
                raise Declined(
                    f"{dim_text(solver, result[inferred[0]])} would have to be -1, which is "
                    f"undetermined when {dim_text(solver, result[axis])} is 0"
                )
        entries[inferred[0]] = -1
    return Step("Reshape", tuple(entries), source, result)
