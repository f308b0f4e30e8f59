"""The conditions that a model's nodes state, and the nodes of which too little is known."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.control_flow import taken_branch
from onnx_reshape_rules._dims.conditions import Comparison, Condition, equal
from onnx_reshape_rules._dims.poly import (
    Dim,
    Dims,
    Poly,
    TooLarge,
    divide_exactly,
    static,
    variable,
)
from onnx_reshape_rules._dims.solver import Impossible, Solver
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.op import Op, nothing_more


class Stated(NamedTuple):
    """A node runs only if one of the comparisons holds. With none, it never runs."""

    node: ir.Node
    reason: str
    any_of: tuple[Comparison, ...]
    about: Dims = ()
    """The sizes that the reason speaks of."""


@dataclass(frozen=True)
class Unseen:
    """A node that may demand more of the sizes than the requirements say."""

    node: str
    op_type: str
    reason: str


class Statements:
    """What must hold for one graph to run, by default for the whole model.

    Each condition that is listed is a formula in the inputs' dims.
    """

    def __init__(self, analysis: Analysis, body: ir.Graph | None = None) -> None:
        scope = analysis.scope(analysis.model.graph if body is None else body)
        assert scope is not None
        self._analysis, self.solver = analysis, scope.solver
        self._found: dict[tuple[Comparison, ...], Stated] = {}
        self._unseen: dict[ir.Node, str] = {}
        calls = analysis.certain_calls if body is None else filter(None, map(analysis.call, body))
        for node, learned in self.solver.learned:
            self._add(node, learned, is_learned=True)
        learns, self.solver.learns = self.solver.learns, False
        for call in calls:
            self._add_needs(call)
        self.solver.learns = learns

    @property
    def conditions(self) -> list[Stated]:
        return list(self._found.values())

    @property
    def unseen(self) -> list[Unseen]:
        places = self._unseen.items()
        return [Unseen(graphs.label(node), graphs.qualified_op(node), why) for node, why in places]

    def _add_needs(self, call: Call) -> None:
        node, op = call.node, call.op
        if node in self._analysis.failures:
            self._found.setdefault((), Stated(node, self._analysis.failures[node], ()))
        elif node.op_identifier() in self._analysis.model.functions and op is None:
            return  # its nodes speak for themselves
        elif graphs.subgraphs(node):
            if not (node.op_type == "If" and taken_branch(call)):
                self._unseen[node] = "what holds only in a branch or a loop is no requirement"
        elif op is None:
            self._note_unseen(call, "the op is unknown")
        elif not all(self._is_known(call.scope.facts[v]) for v in node.outputs[:1] if v.name):
            self._note_unseen(call, "no formula gives the shape of its result")
            if call.scope.facts[node.outputs[0]].dims is not None:
                self._add_each(call, op)
        elif op.needs is not nothing_more:
            self._add_each(call, op)

    def _add_each(self, call: Call, op: Op) -> None:
        try:
            if not all([self._add(call.node, need) for need in op.needs(call)]):  # noqa: C419
                self._note_unseen(call, "its needs rest on sizes that have no formula")
        except (NotKnown, Impossible, TooLarge, LookupError):
            facts = filter(None, (*call.facts, *map(call.scope.facts.get, call.node.outputs)))
            if any(static(fact.resolved(self.solver).dims) is None for fact in facts):
                self._note_unseen(call, "not all of its needs are known")

    def _note_unseen(self, call: Call, reason: str) -> None:
        """Only where sight is first lost, and not at each node downstream of it."""
        if all(map(self._is_known, filter(None, call.facts))):
            self._unseen.setdefault(call.node, reason)

    def _is_known(self, fact: Fact) -> bool:
        if fact.items is not None:
            return all(map(self._is_known, fact.items))
        dims = fact.dims
        return dims is not None and all(map(self._has_formula, self.solver.resolve_all(dims)))

    def _has_formula(self, dim: Dim) -> bool:
        unknowns = self.solver.unknowns
        return isinstance(dim, int) or all(unknowns[index].has_formula for index in dim.unknowns)

    def _add(self, node: ir.Node, stated: Condition, *, is_learned: bool = False) -> bool:
        """Returns False if no formula in the inputs' dims can say it.

        A condition that the solver has learned is kept as it was stated, as it now proves itself.
        """
        solver, kept = self.solver, []
        for comparison in stated.any_of:
            if not (is_learned and self._has_formula(comparison.gap)):
                comparison = comparison._replace(gap=solver.resolve(comparison.gap))
            for case in _factored(comparison):
                if not is_learned and _is_certain(solver, case):
                    return True
                if not is_impossible(solver, case):
                    kept.append(case)
        if not all(self._has_formula(case.gap) for case in kept):
            return False
        if not any(isinstance(case.gap, int) for case in kept):
            any_of = tuple(dict.fromkeys(kept))
            self._found.setdefault(any_of, Stated(node, stated.reason, any_of, stated.about))
        return True


def _factored(comparison: Comparison) -> list[Comparison]:
    """`N*T - 16*N == 0` is `T == 16` or `N == 0`."""
    gap, is_equality, modulus = comparison
    if is_equality and not modulus and isinstance(gap, Poly) and gap.sole_unknown is None:
        for index in sorted(gap.unknowns):
            if (rest := divide_exactly(gap, variable(index))) is not None:
                return [*_factored(equal(rest, 0)), equal(variable(index), 0)]
    return [comparison]


def _is_certain(solver: Solver, comparison: Comparison) -> bool:
    gap, is_equality, modulus = comparison
    if modulus:
        return divide_exactly(gap, modulus) is not None
    return gap == 0 if is_equality else solver.lower(gap) >= 0


def is_impossible(solver: Solver, comparison: Comparison) -> bool:
    gap, is_equality, modulus = comparison
    if modulus:
        return isinstance(gap, int) and gap % modulus != 0
    return solver.nonzero(gap) if is_equality else solver.upper(gap) < 0
