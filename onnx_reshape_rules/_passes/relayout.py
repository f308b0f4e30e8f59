"""`relayout`: another order of axes for a model's inputs and outputs.

A Transpose is put at each of them, and the layout rules then push it inward.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._emit.nodes import describe_like
from onnx_reshape_rules._engine.sweep import settle
from onnx_reshape_rules._layouts.layout import Perm, inverted
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import MIN_OPSET
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._model.protos import ModelT, private_copy, sort_nodes, transformed
from onnx_reshape_rules._passes.optimize.initializers import share_initializers
from onnx_reshape_rules._passes.options import Options
from onnx_reshape_rules._passes.outcome import Outcome, start
from onnx_reshape_rules._runtimes.onnxruntime_kernels import has_kernel
from onnx_reshape_rules.rules._layouts.push_transposes import PushTransposes
from onnx_reshape_rules.rules._products.permute_weights import PermuteWeights

Layouts = Mapping[str, Sequence[str]]


class Relaid(NamedTuple):
    perms: Mapping[str, Perm]
    """For each name, the Transpose from the old tensor to the new one."""
    outcome: Outcome


def relayout(model: ModelT, layouts: Layouts) -> ModelT:
    """Changes the order of the axes of inputs and outputs, with as few Transposes as it can.

    Args:
        model: A ModelProto, which is left alone, or an ir.Model, which is changed in place.
        layouts: For an input's or output's name, its present and its wanted order, with one
            letter of your choice for each axis: `{"image": ("NHWC", "NCHW")}`.

    Raises:
        ValueError: If a name or an order does not fit the model, which is then untouched.
    """
    return transformed(model, lambda editable: run_relayout(editable, layouts).outcome.log())


def run_relayout(model: ir.Model, layouts: Layouts) -> Relaid:
    if not isinstance(layouts, Mapping):
        raise TypeError(f"layouts must be as in {{'x': ('NHWC', 'NCHW')}}, not {layouts!r}")
    perms = {name: _perm(name, orders) for name, orders in layouts.items()}
    options, graph = Options(), model.graph
    sort_nodes(model)
    interface = {str(value.name): value for value in (*graph.inputs, *graph.outputs)}
    for name in (name for name in perms if name not in interface):
        listed = ", ".join(n for n, value in interface.items() if not value.is_initializer())
        raise ValueError(f"the model has no input or output {name!r}; it has {listed}")
    analysis = Analysis(model, options)
    for name, perm in perms.items():
        _require_transposable(analysis, interface[name], perm)
    original = Analysis(private_copy(model), options)
    outcome, names = start(model, options), Names(graphs.all_graphs(model))
    model.opset_imports.setdefault("", MIN_OPSET)
    moved = {interface[name]: perm for name, perm in perms.items() if perm != tuple(sorted(perm))}
    # Outputs go first, while the analysis still knows what their producers read.
    for value, perm in sorted(moved.items(), key=lambda item: item[0].producer() is None):
        if value.producer() is None:
            _transpose_source(graph, value, perm, names)
        else:
            _transpose_output(analysis, value, perm, names)
    sort_nodes(model)
    rules = options.rules(after=(PermuteWeights, PushTransposes))
    settled = settle(Analysis(model, options), rules, options.target, original=original)
    outcome.add(settled)
    share_initializers(settled.analysis, Names(settled.analysis.all_graphs))
    return Relaid(perms, outcome)


def _perm(name: str, orders: Sequence[str]) -> Perm:
    is_pair = isinstance(orders, tuple | list) and len(orders) == 2
    if not is_pair or not all(isinstance(order, str) for order in orders):
        raise TypeError(f"the layout of {name!r} must be as in ('NHWC', 'NCHW'), not {orders!r}")
    old, new = orders
    if len(set(old)) < len(old) or sorted(old) != sorted(new):
        raise ValueError(f"for {name!r}, {old!r} and {new!r} must have the same letters, each once")
    return tuple(map(old.index, new))


def _require_transposable(analysis: Analysis, value: ir.Value, perm: Perm) -> None:
    if value.type is not None and not isinstance(value.type, ir.TensorType):
        raise ValueError(f"{value.name!r} is no tensor")
    for known in (value.shape, analysis.fact(value).dims):
        if known is not None and len(known) != len(perm):
            raise ValueError(f"{value.name!r} has {len(known)} axes, not {len(perm)}")
    opset = analysis.model.opset_imports.get("", MIN_OPSET)
    if not has_kernel("Transpose", value.dtype, opset):
        raise ValueError(f"{value.name!r} is {value.dtype}, which Transpose lacks at opset {opset}")


def _transpose_source(graph: ir.Graph, value: ir.Value, perm: Perm, names: Names) -> None:
    """An input or an initializer takes the new order, and its readers get it transposed back."""
    uses = list(value.uses())
    back = _transpose(value, inverted(perm), names)
    for user, index in uses:
        user.replace_input_with(index, back.outputs[0])
    graph.append(back)
    value.shape = _permuted(value.shape, perm)
    if (default := value.const_value) is not None:
        array = np.ascontiguousarray(default.numpy().transpose(perm))
        value.const_value = ir.tensor(array, default.dtype, value.name)


def _transpose_output(analysis: Analysis, old: ir.Value, perm: Perm, names: Names) -> None:
    """A new node gives the output. Any other readers keep the old tensor."""
    graph, name, producer = analysis.model.graph, str(old.name), old.producer()
    assert producer is not None
    old.name = names.new(name)
    if _dequantises_int8(analysis, producer):
        # onnxruntime fails to load an int8 DequantizeLinear that only a Transpose follows.
        levels, *parameters = producer.inputs
        transposed, attributes = _transpose(levels, perm, names), dict(producer.attributes)
        axis = producer.attributes.get_int("axis", 1)
        if graph.opset_imports[""] >= 13 and axis in range(-len(perm), len(perm)):
            attributes["axis"] = ir.AttrInt64("axis", perm.index(axis % len(perm)))
        inputs = [*transposed.outputs, *parameters]
        nodes = [
            transposed,
            ir.Node("", producer.op_type, inputs, attributes, name=names.new_node(name)),
        ]
    else:
        nodes = [_transpose(old, perm, names)]
    graph.extend(nodes)
    new = nodes[-1].outputs[0]
    new.name, new.type, new.shape = name, old.type, _permuted(old.shape, perm)
    describe_like(old, new)
    old.shape = None
    for index in [index for index, value in enumerate(graph.outputs) if value is old]:
        graph.outputs[index] = new


def _dequantises_int8(analysis: Analysis, node: ir.Node) -> bool:
    """Not block by block, where the scales would have to be transposed too."""
    if graphs.qualified_op(node) != "DequantizeLinear" or not node.inputs[0]:
        return False
    is_int8 = analysis.fact(node.inputs[0]).dtype == ir.DataType.INT8
    return is_int8 and not node.attributes.get_int("block_size", 0)


def _transpose(value: ir.Value | None, perm: Perm, names: Names) -> ir.Node:
    name = names.new(f"{value and value.name}_transpose")
    attributes = [ir.AttrInt64s("perm", perm)]
    outputs = [ir.Value(name=name)]
    return ir.Node("", "Transpose", [value], attributes, outputs=outputs, name=names.new_node(name))


def _permuted(shape: ir.Shape | None, perm: Perm) -> ir.Shape | None:
    if shape is None:
        return None
    return ir.Shape([shape[a] for a in perm], denotations=[shape.get_denotation(a) for a in perm])
