"""The nodes that onnxscript's constant folder, or one of the rules that we keep, gets wrong."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx_reshape_rules._model.kernels import is_understood

_CLAMPS = ("Clip", "Max", "Min", "Relu")


def is_misfolded(node: ir.Node, opset: int) -> bool:
    if not is_understood(node.op_type, opset):
        return True
    first = node.inputs[0] if node.inputs else None
    is_variable = first is not None and first.const_value is None
    if any(_is_allowzero_target(*use) for value in node.outputs for use in value.uses()):
        return node.op_type != "Constant"  # as a constant, a 0 beside a -1 would not load
    match node.op_type:
        case "Abs":  # it takes N - 3 for a size
            return is_variable and first is not None and first.dtype in (ir.DataType.INT64, None)
        case "Gather" if first is not None:  # it takes a reshaped Shape for a vector
            is_vector = first.shape is not None and len(first.shape) == 1
            return is_variable and not is_vector and first.dtype in (ir.DataType.INT64, None)
        case "Bernoulli":  # it draws once, for good
            return True
        case "SplitToSequence":  # it writes a Split of opset 18, and squeezes given parts
            return opset < 18 or (
                len(node.inputs) > 1 and not node.attributes.get_int("keepdims", 1)
            )
        case "Softmax" | "LogSoftmax" | "Hardmax":  # it gives them their meaning of opset 13
            return opset < 13
        case "ConcatFromSequence":  # it writes an Unsqueeze of opset 13, and a Concat
            maker = first.producer() if first else None
            parts = maker.inputs if maker and maker.op_type == "SequenceConstruct" else ()
            return opset < 13 or _has_reference(node) or _infers_an_unproven_size(node, parts)
        case "Concat":
            return _has_reference(node) or _infers_an_unproven_size(node, node.inputs)
    return _has_reference(node)


def _infers_an_unproven_size(concat: ir.Node, parts: Sequence[ir.Value | None]) -> bool:
    """The inference takes any part's size for the result's, but an empty part may differ."""
    if all(part is None or part.const_value is not None for part in parts):
        return False
    axis, stacks = (concat.attributes.get_int(name, 0) for name in ("axis", "new_axis"))
    proven = list(concat.outputs[0].shape or ())
    for dims in (list(part.shape) for part in parts if part is not None and part.shape):
        joined = axis % (len(dims) + bool(stacks))
        others = dims if stacks else dims[:joined] + dims[joined + 1 :]
        kept = proven[:joined] + proven[joined + 1 :]
        if any(isinstance(d, int) and kept[i : i + 1] != [d] for i, d in enumerate(others)):
            return True
    return False


def _is_allowzero_target(user: ir.Node, index: int) -> bool:
    return index == 1 and getattr(user.attributes.get("allowzero"), "value", 0) != 0


def _has_reference(node: ir.Node) -> bool:
    return any(attr.is_ref() for attr in node.attributes.values())


def is_misread_by_rules(node: ir.Node, opset: int) -> bool:
    if not all(is_understood(n.op_type, opset) for n in (node, *node.predecessors())):
        return True
    if node.op_type == "ScatterND" and node.attributes.get_string("reduction", "none") != "none":
        return True
    if node.op_type in _CLAMPS and _is_misfused_clamp(node, opset):
        return True
    if node.op_type in ("Add", "Sub", "Mul", "Div"):
        # The rules against `x + 0` and `x * 1` match with a tolerance, and so drop `x + 1e-9`.
        tensors = [value.const_value for value in node.inputs if value is not None]
        scalars = [t.numpy().item() for t in tensors if t is not None and t.size == 1]
        return any(scalar not in (0, 1) for scalar in scalars)
    return any(map(_has_reference, (node, *node.predecessors())))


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
            return node.op_type != inner.op_type  # a Clip would not broadcast
        if clamp.op_type == "Relu":
            lows.append(0)
        elif clamp.op_type == "Clip":
            for found, tensor in zip((lows, highs), tensors):
                found += [] if tensor is None else [tensor.numpy().item()]
    return bool(lows and highs) and max(lows) > min(highs)
