from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import onnx
import onnx_ir as ir

from onnx_reshape_rules._axes.forms import Form, forms_text
from onnx_reshape_rules._axes.steps import Declined
from onnx_reshape_rules._check.declarations import placeholder_dims, stale_annotations
from onnx_reshape_rules._check.findings import SEVERITIES, Finding, about_node
from onnx_reshape_rules._check.hazards import Hazards
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.protos import private_copy
from onnx_reshape_rules._passes.leftovers import Leftover, Leftovers
from onnx_reshape_rules._passes.options import Keywords, Options, lists_options
from onnx_reshape_rules._passes.outcome import start
from onnx_reshape_rules._rewriting.engine import proposal
from onnx_reshape_rules._rewriting.site import Site
from onnx_reshape_rules._rewriting.sweep import settle
from onnx_reshape_rules._shapes.analysis import Analysis

if TYPE_CHECKING:
    from typing_extensions import Unpack

_RUN_CLEAN = "run clean with the same options"


@lists_options(Options)
def check(model: onnx.ModelProto | ir.Model, **options: Unpack[Keywords]) -> list[Finding]:
    """What is wrong with a model's Reshapes, errors first. The options are those of `cleanup`.

    The model is not changed: the real rules run on a copy, and their reasons are reported.
    """
    chosen = Options(**options)
    rules, copy = chosen.rules(), private_copy(model)
    start(copy, chosen, must_run=False)
    locations = dict(graphs.located_nodes(copy))
    hazards = Hazards(copy, chosen)
    findings = [
        *hazards.find(),
        *stale_annotations(Analysis(copy, chosen), locations),
        *placeholder_dims(copy),
    ]
    # A rewrite takes its node apart, so each is described while it is whole.
    described = {
        node: about_node(hazards.plain, node, where, "fixable", "warning", "", _RUN_CLEAN)
        for node, where in locations.items()
    }
    fixes = dict.fromkeys(hazards.plain.dead, "No output depends on the node")
    settled = settle(copy, rules, chosen, chosen.target, explains=True)
    for change in settled.changes:
        refusal = f" (the backend refuses {forms_text(change.refused)})" if change.refused else ""
        fixes.setdefault(change.node, change.summary + refusal)
    findings += [
        dataclasses.replace(finding, message=fixes[node])
        for node, finding in described.items()
        if node in fixes
    ]
    analysis = settled.analysis
    leftovers = Leftovers(analysis, chosen.target)
    findings += [_about(analysis, left) for left in (*leftovers.refused(), *leftovers.tolerated())]
    findings += _declines(analysis, chosen)
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def _declines(analysis: Analysis, options: Options) -> Iterator[Finding]:
    """Why the user's own rules leave the nodes that they are written for."""
    for rule in options.own_rules:
        for node, where in graphs.located_nodes(analysis.model):
            if graphs.qualified_op(node) in rule.op_types:
                try:
                    proposal(rule, Site(analysis, node, options.target))
                except Declined as cause:
                    message, advice = f"{rule.name} declines: {cause}", "see that rule's conditions"
                    yield about_node(analysis, node, where, "declined", "note", message, advice)


def _about(analysis: Analysis, left: Leftover) -> Finding:
    code = "computed-target" if Form.COMPUTED_TARGET in left.forms else "allowzero"
    return about_node(
        analysis,
        left.node,
        left.where,
        "backend-refuses" if left.refused else code,
        "error" if left.refused else "note",
        left.message,
        left.advice,
        left.option,
    )
