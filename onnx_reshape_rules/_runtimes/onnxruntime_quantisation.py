"""onnxruntime's optimiser puts a quantised pair beside each node that only moves data.

Behind an int8 DequantizeLinear, from opset 21 on, it writes a pair that does not load (seen in
1.32). Before a QuantizeLinear, the pair may round an output of the model (1.23 to 1.32).
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.constants import is_constant, stored_tensor
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._runtimes.paths import live_readers

_FIRST_OPSET = 21
_MOVERS = frozenset({"MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"})
_REACH = 32


class TieLooseEnds:
    """Keeps onnxruntime's optimiser from writing an int8 pair that does not load.

    In `DequantizeLinear -> Reshape -> Relu` the Reshape is a loose end, and gets its pair from us.
    In `DequantizeLinear -> MatMul -> Add`, under static sizes, the optimiser would put a Reshape
    of its own before a Gemm. So the Add becomes a Sum, which it does not fuse.
    """

    name = "TieLooseEnds"

    def __init__(self, original: Analysis) -> None:
        ends = [node for node in loose_ends(original) if node.op_type in _MOVERS]
        # The pair of an end with several readers may load after all.
        self._may_have_loaded = all(len(node.successors()) > 1 for node in ends)

    def patches(self, analysis: Analysis) -> Iterator[tuple[ir.Node, Patch]]:
        while self._may_have_loaded and (ends := loose_ends(analysis)):  # a pair may have one too
            for node, source in ends.items():
                builder, (_, scale, zero) = Builder(_FIRST_OPSET), source.inputs
                if node.op_type == "Add":
                    tied = builder.node("Sum", *node.inputs)
                elif round_trips(scale, analysis.model):
                    levels = builder.node("QuantizeLinear", node.outputs[0], scale, zero)
                    tied = builder.node("DequantizeLinear", levels, scale, zero)
                else:
                    node, tied = source, builder.node("Sum", source.outputs[0])
                yield node, Patch(builder.drafts, {node.outputs[0]: tied})


def round_trips(scale: ir.Value | None, model: ir.Model) -> bool:
    """Whether it is one constant scale, under which quantising again gives each level back."""
    tensor = stored_tensor(scale, model) if scale else None
    if tensor is None or tensor.size != 1 or tensor.dtype != ir.DataType.FLOAT:
        return False
    return bool(1e-30 < tensor.numpy().item() < 1e30)


def loose_ends(analysis: Analysis) -> dict[ir.Node, ir.Node]:
    """Each node at which the optimiser would fail, and the DequantizeLinear that leads there."""
    ends: dict[ir.Node, ir.Node] = {}
    for source in _int8_sources(analysis):
        for node in live_readers(analysis, source.outputs[0]):
            if add := _fused_add(analysis, node):
                ends[add] = source
            elif node.op_type in _MOVERS and not _is_quantised(analysis, node, _REACH):
                while len(users := node.successors()) == 1 and users[0].op_type in _MOVERS:
                    node = users[0]
                ends[node] = source
    return ends


def _int8_sources(analysis: Analysis) -> Iterator[ir.Node]:
    is_affected = analysis.model.opset_imports.get("", 0) >= _FIRST_OPSET
    for call in analysis.calls_of(["DequantizeLinear"]) if is_affected else ():
        inputs = call.node.inputs
        if [is_constant(value, analysis.model) for value in inputs] == [False, True, True]:
            assert inputs[2] is not None
            zero = analysis.current_fact(inputs[2])
            if zero.dtype == ir.DataType.INT8 and zero.dims in ((), (1,)):
                yield call.node


def _fused_add(analysis: Analysis, product: ir.Node) -> ir.Node | None:
    """The Add that would join a MatMul in a Gemm, behind a Reshape."""
    if product.op_type != "MatMul" or len(product.inputs) != 2:
        return None
    data, weights = (static(analysis.current_fact(v).dims) if v else None for v in product.inputs)
    users = live_readers(analysis, product.outputs[0])
    is_fused = data and weights and len(data) != 2 == len(weights) and len(users) == 1
    return users[0] if is_fused and users[0].op_type == "Add" else None


def may_get_quantised(analysis: Analysis, value: ir.Value) -> bool:
    """Whether a float value leads to a QuantizeLinear through nodes that only move it."""
    maker = value.producer()
    if maker is None or maker.op_type == "DequantizeLinear" or graphs.is_crowded(value):
        return False
    movers = (node for node in live_readers(analysis, value) if node.op_type in _MOVERS)
    return any(_is_quantised(analysis, node, _REACH) for node in movers)


def _is_quantised(analysis: Analysis, mover: ir.Node, reach: int) -> bool:
    return any(
        node.op_type == "QuantizeLinear"
        or (node.op_type in _MOVERS and reach and _is_quantised(analysis, node, reach - 1))
        for node in live_readers(analysis, mover.outputs[0])
    )
