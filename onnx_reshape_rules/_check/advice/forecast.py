"""Which leftovers other options may clear, from one analysis and with no copy of the model."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._dims.unknowns import FROM_DATA, UNEXPLAINED
from onnx_reshape_rules._engine.engine import proposal
from onnx_reshape_rules._engine.site import Proposer, Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._passes.leftovers import Leftover, Leftovers
from onnx_reshape_rules._passes.optimize.pipeline import Iterations, optimize_rules
from onnx_reshape_rules._passes.options import Options
from onnx_reshape_rules.rules._layouts.crossings import is_op
from onnx_reshape_rules.rules._layouts.links import is_layout
from onnx_reshape_rules.rules._products.cancel_around_products import CancelAroundProducts


class Forecast(NamedTuple):
    hopeful: set[Leftover]
    """Those that are no fault under the options, or at which some rule would fire."""
    rules: set[str]
    """The names of those rules."""


def forecast(
    model: ir.Model, left: Sequence[Leftover], options: Options, *, optimizes: bool
) -> Forecast:
    """It only picks what is worth a trial, and misses what takes a rewrite far from the node."""
    pinned = {
        value: tuple(new or old for old, new in zip(declared_dims(value) or (), shape))
        for value in model.graph.inputs
        if (shape := (options.input_shapes or {}).get(str(value.name)))
    }
    analysis = Analysis(model, options, supposed=pinned)
    rules = optimize_rules(options, Iterations()) if optimizes else options.rules()
    refused = {(one.node, one.forms) for one in Leftovers(analysis, options.target).refused()}
    found = Forecast(set(), set())
    for one in left:
        name = _rule_that_fires(analysis, rules, options, one.node)
        neighbours = (*one.node.predecessors(), *one.node.successors())
        if not name and optimizes and any(is_op(node, "Gemm", "MatMul") for node in neighbours):
            name = CancelAroundProducts.__name__  # once other rules have simplified the product
        if name:
            found.rules.add(name)
        is_open = one.refused and (one.node, one.forms) not in refused
        never_runs = analysis.call(one.node) is None
        if name or is_open or never_runs or (optimizes and _may_get_facts(analysis, one.node)):
            found.hopeful.add(one)
    return found


def _rule_that_fires(
    analysis: Analysis, rules: Sequence[Proposer], options: Options, node: ir.Node
) -> str | None:
    """At the node, or at a layout node that could take it in."""
    for place in (node, *filter(is_layout, node.successors())):
        for rule in rules:
            if graphs.qualified_op(place) in rule.op_types:
                with contextlib.suppress(Declined):
                    proposal(rule, Site(analysis, place, options.target))
                    return rule.name
    return None


def _may_get_facts(analysis: Analysis, node: ir.Node) -> bool:
    """Whether inlining, folding or merging could tell more of a node's sizes."""
    scope = analysis.scope(node.graph)
    facts = [analysis.fact(value) for value in (*node.inputs, *node.outputs) if value]
    if scope is None or analysis.model.functions or any(fact.dims is None for fact in facts):
        return True
    dims = [dim for fact in facts for dim in fact.dims or ()]
    return bool(scope.solver.origin(dims) & (FROM_DATA | UNEXPLAINED))
