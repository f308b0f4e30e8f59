"""Compare two models on onnxruntime."""

from __future__ import annotations

import argparse
from pathlib import Path

from onnx_reshape_rules._cli.loading import load
from onnx_reshape_rules._cli.terminal import progress, say
from onnx_reshape_rules._verify.run import Comparison
from onnx_reshape_rules._verify.runtime import Runner, require_onnxruntime

_EXIT_CODES = {"same": 0, "different": 1, "not verified": 2}


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, metavar="ORIGINAL")
    command.add_argument("rewritten", type=Path, metavar="REWRITTEN")
    command.add_argument("--assume-nonempty", action="store_true", help="try no empty inputs")
    add_verify_flags(command, "0")


def add_verify_flags(command: argparse.ArgumentParser, default: str) -> None:
    command.add_argument("--feeds", type=Path, metavar="FILE.npz", help="verify on these inputs")
    command.add_argument(
        "--tolerance", type=float, help=f"absolute and relative, for floats (default: {default})"
    )


def wants_verifying(arguments: argparse.Namespace) -> bool:
    """Whether a command that rewrites was given --verify. Asked before the model is read."""
    if arguments.verify:
        require_onnxruntime()
    elif arguments.feeds or arguments.tolerance is not None:
        raise ValueError("--feeds and --tolerance go with --verify")
    return bool(arguments.verify)


def run(arguments: argparse.Namespace) -> int:
    require_onnxruntime()
    paths = arguments.model, arguments.rewritten
    original, rewritten = (Runner(load(path)[0]) for path in paths)
    return compare(arguments, original, rewritten, 0)


def compare(
    arguments: argparse.Namespace, original: Runner, rewritten: Runner, default_tolerance: float
) -> int:
    tolerance = default_tolerance if arguments.tolerance is None else arguments.tolerance
    comparison = Comparison(original, rewritten, tolerance, progress)
    result = comparison.run(arguments.feeds, arguments.assume_nonempty)
    say(*str(result).split("\n"))
    return _EXIT_CODES[result.status]
