"""The outputs that a model must give after a command has changed its inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._layouts.factors import Place, factor_first
from onnx_reshape_rules._layouts.layout import Perm, inverted
from onnx_reshape_rules._model.reading import Stored
from onnx_reshape_rules._passes.rebatch.run import Rebatched
from onnx_reshape_rules._verify.runner import ModelSource, RunFailed, Runner


class SampleBySample(Runner):
    """For `rebatch`: runs the original on the inputs of `result`.

    It gets as many samples at a time as it was exported for, and the outputs are stacked. With
    `whole_batch` it also gets all samples at once, and where it runs so, that must hold too.
    """

    def __init__(
        self, source: ModelSource, result: ir.Model, rebatched: Rebatched, whole_batch: bool = True
    ) -> None:
        super().__init__(source)
        self.model, self._rebatched, self._whole_batch = result, rebatched, whole_batch
        self._old_names = self.output_names
        self.output_names = [*self._old_names, *rebatched.counts.values()]

    def expectations(self, feed: Mapping[str, Any]) -> dict[str, list[Any]]:
        axes, found = self._rebatched.axes, {}
        try:
            (size,) = {np.shape(feed[name])[axis] for name, axis in axes.items()}
        except (LookupError, ValueError):
            raise RunFailed("the feeds lack an input, or their batches differ") from None
        if not size:
            raise RunFailed("the feeds hold no sample")
        if not self._rebatched.outputs:
            return {"": self.run(feed)}
        if self._whole_batch and size != self._rebatched.count and not self._rebatched.counts:
            with contextlib.suppress(RunFailed):
                found[", where the original runs on the whole batch"] = self.run(feed)
        try:
            found[""] = self._by_sample(feed, size)
        except RunFailed:
            if not found:
                raise
        return found

    def _by_sample(self, feed: Mapping[str, Any], size: int) -> list[Any]:
        axes, count = self._rebatched.axes, self._rebatched.count
        runs, taken = [], set()
        for start in range(0, size, count):
            chosen = np.arange(start, start + count) % size
            part = {name: np.take(feed[name], chosen, axis) for name, axis in axes.items()}
            runs.append(self.run({**feed, **part}))
            taken |= self.taken
        self.taken = taken
        outputs, counts = [], {}
        for name, parts in zip(self._old_names, zip(*runs)):
            place = self._rebatched.outputs[name]
            if place and name in self._rebatched.counts:
                outputs.append(np.concatenate(parts, place.axis))
                counts[name] = np.array([part.shape[place.axis] for part in parts], np.int64)
            else:
                outputs.append(_stacked(parts, place, count, size))
        return [*outputs, *map(counts.get, self._rebatched.counts)]


def _stacked(runs: Sequence[np.ndarray], place: Place | None, count: int, size: int) -> np.ndarray:
    if place is None:
        return runs[0]
    if place.extra:
        return np.stack([run for run in runs for _ in range(count)][:size], place.axis)
    if not isinstance(place.outer, int):
        raise RunFailed("an output interleaves its samples with a dynamic dim")
    samples = np.concatenate([factor_first(run, place, count) for run in runs])[:size]
    before, (length, *after) = samples.shape[1 : place.axis + 1], samples.shape[place.axis + 1 :]
    cut = samples.reshape(size, *before, place.outer, length // place.outer, *after)
    return np.moveaxis(cut, 0, place.axis + 1).reshape(*before, size * length, *after)


class Transposed(Runner):
    """For `relayout`: runs the original on the inputs of `result`, transposed by numpy."""

    def __init__(self, source: ModelSource, result: ir.Model, perms: Mapping[str, Perm]) -> None:
        super().__init__(source)
        self.model, self._perms = result, perms

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        back = {name: inverted(perm) for name, perm in self._perms.items()}
        outputs = super().run({name: _transposed(x, back.get(name)) for name, x in feed.items()})
        return [
            _transposed(y, self._perms.get(name)) for name, y in zip(self.output_names, outputs)
        ]


def _transposed(array: Any, perm: Perm | None) -> Any:
    if perm is None:
        return array
    if np.ndim(array) != len(perm):
        raise RunFailed(f"a tensor has {np.ndim(array)} axes, and its layout {len(perm)}")
    return np.transpose(array, perm).copy()


class WithExpected(Runner):
    """For `resize`: expects the outputs that the user gave, and else the model's own."""

    def __init__(self, source: Stored, expected: Mapping[str, Any]) -> None:
        super().__init__(source)
        self._expected = expected

    def expectations(self, feed: Mapping[str, Any]) -> dict[str, list[Any]]:
        own = zip(self.output_names, self.run(feed))
        return {"": [self._expected.get(name, output) for name, output in own]}
