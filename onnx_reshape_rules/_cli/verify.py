"""Compare two models on onnxruntime."""

from __future__ import annotations

import argparse
from pathlib import Path

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._cli.assumption_flags import add_size_flags, size_keywords
from onnx_reshape_rules._cli.loading import load
from onnx_reshape_rules._cli.terminal import progress, say
from onnx_reshape_rules._verify.comparison import SideBySide
from onnx_reshape_rules._verify.runner import DEFAULT_TIMEOUT, Runner, require_onnxruntime
from onnx_reshape_rules._verify.tolerance import Default

ROUNDING_TOLERANCE = 1e-4
"""The default for a command that may change the last bits of a float."""
EXIT_CODES = {"same": 0, "different": 1, "not verified": 2}


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, metavar="ORIGINAL")
    command.add_argument("rewritten", type=Path, metavar="REWRITTEN")
    add_size_flags(command)
    command.add_argument(
        "--freeze-initializers",
        action="store_true",
        help="allow an input that has a default to have become a constant",
    )
    add_verify_flags(command, "0")


def add_verify_flags(command: argparse.ArgumentParser, default: str) -> None:
    command.add_argument("--feeds", type=Path, metavar="FILE.npz", help="verify on these inputs")
    command.add_argument(
        "--tolerance",
        type=float,
        help=f"for floats, as a share of an output's size (default: {default})",
    )
    command.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help=f"for each run of a model (default: {DEFAULT_TIMEOUT:g})",
    )


def wants_verifying(arguments: argparse.Namespace) -> bool:
    """Whether a command that rewrites was given --verify. Asked before the model is read."""
    if arguments.verify:
        require_onnxruntime()
    elif (arguments.feeds, arguments.tolerance, arguments.timeout) != (None, None, None):
        raise ValueError("--feeds, --tolerance and --timeout go with --verify")
    return bool(arguments.verify)


def run(arguments: argparse.Namespace) -> int:
    require_onnxruntime()
    paths = arguments.model, arguments.rewritten
    original, rewritten = (Runner(load(path)[0]) for path in paths)
    return compare(arguments, original, rewritten, 0)


def comparison(
    arguments: argparse.Namespace, original: Runner, rewritten: Runner, default_tolerance: float
) -> SideBySide:
    tolerance = Default(default_tolerance) if arguments.tolerance is None else arguments.tolerance
    timeout = DEFAULT_TIMEOUT if arguments.timeout is None else arguments.timeout
    return SideBySide(original, rewritten, tolerance, progress, timeout)


def compare(
    arguments: argparse.Namespace,
    original: Runner,
    rewritten: Runner,
    default_tolerance: float,
    promise: Assumptions | None = None,
) -> int:
    promise = promise or Assumptions(
        **size_keywords(arguments), freeze_initializers=arguments.freeze_initializers
    )
    result = comparison(arguments, original, rewritten, default_tolerance).run(
        arguments.feeds, promise
    )
    say(*str(result).split("\n"))
    return EXIT_CODES[result.status]
