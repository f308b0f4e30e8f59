"""Rewriting nodes, where samples reach them in an awkward input, as nodes that are easy to lift."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._axes.roles import roles_of
from onnx_reshape_rules._axes.steps import Step
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._passes.rebatch.contents import Contents
from onnx_reshape_rules._passes.rebatch.refusal import Refusal, naming
from onnx_reshape_rules._rewriting.patch import Builder
from onnx_reshape_rules._shapes.analysis import Analysis
from onnx_reshape_rules._shapes.call import Call, NotKnown, normalized

Outputs = Sequence[ir.Value] | None


@dataclass
class Expansion(Builder):
    """One node that samples reach, and the nodes that are to replace it."""

    call: Call
    batched: set[ir.Value]
    contents: Contents

    def __post_init__(self) -> None:
        super().__init__(self.call.opset)

    def input(self, index: int) -> ir.Value:
        value = self.call.node.inputs[index]
        assert value is not None
        return value

    def is_batched(self, index: int) -> bool:
        return self.call.has(index) and self.input(index) in self.batched

    def dtype(self, index: int = 0) -> ir.DataType:
        if (dtype := self.call.fact(index).dtype) is None:
            raise NotKnown
        return dtype

    def step(self, op_type: str, value: ir.Value, entries: Sequence[int]) -> ir.Value:
        return self.steps(value, [Step(op_type, tuple(entries), None, None)]) if entries else value

    def scaled(self, value: ir.Value, factor: float) -> ir.Value:
        if factor == 1:
            return value
        return self.node("Mul", value, self.constant(factor, (), self.dtype()))


def expand_awkward_nodes(analysis: Analysis, batched: set[ir.Value]) -> bool:
    """Says whether anything changed. The new nodes may be awkward in their turn."""
    contents, names, planned = Contents(analysis), Names(analysis.model), []
    for node in graphs.all_nodes(analysis.model):
        if not batched.isdisjoint(node.inputs) and (call := analysis.call(node)):
            at, expand = (
                Expansion(call, batched, contents),
                _EXPANSIONS.get(graphs.qualified_op(node)),
            )
            with naming(node):
                if outputs := (expand and expand(at)) or _at_full_rank(at):
                    planned.append((node, at.drafts, outputs))
    # From the back, since a plan refers to the old outputs of the nodes before it.
    for node, drafts, outputs in reversed(planned):
        nodes = [
            ir.Node(d.domain, d.op_type, d.inputs, d.attributes, outputs=d.outputs) for d in drafts
        ]
        for new in nodes:
            new.name = names.new_node(f"{graphs.label(node)}_{new.op_type}")
            for value in (value for value in new.outputs if value.name is None):
                value.name = names.new(f"{node.outputs[0].name}_{new.op_type.lower()}")
        nodes[-1].name, nodes[-1].doc_string = node.name, node.doc_string
        nodes[-1].metadata_props.update(node.metadata_props)
        assert node.graph is not None
        ir.convenience.replace_nodes_and_values(
            node.graph, node, [node], nodes, node.outputs, outputs
        )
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


def _matmul(at: Expansion) -> Outputs:
    left, right = len(at.call.dims(0)), len(at.call.dims(1))
    if min(left, right) > 1 or (right <= 2 and not at.is_batched(1)):
        return None
    rank = max(left, right, 2)
    product = at.node(
        "MatMul",
        at.step("Unsqueeze", at.input(0), [0] * (left == 1)),
        at.step("Unsqueeze", at.input(1), [1] * (right == 1)),
    )
    return [at.step("Squeeze", product, [rank - 2] * (left == 1) + [rank - 1] * (right == 1))]


def _gemm(at: Expansion) -> Outputs:
    call = at.call
    has_row_bias = call.has(2) and call.dims(2)[:-1] not in ((), (1,))
    if at.is_batched(0) and not at.is_batched(1) and not has_row_bias:
        return None
    factors = [
        at.step("Transpose", at.input(index), (1, 0) if call.attr(name, 0) else ())
        for index, name in enumerate(("transA", "transB"))
    ]
    result = at.scaled(at.node("MatMul", *factors), call.attr("alpha", 1))
    if call.has(2) and call.attr("beta", 1):
        result = at.node("Add", result, at.scaled(at.input(2), call.attr("beta", 1)))
    return [result]


def _gather(at: Expansion) -> Outputs:
    """Where each sample picks from its own data, the picked axis goes first for a GatherND."""
    if not (at.is_batched(0) and at.is_batched(1)):
        return None
    if at.opset < 11:
        raise Refusal("picking from each sample by its own indices takes opset 11")
    dims, picks = at.call.dims(0), len(at.call.dims(1))
    axis = normalized(at.call.attr("axis", 0), len(dims))
    indices = at.input(1)
    if at.dtype(1) != ir.DataType.INT64:
        indices = at.node("Cast", indices, to=ir.DataType.INT64)
    indices = at.step("Unsqueeze", indices, [picks])
    if all(dim == 1 for dim in dims[:axis]):
        picked = at.node("GatherND", at.step("Squeeze", at.input(0), range(axis)), indices)
        return [at.step("Unsqueeze", picked, range(axis))]
    data = at.step("Transpose", at.input(0), [axis, *range(axis), *range(axis + 1, len(dims))])
    order = [
        *range(picks, picks + axis),
        *range(picks),
        *range(picks + axis, picks + len(dims) - 1),
    ]
    return [at.step("Transpose", at.node("GatherND", data, indices), order if picks else ())]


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


def _normalization(at: Expansion) -> Outputs:
    if at.is_batched(1) or at.is_batched(2):
        raise Refusal("its scale or its bias differs from sample to sample")
    return None


def _recurrent(at: Expansion) -> Outputs:
    """A first state of zeros is the default, which fits any batch."""

    def is_zero(index: int) -> bool:
        array = at.contents.of(at.input(index)) if at.call.has(index) else None
        return array is not None and not array.any()

    zeros = list(filter(is_zero, (5, 6)))
    inputs = [None if index in zeros else value for index, value in enumerate(at.call.node.inputs)]
    while inputs[-1] is None:
        inputs.pop()
    return at.restated(at.call.node, inputs) if zeros else None


def _dynamic_quantization(at: Expansion) -> Outputs:
    raise Refusal(
        "it finds one scale for the whole tensor, so samples would mix; "
        "change the batch of the float model, and quantise that"
    )


_EXPANSIONS: dict[str, Callable[[Expansion], Outputs]] = {
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    **dict.fromkeys(
        ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), _normalization
    ),
    "CastLike": _cast_like,
    "Clip": _clip,
    "DynamicQuantizeLinear": _dynamic_quantization,
    "Gather": _gather,
    "Gemm": _gemm,
    "MatMul": _matmul,
}
