"""Change the order of the axes of inputs and outputs, as from NHWC to NCHW."""

from __future__ import annotations

import argparse
import functools

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._cli.assumption_flags import add_repeatable, once_each
from onnx_reshape_rules._cli.editing import Edit, add_edit_arguments, interface
from onnx_reshape_rules._cli.terminal import progress, say
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._passes.relayout import run_relayout
from onnx_reshape_rules._verify.references import Transposed


def add_arguments(command: argparse.ArgumentParser) -> None:
    add_edit_arguments(command, "the outputs are the same, transposed")
    meaning = "an input or output, its order of axes, and the wanted one: x:NHWC:NCHW"
    add_repeatable(command, "--layout", "NAME:OLD:NEW", meaning, _layout, required=True)


def _layout(text: str) -> tuple[str, tuple[str, str]]:
    """A name may hold colons itself, as TensorFlow's do."""
    name, *orders = text.rsplit(":", 2)
    if len(orders) != 2 or not name:
        raise argparse.ArgumentTypeError(
            f"expected NAME:OLD:NEW, such as image:NHWC:NCHW, not {text!r}"
        )
    return name, (orders[0], orders[1])


def run(arguments: argparse.Namespace) -> int:
    layouts = once_each("--layout", arguments.layout)
    edit = Edit(arguments)
    before = _transposes(edit.model)
    progress("moving the Transposes")
    relaid = run_relayout(edit.model, layouts)
    say(*relaid.outcome.notices)
    summary = [*interface(edit.model), f"Transposes: {before} -> {_transposes(edit.model)}"]
    reference = functools.partial(Transposed, result=edit.model, perms=relaid.perms)
    return edit.save(summary, edit.same_as(reference, Assumptions()))


def _transposes(model: ir.Model) -> int:
    return sum(node.op_type == "Transpose" for node in graphs.all_nodes(model))
