"""What the commands that write a model share: reading it, --verify, and writing it."""

from __future__ import annotations

import argparse
import contextlib
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.batch import has_default
from onnx_reshape_rules._analysis.declared import declared_text
from onnx_reshape_rules._cli.loading import load
from onnx_reshape_rules._cli.terminal import progress, say
from onnx_reshape_rules._cli.verify import Verifier, add_verify_flags, verdict
from onnx_reshape_rules._model.descriptions import Descriptions
from onnx_reshape_rules._model.protos import to_proto
from onnx_reshape_rules._model.reading import Stored
from onnx_reshape_rules._model.writing import check_destination, write_model
from onnx_reshape_rules._verify.runner import Runner

ROUNDING_TOLERANCE = 1e-4
"""The default for a command that may change the last bits of a float."""


def add_edit_arguments(
    command: argparse.ArgumentParser, verified: str, tolerance: str = str(ROUNDING_TOLERANCE)
) -> None:
    """`verified` and `tolerance` are for the help: what --verify tests, and the default."""
    command.add_argument("model", type=Path, metavar="IN", help="the model")
    command.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="where to write; may be IN"
    )
    command.add_argument(
        "--share-weights",
        action="store_true",
        help="leave external weights in IN's data file, which must then stay as it is",
    )
    command.add_argument("--verify", action="store_true", help=f"write only if {verified}")
    add_verify_flags(command, tolerance)


class Edit:
    """A model on its way from one file to another. Change `model` in place, and then `save`."""

    def __init__(
        self, arguments: argparse.Namespace, tolerance: float = ROUNDING_TOLERANCE
    ) -> None:
        self._verifier = Verifier(arguments, tolerance) if arguments.verify else None
        flags = arguments.feeds, arguments.tolerance, arguments.timeout
        if not arguments.verify and flags != (None, None, None):
            raise ValueError("--feeds, --tolerance and --timeout go with --verify")
        self._source, self._output = arguments.model, arguments.output
        self._shares = arguments.share_weights
        self._stored, self.model = load(self._source)
        check_destination(self._output, self._source, self._stored, self._shares)
        self._descriptions = Descriptions(self.model)

    def stored(self, model: ir.Model) -> Stored:
        """A model that was made from this one, with the folder of its weights."""
        return Stored(to_proto(model, self._stored.proto), self._stored.folder)

    def same_as(
        self, reference: Callable[[Path], Runner], promise: Assumptions
    ) -> Callable[[Verifier], int]:
        """The usual test for `save`: the result gives what `reference(IN)` expects of it."""

        def verify(verifier: Verifier) -> int:
            # IN is read again, since to rename an initializer also renames it in the loaded proto.
            pair = reference(self._source), Runner(self.stored(self.model))
            return verdict(verifier.compare(*pair, promise, verifier.feeds))

        return verify

    def save(self, summary: Iterable[str], verify: Callable[[Verifier], int]) -> int:
        """Writes the model, prints the summary, and returns 0.

        Under --verify, `verify` runs first. If its exit code is not 0, nothing is written.
        """
        self._descriptions.restore()
        if self._verifier:
            progress("preparing to verify")
            if code := verify(self._verifier):
                say(f"{self._output} was not written")
                return code
        with _tidy_on_sigterm():
            data_files = write_model(
                self.model, self._stored, self._output, self._source, self._shares, progress
            )
        say(*summary, f"wrote {self._output}")
        if data_files:
            more = f" and {len(data_files) - 1} more files" if data_files[1:] else ""
            say(f"its weights are beside it, in {data_files[0]}{more}")
        return 0


@contextlib.contextmanager
def _tidy_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends Python at once, and would leave the drafts behind."""
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def interface(model: ir.Model) -> Iterator[str]:
    """A line for each input and output, for a command that changes them."""
    for kind, values in (("input", model.graph.inputs), ("output", model.graph.outputs)):
        for value in values:
            if kind == "output" or not has_default(value):
                yield f"{kind:<7}{value.name} {declared_text(value)}"
