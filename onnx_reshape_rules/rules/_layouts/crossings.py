"""Which ops a layout may cross, and when their results stay the same to the bit."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._dims.remembering import remembered
from onnx_reshape_rules._layouts.frames import Crossing, Frame, Slot
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import HAS_ROLES, OPS, roles_of
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.elementwise import broadcasting_roles
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.roles import Role, Roles, aligned, unchanged
from onnx_reshape_rules._runtimes.onnxruntime_bits import keeps_bits
from onnx_reshape_rules.rules._layouts import resizes
from onnx_reshape_rules.rules._layouts.links import Surroundings

_PRODUCTS = ("Gemm", "MatMul")


def may_cross(node: ir.Node, *, products: bool) -> bool:
    """A first test, on the graph alone."""
    op = graphs.qualified_op(node)
    may_have_roles = op in HAS_ROLES or (bool(node.domain) and op not in OPS)  # the user's may
    return may_have_roles and (products or op not in _PRODUCTS) and not graphs.is_hub(node)


def is_broadcast(node: ir.Node, dims: Dims | None, fact: Callable[[ir.Value], Fact]) -> bool:
    """Whether an elementwise op stretches an operand of these dims."""
    op = OPS.get(node.op_type)
    if dims is None or op is None or op.roles is not broadcasting_roles:
        return False
    result = fact(node.outputs[0]).dims
    return result is not None and len(dims) - dims.count(1) < len(result) - result.count(1)


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and node.op_type in op_types


def crossing_of(around: Surroundings, node: ir.Node) -> Crossing | None:
    return around.read(_crossing, node)


def _crossing(around: Surroundings, node: ir.Node) -> Crossing | None:
    call = around.call(node)
    roles = roles_of(call) if call else None
    if call is None or roles is None:
        return None
    if node.op_type == "Gemm":
        roles = _as_matmul(call, roles)
    if node.op_type == "Gather" and len(call.dims(1)) == 1:
        roles = _as_slice(call, roles)
    if node.op_type in resizes.RESIZES and not node.domain:
        roles = resizes.resize_roles(call) or roles
    # onnxruntime leaves a product over an empty axis unwritten on some of its paths.
    if node.op_type in _PRODUCTS and not around.solver.nonzero(call.dims()[-1]):
        return None
    if not roles.any_rank:
        return None
    inputs = tuple([call.maybe_dims(index) for index in roles.data])
    outputs = tuple([(i, around.dims(value)) for i, value in enumerate(node.outputs) if value.name])
    if roles.restate is not unchanged:
        roles = roles._replace(restate=unchanged)
    return _shared_crossing(roles, inputs, outputs, node.op_type == "Expand")


@remembered
def _shared_crossing(
    roles: Roles,
    inputs: tuple[Dims | None, ...],
    outputs: tuple[tuple[int, Dims | None], ...],
    stretches: bool,
) -> Crossing | None:
    """One for all nodes that are alike, so that each lane frame is worked out once."""
    tensors = [(Slot(False, index), dims) for index, dims in zip(roles.data, inputs)]
    tensors += [(Slot(True, index), dims) for index, dims in outputs]
    known = {slot: dims for slot, dims in tensors if dims is not None}
    return Crossing(roles, known, stretches=stretches) if len(known) == len(tensors) else None


def _as_matmul(call: Call, gemm: Roles) -> Roles:
    """The roles of a Gemm that is a plain MatMul and Add, and so can take any rank."""
    node = call.node
    try:
        is_plain = not call.attr("transA", 0) and call.attr("alpha", 1) == call.attr("beta", 1) == 1
        is_plain &= len(call.dims(1)) == 2 and (not call.has(2) or call.dims(2)[:-1] in ((), (1,)))
        call.attr("transB", 0)
    except NotKnown:
        return gemm
    # A quantised Gemm is one unit with the nodes around it.
    is_quantised = any(is_op(earlier, "DequantizeLinear") for earlier in node.predecessors())
    if not is_plain or is_quantised:
        return gemm
    return gemm._replace(data=(0,), broadcasts=(), any_rank=True, last=gemm.lanes[1:])


def _as_slice(call: Call, gather: Roles) -> Roles:
    """A vector of indices only resizes one axis, wherever that axis goes."""
    along = [lane.inputs[0] for lane in gather.lanes if lane.role is Role.ALONG]
    return Roles(aligned(call, (0,), {axis or 0 for axis in along}))


def turns_inward(node: ir.Node, crossing: Crossing, lane_frame: Frame) -> int:
    """1 for a Softmax that leaves the last axis, and -1 for one that gets there."""
    if node.op_type not in ("Softmax", "LogSoftmax", "Hardmax"):
        return 0
    along = [lane.role is Role.ALONG for lane in crossing.roles.lanes]
    return along[-1] - any(along[piece.axis] for piece in lane_frame[-1])


def can_take(
    around: Surroundings, node: ir.Node, crossing: Crossing, lane_frame: Frame, *, rounds: bool
) -> bool:
    """Whether an op gives the same results under a lane frame.

    With `rounds`, the last bits of a float may change.
    """
    if node.op_type not in resizes.RESIZES or node.domain:
        return rounds or keeps_bits(around.site.analysis, node, crossing, lane_frame)
    call, order = around.call(node), resizes.new_order(crossing, lane_frame)
    if call is None or order is None or graphs.has_reference(node):
        return False
    dtype = call.fact(0).dtype
    may_round = rounds and dtype is not None and dtype.is_floating_point()
    return may_round or resizes.is_exact(call, crossing, order)
