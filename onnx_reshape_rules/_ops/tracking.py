"""Moving the elements of small tensors about."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnx_reshape_rules._dims.poly import Dims, static
from onnx_reshape_rules._model.limits import MAX_TRACKED_ELEMENTS
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._ops.facts import Fact


def trackable(dims: Dims | None) -> tuple[int, ...] | None:
    """The dims as ints, if a tensor of them is small enough to follow."""
    shape = static(dims)
    if shape is None or math.prod(filter(None, shape)) > MAX_TRACKED_ELEMENTS:
        return None
    return shape


def positions(fact: Fact) -> np.ndarray:
    """A tracked tensor's shape, filled with the index of each element."""
    shape = static(fact.dims)
    assert shape is not None
    return np.arange(math.prod(shape)).reshape(shape)


def rearranged(call: Call, dims: Dims, move: Callable[[np.ndarray], np.ndarray]) -> Fact:
    """The first input's elements, moved as `move` moves an array."""
    fact = call.fact(0)
    if trackable(dims) is None or (elements := fact.elements) is None:
        return Fact(dims)
    moved = np.ravel(move(positions(fact))).tolist()
    return Fact(dims, tuple(elements[index] for index in moved), fact.dtype)
