"""Which leftovers other options may clear, from one analysis and with no copy of the model."""

from __future__ import annotations

import contextlib
import dataclasses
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
    cleaned: Analysis, left: Sequence[Leftover], options: Options, *, optimizes: bool
) -> Forecast:
    """It only picks what is worth a trial, and misses what takes a rewrite far from the node."""
    pinned = {
        value: tuple(new or old for old, new in zip(declared_dims(value) or (), shape))
        for value in cleaned.model.graph.inputs
        if (shape := (options.input_shapes or {}).get(str(value.name)))
    }
    analysis = Analysis(cleaned.model, options, supposed=pinned, tensors=cleaned.tensors)
    rules = optimize_rules(options, Iterations()) if optimizes else options.rules()
    refused = {(one.node, one.forms) for one in Leftovers(analysis, options.target).refused()}
    found = Forecast(set(), set())
    for one in left:
        name = _rule_that_fires(analysis, rules, options, one.node)
        if (
            not name
            and optimizes
            and any(is_op(n, "Gemm", "MatMul") for n in _neighbours(one.node))
        ):
            name = CancelAroundProducts.__name__  # once other rules have simplified the product
        if name:
            found.rules.add(name)
        is_open = one.refused and (one.node, one.forms) not in refused
        never_runs = analysis.call(one.node) is None
        if name or is_open or never_runs or (optimizes and _may_get_facts(analysis, one.node)):
            found.hopeful.add(one)
    return found


def _neighbours(node: ir.Node) -> list[ir.Node]:
    return [*node.predecessors(), *node.successors()]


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


def annotations_help(left: Sequence[Leftover], analysis: Analysis) -> bool:
    """Whether they tell the rank or a size of a tensor that is at a leftover, or next to one."""
    nodes = {near for one in left for near in (one.node, *_neighbours(one.node))}
    gaps = [v for node in nodes for v in (*node.inputs, *node.outputs) if v and analysis.has_gap(v)]
    if not gaps:
        return False
    trusting = dataclasses.replace(analysis.assumptions, trust_annotations=True)
    other = Analysis(analysis.model, trusting, tensors=analysis.tensors)
    return other.uses_annotations and _unexplained(other, gaps) != _unexplained(analysis, gaps)


def _unexplained(analysis: Analysis, values: Sequence[ir.Value]) -> tuple[int, int]:
    """How many of the values lack a rank, and how many distinct dims have no formula."""
    shapes = [(analysis.scope(value.graph), analysis.fact(value).dims) for value in values]
    found = {
        dim
        for scope, dims in shapes
        for dim in dims or ()
        if scope and scope.solver.origin([dim]) & UNEXPLAINED
    }
    return sum(dims is None for _, dims in shapes), len(found)
