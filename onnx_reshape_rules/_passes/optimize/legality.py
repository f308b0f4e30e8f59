"""Respelling what onnxscript's passes write without regard to the opset or the IR version."""

from __future__ import annotations

import functools

import onnx_ir as ir

from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import MIN_OPSET
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._ops.creation import listed_tensor

_LISTED_CONSTANT_OPSET = 12


def restore(model: ir.Model) -> None:
    is_old = model.opset_imports.get("", 0) < _LISTED_CONSTANT_OPSET
    names = functools.cache(lambda: Names(graphs.all_graphs(model)))
    for node in graphs.all_nodes(model):
        if node.op_type == "Loop" and not node.domain and len(node.inputs) < 2:
            node.resize_inputs(2)  # the passes trim an omitted condition, which must stay
        elif node.op_type == "Attention" and not node.domain and any(node.inputs[4:6]):
            _give_back_the_cache(node, names())
        elif is_old and node.op_type == "Constant" and not node.domain:
            _hold_a_tensor(node)
    if model.ir_version < 4:
        for graph in graphs.all_graphs(model):
            _keep_initializers_legal(model, graph)


def _give_back_the_cache(attention: ir.Node, names: Names) -> None:
    """The passes trim unused outputs, but onnxruntime joins the past to the keys only in these."""
    attention.resize_outputs(max(len(attention.outputs), 3))
    for value in attention.outputs[1:3]:
        value.name = value.name or names.new(f"{attention.outputs[0].name}_present")


def _hold_a_tensor(constant: ir.Node) -> None:
    for attr in list(constant.attributes.values()):
        if not attr.is_ref() and (tensor := listed_tensor(attr.name, attr.value)) is not None:
            del constant.attributes[attr.name]
            constant.attributes.add(ir.AttrTensor("value", tensor))


def _keep_initializers_legal(model: ir.Model, graph: ir.Graph) -> None:
    """Before IR 4 an initializer must be an input, so the new ones become Constant nodes."""
    for value in [v for v in graphs.values_of(graph) if v.is_initializer()]:
        if value.is_graph_input():
            continue
        if graph is model.graph and model.opset_imports.get("", 0) < MIN_OPSET:
            graph.inputs.append(value)  # here a Constant can hold floats only
            continue
        assert value.name is not None and value.const_value is not None
        del graph.initializers[value.name]
        output = ir.Value(name=value.name, type=value.type, shape=value.shape)
        constant = ir.node("Constant", [], {"value": value.const_value}, outputs=[output])
        value.replace_all_uses_with(output, replace_graph_outputs=True)
        if len(graph):
            graph.insert_before(graph[0], constant)
        else:
            graph.append(constant)
