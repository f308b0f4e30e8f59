"""How a Transpose crosses a Resize: only so that the resized axes end up behind the first two.

Kernels take few arrangements of the axes, and the one that all backends have is `[N,C,H,W]`.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.frames import Crossing, Frame, Slot
from onnx_reshape_rules._layouts.layout import Perm, permuted
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.roles import Role, Roles, aligned
from onnx_reshape_rules._ops.spatial import is_left_as_it_is, scales_of

RESIZES = ("Resize", "Upsample")


def resize_roles(call: Call) -> Roles | None:
    """It works along each axis that it may change."""
    try:
        resized = [axis for axis in range(len(call.dims())) if not is_left_as_it_is(call, axis)]
    except NotKnown:
        return None
    return Roles(aligned(call, (0,), resized))


def new_order(crossing: Crossing, lane_frame: Frame) -> Perm | None:
    """The old axis at each new one. None unless that is all that changes, and suits the kernels."""
    lanes, rank = crossing.roles.lanes, len(crossing.dims[Slot(False, 0)])
    placed = [piece.axis for group in lane_frame for piece in group]
    if len(lane_frame) != rank or len(set(placed)) != len(placed) or max(map(len, lane_frame)) > 1:
        return None
    units = (axis for axis in range(rank) if axis not in placed)
    order = tuple(group[0].axis if group else next(units) for group in lane_frame)
    return None if any(lanes[axis].role is Role.ALONG for axis in order[:2]) else order


def is_exact(call: Call, crossing: Crossing, order: Perm) -> bool:
    """Nearest copies. Linear has one formula for NHWC and NCHW, if both sides change."""
    mode = call.attr("mode", "nearest")
    if mode != "linear" or call.attr("antialias", 0) or call.fact(0).dtype != ir.DataType.FLOAT:
        return bool(mode == "nearest")
    old, new = crossing.dims.values()
    return order == (0, 3, 1, 2) and all(
        call.solver.nonzero(new[axis] - old[axis])
        or (not call.has(3) and crossing.roles.lanes[axis].role is Role.ALONG)
        for axis in (1, 2)
    )


def restated(
    site: Site, builder: Builder, call: Call, inputs: list[ir.Value | None], order: Perm
) -> Sequence[ir.Value]:
    """The Resize on an input whose axes are in another order."""
    node = call.node
    if axes := call.attr("axes", None):
        return builder.restated(node, inputs, axes=[order.index(a % len(order)) for a in axes])
    if scales := scales_of(call):
        index = 2 if node.op_type == "Resize" and call.opset >= 11 else 1
        inputs[index] = builder.constant([scales[a] for a in order], dtype=ir.DataType.FLOAT)
    elif not call.has(3):
        raise Declined("the scales are not known")
    elif is_constant(inputs[3], site.analysis.model) and (sizes := static(call.vector(3))):
        inputs[3] = builder.constant(permuted(sizes, order))
    else:
        inputs[3] = builder.node("Gather", inputs[3], builder.constant(order))
    return builder.restated(node, inputs)
