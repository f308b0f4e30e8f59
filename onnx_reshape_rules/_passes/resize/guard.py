"""Nodes that make a dynamic result fail at the sizes where the file allows two readings."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.nodes import nodes_of, store_constants_of_old_opsets
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._ops.facts import FLOAT_TYPES
from onnx_reshape_rules._passes.resize.doubts import CannotResize


def guard(model: ir.Model, steps: dict[str, tuple[int, int]]) -> None:
    """Multiplies a tensor by `[1.0][(size - rest) % step]`, which fails unless that index is 0.

    `steps` has the step and the rest by dim name. A Reshape that fails at other sizes would not
    do: wherever it runs it does nothing, so the next optimiser removes it.
    """
    if not steps:
        return
    value, dtype = _first_float(model)
    uses, left = list(value.uses()), dict(steps)
    b, guarded = Builder(model.opset_imports[""]), value
    for source in model.graph.inputs:
        for axis, dim in enumerate(source.shape or ()):
            if str(dim) in left:
                step, rest = left.pop(str(dim))
                size = b.node("Gather", b.node("Shape", source), b.constant(axis, ()))
                size = b.node("Add", size, b.constant(step - rest, ())) if rest else size
                divisor = b.constant(step, ())
                index = b.node("Sub", size, b.node("Mul", b.node("Div", size, divisor), divisor))
                one = b.node("Gather", b.constant([1], dtype=dtype), index)
                guarded = b.node("Mul", guarded, one)
    for user, at in uses:
        user.replace_input_with(at, guarded)
    producer, nodes = value.producer(), list(model.graph)
    anchor = nodes[nodes.index(producer) + 1 if producer else 0]
    model.graph.insert_before(anchor, nodes_of(b, Names(graphs.all_graphs(model))))
    store_constants_of_old_opsets(model)


def _first_float(model: ir.Model) -> tuple[ir.Value, ir.DataType]:
    """The first tensor of floats that depends on the inputs, and that a node reads."""
    analysis = Analysis(model, Assumptions())
    values = dict.fromkeys(value for value in model.graph.inputs if not value.is_initializer())
    for node in model.graph:
        if node.op_type not in graphs.READS_SHAPES_ONLY and any(v in values for v in node.inputs):
            values.update(dict.fromkeys(node.outputs))
    for value in values:
        dtype = analysis.fact(value).dtype
        if dtype is not None and dtype in {*FLOAT_TYPES, ir.DataType.FLOAT16} and value.uses():
            return value, dtype
    raise CannotResize(["some sizes allow two readings, and it has no floats; give a number"])
