"""The base class of every rule, and its place in onnxscript's rewriter."""

from __future__ import annotations

import abc
import threading
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import onnx_ir as ir
from onnxscript.rewriter import MatchContext, MatchResult, RewriteRule, RewriteRuleClassBase
from onnxscript.rewriter.pattern import PatternMatcher, SimplePatternMatcher

from onnx_reshape_rules._axes.forms import Forms
from onnx_reshape_rules._axes.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.opsets import align_opsets
from onnx_reshape_rules._rewriting.builder import Patch
from onnx_reshape_rules._rewriting.pins import apply_input_options, drop_stale_annotations
from onnx_reshape_rules._rewriting.session import Session
from onnx_reshape_rules._rewriting.site import Site
from onnx_reshape_rules._shapes.analysis import Analysis
from onnx_reshape_rules._shapes.assumptions import InputShapes, Options
from onnx_reshape_rules._shapes.poly import TooLarge


class RewriterRun(threading.local):
    """What rules made together share during one run of onnxscript's rewriter."""

    def __init__(
        self,
        options: Options,
        refused: Forms = frozenset(),
        on_end: Callable[[ir.Model], None] | None = None,
    ) -> None:
        self.options, self.refused, self._on_end = options, refused, on_end
        self._just_entered = self._at_last_node = False
        self._open_visits = self._visits_at_top = 0
        self.proposal: tuple[Site, Patch] | None = None
        self.built: Sequence[ir.Value] = ()
        self._session: Session | None = None

    def session(self, model: ir.Model) -> Session:
        if self._session is None or self._session.analysis.model is not model:
            self._session = Session(Analysis(model, self.options))
        return self._session

    def meet(self, model: ir.Model, graph: Any, node: ir.Node, *, may_change: bool) -> None:
        """Finds a run's start and end, which `setup` and `cleanup` cannot tell from nesting."""
        if self._just_entered and (graph is model.graph or isinstance(graph, ir.Function)):
            self._at_last_node, self._visits_at_top = False, self._open_visits
        if self._just_entered and graph is model.graph:
            self._session = None
            if may_change:
                apply_input_options(model, self.options)
                align_opsets(model)
        self._just_entered = False
        if graph is (next(reversed(model.functions.values())) if model.functions else model.graph):
            self._at_last_node = node is graph[-1]

    def enter_graph(self) -> None:
        self._just_entered = True
        self._open_visits += 1

    def leave_graph(self) -> None:
        self._just_entered, self.proposal, self.built = False, None, ()
        self._open_visits -= 1
        if self._session and self._at_last_node and self._open_visits < self._visits_at_top:
            model, self._session = self._session.analysis.model, None
            if self._on_end:
                self._on_end(model)


class Rule(RewriteRuleClassBase):
    """A rule on one node that decides from the shape analysis.

    A subclass names its `op_types` and implements `propose`. The first line of its docstring
    is what `check` tells the user.
    """

    op_types: ClassVar[Sequence[str]]

    def __init__(
        self,
        *,
        assume_nonempty: bool = False,
        trust_annotations: bool = False,
        input_shapes: InputShapes | None = None,
        freeze_initializers: bool = False,
    ) -> None:
        super().__init__(remove_nodes=False)
        self._run = RewriterRun(
            Options(assume_nonempty, trust_annotations, input_shapes, freeze_initializers)
        )

    @staticmethod
    @abc.abstractmethod
    def propose(site: Site) -> Patch:
        """The rewrite for a node. Raises `Declined`, with the reason, if there is none."""

    @classmethod
    def rule(cls, **options: Any) -> RewriteRule:
        return _NodeRule(cls(**options))

    @classmethod
    def _rule_in(cls, run: RewriterRun) -> RewriteRule:
        instance = cls()
        instance._run = run
        return _NodeRule(instance)

    def pattern(self, op: Any) -> Any:
        # The empty prefix matches any op: a pattern's root cannot list alternatives.
        return op.submodule("")(_allow_other_inputs=True, _outputs=["y"])

    def check(self, context: MatchContext, y: ir.Value) -> MatchResult:
        node, run = context.root, self._run
        try:
            if node.op_type not in self.op_types or graphs.is_unused(node):
                raise Declined("the node is of another kind, or unused")
            site = Site(run.session(context.model).analysis, node, run.refused)
            run.proposal = site, self.propose(site)
        except (Declined, TooLarge) as cause:
            return MatchResult().fail(str(cause), node)
        return MatchResult()

    def rewrite(self, op: Any, y: ir.Value) -> ir.Value:
        assert self._run.proposal is not None
        site, rewrite = self._run.proposal
        builder = self._run.session(site.analysis.model).builder(site, op)
        built: list[ir.Value] = []
        for value in rewrite.build(builder):
            # The rewriter renames what it is given, so it must not be given an existing value.
            is_new = value.graph is None and value not in built
            built.append(value if is_new else builder.node("Identity", value))
        self._run.built = built
        return built[0]

    def setup(self) -> None:
        self._run.enter_graph()

    def cleanup(self) -> None:
        self._run.leave_graph()


class _FreshMatcher(PatternMatcher):
    """onnxscript's matcher keeps its last match, and so the model. This one keeps nothing."""

    def match(self, *args: Any, **kwargs: Any) -> MatchResult:
        return SimplePatternMatcher(self.pattern).match(*args, **kwargs)


class _NodeRule(RewriteRule):
    """Skips other ops at once, and lets a one-output pattern replace any number of values."""

    def __init__(self, rule: Rule) -> None:
        super().__init__(
            rule.pattern,
            rule.rewrite,
            rule.check,
            _FreshMatcher,
            name=rule.name,
            remove_nodes=False,
            graph_pre_visitor=rule.setup,
            graph_post_visitor=rule.cleanup,
        )
        self._op_types, self._run = frozenset(rule.op_types), rule._run

    def commute(self) -> Sequence[RewriteRule]:
        return [self]

    def try_rewrite(self, model: ir.Model, graph_or_function: Any, node: ir.Node, **kw: Any) -> Any:
        run, applies = self._run, kw.get("tracer") is None
        run.meet(model, graph_or_function, node, may_change=applies)
        if node.op_type not in self._op_types:
            return None
        delta = super().try_rewrite(model, graph_or_function, node, **kw)
        if delta is None or not applies:
            return delta
        assert run.proposal is not None
        rewrite, session = run.proposal[1], run.session(model)
        if not session.has_rewritten:
            drop_stale_annotations(session.analysis, run.options)
            session.separate_names()
        delta.match.outputs[:], delta.new_outputs = rewrite.replaces, run.built
        pairs = list(zip(rewrite.replaces, run.built))
        session.hand_over(node, rewrite, pairs)
        for old, new in pairs:
            producer = new.producer()
            if producer and producer.op_type == "Identity" and not producer.domain:
                # Left without users, the Identity goes with the other dead nodes.
                for user, index in old.uses():
                    user.replace_input_with(index, producer.inputs[0])
        return delta
