from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx_reshape_rules._axes.steps import Declined
from onnx_reshape_rules._rewriting.builder import Builder, Patch
from onnx_reshape_rules._rewriting.rule import Rule
from onnx_reshape_rules._rewriting.site import Site
from onnx_reshape_rules._shapes.call import NotKnown
from onnx_reshape_rules._shapes.control_flow import taken_branch


class InlineDecidedIf(Rule):
    """An If whose condition the shapes decide can be replaced by its branch.

    PyTorch puts such a guard around `squeeze(dim)`.
    """

    op_types = ("If",)

    @staticmethod
    def propose(site: Site) -> Patch:
        try:
            branch = taken_branch(site.call)
        except NotKnown:
            raise Declined("the branch is a function's attribute") from None
        if branch is None:
            raise Declined("the condition is not the same on every input")
        if not len(set(branch.outputs)) == len(branch.outputs) == len(site.node.outputs):
            raise Declined("the branch does not have a value of its own for each output")
        named = [index for index, value in enumerate(site.node.outputs) if value.name]

        def build(builder: Builder) -> Sequence[ir.Value]:
            outputs = _copy_nodes(builder, branch.clone(allow_outer_scope_values=True))
            return [outputs[index] for index in named]

        return Patch([site.node.outputs[index] for index in named], build)


def _copy_nodes(builder: Builder, branch: ir.Graph) -> list[ir.Value]:
    """Moves a private copy of the branch onto the tape, and returns its outputs."""
    outputs = list(branch.outputs)
    copies: dict[ir.Value, ir.Value] = {}

    def take_over(old: ir.Value, new: ir.Value) -> None:
        new.name = builder.names.moved(old.name) if old.name else ""
        new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
        copies[old] = new
        for user, index in old.uses():
            user.replace_input_with(index, new)

    for value in branch.initializers.values():
        take_over(value, builder.node("Constant", value=value.const_value))
    for node in branch:
        values = builder.outputs(len(node.outputs), node.op_type, *node.inputs, _domain=node.domain)
        copy = values[0].producer()
        assert copy is not None
        copy.name = node.name and builder.names.moved_node(node.name)
        copy.overload, copy.doc_string = node.overload, node.doc_string
        copy.attributes.update(node.attributes)
        copy.metadata_props.update(node.metadata_props)
        node.resize_inputs(0)
        for old, new in zip(node.outputs, values):
            take_over(old, new)
    return [copies.get(value, value) for value in outputs]
