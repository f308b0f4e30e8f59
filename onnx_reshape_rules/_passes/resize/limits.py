"""Which sizes the resized model takes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.conditions import Comparison, Condition, condition, multiple_of
from onnx_reshape_rules._dims.poly import substitute, variable
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._passes.resize.doubts import Doubts, Spot
from onnx_reshape_rules._passes.resize.sizes import WantedSizes
from onnx_reshape_rules._requirements.grid import Grid
from onnx_reshape_rules._requirements.solved import Solutions
from onnx_reshape_rules._requirements.stated import Stated

_NEAR = np.arange(2**10)


class Limits:
    def __init__(self, sizes: WantedSizes) -> None:
        self._sizes = sizes
        self._names = {index: sizes.name_of(index) for index in sizes.symbols}
        self._exported = {i: s.was for i, s in sizes.symbols.items() if isinstance(s.was, int)}
        self._enforced = self._stated(sizes.conditions)
        """What the nodes demand, so that other sizes end in an error."""
        self._assumed = self._stated([
            (node, condition(reason, multiple_of(variable(i) - self._exported[i], step)))
            for i, step, node, reason in sizes.steps
        ])  # fmt: skip

    def _stated(self, conditions: list[tuple[ir.Node, Condition]]) -> list[Stated]:
        """Those that rest on the sizes that change, and on no others."""
        found, sizes = dict[object, Stated](), self._sizes
        for node, (reason, any_of, about) in conditions:
            cases = [
                c
                for c in map(self._at_some_batch, any_of)
                if sizes.evaluate(c.gap, self._exported) is not None
            ]
            true = [case for case in cases if self._holds([case], self._exported).all()]
            if true and all(sizes.roots(case.gap) for case in true):
                kept = tuple(case for case in cases if sizes.roots(case.gap))
                found.setdefault(kept, Stated(node, reason, kept, about))
        return list(found.values())

    def _at_some_batch(self, case: Comparison) -> Comparison:
        """An equation must hold whatever the dims are that were dynamic before."""
        if isinstance(case.gap, int) or not case.is_equality or case.modulus:
            return case
        others = (index for index in case.gap.unknowns if not self._sizes.roots(variable(index)))
        return case._replace(gap=substitute(case.gap, dict.fromkeys(others, 7)))

    def _holds(self, any_of: Iterable[Comparison], sizes: Mapping[int, Any]) -> np.ndarray:
        arrays = {index: np.maximum(np.atleast_1d(size), 1) for index, size in sizes.items()}
        return Grid(self._sizes, arrays).holds(any_of)

    def refuse_what_fails(self, doubts: Doubts) -> None:
        """Nodes that take the exported size only, or else wanted sizes that a node rules out."""
        baked = list(filter(self._takes_one_size, self._enforced))
        for node, reason, (case, *_), _ in baked:
            names = (self._names[index] for index in sorted(self._sizes.roots(case.gap)))
            doubts.refuse(Spot(node), f"it takes no other {' or '.join(names)}, since {reason}")
        conditions = [stated for stated in (*self._enforced, *self._assumed) if stated not in baked]
        wanted = {self._names[index]: size for index, size in self._sizes.wanted.items()}
        if objection := Solutions(self._sizes, conditions, self._names).objection(wanted):
            given = self._exported | self._sizes.wanted
            broken = (s for s in conditions if not self._holds(s.any_of, given).all())
            reasons = (f": {s.reason}" for s in broken if repr(graphs.label(s.node)) in objection)
            demand, semicolon, hint = objection.partition("; ")
            doubts.refuse_sizes(demand + next(reasons, "") + semicolon + hint)

    def _takes_one_size(self, stated: Stated) -> bool:
        """Whether an equation fails all along from 3 and 4 times the exported sizes."""
        if not all(case.is_equality and not case.modulus for case in stated.any_of):
            return False
        return not any(
            self._holds(
                stated.any_of, {i: n * times + _NEAR for i, n in self._exported.items()}
            ).any()
            for times in (3, 4)
        )

    def unenforced_steps(self) -> dict[str, tuple[int, int]]:
        """For a dynamic size: the step and the remainder that no node would insist on."""
        found, enforced = {}, Solutions(self._sizes, self._enforced, self._names)
        for index in self._exported.keys() - self._sizes.wanted.keys():
            step = math.lcm(*(step for i, step, *_ in self._sizes.steps if i == index))
            rest, tried = (
                self._exported[index] % step,
                np.arange(1, 4 * step + self._exported[index]),
            )
            if (tried[enforced.works(index, tried, {})] % step != rest).any():
                found[self._names[index]] = step, rest
        return found
