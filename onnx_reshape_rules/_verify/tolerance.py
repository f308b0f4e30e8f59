"""How far the outputs of two models may be apart, and still count as the same."""

from __future__ import annotations

import statistics
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._verify.outputs import arrays_in, difference

FLOAT16_TOLERANCE = 1e-2
_MASKED = -1e4  # attention fills what it masks with this number, or a lower one
_MARGIN = 4


class Default(float):
    """A tolerance that the user did not choose, so that float16 may have more."""


class Tolerance:
    """For one output. A float may be off by `share * (size + abs(expected))`."""

    def __init__(self, share: float, is_float16: bool) -> None:
        self.share = max(share, FLOAT16_TOLERANCE) if is_float16 else share
        self.is_float16 = is_float16
        self._sizes: list[float] = []

    def learn(self, expected: Any) -> None:
        """Records the output's size in an ordinary run, for runs where it is near 0 by chance."""
        if self.share and (size := typical_size(expected)):
            self._sizes.append(size)

    def difference(self, expected: Any, actual: Any) -> str | None:
        return difference(expected, actual, self.share, self._size(expected))

    def _size(self, expected: Any) -> float:
        if not self.share:
            return 0
        floor = min(_MARGIN * _grain(expected) / self.share, 1)
        return max(typical_size(expected), statistics.median(self._sizes or [0]), floor)

    def passes_at_size_1(self, expected: Any, actual: Any) -> bool:
        """A tiny output may be computed from numbers near 1, and so carry their rounding."""
        return not self.is_float16 and difference(expected, actual, self.share, 1) is None

    def may_be_rounding(self, expected: Any, actual: Any, nudged: Any) -> bool:
        """Whether `actual` is about as close as `nudged`, the original's output on nearby inputs.

        Where a model magnifies a small change to its inputs so much, it magnifies rounding too.
        """
        arrays = [list(arrays_in(output)) for output in (expected, actual, nudged)]
        shapes = [[array.shape for array in output] for output in arrays]
        if shapes[0] != shapes[1] or shapes[0] != shapes[2]:
            return shapes[0] != shapes[2]
        for wanted, given, near in zip(*arrays):
            if wanted.dtype.kind != "f":
                if difference(wanted, given) and not difference(wanted, near):
                    return False
                continue
            wanted = wanted.astype(float)
            with np.errstate(all="ignore"):
                gaps, moves = np.abs(given - wanted), np.abs(near - wanted)
                allowed = self.share * (self._size(expected) + np.abs(wanted))
                allowed += _MARGIN * moves[np.isfinite(moves)].max(initial=0)
            if (np.isfinite(gaps) & (gaps > allowed)).any():  # rounding can decide an overflow
                return False
        return True


def _grain(output: Any) -> float:
    """The spacing of floats at 1 if the output's small values are about that coarse, and else 0.

    Such values are differences of numbers near 1, as where onnxruntime's Sigmoid is near 0.
    """
    if not isinstance(output, np.ndarray) or output.dtype not in (np.float32, np.float64):
        return 0
    spacing = float(np.finfo(output.dtype).eps)
    return 0 if np.fmod(output[np.abs(output) < 1], spacing / 8).any() else spacing


def typical_size(output: Any) -> float:
    """The mean absolute value of the floats, without zeros, infinities and masked values.

    Above 1 the median counts if it is lower, so that boxes in pixels do not hide their scores.
    """
    floats = [array.ravel() for array in arrays_in(output) if array.dtype.kind == "f"]
    found = np.concatenate([np.zeros(0), *floats])
    if not (sizes := np.abs(found[np.isfinite(found) & (found != 0) & (found > _MASKED)])).size:
        return 0
    with np.errstate(over="ignore"):
        mean = float(sizes.mean())
    return mean if mean <= 1 else min(mean, max(1, float(np.median(sizes))))


def float16_outputs(analysis: Analysis) -> set[str]:
    """The outputs that arithmetic in float16 may have rounded.

    onnxruntime does such arithmetic in float32, and rounds where a run of it ends. So a rewrite
    that only moves data may move a rounding.
    """

    def rounds(node: ir.Node) -> bool:
        types = (analysis.fact(value).dtype or value.dtype for value in node.outputs)
        inner = (n for _, body in graphs.subgraphs(node) for n in body)
        return (node.op_type != "Constant" and ir.DataType.FLOAT16 in types) or any(
            map(rounds, inner)
        )

    rounded: set[ir.Value | None] = set()
    for node in analysis.model.graph:
        if rounds(node) or not rounded.isdisjoint(graphs.read_by(node)):
            rounded.update(node.outputs)
    return {str(value.name) for value in analysis.model.graph.outputs if value in rounded}
