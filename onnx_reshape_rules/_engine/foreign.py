"""onnxscript's own kind of rule under our engine, and under our bound on rewrites."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import RewriteRule

from onnx_reshape_rules._emit.builder import Builder, Draft
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.budget import Budget
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._engine.sweep import ANY_OP
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs, private

_PATTERN_DEPTH = 8


def _name_of(rule: RewriteRule) -> str:
    return rule.name or f"the unnamed rule on {private.root_op_type(rule) or 'any op'}"


class ForeignRule:
    """A pattern rule matches."""

    op_types = (ANY_OP,)

    def __init__(self, rule: RewriteRule) -> None:
        self.name, self._rule, self._root = _name_of(rule), rule, private.root_op_type(rule)
        if rule.as_function:
            raise TypeError(f"{self.name} makes a function, which only optimize and rewrite do")

    def propose(self, site: Site) -> Patch:
        node, rule = site.node, self._rule
        if self._root not in (None, node.op_type):
            raise Declined("the pattern starts at another op")
        layer = {node}
        for _ in range(_PATTERN_DEPTH):
            layer = {earlier for later in layer for earlier in later.predecessors()}
            expose_constants(layer)
        assert node.graph is not None
        if rule.graph_pre_visitor:
            rule.graph_pre_visitor()
        delta = rule.try_rewrite(site.analysis.model, node.graph, node)
        if rule.graph_post_visitor:
            rule.graph_post_visitor()
        if delta is None:
            raise Declined("the pattern does not match")
        builder = Builder(site.opset)
        drafted: dict[Any, ir.Value] = {
            value: builder.node("Constant", value=value.const_value)
            for value in delta.new_initializers
        }
        for new in delta.new_nodes:
            inputs, outputs = (
                [drafted.get(v, v) for v in new.inputs],
                [ir.Value() for _ in new.outputs],
            )
            attributes = list(new.attributes.values())
            builder.drafts.append(Draft(new.op_type, inputs, attributes, outputs, new.domain))
            drafted.update(zip(new.outputs, outputs))
            private.set_inputs(new, ())
        replacements = zip(delta.match.outputs, delta.new_outputs)
        return Patch(builder.drafts, {old: drafted.get(new, new) for old, new in replacements})


def expose_constants(nodes: Iterable[ir.Node]) -> None:
    """Patterns read a Constant's tensor from its output, where onnxscript's rewriter puts it."""
    for node in nodes:
        if node.op_type == "Constant" and not graphs.has_reference(node):
            node.outputs[0].const_value = graphs.constant_tensor(node.outputs[0])


class Bounded(RewriteRule):
    """A rule for onnxscript's rewriter, which itself sets no bound."""

    def __init__(self, rule: RewriteRule, budget_of: Callable[[ir.Model], Budget]) -> None:
        self.__dict__.update(vars(rule))
        self._rule, self._budget_of = rule, budget_of

    def commute(self) -> Sequence[RewriteRule]:
        return [Bounded(rule, self._budget_of) for rule in self._rule.commute()]

    def try_rewrite(self, model: ir.Model, *args: Any, **kwargs: Any) -> Any:
        delta = self._rule.try_rewrite(model, *args, **kwargs)
        if delta is not None:
            self._budget_of(model).spend(_name_of(self._rule))
        return delta
