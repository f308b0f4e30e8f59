"""Whether two outputs agree, and whether their agreeing means anything."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._model import graphs

FLOAT16_TOLERANCE = 1e-2
_MASKED = -1e4  # attention fills what it masks with this number, or a lower one


class Default(float):
    """A tolerance that the user did not choose, so that float16 may have more."""


def difference(expected: Any, actual: Any, tolerance: float = 0, size: float = 0) -> str | None:
    """How two outputs differ, if they do. An output may be a tensor, a sequence or a map.

    A float may be off by `tolerance * (size + abs(expected))`.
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
        found = (difference(*pair, tolerance, size) for pair in zip(expected, actual))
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
        wrong = ~np.isclose(actual, expected, tolerance, tolerance * size, equal_nan=True)
        if not wrong.any():
            return None
        gap = np.abs(actual[wrong].astype(complex) - expected[wrong]).max()
    return f"{wrong.sum()} of {wrong.size} values differ, by up to {gap:.3g}"


def may_be_rounding(expected: Any, actual: Any, nudged: Any, tolerance: float, size: float) -> bool:
    """Whether `actual` is no further off than `nudged`, the original's output on nearby inputs.

    Where a model magnifies a small change to its inputs so much, it magnifies rounding too.
    """
    arrays = [list(_arrays(output)) for output in (expected, actual, nudged)]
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
            allowed = tolerance * (size + np.abs(wanted)) + moves[np.isfinite(moves)].max(initial=0)
        if (np.isfinite(gaps) & (gaps > allowed)).any():  # an overflow can depend on rounding too
            return False
    return True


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
    """The mean absolute value of the floats, without zeros, infinities and masked values.

    Above 1 the median counts if it is lower, so that boxes in pixels do not hide their scores.
    """
    floats = [array.ravel() for array in _arrays(output) if array.dtype.kind == "f"]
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
        inner = (n for _, body in graphs.subgraphs(node) for n in body.all_nodes())
        if rounds(node) or any(not rounded.isdisjoint(n.inputs) for n in (node, *inner)):
            rounded.update(node.outputs)
    return {str(value.name) for value in analysis.model.graph.outputs if value in rounded}
