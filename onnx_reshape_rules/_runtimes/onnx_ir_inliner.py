"""Inlining functions with onnx_ir's pass, which renames what it must not (seen in 1.2)."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.names import Names, rename_shadowing_values
from onnx_reshape_rules._model.opsets import has_one_version_of_each_opset

_OMITTED = "onnx_reshape_rules_omitted_output"


def inline_functions(model: ir.Model) -> None:
    if not model.functions or not has_one_version_of_each_opset(model):
        return
    names = Names(graphs.all_graphs(model))
    # The nodes of a body would not take over the devices of a call.
    placed = {n.op_identifier() for n in graphs.all_nodes(model) if n.device_configurations}
    chosen = {key for key, f in model.functions.items() if key not in placed and _can_inline(f)}
    # The pass names the outputs that a node omits, and unnames those that a call omits.
    for node in graphs.all_nodes(model):
        if node.op_identifier() in chosen:
            node.resize_outputs(len(model.functions[node.op_identifier()].outputs))
            for value in node.outputs:
                value.name = value.name or names.new("unused")
        for value in node.outputs:
            value.name = value.name or _OMITTED
    InlinePass(lambda function: function.identifier() in chosen)(model)
    for node in graphs.all_nodes(model):
        for value in node.outputs:
            if str(value.name).startswith(_OMITTED):
                value.name = ""
    rename_shadowing_values(model, Names(graphs.all_graphs(model)).new)


def _can_inline(function: ir.Function) -> bool:
    """The pass would rename a value that is returned as it came, or that an unknown op holds."""
    made = {value for value in function.outputs if value.producer() is not None}
    return len(made) == len(function.outputs) and not any(
        node.domain and graphs.subgraphs(node) for node in function.all_nodes()
    )
