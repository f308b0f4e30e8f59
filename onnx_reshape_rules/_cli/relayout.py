"""Change the order of the axes of inputs and outputs, as from NHWC to NCHW."""

from __future__ import annotations

import argparse
import functools

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._cli.editing import Edit, add_file_arguments, interface
from onnx_reshape_rules._cli.terminal import say
from onnx_reshape_rules._cli.verify import (
    ROUNDING_TOLERANCE,
    add_verify_flags,
    compare,
    wants_verifying,
)
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._passes.relayout import run_relayout
from onnx_reshape_rules._verify.transposed import Transposed


def add_arguments(command: argparse.ArgumentParser) -> None:
    add_file_arguments(command)
    command.add_argument(
        "--layout",
        type=_layout,
        action="append",
        required=True,
        metavar="NAME:OLD:NEW",
        help="an input or output, its order of axes, and the wanted one: x:NHWC:NCHW; repeatable",
    )
    command.add_argument(
        "--verify", action="store_true", help="write only if the outputs are the same, transposed"
    )
    add_verify_flags(command, str(ROUNDING_TOLERANCE))


def _layout(text: str) -> tuple[str, tuple[str, str]]:
    """A name may hold colons itself, as TensorFlow's do."""
    name, *orders = text.rsplit(":", 2)
    if len(orders) != 2 or not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not as in image:NHWC:NCHW")
    return name, (orders[0], orders[1])


def run(arguments: argparse.Namespace) -> int:
    verifies, layouts = wants_verifying(arguments), dict(arguments.layout)
    if len(layouts) < len(set(arguments.layout)):
        raise ValueError("--layout gives one tensor two layouts")
    edit = Edit(arguments)
    before = _transposes(edit.model)
    relaid = run_relayout(edit.model, layouts)
    say(*relaid.outcome.notices)
    summary = [*interface(edit.model), f"Transposes: {before} -> {_transposes(edit.model)}"]
    verify = functools.partial(
        compare, arguments, default_tolerance=ROUNDING_TOLERANCE, promise=Assumptions()
    )
    original = functools.partial(Transposed, result=edit.model, perms=relaid.perms)
    return edit.save(summary, verify if verifies else None, original)


def _transposes(model: ir.Model) -> int:
    return sum(node.op_type == "Transpose" for node in graphs.all_nodes(model))
