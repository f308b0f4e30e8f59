"""Whether two outputs agree, and whether their agreeing means anything."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np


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


def arrays_in(output: Any) -> Iterator[Any]:
    if isinstance(output, dict | list):
        for item in output.values() if isinstance(output, dict) else output:
            yield from arrays_in(item)
    else:
        yield np.asarray(output)


def finite_share(output: Any) -> float | None:
    """None for an output without elements."""
    arrays = list(arrays_in(output))
    finite = sum(np.isfinite(a).sum() if a.dtype.kind in "fc" else a.size for a in arrays)
    return float(finite / total) if (total := sum(array.size for array in arrays)) else None


def is_varied(output: Any) -> bool:
    """Whether it holds two different finite floats."""
    finite = (array[np.isfinite(array)] for array in arrays_in(output) if array.dtype.kind == "f")
    return any(array.size and array.min() < array.max() for array in finite)
