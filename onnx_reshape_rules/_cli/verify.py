"""Compare two models on onnxruntime."""

from __future__ import annotations

import argparse
from pathlib import Path

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._cli.assumption_flags import add_size_flags, size_keywords
from onnx_reshape_rules._cli.loading import load
from onnx_reshape_rules._cli.terminal import progress, say
from onnx_reshape_rules._verify.comparison import SideBySide
from onnx_reshape_rules._verify.feeds import Feeds, listed
from onnx_reshape_rules._verify.result import Verification
from onnx_reshape_rules._verify.runner import DEFAULT_TIMEOUT, Runner, require_onnxruntime
from onnx_reshape_rules._verify.tolerance import Default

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
        metavar="X",
        help=f"for floats, as a share of an output's size (default: {default})",
    )
    command.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help=f"for each run of a model (default: {DEFAULT_TIMEOUT:g})",
    )


def run(arguments: argparse.Namespace) -> int:
    verifier, promise = Verifier(arguments, 0), promise_of(arguments)
    original, rewritten = (Runner(load(path)[0]) for path in (arguments.model, arguments.rewritten))
    return verdict(verifier.compare(original, rewritten, promise, verifier.feeds))


def promise_of(arguments: argparse.Namespace) -> Assumptions:
    return Assumptions(
        **size_keywords(arguments), freeze_initializers=arguments.freeze_initializers
    )


class Verifier:
    """Compares models as the flags say. Make it first, so that bad feeds stop a command early."""

    def __init__(self, arguments: argparse.Namespace, default_tolerance: float) -> None:
        require_onnxruntime()
        self.feeds = None if arguments.feeds is None else listed(arguments.feeds)
        tolerance, timeout = arguments.tolerance, arguments.timeout
        self._tolerance = Default(default_tolerance) if tolerance is None else tolerance
        self._timeout = DEFAULT_TIMEOUT if timeout is None else timeout

    def compare(
        self, original: Runner, rewritten: Runner, promise: Assumptions, feeds: Feeds | None
    ) -> Verification:
        progress("loading both models on onnxruntime")
        both = SideBySide(original, rewritten, self._tolerance, progress, self._timeout)
        return both.run(feeds, promise)


def verdict(result: Verification, prefix: str = "") -> int:
    """Prints the result, and returns its exit code."""
    say(*f"{prefix}{result}".split("\n"))
    return EXIT_CODES[result.status]
