"""Turning Constant nodes into initializers, and keeping one of each small tensor."""

from __future__ import annotations

from collections.abc import Hashable

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.constants import stored_tensor
from onnx_reshape_rules._model import graphs, private
from onnx_reshape_rules._model.names import Names, renamable, rename_shadowing_values
from onnx_reshape_rules.rules._general.merge_equal_nodes import tensor_key


def share_initializers(analysis: Analysis, names: Names) -> None:
    """Functions hold no initializers, and before IR 4 each would have to be an input."""
    model = analysis.model
    if model.ir_version < 4:
        return
    replacements: dict[ir.Value, ir.Value] = {}
    for graph in graphs.nested_graphs(model.graph):
        if analysis.scope(graph) is not None:
            replacements.update(_share(graph, model))
    for new in replacements.values():
        analysis.current_fact(new)  # so that the analysis stays true of the model
    for node in dict.fromkeys(user for old in replacements for user, _ in old.uses()):
        private.set_inputs(
            node, [value and replacements.get(value, value) for value in node.inputs]
        )
    if replacements:
        rename_shadowing_values(model, names.new)


def _share(graph: ir.Graph, model: ir.Model) -> dict[ir.Value, ir.Value]:
    """Returns the initializer that takes the place of each value that has left the graph."""
    named = set(graphs.quantization_parameters(graph))
    constants = [node.outputs[0] for node in graph if node.op_type == "Constant"]
    first: dict[Hashable, ir.Value] = {}
    replacements, lifted = {}, []
    for value in (*graph.initializers.values(), *constants):
        if value.is_graph_output() or value.is_graph_input() or value.meta or value in named:
            continue
        if (tensor := stored_tensor(value, model)) is None:
            continue
        # A body may have a value of its own under the other tensor's name.
        is_local = all(user.graph is graph for user, _ in private.iter_uses(value))
        key, node = (is_local and tensor_key(tensor)) or value, value.producer()
        if node is not None:
            lifted.append(node)
        if key in first:
            replacements[value] = first[key]
            graph.initializers.pop(str(value.name), None)
        elif node is None:
            first[key] = value
        else:
            first[key] = replacements[value] = _initializer(value, tensor)
            graph.initializers.add(first[key])
    graph.remove(lifted)
    return replacements


def _initializer(output: ir.Value, tensor: ir.TensorProtocol) -> ir.Value:
    value = ir.Value(name=output.name, doc_string=output.doc_string, const_value=renamable(tensor))
    value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
    value.metadata_props.update(output.metadata_props)
    return value
