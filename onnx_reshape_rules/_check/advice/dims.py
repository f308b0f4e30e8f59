"""The promises about a model's dims that are worth trying."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.batch import dynamic_batches
from onnx_reshape_rules._analysis.declared import declared_dims, unreliable_names
from onnx_reshape_rules._check.advice.remedy import Remedy
from onnx_reshape_rules._dims.operations import RELU, Floor
from onnx_reshape_rules._dims.poly import variable
from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._passes.leftovers import Leftover
from onnx_reshape_rules._requirements.search import Demands, Sizes, nearest

_MAX_DIMS = 4
# A batch of 1 would clear more than the batch that the user goes on to choose.
_BATCH, _SIZE = 2, 32


class InputDims:
    """Each dim is known by its unknown."""

    def __init__(self, analysis: Analysis) -> None:
        model, tensors = analysis.model, analysis.tensors
        # One name is one size, as in --dim.
        analysis = Analysis(model, analysis.assumptions, tensors=tensors, equates_names=True)
        scope = analysis.scope(analysis.model.graph)
        assert scope is not None
        self._analysis, self._solver = analysis, scope.solver
        self._axes = {u: at for u, at in analysis.input_axes.items() if not at[0].is_initializer()}
        unreliable = unreliable_names(analysis.model.graph.inputs)
        names = {u: (declared_dims(value) or ())[axis] for u, (value, axis) in self._axes.items()}
        self._names = {u: n for u, n in names.items() if isinstance(n, str) and n not in unreliable}
        self._sizes = functools.cache(self._solved)

    @property
    def batches(self) -> list[int]:
        return dynamic_batches(self._analysis)

    @property
    def beside_the_batch(self) -> list[int]:
        return [unknown for unknown in self._axes if unknown not in self.batches]

    def around(self, left: Iterable[Leftover]) -> list[int]:
        """The few dims that most of the nodes depend on. Batches, the cheapest to pin, go first."""
        counts: Counter[int] = Counter()
        for node in {one.node for one in left}:
            facts = [self._analysis.fact(v) for v in (*node.inputs, *node.outputs) if v is not None]
            dims = [dim for fact in facts for dim in (*(fact.dims or ()), *(fact.elements or ()))]
            counts.update(self._solver.unknowns_under(dims) & self._axes.keys())
        commonest = sorted(counts, key=lambda unknown: (-counts[unknown], unknown))[:_MAX_DIMS]
        return sorted(commonest, key=lambda unknown: unknown not in self.batches)

    def nonzero(self, unknown: int) -> Remedy | None:
        return self._promise(unknown, range(1, INT64_MAX))

    def ranges(self, unknown: int) -> Iterator[Remedy]:
        """That the dim is not 1, is a multiple of what divides it, or is below what clamps it."""
        divisors, limits = [], []
        for operation, args, *_ in self._solver.unknowns:
            if isinstance(operation, Floor) and unknown in self._solver.unknowns_under(args[:1]):
                divisors.append(args[1])
            elif operation is RELU and isinstance(limit := variable(unknown) - args[0], int):
                limits += [limit] * (limit > 1)
        candidates = [range(2, INT64_MAX)]
        if divisors:
            steps = sorted({min(divisors), math.lcm(*divisors)})
            candidates += [range(step, INT64_MAX, step) for step in steps]
        candidates += [range(1, min(limits) + 1)] if limits else []
        return filter(None, (self._promise(unknown, sizes) for sizes in candidates))

    def _promise(self, unknown: int, sizes: range) -> Remedy | None:
        name = self._names.get(unknown)
        is_open = name is not None and self._analysis.assumptions.sizes_of(name) is None
        return Remedy(dims=((str(name), sizes),)) if is_open else None

    def pinned(self, unknowns: Iterable[int] | None = None, *, batch: int = _BATCH) -> Remedy:
        """All dims, unless some are given."""
        dims: list[tuple[str, int | range]] = []
        shapes: dict[str, list[int | None]] = {}
        for unknown in self._axes if unknowns is None else unknowns:
            (value, axis), size = self._axes[unknown], self._sizes(batch)[unknown]
            if unknown in self._names:
                dims.append((self._names[unknown], size))
            else:
                shapes.setdefault(str(value.name), [None] * len(value.shape or ()))[axis] = size
        return Remedy(dims=tuple(dims), shapes=tuple((n, tuple(s)) for n, s in shapes.items()))

    def _solved(self, batch: int) -> Sizes:
        """Sizes at which the model runs, as far as the analysis can tell."""
        names: dict[Hashable, str] = dict(self._names.items())

        def allowed(unknown: Hashable, size: int) -> int:
            return nearest(self._analysis.assumptions.sizes_of(names.get(unknown)), size)

        demands = Demands(self._analysis, {unknown: unknown for unknown in self._axes}, allowed)
        start: Sizes = {u: allowed(u, batch if u in self.batches else _SIZE) for u in self._axes}
        movable = sorted(self._axes, key=lambda unknown: unknown in self.batches)
        return demands.solved(start, demands.of(self._analysis.model.graph), movable)
