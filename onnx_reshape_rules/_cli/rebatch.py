"""Free the batch that an export baked in, and print the new inputs and outputs."""

from __future__ import annotations

import argparse
import functools
import re

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._cli.assumption_flags import add_repeatable, once_each
from onnx_reshape_rules._cli.editing import Edit, add_edit_arguments, interface
from onnx_reshape_rules._cli.terminal import progress, say
from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._passes.rebatch.run import run_rebatch
from onnx_reshape_rules._verify.references import SampleBySample

_WHOLE_NUMBER = r"\s*[-+]?\d+\s*"


def add_arguments(command: argparse.ArgumentParser) -> None:
    add_edit_arguments(command, "each sample gets what it got before")
    command.add_argument(
        "--batch",
        type=_name_or_size,
        default="batch",
        metavar="NAME_OR_SIZE",
        help="a name for a dynamic batch, or a fixed size (default: batch)",
    )
    meaning = "an input's batch axis, or none if all samples share it (default: 0)"
    add_repeatable(command, "--axis", "INPUT:AXIS", meaning, _axis)
    command.add_argument(
        "--from-batch",
        type=int,
        metavar="SIZE",
        help="the batch for which a model that declares a dynamic one was meant",
    )
    command.add_argument(
        "--no-loops",
        action="store_true",
        help="refuse a part that could only run once for each sample, in a Loop",
    )
    command.add_argument(
        "--trust-annotations",
        action="store_true",
        help="believe declared shapes where the analysis knows nothing",
    )


def _name_or_size(text: str) -> str | int:
    if re.fullmatch(_WHOLE_NUMBER, text):
        return int(text)
    if text[:1].isdigit():
        raise argparse.ArgumentTypeError(f"expected a dim name or a whole number, not {text!r}")
    return text


def _axis(text: str) -> tuple[str, int | None]:
    if not (match := re.fullmatch(rf"(.+):(?:({_WHOLE_NUMBER})|none)", text, re.IGNORECASE)):
        raise argparse.ArgumentTypeError(
            f"expected INPUT:AXIS, such as state:1 or rate:none, not {text!r}"
        )
    return match[1], int(match[2]) if match[2] else None


def run(arguments: argparse.Namespace) -> int:
    batch, axes = arguments.batch, once_each("--axis", arguments.axis)
    edit = Edit(arguments)
    progress("following the samples")
    assumptions = Assumptions(trust_annotations=arguments.trust_annotations)
    rebatched = run_rebatch(
        edit.model, batch, axes, arguments.from_batch, not arguments.no_loops, assumptions
    )
    say(*rebatched.outcome.notices)
    promise = Assumptions(dims={batch: range(1, INT64_MAX)} if isinstance(batch, str) else None)
    reference = functools.partial(
        SampleBySample,
        result=edit.model,
        rebatched=rebatched,
        whole_batch=arguments.from_batch is None,
    )
    return edit.save(interface(edit.model), edit.same_as(reference, promise))
