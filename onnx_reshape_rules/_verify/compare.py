from __future__ import annotations

from typing import Any

import numpy as np


def difference(expected: Any, actual: Any, tolerance: float) -> str | None:
    """How two outputs differ, if they do. An output may be a tensor, a sequence or a map."""
    if type(expected) is not type(actual):
        return f"it is a {type(actual).__name__}, not a {type(expected).__name__}"
    if isinstance(expected, dict):
        if expected.keys() != actual.keys():
            return "its keys differ"
        expected, actual = list(expected.values()), [actual[key] for key in expected]
    if isinstance(expected, list):
        if len(expected) != len(actual):
            return f"it has {len(actual)} items, not {len(expected)}"
        return next(filter(None, (difference(*p, tolerance) for p in zip(expected, actual))), None)
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.dtype != actual.dtype:
        return f"its type is {actual.dtype}, not {expected.dtype}"
    if expected.shape != actual.shape:
        return f"its shape is {list(actual.shape)}, not {list(expected.shape)}"
    if expected.dtype.kind not in "fc":
        return None if np.array_equal(expected, actual) else "its values differ"
    wrong = ~np.isclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    if not wrong.any():
        return None
    gap = np.abs(actual[wrong].astype(complex) - expected[wrong]).max()
    return f"{wrong.sum()} of {wrong.size} values differ, by up to {gap:.3g}"
