"""Where the bits of onnxruntime's floats depend on the layout of a tensor. Seen in 1.23 and 1.32.

A vectorised loop may round otherwise in its tail, and a reduction sums in the order of memory.

Max and Min choose between 0 and -0 by the element's place in memory, and by how they broadcast.
So does Relu in float16. Where turns a -0 into 0: in its first branch, or in its second if that and
the condition are both broadcast along the last axis. A later division makes that +inf or -inf.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.constants import stored_tensor
from onnx_reshape_rules._layouts.frames import Crossing, Frame, Slot, frame_dims, is_in_order
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._ops.roles import Role


def keeps_bits(analysis: Analysis, node: ir.Node, crossing: Crossing, lane_frame: Frame) -> bool:
    """Whether onnxruntime does the same arithmetic for each element under a lane frame."""
    if signs_zeros_by_layout(analysis, node, node.inputs):
        return is_in_order(lane_frame) and len(set(crossing.dims.values())) == 1  # no broadcast
    if (call := analysis.call(node)) is None:
        return False
    dtype = call.fact().dtype if call.has(0) else None
    if (call.op and call.op.any_order) or (dtype is not None and not dtype.is_floating_point()):
        return True
    if node.op_type == "Gemm" or not is_in_order(lane_frame):
        return False
    if node.op_type == "Pow":
        return _keeps_cubes(call, crossing, lane_frame)
    lanes = crossing.roles.lanes
    if node.op_type.startswith("Reduce"):  # the order of summing follows the runs of reduced axes
        new = (bool(group) and lanes[group[0].axis].role is Role.ALONG for group in lane_frame)
        return _runs(lane.role is Role.ALONG for lane in lanes) == _runs(new)
    return True


def _keeps_cubes(power: Call, crossing: Crossing, lane_frame: Frame) -> bool:
    """A cube is multiplied out if one exponent serves a last axis that is longer than 1."""
    if not set(power.maybe_dims(1) or ()) <= {1}:
        return False
    exponents, base = power.fact(1).elements, Slot(False, 0)
    if exponents and isinstance(exponents[0], int | float) and exponents[0] != 3:
        return True
    shapes = crossing.dims[base], frame_dims(crossing.frames_under(lane_frame)[base])
    return all(dims and power.solver.lower(dims[-1]) > 1 for dims in shapes)


def _runs(flags: Iterable[bool]) -> list[bool]:
    return [flag for flag, _ in itertools.groupby(flags)]


def signs_zeros_by_layout(
    analysis: Analysis, node: ir.Node, inputs: Sequence[ir.Value | None]
) -> bool:
    """Whether a node, on these inputs, needs its order of elements and its way to broadcast."""
    if node.op_type not in ("Max", "Min", "Relu", "Where"):
        return False
    result = analysis.current_fact(node.outputs[0])
    if result.dtype is not None and not result.dtype.is_floating_point():
        return False
    if node.op_type == "Relu":
        return result.dtype in (None, ir.DataType.FLOAT16)
    zeros = [_zeros(analysis, value) for value in inputs]
    if node.op_type != "Where":
        return sum(map(bool, zeros)) > 1
    shapes = [analysis.current_fact(value).dims or () for value in inputs[::2] if value]
    return "-0" in zeros[1] | zeros[2] and not all(
        dim == 1 or any(dims[::-1][axis : axis + 1] == (dim,) for dims in shapes)
        for axis, dim in enumerate((result.dims or (None,))[::-1])
    )


def _zeros(analysis: Analysis, value: ir.Value | None) -> set[str]:
    """Which of the two zeros a tensor may hold."""
    tensor = stored_tensor(value, analysis.model) if value else None
    if tensor is None:
        return {"0", "-0"}
    array = tensor.numpy()
    return {"-0" if sign else "0" for sign in set(np.signbit(array[array == 0]).tolist())}
