"""The sizes that meet in a node, beyond those that the analysis learns to be equal."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from onnx_reshape_rules._dims.poly import Dim, product
from onnx_reshape_rules._ops import roles_of
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._ops.roles import Role

_Axis = tuple[int, int]
"""An input's position, and one of its axes."""
_RECURRENT = (((0, 2), (1, 2)), ((0, 1), (4, 0)), ((0, 1), (5, 1)), ((0, 1), (6, 1)))
_FITTED: dict[str, tuple[tuple[_Axis, _Axis], ...]] = {
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _RECURRENT),
    **dict.fromkeys(
        ("BatchNormalization", "ConvTranspose", "InstanceNormalization"), (((0, 1), (1, 0)),)
    ),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), (((0, -1), (1, -1)),)),
    "MatMulInteger": (((0, -1), (1, -2)),),
    "QLinearMatMul": (((0, -1), (3, -2)),),
}
_KERNEL_POSITIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}


def agreements(call: Call) -> Iterator[tuple[Dim, Dim]]:
    """Broadcasting would also take a 1, but a run at that size shows little."""

    def size(index: int, axis: int) -> Dim | None:
        dims = call.maybe_dims(index) if call.has(index) else None
        return dims[axis] if dims and -len(dims) <= axis < len(dims) else None

    node = call.node
    if node.op_type == "Reshape" and call.has(0):
        source, result = call.maybe_dims(), call.scope.facts[node.outputs[0]].dims
        if source is not None and result is not None:
            yield product(source), product(call.solver.resolve_all(result))
    elif node.op_type in _KERNEL_POSITIONS:
        channels, per_group = size(0, 1), size(_KERNEL_POSITIONS[node.op_type], 1)
        if channels is not None and per_group is not None:
            yield channels, per_group * (node.attributes.get_int("group") or 1)
    elif node.op_type in _FITTED:
        for one, other in _FITTED[node.op_type]:
            if (left := size(*one)) is not None and (right := size(*other)) is not None:
                yield left, right
    elif len(call.facts) > 1 and (roles := roles_of(call)):
        for lane in roles.lanes:
            if lane.role is Role.BATCH or all(axis is None for axis in lane.outputs):
                sizes = [size(i, axis) for i, axis in enumerate(lane.inputs) if axis is not None]
                yield from itertools.pairwise(s for s in sizes if s is not None and s != 1)
