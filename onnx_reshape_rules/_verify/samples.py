"""What a rebatched model should give: the original's outputs for each sample, stacked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._passes.rebatch.places import Place, by_sample
from onnx_reshape_rules._passes.rebatch.run import Rebatched
from onnx_reshape_rules._verify.runtime import ModelSource, RunFailed, Runner


class SampleBySample(Runner):
    """Takes the result's inputs, and runs the original on as many samples at a time as it takes."""

    def __init__(self, source: ModelSource, result: ir.Model, rebatched: Rebatched) -> None:
        super().__init__(source)
        self.model, self._rebatched = result, rebatched

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        axes, count = self._rebatched.axes, self._rebatched.count
        try:
            (size,) = {np.shape(feed[name])[axis] for name, axis in axes.items()}
        except (LookupError, ValueError):
            raise RunFailed("the feeds lack an input, or their batches differ") from None
        if not size:
            raise RunFailed("the feeds hold no sample")
        runs, taken = [], set()
        for start in range(0, size, count):
            chosen = np.arange(start, start + count) % size
            part = {name: np.take(feed[name], chosen, axis) for name, axis in axes.items()}
            runs.append(super().run({**feed, **part}))
            taken |= self.taken
        self.taken = taken
        places = (self._rebatched.outputs[name] for name in self.output_names)
        return [_stacked(parts, place, count, size) for parts, place in zip(zip(*runs), places)]


def _stacked(runs: Sequence[np.ndarray], place: Place, count: int, size: int) -> np.ndarray:
    if place.extra:
        return np.stack([run for run in runs for _ in range(count)][:size], place.axis)
    if not isinstance(place.outer, int):
        raise RunFailed("an output interleaves its samples with a dynamic dim")
    samples = np.concatenate([by_sample(run, place, count) for run in runs])[:size]
    before, (length, *after) = samples.shape[1 : place.axis + 1], samples.shape[place.axis + 1 :]
    cut = samples.reshape(size, *before, place.outer, length // place.outer, *after)
    return np.moveaxis(cut, 0, place.axis + 1).reshape(*before, size * length, *after)
