from __future__ import annotations

import contextlib
import os
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from onnx_reshape_rules._verify.compare import difference
from onnx_reshape_rules._verify.inputs import FURTHER_FILLS, INTEGER_FILLS, Inputs
from onnx_reshape_rules._verify.runtime import ModelSource, RunFailed, Runner, require_onnxruntime

Shapes = dict[str, tuple[int, ...]]
Feed = Mapping[str, Any]
Feeds = Feed | Iterable[Feed] | str | os.PathLike[str]

_MAX_LISTED = 6


@dataclass
class Verification:
    """The outcome of `verify`. It is true only if the status is "same"."""

    status: Literal["same", "different", "not verified"] = "not verified"
    detail: str = ""
    """How the models differ, or why they could not be compared."""
    input_shapes: Shapes | None = None
    """The first input on which they differ."""
    output: str | None = None
    """The first output that differs there. None if the rewritten model did not run."""
    compared: list[Shapes] = field(default_factory=list)
    """The inputs on which both gave the same outputs."""
    refused: list[Shapes] = field(default_factory=list)
    """The inputs on which the original itself failed."""

    def __bool__(self) -> bool:
        return self.status == "same"

    def __str__(self) -> str:
        if self.status == "same":
            empty = sum(any(0 in shape for shape in shapes.values()) for shapes in self.compared)
            lines = [f"same outputs on {len(self.compared)} inputs, {empty} of them empty"]
            lines += [self.detail] if self.detail else []
        else:
            at = "" if self.input_shapes is None else f" at {shapes_text(self.input_shapes)}"
            lines = [f"{self.status}{at}: {self.detail}"]
        if self.refused:
            lines.append(f"the original itself refused {len(self.refused)} inputs:")
            lines += [f"  {shapes_text(shapes)}" for shapes in self.refused[:_MAX_LISTED]]
            lines += ["  ..."] * (len(self.refused) > _MAX_LISTED)
        return "\n".join(lines)


def shapes_text(shapes: Shapes) -> str:
    return ", ".join(f"{name}={list(shape)}" for name, shape in shapes.items()) or "no inputs"


def verify(
    original: ModelSource,
    rewritten: ModelSource,
    *,
    feeds: Feeds | None = None,
    tolerance: float = 0.0,
    assume_nonempty: bool = False,
) -> Verification:
    """Runs two models on onnxruntime, with its optimisations off, and compares their outputs.

    Args:
        original: A ModelProto, an ir.Model or a path.
        rewritten: The same, from any optimiser.
        feeds: Your own inputs: a dict of arrays, a list of such, or the path of an `.npz` file.
            Without them, seeded inputs are made at several sizes, 0 and 1 among them.
        tolerance: Floats may differ by `tolerance * (1 + abs(expected))`.
        assume_nonempty: Make no empty inputs.
    """
    require_onnxruntime()
    comparison = Comparison(Runner(original), Runner(rewritten), tolerance)
    return comparison.run(feeds, assume_nonempty)


class Comparison:
    def __init__(
        self,
        original: Runner,
        rewritten: Runner,
        tolerance: float,
        progress: Callable[[str], None] = lambda text: None,
    ) -> None:
        if not isinstance(tolerance, int | float) or not tolerance >= 0:
            raise ValueError(f"tolerance must be a number that is not negative, not {tolerance!r}")
        self._original, self._rewritten, self._tolerance = original, rewritten, tolerance
        self._progress = progress
        self._result = Verification()
        self._first_refusal = ""

    def run(self, feeds: Feeds | None, assume_nonempty: bool) -> Verification:
        with contextlib.closing(self._original), contextlib.closing(self._rewritten):
            return self._run(feeds, assume_nonempty)

    def _run(self, feeds: Feeds | None, assume_nonempty: bool) -> Verification:
        result, own_feeds = self._result, None if feeds is None else _listed(feeds)
        try:
            self._original.load()
        except RunFailed as error:
            return Verification(detail=f"the original does not load: {error}")
        try:
            self._rewritten.load()
        except RunFailed as error:
            return Verification("different", f"the rewritten model does not load: {error}")
        names = self._original.output_names, self._rewritten.output_names
        if names[0] != names[1]:
            return Verification("different", f"the outputs are {names[1]}, not {names[0]}")
        if own_feeds is None:
            self._try_made_inputs(assume_nonempty)
        for feed in own_feeds or ():
            shapes = {name: getattr(array, "shape", ()) for name, array in feed.items()}
            if result.status != "different" and not self._compare(shapes, feed):
                result.refused.append(shapes)
        if result.status == "not verified" and result.refused:
            hint = "" if own_feeds else " Give it feeds of your own."
            result.detail = f"the original ran on no input.{hint} It said: {self._first_refusal}"
        return result

    def _try_made_inputs(self, assume_nonempty: bool) -> None:
        result = self._result
        try:
            inputs = Inputs(self._original.model, self._rewritten.model)
        except ValueError as error:
            result.detail = str(error)
            return
        if inputs.pinned:
            result.detail = "dims that the rewritten model pins were tried at that size only"
        fills = INTEGER_FILLS if inputs.has_integers else INTEGER_FILLS[:1]

        def runs(shapes: Shapes | None) -> bool:
            if shapes is None or shapes in result.refused or shapes in result.compared:
                return False
            seed = len(result.compared)
            if any(self._compare(shapes, inputs.feed(shapes, fill, seed)) for fill in fills):
                return True
            result.refused.append(shapes)
            return False

        base = next((sizes for sizes in inputs.first_guesses() if runs(inputs.shapes(sizes))), None)
        if base is None:
            return
        usual = inputs.shapes(base) or {}
        for fill in FURTHER_FILLS:
            if result.status != "different":
                self._compare(usual, inputs.feed(usual, fill, len(result.compared)))
        missed, result.refused = result.refused, []
        for sizes in inputs.variations(base):
            if result.status != "different" and not (assume_nonempty and 0 in sizes.values()):
                runs(inputs.shapes(sizes))
        result.refused += [shapes for shapes in missed if shapes not in result.refused]

    def _compare(self, shapes: Shapes, feed: Feed) -> bool:
        """Returns whether the original ran."""
        result = self._result
        self._progress(f"verifying at {shapes_text(shapes)}")
        try:
            expected = self._original.run(feed)
        except RunFailed as error:
            self._first_refusal = self._first_refusal or str(error)
            return False
        try:
            outputs = zip(self._original.output_names, expected, self._rewritten.run(feed))
            for name, wanted, actual in outputs:
                if (how := difference(wanted, actual, self._tolerance)) is not None:
                    result.output, result.detail = name, f"output {name!r}: {how}"
                    break
            else:
                result.status = "same"
                result.compared.append(shapes)
                return True
        except RunFailed as error:
            names = ", ".join(map(repr, self._original.output_names))
            result.detail = f"the rewritten model fails to give {names}: {error}"
        result.status, result.input_shapes = "different", shapes
        return True


def _listed(feeds: Feeds) -> list[Feed]:
    if isinstance(feeds, str | os.PathLike):
        try:
            with np.load(feeds) as archive:
                return [dict(archive)]
        except OSError as error:
            raise ValueError(f"{feeds}: {error.strerror}") from error
        except (EOFError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise ValueError(f"{feeds}: not an .npz file of named arrays") from error
    listed = [feeds] if isinstance(feeds, Mapping) else list(feeds)
    if not listed or not all(isinstance(feed, Mapping) for feed in listed):
        raise TypeError("feeds must be a dict of arrays, a list of such, or an .npz file's path")
    return listed
