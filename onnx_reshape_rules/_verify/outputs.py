"""Whether two outputs agree, and whether their agreeing means anything."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._model import graphs

FLOAT16_TOLERANCE = 1e-2
_MASKED = 1e4  # attention fills what it masks with such a number, or a larger


class Default(float):
    """A tolerance that the user did not choose, so that float16 may have more."""


def difference(expected: Any, actual: Any, tolerance: float, scale: float = 1) -> str | None:
    """How two outputs differ, if they do. An output may be a tensor, a sequence or a map.

    A float may be off by `tolerance * (scale + abs(expected))`.
    """
    if type(expected) is not type(actual):
        return f"it is a {type(actual).__name__}, not a {type(expected).__name__}"
    if isinstance(expected, dict):
        if expected.keys() != actual.keys():
            return "its keys differ"
        expected, actual = list(expected.values()), [actual[key] for key in expected]
    if isinstance(expected, list):
        if len(expected) != len(actual):
            return f"it has {len(actual)} items, not {len(expected)}"
        found = (difference(*pair, tolerance, scale) for pair in zip(expected, actual))
        return next(filter(None, found), None)
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.dtype != actual.dtype:
        return f"its type is {actual.dtype}, not {expected.dtype}"
    if expected.shape != actual.shape:
        return f"its shape is {list(actual.shape)}, not {list(expected.shape)}"
    if np.array_equal(expected, actual):
        return None
    if expected.dtype.kind not in "fc":
        return "its values differ"
    wide = np.promote_types(expected.dtype, np.float32)
    expected, actual = expected.astype(wide), actual.astype(wide)
    with np.errstate(all="ignore"):
        wrong = ~np.isclose(actual, expected, tolerance, tolerance * scale, equal_nan=True)
        if not wrong.any():
            return None
        gap = np.abs(actual[wrong].astype(complex) - expected[wrong]).max()
    return f"{wrong.sum()} of {wrong.size} values differ, by up to {gap:.3g}"


def _arrays(output: Any) -> Iterator[Any]:
    if isinstance(output, dict | list):
        for item in output.values() if isinstance(output, dict) else output:
            yield from _arrays(item)
    else:
        yield np.asarray(output)


def finite_share(output: Any) -> float | None:
    """None for an output without elements."""
    arrays = list(_arrays(output))
    finite = sum(np.isfinite(a).sum() if a.dtype.kind in "fc" else a.size for a in arrays)
    return float(finite / total) if (total := sum(array.size for array in arrays)) else None


def is_varied(output: Any) -> bool:
    """Whether it holds two different finite floats."""
    finite = (array[np.isfinite(array)] for array in _arrays(output) if array.dtype.kind == "f")
    return any(array.size and array.min() < array.max() for array in finite)


def typical_size(output: Any) -> float:
    """The mean absolute value."""
    floats = [np.abs(array.astype(float)) for array in _arrays(output) if array.dtype.kind == "f"]
    kept = [array[array < _MASKED] for array in floats]
    return max((float(array.mean()) for array in kept if array.size), default=0)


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
        inner = (n for _, body in graphs.subgraphs(node) for n in body.all_nodes())
        if rounds(node) or any(not rounded.isdisjoint(n.inputs) for n in (node, *inner)):
            rounded.update(node.outputs)
    return {str(value.name) for value in analysis.model.graph.outputs if value in rounded}
