"""Nodes besides Reshapes that were made for one value of a size."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.poly import Dim, Poly, static
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import roles_of
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._ops.roles import Lane, Roles
from onnx_reshape_rules._ops.slices import slice_bounds
from onnx_reshape_rules._passes.repair.baked_sizes import BakedSizes

_INDEXING = ("Gather", "GatherND", "ScatterND")


def other_holders(analysis: Analysis, sizes: BakedSizes) -> Iterator[tuple[ir.Node, Dim]]:
    """Each with the dim for which it has a constant."""
    for node in graphs.all_nodes(analysis.model):
        if (call := analysis.call(node)) and (roles := roles_of(call)):
            for lane in roles.lanes:
                dims = {i: call.dims(i)[a] for i, a in enumerate(lane.inputs) if a is not None}
                for dim in (dim for dim in dims.values() if isinstance(dim, Poly)):
                    size = sizes.fixed(dim)
                    if isinstance(size, int) and _holds(call, roles, lane, dims, size):
                        yield node, dim


def _holds(call: Call, roles: Roles, lane: Lane, dims: dict[int, Dim], size: int) -> bool:
    op = call.node.op_type
    if op == "Slice":
        return (lane.inputs[0], 0, size, 1) in slice_bounds(call)
    if op in _INDEXING and list(dims) == [0] and (op == "ScatterND" or lane.outputs[0] is None):
        # One position, such as the first token's, is as good at any length. A list is not.
        picks = static(call.dims(1)[: None if op == "Gather" else -1])
        is_picked = op != "ScatterND" or lane in roles.first
        return is_picked and picks is not None and max(picks, default=1) > 1
    fixed = (index for index, dim in dims.items() if dim == size)
    return op != "Concat" and any(size > 1 or index not in roles.broadcasts for index in fixed)
