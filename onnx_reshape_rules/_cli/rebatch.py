"""Free the batch that an export baked in, and print the new inputs and outputs."""

from __future__ import annotations

import argparse
import functools

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._cli.editing import Edit, add_file_arguments, interface
from onnx_reshape_rules._cli.terminal import progress, say
from onnx_reshape_rules._cli.verify import (
    ROUNDING_TOLERANCE,
    add_verify_flags,
    compare,
    wants_verifying,
)
from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._passes.rebatch.run import run_rebatch
from onnx_reshape_rules._verify.samples import SampleBySample


def add_arguments(command: argparse.ArgumentParser) -> None:
    add_file_arguments(command)
    command.add_argument(
        "--batch",
        type=_name_or_size,
        default="batch",
        metavar="NAME_OR_SIZE",
        help="a name for a dynamic batch, or a fixed size (default: batch)",
    )
    command.add_argument(
        "--axis",
        type=_axis,
        action="append",
        default=[],
        metavar="INPUT:AXIS",
        help="an input's batch axis, or none if all samples share it (default: 0); repeatable",
    )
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
    command.add_argument(
        "--verify", action="store_true", help="write only if each sample gets what it got before"
    )
    add_verify_flags(command, str(ROUNDING_TOLERANCE))


def _name_or_size(text: str) -> str | int:
    try:
        return int(text)
    except ValueError:
        return text


def _axis(text: str) -> tuple[str, int | None]:
    name, _, axis = text.rpartition(":")
    if name and axis.lower() == "none":
        return name, None
    if not name or not isinstance(number := _name_or_size(axis), int):
        raise argparse.ArgumentTypeError(f"{text!r} is not as in state:1 or rate:none")
    return name, number


def run(arguments: argparse.Namespace) -> int:
    verifies, batch, axes = wants_verifying(arguments), arguments.batch, dict(arguments.axis)
    if len(axes) < len(set(arguments.axis)):
        raise ValueError("--axis gives one input two batch axes")
    edit = Edit(arguments)
    progress("following the samples")
    assumptions = Assumptions(trust_annotations=arguments.trust_annotations)
    rebatched = run_rebatch(
        edit.model, batch, axes, arguments.from_batch, not arguments.no_loops, assumptions
    )
    say(*rebatched.outcome.notices)
    promise = Assumptions(dims={batch: range(1, INT64_MAX)} if isinstance(batch, str) else None)
    verify = functools.partial(
        compare, arguments, default_tolerance=ROUNDING_TOLERANCE, promise=promise
    )
    original = functools.partial(
        SampleBySample,
        result=edit.model,
        rebatched=rebatched,
        whole_batch=arguments.from_batch is None,
    )
    return edit.save(interface(edit.model), verify if verifies else None, original)
