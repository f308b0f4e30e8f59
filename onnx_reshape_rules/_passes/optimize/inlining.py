"""Inlining a model's functions, with onnx_ir's pass."""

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
    # The pass names the outputs that a node omits, and unnames those that a call omits.
    for node in graphs.all_nodes(model):
        function = model.functions.get(node.op_identifier())
        if function is not None and _can_inline(function):
            node.resize_outputs(len(function.outputs))
            for value in node.outputs:
                value.name = value.name or names.new("unused")
        for value in node.outputs:
            value.name = value.name or _OMITTED
    InlinePass(_can_inline)(model)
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
