"""Which ops a layout may cross, and when their results stay the same to the bit."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._dims.remembering import remembered
from onnx_reshape_rules._layouts.frames import Crossing, Frame, Slot, frame_dims, is_in_order
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import HAS_ROLES, OPS, roles_of
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.elementwise import broadcasting_roles
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.roles import Role, Roles, aligned, unchanged
from onnx_reshape_rules._runtimes.onnxruntime_zeros import signs_zeros_by_layout
from onnx_reshape_rules.rules._layouts import resizes
from onnx_reshape_rules.rules._layouts.links import Surroundings

_PRODUCTS = ("Gemm", "MatMul")
_NORMALISATIONS = ("LayerNormalization", "SimplifiedLayerNormalization", "ReduceMean", "Pow")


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


def is_skip_connection(around: Surroundings, node: ir.Node) -> bool:
    """onnxruntime finds attention and fuses its normalisation from such an Add, at rank 3."""
    return (
        node.op_type == "Add"
        and any(is_op(user, *_NORMALISATIONS) for user in node.successors())
        and all(len(around.dims(value) or ()) == 3 for value in node.inputs if value)
    )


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
        return rounds or _is_exact(around, node, crossing, lane_frame)
    call, order = around.call(node), resizes.new_order(crossing, lane_frame)
    if call is None or order is None or graphs.has_reference(node):
        return False
    dtype = call.fact(0).dtype
    may_round = rounds and dtype is not None and dtype.is_floating_point()
    return may_round or resizes.is_exact(call, crossing, order)


def takes_the_batch_axis(crossing: Crossing, lane_frame: Frame) -> bool:
    """Whether an op comes to work along axis 0, in place of a batch of 1. ncnn then crashes."""
    lanes = crossing.roles.lanes
    return (
        len(lane_frame) > 2
        and crossing.has_leading_one
        and any(lanes[piece.axis].role is Role.ALONG for piece in lane_frame[0])
    )


def _is_exact(around: Surroundings, node: ir.Node, crossing: Crossing, lane_frame: Frame) -> bool:
    """Whether onnxruntime does the same arithmetic for each element under a lane frame."""
    fact = around.site.analysis.current_fact
    data = node.inputs[0]
    dtype = fact(data).dtype if data else None
    op = call.op if (call := around.call(node)) else None
    if signs_zeros_by_layout(around.site.analysis, node, node.inputs):
        return is_in_order(lane_frame)
    if (op and op.any_order) or (dtype is not None and not dtype.is_floating_point()):
        return True
    if node.op_type == "Gemm" or not is_in_order(lane_frame):
        return False
    if node.op_type == "Pow":
        return _keeps_cubes(around, node, crossing, lane_frame)
    lanes = crossing.roles.lanes
    if node.op_type.startswith("Reduce"):  # the order of summing follows the runs of reduced axes
        new = (bool(group) and lanes[group[0].axis].role is Role.ALONG for group in lane_frame)
        return _runs(lane.role is Role.ALONG for lane in lanes) == _runs(new)
    return True


def _keeps_cubes(
    around: Surroundings, power: ir.Node, crossing: Crossing, lane_frame: Frame
) -> bool:
    """A cube is multiplied out if one exponent serves a last axis that is longer than 1."""
    exponent, base = power.inputs[1], Slot(False, 0)
    if exponent is None or not set(around.dims(exponent) or ()) <= {1}:
        return False
    exponents = around.site.analysis.current_fact(exponent).elements
    if exponents and isinstance(exponents[0], int | float) and exponents[0] != 3:
        return True
    shapes = crossing.dims[base], frame_dims(crossing.frames_under(lane_frame)[base])
    return all(dims and around.solver.lower(dims[-1]) > 1 for dims in shapes)


def _runs(flags: Iterable[bool]) -> list[bool]:
    return [flag for flag, _ in itertools.groupby(flags)]
