"""Chooses sizes for a model's dynamic dims, and makes inputs of those sizes."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import random
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.declared import declared_dims, unreliable_names
from onnx_reshape_rules._dims.conditions import at_least
from onnx_reshape_rules._engine.pins import apply_input_options
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.protos import private_copy
from onnx_reshape_rules._requirements.search import Demands, Sizes, nearest
from onnx_reshape_rules._runtimes.onnx_ir_inliner import inline_functions
from onnx_reshape_rules._verify.hints import Hint, slice_bounds
from onnx_reshape_rules._verify.interface import overridable
from onnx_reshape_rules._verify.values import changed, filled, hinted

Shapes = dict[str, tuple[int, ...]]

_USUAL_SIZES = (4, 8, 32, 64, 2, 1, 3, 16, 128, 224, 256)
_RARER_SIZES = (*range(5, 33), 384, 512, 640)
_MAX_INPUT_ELEMENTS = 2**24
_MAX_TENSOR_ELEMENTS = 2**27
_MAX_VARIED_DIMS = 12
_SOLVED_GUESSES = 12
_LONGEST_GUESS = 2**15
_MAX_DEFAULT_ELEMENTS = 2**16


class CannotMakeInputs(ValueError):
    pass


def _analysed(model: ir.Model) -> Analysis:
    return Analysis(model, Assumptions(freeze_initializers=True), equates_names=True)


class Inputs:
    """The inputs of `model` that keep a promise, and the sizes that `rewritten` pins."""

    def __init__(
        self, model: ir.Model, rewritten: ir.Model, promise: Assumptions | None = None
    ) -> None:
        self._promise = promise = promise or Assumptions()
        self._models = model, rewritten
        self._model = model = private_copy(model)
        apply_input_options(model, promise, must_run=False)
        self._axes: dict[ir.Value, list[Hashable]] = {}
        """Each input's dims: an int if static, and else a name by which `Sizes` knows the dim."""
        self._dynamic: dict[Hashable, int] = {}
        """The first axis at which each dynamic dim appears."""
        self.pinned: Sizes = {}
        counterparts = {value.name: value for value in rewritten.graph.inputs}
        unreliable = unreliable_names(model.graph.inputs)
        for value in model.graph.inputs:
            if not value.is_initializer():
                self._add(value, counterparts.get(value.name, value), unreliable)
        self._ranges: Mapping[Any, range] = {
            **{name: sizes for name in promise.dims or () if (sizes := promise.sizes_of(name))},
            **{key: range(size, size + 1) for key, size in self.pinned.items()},
        }
        # Batches last, since a model seldom demands anything of them.
        free = [key for key in self._dynamic if key not in self.pinned]
        self._free = sorted(free, key=lambda key: not self._dynamic[key])
        self.names = [str(value.name) for value in self._axes]
        self._analysis = _analysed(model)
        self._demands = self._demands_in(self._analysis)

    @functools.cached_property
    def analyses(self) -> list[Analysis]:
        """Of both models, with their functions inlined."""
        models = [private_copy(model) if model.functions else model for model in self._models]
        for model in models:
            inline_functions(model)
        return list(map(_analysed, models))

    def _demands_in(self, analysis: Analysis) -> Demands:
        own = {(v.name, n): key for v, keys in self._axes.items() for n, key in enumerate(keys)}
        keys = {unknown: own.get((v.name, n)) for unknown, (v, n) in analysis.input_axes.items()}
        dynamic = {unknown: key for unknown, key in keys.items() if key in self._dynamic}
        return Demands(analysis, dynamic, self._allowed)

    def _add(self, value: ir.Value, counterpart: ir.Value, unreliable: set[str]) -> None:
        if value.shape is None:
            value.shape = counterpart.shape
        if value.shape is None or value.dtype is None:
            raise CannotMakeInputs(
                f"the input {value.name!r} declares no rank or type; give its shape, or feeds"
            )
        pinned = declared_dims(counterpart) or ()
        keys = self._axes[value] = []
        for axis, dim in enumerate(getattr(dim, "value", dim) for dim in value.shape):
            is_named = isinstance(dim, str) and dim not in unreliable
            is_static = isinstance(dim, int) and dim >= 0
            keys.append(dim if is_named or is_static else f"{value.name}[{axis}]")
            if not is_static:
                self._dynamic.setdefault(keys[-1], axis)
                if len(pinned) == len(value.shape) and isinstance(size := pinned[axis], int):
                    self.pinned[keys[-1]] = size

    def _allowed(self, key: Hashable, size: int) -> int:
        return nearest(self._ranges.get(key), size)

    def _kept(self, sizes: Sizes) -> Sizes:
        """The nearest sizes that keep the promise."""
        return {key: self._allowed(key, sizes.get(key, 0)) for key in self._dynamic}

    def shapes(self, sizes: Sizes) -> Shapes | None:
        """None if the inputs would be too large to try, or empty a tensor against the promise."""
        sizes = self._kept(sizes)
        shapes = {
            str(value.name): tuple(key if isinstance(key, int) else sizes[key] for key in keys)
            for value, keys in self._axes.items()
        }
        if self._promise.assume_nonempty and (
            any(not sizes[key] for key in self._free) or self._demands.empties_a_tensor(sizes)
        ):
            return None
        if all(sizes[key] <= self._allowed(key, 1) for key in self._free):
            return shapes
        count, least = sum(map(math.prod, shapes.values())), self._kept({})
        largest = max(_MAX_TENSOR_ELEMENTS, 4 * self._demands.largest_tensor(least))
        fits = count <= _MAX_INPUT_ELEMENTS and self._demands.largest_tensor(sizes) <= largest
        return shapes if fits else None

    def broken_promise(self, shapes: Shapes) -> str | None:
        """Which dim of the user's feeds has a size that the promise rules out, if any."""
        for value, keys in self._axes.items():
            for axis, (key, size) in enumerate(zip(keys, shapes.get(str(value.name), ()))):
                if size != (key if isinstance(key, int) else self._allowed(key, size)):
                    return f"dim {axis} of {value.name!r} may not be {size}"
        return None

    def first_guesses(self) -> Iterator[Sizes]:
        """Sizes at which the model may run, likeliest first."""
        seen = set()
        for sizes in self._guesses():
            if (key := tuple(sizes.values())) not in seen:
                seen.add(key)
                yield sizes

    def _guesses(self) -> Iterator[Sizes]:
        for graph, least in itertools.product(self._demands.graphs, (2, 1)):
            # A size of 1 inside the model would hide a wrong order of axes.
            yield self._solved(self._uniform(4, 2), graph, least)
        for key in self._free[:_MAX_VARIED_DIMS]:  # a decoder's mask spans two other dims
            yield self._kept({**self._uniform(4, 2), key: 8})
        written = self._sizes_in_targets()
        uniform = itertools.product((*_USUAL_SIZES, *written, *_RARER_SIZES), (2, 1, None))
        for guesses in (
            itertools.starmap(self._uniform, uniform),
            self._random_sizes(300, (1, 2, 3, 4, 6, 8)),
            self._random_sizes(300, (1, 2, *written)),
        ):
            for number, sizes in enumerate(guesses):
                yield sizes
                if number < _SOLVED_GUESSES:
                    yield self._solved(sizes)

    def variations(self, base: Sizes) -> Iterator[Sizes]:
        """Sizes around one that runs: each dim at 0, at 1, off by one, and multiplied."""
        keys = [key for key in self._dynamic if key not in self.pinned]
        by_axis = [[k for k in keys if self._dynamic[k] == a] for a in set(self._dynamic.values())]
        for group in (*([key] for key in keys[:_MAX_VARIED_DIMS]), *by_axis, keys):
            for factor, extra in ((0, 0), (0, 1), (1, 1), (2, 0), (3, 0)):
                sizes = {**base, **{key: base[key] * factor + extra for key in group}}
                yield from (sizes, self._solved(sizes, least=0, held=group))
        unequal = {**base, **{key: base[key] * (1 + index % 3) for index, key in enumerate(keys)}}
        yield from (unequal, self._solved(unequal))
        yield from ({**base, key: self._ranges[key][-1]} for key in keys if key in self._ranges)
        yield from self._random_sizes(24, (0, 1, 2, 3, 4))

    def around_thresholds(self, base: Sizes) -> Iterator[Sizes]:
        """Sizes past the bounds of each Slice, and on both sides of each comparison of sizes."""
        usual, base = self._demands.of(self._model.graph), self._kept(base)
        seen = [base]
        for sizes in self._at_thresholds(base):
            if sizes not in seen:
                seen.append(sizes)
                held = [key for key in self._free if sizes[key] != base[key]]
                yield sizes
                yield self._demands.solved(sizes, usual, [k for k in self._free if k not in held])

    def _at_thresholds(self, base: Sizes) -> Iterator[Sizes]:
        def compared(demands: Demands) -> Iterator[Sizes]:
            return (demands.solved(base, [demand], self._free) for demand in demands.thresholds())

        def sliced(analysis: Analysis, demands: Demands) -> Iterator[Sizes]:
            for dim, bound in sorted(dict.fromkeys(slice_bounds(analysis)), key=lambda b: -b[1]):
                for size in (bound + 1, 2 * bound):  # a stride may drop the one more element
                    wanted = [] if dim is None else [at_least(dim, size)]
                    yield (sizes := demands.solved(base, wanted, self._free))
                if sizes == base:  # no formula may give the dim, as after NonZero or a pool
                    short = [key for key in self._free[:2] if base[key] <= bound]
                    for factor, key in itertools.product((4, 64), short):
                        yield self._kept({**base, key: min(factor * bound, _LONGEST_GUESS)})

        both = [self._demands_in(analysis) for analysis in self.analyses]
        sources = *map(compared, (self._demands, both[1])), *map(sliced, self.analyses, both)
        # In turns, since only the first few dozen are tried.
        return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*sources)))

    def _solved(
        self,
        sizes: Sizes,
        graph: ir.Graph | None = None,
        least: int = 1,
        held: Collection[Hashable] = (),
    ) -> Sizes:
        demands = self._demands.of(self._model.graph if graph is None else graph, least)
        movable = [key for key in self._free if key not in held]
        return self._demands.solved(self._kept(sizes), demands, movable)

    def _uniform(self, size: int, batch: int | None) -> Sizes:
        return self._kept(
            {k: size if axis or not batch else batch for k, axis in self._dynamic.items()}
        )

    def _random_sizes(self, count: int, choices: tuple[int, ...]) -> Iterator[Sizes]:
        rng = random.Random(0)
        return (self._kept({k: rng.choice(choices) for k in self._dynamic}) for _ in range(count))

    def _sizes_in_targets(self) -> list[int]:
        reshapes = [node for node in graphs.all_nodes(self._model) if node.op_type == "Reshape"]
        shapes = [self._analysis.fact(node.outputs[0]).dims or () for node in reshapes]
        return sorted({dim for dims in shapes for dim in dims if isinstance(dim, int) and dim})[:32]

    @property
    def has_integers(self) -> bool:
        return any(value.dtype and not value.dtype.is_floating_point() for value in self._axes)

    def other_defaults(self) -> Iterator[dict[str, Any]]:
        """New values for the small initializers that a caller may override, one type at a time."""
        kinds: dict[ir.DataType, dict[str, Any]] = {}
        shared = set(overridable(self._models[0])) & set(overridable(self._models[1]))
        for name, value in self._model.graph.initializers.items():
            tensor = value.const_value
            if name in shared and tensor is not None and tensor.size <= _MAX_DEFAULT_ELEMENTS:
                with contextlib.suppress(OSError, ValueError):  # out of reach on disk
                    kinds.setdefault(tensor.dtype, {}).update({name: changed(tensor.numpy())})
        yield from (feed for dtype, feed in kinds.items() if dtype != ir.DataType.STRING)

    def feed(
        self, shapes: Shapes, fill: str, seed: int, hints: Collection[Hint] = (), share: float = 1
    ) -> dict[str, Any]:
        """`share` is the part of an input's elements that a hint for it decides."""
        dynamic = (
            size
            for keys, shape in zip(self._axes.values(), shapes.values())
            for key, size in list(zip(keys, shape))[1:]
            if key in self._dynamic
        )
        longest = max(dynamic, default=2)
        feed: dict[str, Any] = {}
        for value, (name, shape) in zip(self._axes, shapes.items()):
            # A generator for each input keeps a switch's value while other inputs change size.
            rng = np.random.default_rng([seed, len(feed)])
            is_sequence = isinstance(value.type, ir.SequenceType)
            arrays = [filled(value, shape, fill, longest, rng) for _ in range(1 + is_sequence)]
            for hint in (hint for hint in hints if hint.name == name):
                arrays = [hinted(array, hint, share, rng) for array in arrays]
            feed[name] = arrays if is_sequence else arrays[0]
        return feed
