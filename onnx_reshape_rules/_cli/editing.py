"""What every command that writes a model does with its files."""

from __future__ import annotations

import argparse
import contextlib
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import onnx_ir as ir

from onnx_reshape_rules._analysis.batch import has_default
from onnx_reshape_rules._analysis.declared import declared_text
from onnx_reshape_rules._cli.loading import load
from onnx_reshape_rules._cli.terminal import progress, say
from onnx_reshape_rules._model.descriptions import Descriptions
from onnx_reshape_rules._model.protos import to_proto
from onnx_reshape_rules._model.reading import Stored
from onnx_reshape_rules._model.writing import check_destination, write_model
from onnx_reshape_rules._verify.runner import Runner

Verifier = Callable[[Runner, Runner], int]
"""Takes the original and the result, says what it found, and returns an exit code."""


def add_file_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, metavar="IN", help="binary ONNX, or text by its name")
    command.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="may be IN"
    )
    command.add_argument(
        "--share-weights",
        action="store_true",
        help="leave external weights in IN's data file, which must then stay as it is",
    )


class Edit:
    """A model on its way from one file to another. Change `model` in place, and then `save`."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._source, self._output = arguments.model, arguments.output
        self._shares = arguments.share_weights
        self._stored, self.model = load(self._source)
        check_destination(self._output, self._source, self._stored, self._shares)
        self._descriptions = Descriptions(self.model)

    def stored(self, model: ir.Model) -> Stored:
        """A model that was made from this one, with the folder of its weights."""
        return Stored(to_proto(model, self._stored.proto), self._stored.folder)

    def save(
        self,
        summary: Iterable[str] = (),
        verify: Verifier | None = None,
        original: Callable[[Path], Runner] = Runner,
    ) -> int:
        """Writes the model and prints the summary, unless `verify` objects. Gives the exit code."""
        self._descriptions.restore()
        # The original is read again: onnxscript's passes rename the tensors that it shares.
        if verify and (code := verify(original(self._source), Runner(self.stored(self.model)))):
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
