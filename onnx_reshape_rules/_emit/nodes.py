"""Turning drafts into nodes without the engine, and handing on a node's or a value's notes."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import MIN_OPSET
from onnx_reshape_rules._model.names import Names


def nodes_of(builder: Builder, names: Names) -> list[ir.Node]:
    """The drafts as nodes, all with names. One that restates a node is described like it."""
    nodes = []
    for draft in builder.drafts:
        node = ir.Node(
            draft.domain, draft.op_type, draft.inputs, draft.attributes, outputs=draft.outputs
        )
        stem = next((value.name for value in draft.inputs if value and value.name), "new")
        for value in (value for value in node.outputs if value.name is None):
            value.name = names.new(f"{stem[:60]}_{node.op_type.lower()}")
        if draft.like is not None:
            describe_like(draft.like, node)
            node.name = draft.like.name
        node.name = node.name or names.new_node(f"node_{node.outputs[0].name}")
        nodes.append(node)
    return nodes


def describe_like(old: ir.Value | ir.Node, new: ir.Value | ir.Node) -> None:
    new.doc_string = old.doc_string
    new.metadata_props.update(old.metadata_props)
    new.meta.update(old.meta)


def store_constants_of_old_opsets(model: ir.Model) -> None:
    """Before opset 9 a Constant holds only floats, so the others become initializers."""
    if model.opset_imports.get("", 0) >= MIN_OPSET:
        return
    names = Names(graphs.all_graphs(model))
    for node in [n for n in model.graph.all_nodes() if graphs.qualified_op(n) == "Constant"]:
        value = node.outputs[0]
        tensor = graphs.constant_tensor(value)
        if tensor is None or tensor.dtype.is_floating_point() or value.is_graph_output():
            continue
        name = names.new(str(value.name))
        stored = ir.val(name, const_value=ir.tensor(tensor.numpy(), name=name))
        model.graph.register_initializer(stored)
        model.graph.inputs.extend([stored] * (model.ir_version < 4))
        value.replace_all_uses_with(stored)
        assert node.graph is not None
        node.graph.remove(node)
