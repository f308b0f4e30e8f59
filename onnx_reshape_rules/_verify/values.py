"""Ways to fill an input."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._verify.hints import MOVES, Hint


class Fill(NamedTuple):
    floats: tuple[float, float] = (-1, 1)
    integers: tuple[int, int] = (0, 2)
    """From the first, and below the second. 0 and 1 suit masks, and nearly any index."""


FILLS = {
    "random": Fill(),
    "ones": Fill(integers=(1, 2)),
    "zeros": Fill(integers=(0, 1)),
    "target": Fill(integers=(1, 2)),  # and a vector ends in -1, as a Reshape's target may
    "lengths": Fill((0.1, 1), (1, 2)),  # and a vector holds the longest dynamic size
    "counts": Fill((1, 2), (0, 5)),
    "negative": Fill((-2, -0.1), (-1, 2)),
    "wide": Fill((-16, 16), (0, 100)),
    "pixels": Fill((0, 255)),
    "faint": Fill((-0.01, 0.01)),
}
ANY_FILL = "any"
"""Stands for a fill that is drawn at random for each input."""

INTEGER_FILLS = ("random", "ones", "target")
"""Tried in turn until the model runs."""
FURTHER_FILLS = ("random", "random", "ones", "zeros", "lengths", "counts", "negative")
"""All tried at one size, so that a switch or a mask takes both of its values."""
EXTREME_FILLS = ("wide", "pixels", "faint")
"""These can magnify rounding, so a difference on them is checked against `nudged` inputs."""


def filled(
    value: ir.Value, shape: tuple[int, ...], fill: str, longest: int, rng: np.random.Generator
) -> Any:
    dtype = value.dtype
    assert dtype is not None
    fill = str(rng.choice(list(FILLS))) if fill == ANY_FILL else fill
    if dtype == ir.DataType.STRING:
        return np.asarray(rng.integers(0, 10, shape)).astype(str).astype(object)
    if dtype != ir.DataType.BOOL and not dtype.is_integer():
        return np.asarray(rng.uniform(*FILLS[fill].floats, shape)).astype(dtype.numpy())
    low, high = FILLS[fill].integers
    limit = _natural_limit(value)
    if dtype == ir.DataType.BOOL:
        low, high = max(low, 0), min(high, 2)
    elif limit and fill not in ("zeros", "target"):
        low, high = 0, limit
    elif fill == "lengths" and len(shape) <= 1:
        low, high = longest, longest + 1
    array = np.asarray(rng.integers(low, high, shape)).astype(dtype.numpy())
    if fill == "target" and dtype == ir.DataType.INT64 and array.ndim == 1:
        array[-1:] = -1
    return array


def nudged(feed: Mapping[str, Any], step: float, seed: int) -> dict[str, Any]:
    """The feed with each float moved by about that share of itself, and each 0 by the step."""
    rng = np.random.default_rng(seed)

    def moved(array: Any) -> Any:
        if isinstance(array, list):
            return list(map(moved, array))
        if not isinstance(array, np.ndarray) or array.dtype.kind != "f":
            return array
        share = rng.uniform(-2, 2, array.shape) * max(step, float(np.finfo(array.dtype).eps))
        return np.asarray(array + np.where(array, array, 1) * share).astype(array.dtype)

    return {name: moved(array) for name, array in feed.items()}


def changed(default: Any) -> Any:
    """Another value for an input, near enough to its default that the model may still run."""
    if default.dtype.kind == "f":
        return np.asarray(default * 0.75 + 0.0625, default.dtype)
    if default.dtype.kind in "iu" and default.size == 1:
        return np.asarray(default + 1, default.dtype)
    return np.asarray(~default if default.dtype == bool else np.roll(default, 1))


def scaled(array: Any, factor: float) -> Any:
    """Floats times the factor, well within their type. A factor of 0 clears integers too."""
    if array.dtype.kind == "f":
        largest = float(np.finfo(array.dtype).max) / 2
        return np.asarray(np.clip(array.astype(float) * factor, -largest, largest), array.dtype)
    return array if factor or array.dtype == object else np.zeros_like(array)


def _natural_limit(value: ir.Value) -> int | None:
    """The rows of the table that an integer input indexes, or else 256 for bytes."""
    rows, pending = [], [value]
    while pending:
        for user, index in pending.pop().uses():
            if index == 0 and user.op_type in MOVES:
                pending += user.outputs
            elif index == 1 and user.op_type == "Gather" and (table := user.inputs[0]):
                axis = user.attributes.get("axis")
                if table.shape and len(table.shape) > 1 and not (axis and axis.value):
                    rows.append(table.shape[0])
    is_byte = value.dtype in (ir.DataType.UINT8, ir.DataType.INT8)
    return min((n for n in rows if isinstance(n, int) and n > 0), default=256 if is_byte else None)


def hinted(array: Any, hint: Hint, share: float, rng: np.random.Generator) -> Any:
    """The array, with about that share of its elements taken from the hint."""
    values = np.resize(np.array(hint.values), array.shape)
    if (values.dtype.kind == "U") != (array.dtype == object):
        return array
    if array.dtype.kind == "f":
        gap = np.maximum(np.abs(values), 1) * rng.uniform(0.002, 0.02, array.shape)
        values = values + hint.side * gap
    elif array.dtype != object:
        values = (np.rint(values) if values.dtype.kind == "f" else values) + hint.side
    with np.errstate(all="ignore"):
        values = np.asarray(values).astype(array.dtype)
    return np.where(rng.random(array.shape) < share, values, array)
