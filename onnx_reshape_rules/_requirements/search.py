"""Searching for input sizes that meet a model's conditions, for `verify` and `check` to try."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._dims.conditions import Comparison, at_least, equal
from onnx_reshape_rules._dims.operations import IS_POSITIVE, IS_ZERO
from onnx_reshape_rules._dims.poly import Dim, Dims, Poly, variable
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._requirements.stated import Statements

Sizes = dict[Hashable, int]
"""A size for each dynamic dim."""

_NEARBY = 64
_LARGEST_SIZE = 2**22
_ROUNDS = 4


class Demands:
    """`keys` names the dynamic dim that each input unknown is, and `allowed` snaps its sizes."""

    def __init__(
        self,
        analysis: Analysis,
        keys: Mapping[int, Hashable],
        allowed: Callable[[Hashable, int], int],
    ) -> None:
        main = analysis.scope(analysis.model.graph)
        assert main is not None
        self._analysis, self._solver, self._keys = analysis, main.solver, keys
        self._allowed = allowed
        self._values: dict[tuple[Dim, tuple[int, ...]], int | None] = {}
        self._inputs_of: dict[Dim, list[int] | None] = {}
        self.graphs = [g for g in graphs.nested_graphs(analysis.model.graph) if analysis.scope(g)]
        """The main graph, and then the bodies that may run. Each has demands of its own."""
        self.of = functools.cache(self._of)
        self._shapes = functools.cache(self._shapes_in)

    def _of(self, graph: ir.Graph, least: int = 1) -> list[Comparison]:
        """What a graph needs in order to run, with each dynamic size at `least` or more."""
        scope = self._analysis.scope(graph)
        assert scope is not None
        found = [at_least(dim, least) for dims in self._shapes(graph) for dim in dims]
        statements = Statements(self._analysis, None if graph is self.graphs[0] else graph)
        # The first case is the usual one: equal sizes, and not a 1 or an empty tensor.
        found += [stated.any_of[0] for stated in statements.conditions if stated.any_of]
        found += self._declared(graph)
        outer = next((g for g in self.graphs if self._analysis.scope(g) is scope.parent), None)
        inherited = [] if outer is None else self.of(outer, least)
        return [d for d in dict.fromkeys([*inherited, *found]) if self._inputs(d.gap)]

    def _declared(self, graph: ir.Graph) -> Iterator[Comparison]:
        """An output that is declared `total` and is `past+seq` tells how long a mask must be."""
        axes = self._analysis.input_axes.items()
        named = {(declared_dims(v) or ())[axis]: variable(unknown) for unknown, (v, axis) in axes}
        for value in graph.outputs:
            for name, dim in zip(declared_dims(value) or (), self._analysis.fact(value).dims or ()):
                if name is not None and name in named and isinstance(dim, Poly):
                    yield equal(dim, named[name])

    def _shapes_in(self, graph: ir.Graph) -> list[Dims]:
        shapes = (self._analysis.fact(value).dims for value in graphs.values_of(graph))
        return list(dict.fromkeys(dims for dims in shapes if dims))

    def thresholds(self) -> Iterator[Comparison]:
        """For each comparison of sizes, demands that put it on either side."""
        for unknown in self._solver.unknowns:
            if unknown.operation in (IS_ZERO, IS_POSITIVE) and self._inputs(gap := unknown.args[0]):
                yield from (equal(gap, 0), at_least(gap, 1), at_least(-1, gap))

    def largest_tensor(self, sizes: Sizes) -> int:
        """In elements, as far as the analysis can tell."""
        shapes = (dims for graph in self.graphs for dims in self._shapes(graph))
        counts = (math.prod(self._value(dim, sizes) or 1 for dim in dims) for dims in shapes)
        return max(counts, default=0)

    def empties_a_tensor(self, sizes: Sizes) -> bool:
        dims = (dim for dims in self._shapes(self.graphs[0]) if 0 not in dims for dim in dims)
        return any(self._value(dim, sizes) == 0 for dim in dims)

    def solved(
        self, sizes: Sizes, demands: Sequence[Comparison], movable: Sequence[Hashable]
    ) -> Sizes:
        """Sizes near the given ones that meet as many demands as a greedy search can.

        The dims in `movable` may change, and rather the earlier ones.
        """
        hopeless: set[Comparison] = set()
        moved: set[Hashable] = set()

        def unmet(sizes: Sizes) -> list[Comparison]:
            return [demand for demand in demands if self._gap(demand, sizes)]

        for _ in range(_ROUNDS):
            for demand in sorted(demands, key=lambda demand: demand.is_equality):
                if demand in hopeless or not self._gap(demand, sizes):
                    continue
                own = {self._keys[unknown] for unknown in self._inputs(demand.gap) or ()}
                keys = sorted((key for key in movable if key in own), key=moved.__contains__)
                # Two at once keep an image square.
                pairs = (p for p in itertools.combinations(keys, 2) if sizes[p[0]] == sizes[p[1]])
                groups = [*itertools.islice(pairs, 1), *zip(keys)]
                options = [found for g in groups if (found := self._meeting(demand, g, sizes))]
                if not options:
                    hopeless.add(demand)
                    continue
                best = min(options, key=lambda option: len(unmet(option)))
                moved.update(key for key in keys if best[key] != sizes[key])
                sizes = best
        return sizes

    def _meeting(
        self, demand: Comparison, group: Collection[Hashable], sizes: Sizes
    ) -> Sizes | None:
        """Gives the dims of a group one size that meets the demand: a near one, else by halving."""

        def at(size: int) -> Sizes:
            return {**sizes, **{key: self._allowed(key, size) for key in group}}

        def sign(size: int) -> int:
            gap = self._gap(demand, at(size))
            return (gap > 0) - (gap < 0)

        start = max(1, *(sizes[key] for key in group))
        nearby = (*range(start, start + _NEARBY), *range(start - 1, max(start - _NEARBY, 0), -1))
        size = next((size for size in nearby if not sign(size)), None)
        if size is None and (first := sign(1)) != sign(_LARGEST_SIZE):
            size = bisect.bisect(range(_LARGEST_SIZE), False, 1, key=lambda s: sign(s) != first)
        return None if size is None or sign(size) else at(size)

    def _gap(self, demand: Comparison, sizes: Sizes) -> int:
        value = self._value(demand.gap, sizes) or 0
        if demand.modulus:
            return value % demand.modulus
        return value if demand.is_equality else min(value, 0)

    def _value(self, dim: Dim, sizes: Sizes) -> int | None:
        if isinstance(dim, int):
            return dim
        if (unknowns := self._inputs(dim)) is None:
            return None
        given = tuple(sizes[self._keys[unknown]] for unknown in unknowns)
        if (dim, given) not in self._values:
            self._values[dim, given] = self._solver.evaluate(dim, dict(zip(unknowns, given)))
        return self._values[dim, given]

    def _inputs(self, dim: Dim) -> list[int] | None:
        """The input unknowns that decide a dim, or None if something else has a say."""
        if dim not in self._inputs_of:
            found = sorted(self._solver.unknowns_under([dim]) & self._keys.keys())
            is_decided = self._solver.evaluate(dim, dict.fromkeys(found, _LARGEST_SIZE)) is not None
            self._inputs_of[dim] = found if is_decided else None
        return self._inputs_of[dim]


def nearest(allowed: range | None, size: int) -> int:
    """The allowed size that is next from `size` up, or else the largest."""
    if allowed is None:
        return size
    return min(max(size + (allowed.start - size) % allowed.step, allowed.start), allowed[-1])
