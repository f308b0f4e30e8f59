"""Running rules to a fixed point, without onnxscript's matcher, which tries all on every node."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.changes import Change
from onnx_reshape_rules._engine.engine import Engine, proposal
from onnx_reshape_rules._engine.site import Proposer
from onnx_reshape_rules._layouts.backend import Backend
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.editor import Editor
from onnx_reshape_rules._ops.scalars import COMPUTED
from onnx_reshape_rules._runtimes.onnxruntime_annotations import drop_stale_annotations

ANY_OP = "*"

_Propose = TypeVar("_Propose", bound=Callable[..., Patch])


def needs_elements(propose: _Propose) -> _Propose:
    """Marks a `propose` that declines wherever no output has known elements, to spare the call."""
    vars(propose)["needs_elements"] = True
    return propose


@dataclass(frozen=True)
class Settled:
    modified: bool
    analysis: Analysis
    """Of the result."""
    changes: Sequence[Change]


def settle(
    analysis: Analysis,
    rules: Sequence[Proposer],
    backend: Backend,
    *,
    explains: bool = False,
    original: Analysis | None = None,
    after_sweep: Callable[[Engine], bool] = lambda engine: False,
) -> Settled:
    """Rewrites the analysed model, and ends only when a fresh analysis finds nothing to do.

    So a second run changes nothing. `after_sweep` may edit the model too, and says whether the
    rules should look at it again.
    """
    model, assumptions, tensors = analysis.model, analysis.assumptions, analysis.tensors
    modified, believed = False, assumptions
    engine = Engine(analysis, backend, explains=explains, original=original)
    is_new = bool(original or assumptions.dims or assumptions.input_shapes)
    sweeper = Sweeper(engine, rules)
    while True:
        if engine.analysis.stale_values:
            believed = dataclasses.replace(assumptions, trust_annotations=False)
        changed = drop_stale_annotations(engine.analysis, assumptions)
        # With no outputs all nodes are dead, and onnxruntime loads no graph that has neither.
        for root in graphs.roots(model) if model.graph.outputs else ():
            changed |= sweeper.sweep(root)
        changed |= after_sweep(engine)
        if not changed and not ((modified or is_new) and engine.mend()):
            if modified:
                engine.separate_names()
            return Settled(modified, engine.analysis, engine.changes)
        modified, engine.analysis = True, Analysis(model, believed, tensors=tensors)


class _Rules(NamedTuple):
    """Those for one op, in the order in which they are tried."""

    for_sizes: list[Proposer]
    for_data: list[Proposer]
    """For a node whose results have no known elements."""


def _rules_by_op(rules: Sequence[Proposer]) -> dict[str, _Rules]:
    table: defaultdict[str, _Rules] = defaultdict(lambda: _Rules([], []))
    for rule in sorted(rules, key=lambda rule: ANY_OP in rule.op_types):
        is_for_data = not hasattr(rule.propose, "needs_elements")
        for op in {*table, ANY_OP} if ANY_OP in rule.op_types else rule.op_types:
            table[op].for_sizes.append(rule)
            table[op].for_data.extend([rule] * is_for_data)
    return table


class Sweeper:
    """Goes from outputs to inputs, so arithmetic that a rewrite orphans is deleted unvisited."""

    def __init__(self, engine: Engine, rules: Sequence[Proposer]) -> None:
        self._engine, self._rules = engine, _rules_by_op(rules)

    def sweep(self, graph: ir.Graph) -> bool:
        """Returns whether anything changed."""
        editor = self._engine.editor(graph)
        passed: dict[ir.Node, None] = {}
        try:
            changed = self._visit(editor, list(graph), passed)
            # Cheaper than the further analysis and sweep that a late rewrite would take.
            changed |= self._visit(editor, list(passed)[::-1], {})
        finally:
            editor.flush()
        return editor.remove_unused_initializers() or changed

    def _visit(self, editor: Editor, pending: list[ir.Node], passed: dict[ir.Node, None]) -> bool:
        """`passed` gets the arithmetic whose operands changed after its visit."""
        changed = False
        while pending:
            node = pending.pop()
            if not editor.is_live(node):
                continue
            if graphs.is_unused(node):
                editor.prune([node])
                changed = True
                continue
            op = graphs.qualified_op(node)
            listed = self._rules.get(op) or self._rules.get(ANY_OP)
            if listed and (added := self._rewrite(node, listed, passed)) is not None:
                pending += added
                changed = True
            elif op in graphs.CONTROL_FLOW:
                for _, inner in graphs.subgraphs(node):
                    changed |= self.sweep(inner)
        return changed

    def _rewrite(
        self, node: ir.Node, listed: _Rules, passed: dict[ir.Node, None]
    ) -> list[ir.Node] | None:
        engine = self._engine
        gives_sizes = engine.analysis.knows_elements(node)
        if not (rules := listed.for_sizes if gives_sizes else listed.for_data):
            return None
        try:
            site = engine.site(node)
        except Declined:
            return None
        for rule in rules:
            try:
                patch = proposal(rule, site)
            except Declined:
                continue
            if gives_sizes:
                users = node.successors()
                passed.update((user, None) for user in users if user.op_type in COMPUTED)
            return engine.apply(rule, site, patch)
        return None
