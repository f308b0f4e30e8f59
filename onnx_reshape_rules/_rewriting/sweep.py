"""Running rules to a fixed point, without onnxscript's matcher, which tries all on every node."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._axes.backend import Backend
from onnx_reshape_rules._axes.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._rewriting.changes import Change
from onnx_reshape_rules._rewriting.engine import Engine, proposal
from onnx_reshape_rules._rewriting.harm.annotations import drop_stale_annotations
from onnx_reshape_rules._rewriting.site import Proposer
from onnx_reshape_rules._shapes.analysis import Analysis
from onnx_reshape_rules._shapes.assumptions import Assumptions
from onnx_reshape_rules._shapes.facts import TensorFacts

ANY_OP = "*"


@dataclass(frozen=True)
class Settled:
    modified: bool
    analysis: Analysis
    """Of the result."""
    changes: Sequence[Change]


def settle(
    model: ir.Model,
    rules: Sequence[Proposer],
    assumptions: Assumptions,
    backend: Backend,
    *,
    explains: bool = False,
) -> Settled:
    """Ends only when a fresh analysis finds nothing to do, so a second run changes nothing."""
    modified, believed, tensors = False, assumptions, TensorFacts()
    engine = Engine(Analysis(model, believed, tensors=tensors), backend, explains=explains)
    sweeper = Sweeper(engine, rules)
    while True:
        if engine.analysis.stale_values:
            believed = dataclasses.replace(assumptions, trust_annotations=False)
        changed = drop_stale_annotations(engine.analysis, assumptions)
        while any([sweeper.sweep(root) for root in graphs.roots(model)]):  # noqa: C419
            changed = True
            if not modified:
                break  # one sweep nearly always does it all, and the fresh analysis will tell
        if not changed:
            if modified:
                engine.separate_names()
            return Settled(modified, engine.analysis, engine.changes)
        modified, engine.analysis = True, Analysis(model, believed, tensors=tensors)


class Sweeper:
    """Goes from outputs to inputs, so arithmetic that a rewrite orphans is deleted unvisited."""

    def __init__(self, engine: Engine, rules: Sequence[Proposer]) -> None:
        self._engine = engine
        self._rules: defaultdict[str, list[Proposer]] = defaultdict(list)
        for rule in rules:
            for op_type in rule.op_types:
                self._rules[op_type].append(rule)

    def sweep(self, graph: ir.Graph) -> bool:
        """Returns whether anything changed."""
        editor, changed = self._engine.editor(graph), False
        pending = list(graph)
        try:
            while pending:
                node = pending.pop()
                if not editor.is_live(node):
                    continue
                if graphs.is_unused(node):
                    editor.prune([node])
                    changed = True
                elif (added := self._rewrite(node)) is not None:
                    pending += added
                    changed = True
                else:
                    for _, inner in graphs.subgraphs(node):
                        changed |= self.sweep(inner)
        finally:
            editor.flush()
        return editor.remove_unused_initializers() or changed

    def _rewrite(self, node: ir.Node) -> list[ir.Node] | None:
        rules = self._rules.get(graphs.qualified_op(node), [])
        if ANY_OP in self._rules:
            rules = rules + self._rules[ANY_OP]
        if not rules:
            return None
        try:
            site = self._engine.site(node)
        except Declined:
            return None
        for rule in rules:
            try:
                patch = proposal(rule, site)
            except Declined:
                continue
            return self._engine.apply(rule, site, patch)
        return None
