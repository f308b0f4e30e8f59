"""Give a static model another resolution or length, and print each inference."""

from __future__ import annotations

import argparse
import functools
import sys

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._cli.assumption_flags import add_input_shape_flag, input_shapes_of
from onnx_reshape_rules._cli.editing import Edit, add_file_arguments, interface
from onnx_reshape_rules._cli.terminal import progress, say
from onnx_reshape_rules._cli.verify import (
    EXIT_CODES,
    ROUNDING_TOLERANCE,
    add_verify_flags,
    comparison,
    wants_verifying,
)
from onnx_reshape_rules._model.protos import private_copy
from onnx_reshape_rules._passes.resize.doubts import CannotResize
from onnx_reshape_rules._passes.resize.run import run_resize
from onnx_reshape_rules._verify.feeds import listed
from onnx_reshape_rules._verify.resized import WithExpected
from onnx_reshape_rules._verify.result import shapes_text
from onnx_reshape_rules._verify.runner import Runner


def add_arguments(command: argparse.ArgumentParser) -> None:
    add_file_arguments(command)
    add_input_shape_flag(command, "an input's new dims; a name makes one dynamic, -1 leaves it")
    for flag, meaning in (("--follow", "stands for a size"), ("--keep", "is to stay")):
        command.add_argument(
            flag,
            action="append",
            default=[],
            metavar="NAME",
            help=f"a place that an error named, whose number {meaning}; repeatable",
        )
    command.add_argument(
        "--verify",
        action="store_true",
        help="write only if the outputs are the same at the exported size, and the new sizes run",
    )
    add_verify_flags(command, str(ROUNDING_TOLERANCE))


def run(arguments: argparse.Namespace) -> int:
    verifies, shapes = wants_verifying(arguments), input_shapes_of(arguments)
    if not shapes:
        raise ValueError("give the new sizes, as in --input-shape x:1,3,320,320")
    edit = Edit(arguments)
    original = private_copy(edit.model) if verifies else None
    progress("following the sizes")
    resize = functools.partial(
        run_resize, input_shapes=shapes, follow=arguments.follow, keep=arguments.keep
    )
    try:
        say(*resize(edit.model).notices)
    except CannotResize as error:
        say(
            "error: cannot resize the model:",
            *(f"- {why}" for why in error.reasons),
            stream=sys.stderr,
        )
        return 2

    def verify(original: ir.Model, before: Runner, after: Runner) -> int:
        if _takes_the_inputs_of(edit.model, original):
            return _at_exported_size(arguments, before, after) or _at_new_sizes(arguments, edit)
        resize(original, as_exported=True)
        again = Runner(edit.stored(original))
        return _at_exported_size(arguments, before, again) or _at_new_sizes(arguments, edit)

    verifier = None if original is None else functools.partial(verify, original)
    return edit.save(interface(edit.model), verifier)


def _takes_the_inputs_of(result: ir.Model, original: ir.Model) -> bool:
    shapes = {value.name: value.shape or () for value in original.graph.inputs}
    dims = (
        pair for v in result.graph.inputs for pair in zip(v.shape or (), shapes.get(v.name, ()))
    )
    return all(new == old or not isinstance(new, int) for new, old in dims)


def _at_exported_size(arguments: argparse.Namespace, original: Runner, result: Runner) -> int:
    promise = Assumptions(freeze_initializers=True)
    found = comparison(arguments, original, result, ROUNDING_TOLERANCE).run(None, promise)
    say(*f"at the exported size: {found}".split("\n"))
    return EXIT_CODES[found.status]


def _at_new_sizes(arguments: argparse.Namespace, edit: Edit) -> int:
    """The feeds may hold expected outputs, under the outputs' names."""
    stored, feed, expected = edit.stored(edit.model), None, {}
    if arguments.feeds is not None:
        (arrays,), inputs = listed(arguments.feeds), {v.name for v in edit.model.graph.inputs}
        outputs = {value.name for value in edit.model.graph.outputs} - inputs
        expected = {name: array for name, array in arrays.items() if name in outputs}
        feed = {name: array for name, array in arrays.items() if name not in outputs}
    runners = WithExpected(stored, expected), Runner(stored)
    found = comparison(arguments, *runners, ROUNDING_TOLERANCE).run(
        feed, Assumptions(assume_nonempty=True)
    )
    sizes = "; ".join(dict.fromkeys(map(shapes_text, found.compared)))
    if not found:
        say(*f"at the new sizes: {found}".replace("the original", "the result").split("\n"))
    elif expected:
        say(f"at {sizes}: the expected values of {', '.join(expected)}")
    else:
        say(f"it runs at {sizes}", "the values at new sizes had no reference, and were not checked")
    return EXIT_CODES[found.status]
