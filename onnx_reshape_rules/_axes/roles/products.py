"""Matrix products, and the ops whose first axis is the batch by definition."""

from __future__ import annotations

from onnx_reshape_rules._axes.roles.lanes import Describe, Roles, lane, present
from onnx_reshape_rules._shapes.call import Call, NotKnown


def matmul(call: Call) -> Roles:
    """Beside a lone matrix or vector on the right, the rows are one more leading axis."""
    left, right = len(call.dims(0)), len(call.dims(1))
    if not right or left < (2 if right > 2 else 1):
        raise NotKnown
    stacked = max(left, right, 2) - 2
    stack = tuple(
        lane(
            call,
            {i: a - stacked + r - 2 for i, r in enumerate((left, right)) if a >= stacked + 2 - r},
            a,
        )
        for a in range(stacked)
    )
    rows = (lane(call, {0: left - 2}, stacked),) if left > 1 else ()
    inner = lane(call, {0: left - 1, 1: max(right - 2, 0)}, None, along=True)
    columns = (lane(call, {1: right - 1}, stacked + len(rows), along=True),) if right > 1 else ()
    last = (*(rows if right > 2 else ()), inner, *columns)
    broadcasts = (0, 1) if right > 1 and left > 1 else ()
    return Roles((*stack, *rows, inner, *columns), (0, 1), broadcasts=broadcasts, last=last)


def gemm(call: Call) -> Roles:
    left, right = bool(call.attr("transA", 0)), bool(call.attr("transB", 0))
    bias = len(call.dims(2)) if call.has(2) else 0
    lanes = (
        lane(call, {0: int(left), 2: 0 if bias == 2 else None}, 0),
        lane(call, {0: 1 - left, 1: int(right)}, None, along=True),
        lane(call, {1: 1 - right, 2: bias - 1 if bias else None}, 1, along=True),
    )
    return Roles(lanes, present(call), broadcasts=present(call, (2,)), any_rank=False)


def images(call: Call) -> Roles:
    """Weights count as parameters. MaxPool's indices, and training statistics, span the batch."""
    if any(value.name for value in call.node.outputs[1:]) or call.attr("training_mode", 0):
        raise NotKnown
    lanes = tuple(lane(call, {0: axis}, axis, along=axis > 0) for axis in range(len(call.dims())))
    return Roles(lanes, any_rank=False)


_IMAGES = """AveragePool BatchNormalization Conv ConvInteger ConvTranspose DepthToSpace
    GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization LRN
    LpPool MaxPool QLinearConv SpaceToDepth"""

TABLE: dict[str, Describe] = {
    **dict.fromkeys(_IMAGES.split(), images),
    "Gemm": gemm,
    "MatMul": matmul,
}
