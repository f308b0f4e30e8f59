"""Which nodes are expanded, and the expansions that take only a few lines."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.poly import TooLarge, static
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import MIN_OPSET
from onnx_reshape_rules._ops import HAS_ROLES, roles_of
from onnx_reshape_rules._ops.call import NotKnown
from onnx_reshape_rules._passes.rebatch.dependence import Dependence
from onnx_reshape_rules._passes.rebatch.expansions import (
    indexing,
    normalizations,
    products,
    quantization,
)
from onnx_reshape_rules._passes.rebatch.expansions.expansion import (
    Contents,
    Expansion,
    Outputs,
    replace_nodes,
)


def expand_awkward_nodes(analysis: Analysis, dependence: Dependence) -> bool:
    """Says whether anything changed. The new nodes may be awkward in their turn."""
    contents, planned, batched = Contents(analysis), [], dependence.batched
    for node in graphs.all_nodes(analysis.model):
        is_looped = not dependence.ragged.isdisjoint(node.inputs)
        if not (is_looped or batched.isdisjoint(node.inputs)) and (call := analysis.call(node)):
            at = Expansion(call, batched, contents)
            expand = _EXPANSIONS.get(graphs.qualified_op(node), _without_zeros)
            with contextlib.suppress(NotKnown, TooLarge):
                if outputs := expand(at) or _at_full_rank(at):
                    planned.append((at, outputs))
    replace_nodes(analysis.model, planned)
    return bool(planned)


def _at_full_rank(at: Expansion) -> Outputs:
    """An operand that holds samples must have each leading axis, for them to line up."""
    call, roles = at.call, roles_of(at.call)
    if roles is None:
        return None
    if call.node.op_type == "Expand":
        lacking = {0: len(roles.lanes) - len(call.dims())}
    else:
        rank = max(len(call.dims(index)) for index in roles.data)
        lacking = {index: rank - len(call.dims(index)) for index in roles.broadcasts}
    short = {index: count for index, count in lacking.items() if count and at.is_batched(index)}
    if not short:
        return None
    inputs = list(call.node.inputs)
    for index, count in short.items():
        inputs[index] = at.step("Unsqueeze", at.input(index), range(count))
    return at.restated(call.node, inputs)


def _shape(at: Expansion) -> Outputs:
    """What a tensor is computed from need not be followed, if only its sizes are read."""
    if at.opset < MIN_OPSET:  # Its constants would all become inputs.
        return None
    fact = at.contents.analysis.fact(at.call.node.outputs[0])
    sizes, shape = static(fact.elements), static(fact.dims)
    return None if sizes is None or shape is None else [at.constant(sizes, shape)]


def _reduction(at: Expansion) -> Outputs:
    """A scalar has no axis to name, and naming none would reduce the samples."""
    if at.call.maybe_dims() != () or at.call.attr("noop_with_empty_axes", 0):
        return None
    return at.restated(at.call.node, [at.step("Unsqueeze", at.input(0), [0])], keepdims=0)


def _clip(at: Expansion) -> Outputs:
    if not (at.is_batched(1) or at.is_batched(2)):
        return None
    result = at.input(0)
    for index, op_type in ((1, "Max"), (2, "Min")):
        if at.call.has(index):
            result = at.node(op_type, result, at.input(index))
    return [result]


def _cast_like(at: Expansion) -> Outputs:
    if not at.is_batched(1):
        return None
    return [at.node("Cast", at.input(0), to=at.dtype(1), **at.call.node.attributes)]


def _without_zeros(at: Expansion) -> Outputs:
    """Leaves out zeros that are the default, such as a first state. That fits any batch."""
    op, inputs = at.call.op, list(at.call.node.inputs)
    for index in filter(at.call.has, op.zeros_if_absent if op else ()):
        if (array := at.contents.of(at.input(index))) is not None and not array.any():
            inputs[index] = None
    if inputs == list(at.call.node.inputs):
        return None
    while inputs[-1] is None:
        inputs.pop()
    return at.restated(at.call.node, inputs)


_EXPANSIONS: dict[str, Callable[[Expansion], Outputs]] = {
    **dict.fromkeys(normalizations.SCALING, normalizations.own_scale),
    **dict.fromkeys((op for op in HAS_ROLES if op.startswith("Reduce")), _reduction),
    **dict.fromkeys(graphs.READS_SHAPES_ONLY, _shape),
    "BatchNormalization": normalizations.own_statistics,
    "CastLike": _cast_like,
    "Clip": _clip,
    "Conv": products.convolution,
    "ConvInteger": quantization.integer_product,
    "DequantizeLinear": quantization.dequantize,
    "DynamicQuantizeLinear": quantization.dynamic_quantize,
    "Gather": indexing.gather,
    "Gemm": products.gemm,
    "MatMul": products.matmul,
    "MatMulInteger": quantization.integer_product,
    "ScatterND": indexing.slice_assignment,
}
