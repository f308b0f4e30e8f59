"""The requirements of one analysis, and what they say of given sizes."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.naming import dim_text
from onnx_reshape_rules._dims.poly import Poly, substitute, terms_of, variable
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._requirements.grid import Grid
from onnx_reshape_rules._requirements.one_dim import Solution, solve
from onnx_reshape_rules._requirements.result import Requirement
from onnx_reshape_rules._requirements.several_dims import Printer, not_implied
from onnx_reshape_rules._requirements.stated import Stated, Statements, is_impossible

_NEARBY = 2**13
_MAX_ABOUT = 24


class Solutions:
    """Conditions on the dims in `names`, each of which is given by its unknown.

    `least` is the smallest size that counts for each dim. The default is 1.
    """

    def __init__(
        self,
        solver: Solver,
        stated_conditions: Iterable[Stated],
        names: Mapping[int, str],
        least: Mapping[int, int] | None = None,
    ) -> None:
        self.solver, self.names = solver, names
        self._unknowns = {name: index for index, name in self.names.items()}
        self.solutions: dict[int, Solution] = {}
        self._conditions: dict[tuple[int, ...], list[Stated]] = defaultdict(list)
        for stated in stated_conditions:
            inputs = solver.inputs_under([case.gap for case in stated.any_of])
            self._conditions[tuple(inputs)].append(stated)
        self._printer, self._as_stated = Printer(solver), solver.unsolved()
        self.dead_end = next(iter(self._conditions.get((), ())), None)
        """A condition that no size meets, given the others."""
        self._unsolved: dict[Stated, tuple[int, ...]] = {}
        for key, conditions in self._conditions.items():
            if len(key) == 1:
                (index,), start = key, (least or {}).get(key[0], 1)
                solution = solve(solver, index, self.names[index], conditions, start)
                if solution and solution.runs_at.size:
                    self.solutions[index] = solution
                    continue
                if solution:
                    self.dead_end = self.dead_end or conditions[-1]
            self._unsolved.update(dict.fromkeys(conditions, key))

    @functools.cached_property
    def formulas(self) -> dict[Stated, str]:
        """For each condition that was not solved, shortest first."""
        texts = [(stated, self._printer.formula(stated.any_of)) for stated in self._unsolved]
        return dict(sorted(((s, text) for s, text in texts if text), key=lambda pair: len(pair[1])))

    @functools.cached_property
    def found(self) -> list[tuple[Requirement, Stated]]:
        """Each requirement, with the condition that is most to blame for it."""
        lines: list[tuple[str, Stated, Sequence[int]]] = [
            (line.formula, line.source, [index])
            for index in sorted(self.solutions)
            for line in self.solutions[index].lines
        ]
        runs_at = {index: solution.runs_at for index, solution in self.solutions.items()}
        for stated in not_implied(self.solver, list(self.formulas), runs_at):
            lines.append((self.formulas[stated], stated, self._unsolved[stated]))
        return [(self._requirement(*line), line[1]) for line in lines]

    def _requirement(self, formula: str, source: Stated, inputs: Iterable[int]) -> Requirement:
        node, dims = source.node, tuple(self.names[index] for index in inputs)
        op = graphs.qualified_op(node)
        about = [dim_text(self._as_stated, dim) for dim in source.about]
        is_short = about and all(text != "?" and len(text) <= _MAX_ABOUT for text in about)
        reason = f"{source.reason} (here {' and '.join(about)})" if is_short else source.reason
        return Requirement(formula, graphs.label(node), op, reason, dims)

    def is_one_size(self, stated: Stated) -> bool:
        """One dim takes a single size, or several are tied to a number, as in `H*W == 196`."""
        inputs = self.solver.inputs_under(case.gap for case in stated.any_of)
        if len(inputs) == 1 and inputs[0] in self.solutions:
            return self.solutions[inputs[0]].is_one_size
        gap, is_equality, modulus = stated.any_of[0]
        signs = {factor > 0 for term, factor in terms_of(gap).items() if term}
        return is_equality and not modulus and len(signs) == 1

    def refusal_of_zero(self, index: int) -> Requirement | None:
        """That a dim is not 0, if a condition on it alone says so."""
        grid = Grid(self.solver, {index: np.array([0])})
        for stated in self._conditions.get((index,), ()):
            if not grid.holds(stated.any_of).all():
                return self._requirement(f"{self.names[index]} >= 1", stated, [index])
        return None

    def holds_at_zero(self, requirement: Requirement, stated: Stated, name: str) -> bool:
        """Whether a formula is true anyway when a dim is 0, as `total >= seq` is for `seq`."""
        index = self._unknowns[name]
        if stated not in self._unsolved:
            lines = self.solutions[index].lines if index in self.solutions else ()
            return any(line.formula == requirement.formula and line.holds_at_zero for line in lines)
        for gap, is_equality, _ in stated.any_of:
            if isinstance(gap, Poly) and gap.unknowns <= self.names.keys() and not is_equality:
                return min(terms_of(substitute(gap, {index: 0})).values()) >= 0
        return False

    def works(self, index: int, sizes: np.ndarray, others: Mapping[int, int]) -> np.ndarray:
        """Which sizes of one dim meet each condition that rests on it and on `others` alone."""
        given = {other: np.full_like(sizes, size) for other, size in others.items()}
        grid, result = Grid(self.solver, {**given, index: sizes}), np.ones(sizes.shape, bool)
        for key, conditions in self._conditions.items():
            if index in key and set(key) <= {index, *others}:
                for stated in conditions:
                    result &= grid.holds(stated.any_of)
        return result

    def objection(self, sizes: Mapping[str, int]) -> str | None:
        """Why the model fails where some dims have these sizes, and the nearest that work.

        For example: "height must be a multiple of 32, for Concat 'up3'; try 640 or 672".
        """
        given = {index: sizes[name] for index, name in self.names.items() if name in sizes}
        if not given or not all(0 < size < 2**31 for size in given.values()):
            return None
        grid = Grid(self.solver, {index: np.array([size]) for index, size in given.items()})
        for key in sorted((key for key in self._conditions if set(key) <= given.keys()), key=len):
            broken = [s for s in self._conditions[key] if not grid.holds(s.any_of).all()]
            if broken and key:
                return self._demand(key, broken, given) + self._hint(key, given)
        return None

    def _demand(self, key: tuple[int, ...], broken: list[Stated], given: Mapping[int, int]) -> str:
        if len(key) == 1 and (solution := self.solutions.get(key[0])) and solution.lines:
            line = solution.lines[-1 if given[key[0]] > solution.runs_at[-1] else 0]
            return f"{self.names[key[0]]} must be {line.words}, for {_named(line.source.node)}"
        stated = next((one for one in self.formulas if one in broken), broken[0])
        demand = f"{self.formulas[stated]} must hold" if stated in self.formulas else stated.reason
        return f"{demand}, for {_named(stated.node)}"

    def objection_to_range(self, name: str, sizes: range) -> str | None:
        """Why a dim cannot reach the end of a range, or can take no size in it."""
        index = self._unknowns.get(name)
        if index is None or not (tried := np.array(sizes[:_NEARBY]))[-1]:
            return None
        tried, solution = tried[tried > 0], self.solutions.get(index)
        top = sizes[-1] if sizes[-1] < 2**62 else None
        if solution and solution.most and top and top > solution.most:
            return self.objection({name: solution.most + 1})
        is_met = solution and any(size in sizes for size in solution.runs_at.tolist())
        is_unsure = not solution and sizes[_NEARBY:]
        if not (is_met or is_unsure or self.works(index, tried, {}).any()):
            return self.objection({name: int(tried[0])})
        at_top = self.solver.unsolved()
        at_top.assume_at_least(variable(index), top or 0)
        for stated, formula in self.formulas.items():
            if all(is_impossible(at_top, case) for case in stated.any_of):
                return f"{name} cannot be {top}: {formula} must hold, for {_named(stated.node)}"
        return None

    def _hint(self, key: tuple[int, ...], given: Mapping[int, int]) -> str:
        for index in reversed(key):
            others = {other: given[other] for other in key if other != index}
            if nearest := self.nearest(index, given[index], others):
                name = f"{self.names[index]} at " if others else ""
                return f"; try {name}{' or '.join(map(str, nearest))}"
        return ""

    def nearest(self, index: int, size: int, others: Mapping[int, int]) -> list[int]:
        """The next size below that works, and the next above, where there is one."""
        near = np.arange(max(size - _NEARBY, 1), size + _NEARBY)
        known = self.solutions[index].runs_at if index in self.solutions else near[:0]
        sizes = np.union1d(np.union1d(near, known), np.arange(1, _NEARBY))
        good = sizes[self.works(index, sizes, others)]
        return [*good[good < size][-1:].tolist(), *good[good > size][:1].tolist()]


class Solved(Solutions):
    """The solutions of all that a model's nodes state."""

    def __init__(self, analysis: Analysis, least: Mapping[int, int] | None = None) -> None:
        self.analysis, self.statements = analysis, Statements(analysis)
        solver = self.statements.solver
        names = {index: str(solver.unknowns[index].args[0]) for index in analysis.input_axes}
        super().__init__(solver, self.statements.conditions, names, least)


def _named(node: ir.Node) -> str:
    return f"{graphs.qualified_op(node)} {graphs.label(node)!r}"
