"""Our rules under onnxscript's rewriter. It walks the graph and traces; the engine edits."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import MatchContext, MatchResult, RewriteRule
from onnxscript.rewriter.pattern import PatternMatcher, SimplePatternMatcher

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.engine import Engine, proposal
from onnx_reshape_rules._engine.foreign import expose_constants
from onnx_reshape_rules._engine.prepare import prepare
from onnx_reshape_rules._engine.site import Proposer, Site
from onnx_reshape_rules._layouts.backend import ANY_BACKEND, Backend
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs, private
from onnx_reshape_rules._model.descriptions import Descriptions
from onnx_reshape_rules._runtimes.onnxruntime_annotations import drop_stale_annotations
from onnx_reshape_rules._runtimes.onnxscript_rewriter import would_break_by_renaming


class RewriterRun(threading.local):
    """What rules made together share during one run of onnxscript's rewriter."""

    def __init__(
        self,
        assumptions: Assumptions,
        backend: Backend = ANY_BACKEND,
        on_start: Callable[[ir.Model], bool] | None = None,
        on_end: Callable[[ir.Model], None] | None = None,
    ) -> None:
        self.assumptions, self._backend, self._on_end = assumptions, backend, on_end
        self._on_start = on_start or (lambda model: prepare(model, assumptions))
        self._just_entered = self._at_last_node = self._may_change = self._is_changed = False
        self._open_visits = self._visits_at_top = 0
        self._engine: Engine | None = None
        self._descriptions: Descriptions | None = None
        self._replaced: list[ir.Node] = []
        self._last_met: ir.Node | None = None
        self.counts = True
        """Whether to tell the rewriter of a rewrite."""

    def engine(self, model: ir.Model) -> Engine:
        if self._engine is None or self._engine.analysis.model is not model:
            self._engine = Engine(Analysis(model, self.assumptions), self._backend)
        return self._engine

    def meet(self, model: ir.Model, graph: Any, node: ir.Node, *, may_change: bool) -> bool:
        """Finds a run's start and end, which `setup` and `cleanup` cannot tell from nesting.

        Returns whether the model was changed in preparation.
        """
        if node is self._last_met and not self._just_entered:
            return False
        just_entered, self._just_entered = self._just_entered, False
        previous, self._last_met = self._last_met, node
        if just_entered and (graph is model.graph or isinstance(graph, ir.Function)):
            self._at_last_node, self._visits_at_top = False, self._open_visits
        if graph is (next(reversed(model.functions.values())) if model.functions else model.graph):
            self._at_last_node = node is graph[-1]
        if just_entered and graph is model.graph:
            self._engine, self._descriptions, self._replaced = None, None, []
            self._may_change, self._is_changed = may_change, may_change and self._on_start(model)
            self.counts = not would_break_by_renaming(model)
            if node.graph is None:  # a repair replaced it, but the rewriter still needs it
                graph.insert_before(graph[0], node)
                self.engine(model)
                self._replaced.append(node)
            elif self._is_changed:
                self.engine(model)
            return self._is_changed
        if self._engine and previous and node.graph is not None:
            self._tidy(self._engine, node.graph, previous, node)
        return False

    def _tidy(self, engine: Engine, graph: ir.Graph, previous: ir.Node, node: ir.Node) -> None:
        editor = engine.editor(graph)
        if node not in editor.order and previous in editor.order:
            editor.order.note_after(previous, [node])  # another rule made it
        if self._replaced and self._replaced[-1].graph is graph:
            editor.prune([self._replaced.pop()], spare=node)

    def apply(self, rule: Proposer, site: Site, patch: Patch) -> None:
        engine = self.engine(site.analysis.model)
        if not engine.rewrites:
            self._descriptions = Descriptions(engine.analysis.model)
            drop_stale_annotations(engine.analysis, self.assumptions)
            engine.separate_names()
        # The rewriter still needs the node in its graph, so that goes at the next one.
        added = engine.apply(rule, site, patch, spare=site.node)
        self._replaced.append(site.node)
        expose_constants(added)

    def enter_graph(self) -> None:
        self._just_entered = True
        self._open_visits += 1

    def leave_graph(self) -> None:
        self._just_entered, self._last_met = False, None
        self._open_visits -= 1
        if self._engine and self._open_visits < self._visits_at_top:
            engine, model = self._engine, self._engine.analysis.model
            for node in self._replaced:
                if node.graph is not None:
                    engine.editor(node.graph).prune([node])
            engine.flush()
            self._replaced = []
            if self._at_last_node or not model.functions:
                self._engine = None
                # The rewriter goes on to remove the dead nodes.
                if self._may_change and (
                    self._is_changed or engine.rewrites or engine.analysis.dead
                ):
                    engine.mend()
                if self._descriptions:
                    self._descriptions.restore()
                    self._descriptions = None
                if self._on_end:
                    self._on_end(model)


class _FreshMatcher(PatternMatcher):
    """onnxscript's matcher keeps its last match, and so the model. This one keeps nothing."""

    def match(self, *args: Any, **kwargs: Any) -> MatchResult:
        return SimplePatternMatcher(self.pattern).match(*args, **kwargs)


class Adapter(RewriteRule):
    def __init__(self, rule: Proposer, run: RewriterRun) -> None:
        super().__init__(
            self.pattern,
            self.rewrite,
            self.check,
            _FreshMatcher,
            name=rule.name,
            remove_nodes=False,
            graph_pre_visitor=run.enter_graph,
            graph_post_visitor=run.leave_graph,
        )
        self.rule, self.run = rule, run
        self._op_types = frozenset(op.rpartition(".")[2] for op in rule.op_types)

    def commute(self) -> Sequence[RewriteRule]:
        return [self]

    def pattern(self, op: Any) -> Any:
        # The empty prefix matches any op: a pattern's root cannot list alternatives.
        return op.submodule("")(_allow_other_inputs=True, _outputs=["y"])

    def check(self, context: MatchContext, y: ir.Value) -> MatchResult:
        try:
            self._propose(context.model, context.root)
        except Declined as cause:
            return MatchResult().fail(str(cause), context.root)
        return MatchResult()

    def rewrite(self, op: Any, y: ir.Value) -> MatchResult:
        return MatchResult().fail("the rule is applied through Rule.rule(), which can trace it")

    def _propose(self, model: ir.Model, node: ir.Node) -> tuple[Site, Patch]:
        if graphs.qualified_op(node) not in self.rule.op_types or graphs.is_unused(node):
            raise Declined("the node is of another kind, or unused")
        site = self.run.engine(model).site(node)
        return site, proposal(self.rule, site)

    def try_rewrite(self, model: ir.Model, graph_or_function: Any, node: ir.Node, **kw: Any) -> Any:
        is_traced = kw.get("tracer") is not None
        if self.run.meet(model, graph_or_function, node, may_change=not is_traced):
            _revisit_all(model.graph)
            return private.empty_replacement() if self.run.counts else None
        if node.op_type not in self._op_types:
            return None
        if is_traced:
            self.match(model, graph_or_function, node, check_nodes_are_removable=False, **kw)
            return None
        try:
            self.run.apply(self.rule, *self._propose(model, node))
        except Declined:
            return None
        return private.empty_replacement() if self.run.counts else None


def _revisit_all(graph: ir.Graph) -> None:
    """After a counted rewrite the rewriter moves on, so the nodes are laid down again after it."""
    nodes, marker = list(graph), ir.Node("", "Identity", [None])
    graph.append(marker)
    graph.insert_after(marker, nodes)
    graph.remove(marker)
