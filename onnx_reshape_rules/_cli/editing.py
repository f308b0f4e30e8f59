"""What every command that writes a model does with its files."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

from onnx_reshape_rules._cli.loading import load
from onnx_reshape_rules._cli.terminal import progress, say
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


class Edit:
    """A model on its way from one file to another. Change `model` in place, and then `save`."""

    def __init__(self, source: Path, output: Path) -> None:
        self._source, self._output = source, output
        self._stored, self.model = load(source)
        check_destination(output, source, self._stored)

    def save(
        self,
        summary: Iterable[str] = (),
        verify: Verifier | None = None,
        original: Callable[[Path], Runner] = Runner,
    ) -> int:
        """Writes the model and prints the summary, unless `verify` objects. Gives the exit code."""
        result = Stored(to_proto(self.model, self._stored.proto), self._stored.folder)
        # The original is read again, since onnxscript's passes rename the tensors that it shares.
        if verify and (code := verify(original(self._source), Runner(result))):
            say(f"{self._output} was not written")
            return code
        data_files = write_model(result, self._output, self._source.parent, progress)
        say(*summary, f"wrote {self._output}")
        if data_files:
            more = f" and {len(data_files) - 1} more files" if data_files[1:] else ""
            say(f"its weights are beside it, in {data_files[0]}{more}")
        return 0
