"""Give a static model another resolution or length, and print each inference."""

from __future__ import annotations

import argparse
import functools
import sys

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._cli.assumption_flags import (
    add_input_shape_flag,
    add_repeatable,
    input_shapes_of,
)
from onnx_reshape_rules._cli.editing import Edit, add_edit_arguments, interface
from onnx_reshape_rules._cli.loading import load
from onnx_reshape_rules._cli.terminal import progress, say
from onnx_reshape_rules._cli.verify import EXIT_CODES, Verifier, verdict
from onnx_reshape_rules._passes.resize.doubts import CannotResize
from onnx_reshape_rules._passes.resize.run import run_resize
from onnx_reshape_rules._verify.references import WithExpected
from onnx_reshape_rules._verify.result import shapes_text
from onnx_reshape_rules._verify.runner import Runner


def add_arguments(command: argparse.ArgumentParser) -> None:
    add_edit_arguments(
        command, "the outputs are the same at the exported size, and the new sizes run"
    )
    add_input_shape_flag(command, "an input's new dims; a name makes one dynamic, -1 leaves it")
    add_repeatable(
        command, "--follow", "NAME", "the number that an error named changes with the size"
    )
    add_repeatable(command, "--keep", "NAME", "the number that an error named stays as it is")


def run(arguments: argparse.Namespace) -> int:
    if not (shapes := input_shapes_of(arguments)):
        raise ValueError("give the new sizes, as in --input-shape x:1,3,320,320")
    edit = Edit(arguments)
    before = list(interface(edit.model))
    progress("following the sizes")
    resize = functools.partial(
        run_resize, input_shapes=shapes, follow=arguments.follow, keep=arguments.keep
    )
    try:
        say(*resize(edit.model).notices)
    except CannotResize as error:
        reasons = (f"- {why}" for why in error.reasons)
        say("error: cannot resize the model:", *reasons, stream=sys.stderr)
        return 2
    if (after := list(interface(edit.model))) == before:
        say("no size changed: -1 leaves a dim as it is, and a name makes it dynamic")

    def verify(verifier: Verifier) -> int:
        original, result = Runner(arguments.model), edit.model
        if not _takes_the_inputs_of(result, original.model):
            # The result cannot run at the exported size, so its edits are made again for that size.
            _, result = load(arguments.model)
            progress("following the sizes")
            resize(result, as_exported=True)
        promise = Assumptions(freeze_initializers=True)
        found = verifier.compare(original, Runner(edit.stored(result)), promise, None)
        return verdict(found, "at the exported size: ") or _at_new_sizes(verifier, edit)

    return edit.save(after, verify)


def _takes_the_inputs_of(result: ir.Model, original: ir.Model) -> bool:
    shapes = {value.name: value.shape or () for value in original.graph.inputs}
    dims = (
        pair for v in result.graph.inputs for pair in zip(v.shape or (), shapes.get(v.name, ()))
    )
    return all(new == old or not isinstance(new, int) for new, old in dims)


def _at_new_sizes(verifier: Verifier, edit: Edit) -> int:
    """Runs the result. The feeds may hold expected outputs, under the outputs' names."""
    graph, feed, expected = edit.model.graph, None, {}
    if verifier.feeds:
        (arrays,) = verifier.feeds
        outputs = {v.name for v in graph.outputs} - {v.name for v in graph.inputs}
        expected = {name: array for name, array in arrays.items() if name in outputs}
        feed = {name: array for name, array in arrays.items() if name not in outputs}
    stored, promise = edit.stored(edit.model), Assumptions(assume_nonempty=True)
    found = verifier.compare(WithExpected(stored, expected), Runner(stored), promise, feed)
    tried = list(dict.fromkeys(map(shapes_text, found.compared)))
    sizes = "; ".join(tried[:3]) + (f"; and {len(tried) - 3} more" if tried[3:] else "")
    if not found:
        say(*f"at the new sizes: {found}".replace("the original", "the result").split("\n"))
    elif expected:
        say(f"at {sizes}: it gives the expected values of {', '.join(expected)}")
    else:
        say(f"it runs at {sizes}", "the values at new sizes had no reference, and were not checked")
    return EXIT_CODES[found.status]
