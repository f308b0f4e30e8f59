"""Making inputs for a model that we know nothing about."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._shapes.analysis import Analysis
from onnx_reshape_rules._shapes.assumptions import Assumptions
from onnx_reshape_rules._shapes.declared import declared_dims, unreliable_names

Sizes = dict[Hashable, int]
"""A size for each dynamic dim."""

_USUAL_SIZES = (4, 8, 32, 64, 2, 1, 3, 16, 128, 224, 256, *range(5, 33), 384, 512, 640)
_MAX_ELEMENTS = 2**24
_MAX_VARIED_DIMS = 12
INTEGER_FILLS = ("random", "ones", "target")
"""Tried in turn until the model runs."""
FURTHER_FILLS = ("random", "random", "ones", "zeros")
"""All tried at one size, so that a switch or a mask takes both of its values."""


class Inputs:
    """The inputs of `model`. Dims that `rewritten` pins are held at that size."""

    def __init__(self, model: ir.Model, rewritten: ir.Model) -> None:
        self._model = model
        self._axes: dict[ir.Value, list[Hashable]] = {}
        self._dynamic: dict[Hashable, int] = {}
        """The first axis at which each dynamic dim appears."""
        self.pinned: Sizes = {}
        unreliable = unreliable_names(model.graph.inputs)
        counterparts = {value.name: declared_dims(value) for value in rewritten.graph.inputs}
        for value in model.graph.inputs:
            if value.is_initializer():
                continue
            pinned = counterparts.get(value.name) or ()
            shape = pinned if value.shape is None and pinned else value.shape
            if shape is None or value.dtype is None:
                raise ValueError(f"the input {value.name!r} declares no rank or type; give feeds")
            keys = self._axes[value] = []
            for axis, dim in enumerate(getattr(dim, "value", dim) for dim in shape):
                is_named = isinstance(dim, str) and dim not in unreliable
                is_static = isinstance(dim, int) and dim >= 0
                keys.append(dim if is_named or is_static else (value.name, axis))
                if not is_static:
                    self._dynamic.setdefault(keys[-1], axis)
                    if len(pinned) == len(shape) and isinstance(size := pinned[axis], int):
                        self.pinned[keys[-1]] = size
        self._dynamic = {key: axis for key, axis in self._dynamic.items() if key not in self.pinned}

    def shapes(self, sizes: Sizes) -> dict[str, tuple[int, ...]] | None:
        """None if the inputs would be too large to try."""
        sizes = {**sizes, **self.pinned}
        shapes = {
            str(value.name): tuple(key if isinstance(key, int) else sizes[key] for key in keys)
            for value, keys in self._axes.items()
        }
        is_least = max((sizes[key] for key in self._dynamic), default=0) <= 1
        return shapes if is_least or sum(map(math.prod, shapes.values())) <= _MAX_ELEMENTS else None

    def first_guesses(self) -> Iterator[Sizes]:
        """Sizes at which the model may run, likeliest first."""
        written = self._sizes_in_targets()
        for size, batch in itertools.product((*_USUAL_SIZES, *written), (2, 1, None)):
            yield {
                key: size if axis or batch is None else batch for key, axis in self._dynamic.items()
            }
        yield from self._random_sizes(300, (1, 2, 3, 4, 6, 8))
        yield from self._random_sizes(300, (1, 2, *written))

    def variations(self, base: Sizes) -> Iterator[Sizes]:
        """Sizes around one that runs: each dim at 0, at 1, off by one, and multiplied."""
        keys = list(self._dynamic)
        by_axis = [[k for k in keys if self._dynamic[k] == a] for a in set(self._dynamic.values())]
        for group in (*([key] for key in keys[:_MAX_VARIED_DIMS]), *by_axis, keys):
            for factor, extra in ((0, 0), (0, 1), (1, 1), (2, 0), (3, 0)):
                yield {**base, **{key: base[key] * factor + extra for key in group}}
        yield {key: base[key] * (1 + index % 3) for index, key in enumerate(keys)}
        yield from self._random_sizes(24, (0, 1, 2, 3, 4))

    def _random_sizes(self, count: int, choices: tuple[int, ...]) -> Iterator[Sizes]:
        rng = random.Random(0)
        return ({key: rng.choice(choices) for key in self._dynamic} for _ in range(count))

    def _sizes_in_targets(self) -> list[int]:
        analysis = Analysis(self._model, Assumptions(), learns_from=lambda node: False)
        reshapes = [node for node in graphs.all_nodes(self._model) if node.op_type == "Reshape"]
        shapes = [analysis.fact(node.outputs[0]).dims or () for node in reshapes]
        return sorted({dim for dims in shapes for dim in dims if isinstance(dim, int) and dim})[:32]

    @property
    def has_integers(self) -> bool:
        return any(value.dtype and value.dtype.is_integer() for value in self._axes)

    def feed(self, shapes: dict[str, tuple[int, ...]], fill: str, seed: int) -> dict[str, Any]:
        rng = np.random.default_rng(seed)
        feed: dict[str, Any] = {}
        for value, (name, shape) in zip(self._axes, shapes.items()):
            arrays = [_array(value, shape, fill, rng)]
            is_sequence = isinstance(value.type, ir.SequenceType)
            feed[name] = [*arrays, _array(value, shape, fill, rng)] if is_sequence else arrays[0]
        return feed


def _array(value: ir.Value, shape: tuple[int, ...], fill: str, rng: np.random.Generator) -> Any:
    dtype = value.dtype
    assert dtype is not None
    if dtype == ir.DataType.STRING:
        return np.asarray(rng.integers(0, 10, shape)).astype(str).astype(object)
    if dtype != ir.DataType.BOOL and not dtype.is_integer():
        return np.asarray(rng.uniform(-1, 1, shape)).astype(dtype.numpy())
    if fill == "random":
        return np.asarray(rng.integers(0, _integer_limit(value), shape)).astype(dtype.numpy())
    array = np.full(shape, fill != "zeros", dtype.numpy())
    if fill == "target" and dtype == ir.DataType.INT64 and array.ndim == 1:
        array[-1:] = -1
    return array


def _integer_limit(value: ir.Value) -> int:
    """Token ids stay within their table. 0 and 1 suit masks, and nearly any other index."""
    tables = [u.inputs[0] for u, index in value.uses() if u.op_type == "Gather" and index == 1]
    rows = [t.shape[0] for t in tables if t is not None and t.shape and len(t.shape) > 1]
    is_byte = value.dtype in (ir.DataType.UINT8, ir.DataType.INT8)
    return min((n for n in rows if isinstance(n, int) and n > 0), default=100 if is_byte else 2)
