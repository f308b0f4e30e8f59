"""The nodes that onnxscript's constant folder gets wrong."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx_reshape_rules._model.graphs import (
    RANDOM_OPS,
    constant_tensor,
    has_reference,
    qualified_op,
    subgraphs,
)
from onnx_reshape_rules._model.kernels import is_understood
from onnx_reshape_rules._passes.optimize.misread import has_odd_same_padding

_NEVER_EVALUATED = RANDOM_OPS.union(
    ("AveragePool", "ConvTranspose", "DFT", "GridSample", "LpPool", "MaxPool", "OneHot", "RoiAlign")
)


def is_misevaluated(node: ir.Node, opset: int) -> bool:
    """For a node of constants: whether onnx's reference would give what onnxruntime does not."""
    if node.domain:
        return True
    tensors = [value.const_value if value else None for value in node.inputs]
    first, attributes = tensors[0] if tensors else None, node.attributes
    if any(tensor is not None and tensor.dtype.is_string() for tensor in tensors):
        return True  # the result could not be saved
    match node.op_type:
        case "Cast":
            return attributes.get_int("to") == ir.DataType.STRING
        case "Softmax" | "LogSoftmax" | "Hardmax":  # it gives them their meaning of opset 13
            return opset < 13
        case "BatchNormalization":  # it updates the statistics
            return opset < 14
        case "ReduceMean" if first is not None:
            return not first.size
        case "ReduceSumSquare" if first is not None:  # it widens the type
            return first.dtype.is_integer()
        case "Dropout":  # it can train only if it is told to
            return any(node.inputs[2:])
        case "Clip":  # it broadcasts the data to the bounds
            return any(bound is not None and bound.shape.rank() for bound in tensors[1:])
        case "Squeeze" | "Unsqueeze":  # given as an attribute, it takes the axes one by one
            axes = list(attributes.get_ints("axes", ()))
            return len(axes) > 1 and (axes != sorted(axes) or axes[0] < 0)
        case "Resize" | "Upsample" if first is not None and not first.dtype.is_floating_point():
            return True
        case "Resize":  # a tie between two neighbours goes by the rounding of the scale
            mapping = attributes.get_string("coordinate_transformation_mode")
            mode = attributes.get_string("mode", "nearest")
            return mode == "nearest" or mapping == "tf_crop_and_resize"
        case "Slice":
            return _may_step_back_from_before_the_front(tensors)
    return node.op_type in _NEVER_EVALUATED or has_odd_same_padding(node)


def _may_step_back_from_before_the_front(tensors: Sequence[ir.TensorProtocol | None]) -> bool:
    """Such a start means the first element, and to numpy it means none."""
    data, starts, _, _, steps = (*tensors, *[None] * 5)[:5]
    if data is None or starts is None or steps is None:
        return False
    front, cuts = -min(data.shape.numpy(), default=0), zip(starts.numpy().flat, steps.numpy().flat)
    return any(step < 0 and start < front for start, step in cuts)


def is_misfolded(node: ir.Node, opset: int) -> bool:
    """Whether the folder must not even see the node, whose inputs it would take for known."""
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
        case "CastLike":  # it writes a Cast without the attributes
            given = {(name, attr.value) for name, attr in node.attributes.items()}
            return not given <= {("saturate", 1), ("round_mode", "up")}
        case "SplitToSequence":  # it writes a Split of opset 18
            return opset < 18 or has_reference(node) or _is_missplit(node)
        case "ConcatFromSequence":  # it writes an Unsqueeze of opset 13, and a Concat
            maker = first.producer() if first else None
            parts = maker.inputs if maker and maker.op_type == "SequenceConstruct" else ()
            return opset < 13 or has_reference(node) or _infers_an_unproven_size(node, parts)
        case "Concat":
            return has_reference(node) or _infers_an_unproven_size(node, node.inputs)
    return has_reference(node)


def misfolded_ifs(model: ir.Model) -> list[ir.Node]:
    """It would move a branch's initializers into the function, which cannot hold any."""
    ifs = (node for f in model.functions.values() for node in f if qualified_op(node) == "If")
    return [node for node in ifs if any(branch.initializers for _, branch in subgraphs(node))]


def _is_missplit(node: ir.Node) -> bool:
    """It squeezes given parts, and trips over int32, one length that varies, and no parts."""
    data, split = (*node.inputs, None)[:2]
    if data is None or split is None:
        return False
    is_empty = any(0 in (value.shape or ()) for value in (data, split))
    tensor = constant_tensor(split)
    is_lone_unknown = tensor is None and not split.shape
    is_narrow = (split if tensor is None else tensor).dtype != ir.DataType.INT64
    return is_empty or is_lone_unknown or is_narrow or not node.attributes.get_int("keepdims", 1)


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
