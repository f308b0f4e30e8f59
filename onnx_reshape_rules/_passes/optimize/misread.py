"""The nodes that one of onnxscript's rules, of those that we keep, gets wrong."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._model.graphs import has_reference
from onnx_reshape_rules._model.kernels import is_understood

_CLAMPS = ("Clip", "Max", "Min", "Relu")
_FILLERS = {*range(ir.DataType.FLOAT, ir.DataType.UINT64 + 1)} - {ir.DataType.STRING}
"""The types that ConstantOfShape has at every opset."""


def is_misread_by_rules(node: ir.Node, opset: int) -> bool:
    if node.domain or has_reference(node):
        return True
    if not all(is_understood(n.op_type, opset) for n in (node, *node.predecessors())):
        return True
    if node.op_type in ("Add", "Sub", "Mul", "Div"):
        # The rules against `x + 0` and `x * 1` match with a tolerance, and so drop `x + 1e-9`.
        tensors = [value.const_value for value in node.inputs if value is not None]
        scalars = [t.numpy().item() for t in tensors if t is not None and t.size == 1]
        return any(scalar not in (0, 1) for scalar in scalars)
    if any(map(has_reference, node.predecessors())):
        return True
    makers = {maker.op_type for maker in node.predecessors()}
    match node.op_type:
        case "ScatterND":
            return node.attributes.get_string("reduction", "none") != "none"
        case op_type if op_type in _CLAMPS:
            return _is_misfused_clamp(node, opset)
        case "BatchNormalization":
            return _is_misfused_normalization(node)
        case "Cast" if "ConstantOfShape" in makers:  # it would fill that with any type
            return node.attributes.get_int("to") not in _FILLERS
        case "ConvInteger" if "Pad" in makers and any(node.inputs[2:3]):
            return True  # it pads with the zero point, not with 0
    return has_odd_same_padding(node)


def has_odd_same_padding(node: ir.Node) -> bool:
    """Whether a convolution has dilations under SAME, or a stride at which onnxruntime crops."""
    attributes = node.attributes
    if "Conv" not in node.op_type or "SAME" not in attributes.get_string("auto_pad", ""):
        return False
    weights = node.inputs[3 if node.op_type == "QLinearConv" else 1]
    kernel = list(weights.shape or ())[2:] if weights else []
    strides = attributes.get_ints("strides", [1] * len(kernel))
    fits = [isinstance(size, int) and stride <= size + 1 for size, stride in zip(kernel, strides)]
    return not (fits and all(fits)) or max(attributes.get_ints("dilations", [1])) > 1


def _is_misfused_normalization(node: ir.Node) -> bool:
    """The fused weights take the names of the old ones, and the widest of all the types."""
    if len(node.outputs) > 1 or node.attributes.get_int("training_mode"):
        return True
    maker = node.inputs[0].producer() if node.inputs[0] else None
    weights = list(filter(None, maker.inputs[1:])) if maker else []
    if not weights or node.graph is None:
        return False
    return (
        len({value.dtype for value in (*weights, *node.inputs[1:]) if value}) > 1
        or len(set(weights)) < len(weights)
        or any(value.is_graph_output() for value in weights)
        or (len(weights) == 1 and f"{weights[0].name}_bias" in node.graph.initializers)
        or (weights[0].dtype == ir.DataType.FLOAT16 and _leaves_half_range(node, weights))
    )


def _leaves_half_range(normalization: ir.Node, weights: list[ir.Value]) -> bool:
    """The rule computes in float16, where the kernel does in float32."""
    tensors = [v.const_value if v else None for v in (*normalization.inputs[1:], *weights)]
    arrays = [np.abs(t.numpy(), dtype=float) for t in tensors if t is not None and t.size]
    if len(arrays) < len(tensors):
        return True
    scale, _, mean, variance, *others = arrays
    spread = variance + normalization.attributes.get_float("epsilon", 1e-5)
    limits = np.finfo(np.float16)
    largest = mean.max() + sum(array.max() for array in others)
    return spread.min() < limits.tiny or largest * (scale / np.sqrt(spread)).max() > limits.max


def _is_misfused_clamp(node: ir.Node, opset: int) -> bool:
    middle = node.inputs[0]
    inner = middle.producer() if middle else None
    if inner is None or inner.op_type not in _CLAMPS or node.op_type == inner.op_type == "Relu":
        return False
    if opset < 12 or node.graph is None:  # they know only the Clip with inputs, of any type
        return True
    lows: list[float] = []
    highs: list[float] = []
    for clamp in (inner, node):
        data, *bounds = clamp.inputs
        if data is None or (clamp.op_type == "Clip" and data.dtype is None):
            return True
        if {f"{data.name}_min", f"{data.name}_max"} & node.graph.initializers.keys():
            return True  # their new bounds would replace these
        tensors = [bound.const_value if bound else None for bound in bounds]
        if any(tensor is not None and tensor.shape.rank() for tensor in tensors):
            return node.op_type != inner.op_type or node.op_type == "Clip"  # it cannot broadcast
        if clamp.op_type == "Relu":
            lows.append(0)
        elif clamp.op_type == "Clip":
            for found, tensor in zip((lows, highs), tensors):
                found += [] if tensor is None else [tensor.numpy().item()]
    return bool(lows and highs) and max(lows) > min(highs)
