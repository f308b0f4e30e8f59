from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING

import onnx
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._check.advice.choice import Adviser
from onnx_reshape_rules._check.advice.remedy import OPTIMIZE
from onnx_reshape_rules._check.declarations import placeholder_dims, stale_annotations
from onnx_reshape_rules._check.findings import SEVERITIES, Finding, Severity, about_node
from onnx_reshape_rules._check.hazards import Hazards
from onnx_reshape_rules._check.sizes import size_findings
from onnx_reshape_rules._check.transposed_ends import transposed_ends
from onnx_reshape_rules._engine.engine import proposal
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._engine.sweep import settle
from onnx_reshape_rules._layouts.forms import Form, forms_text
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.protos import private_copy
from onnx_reshape_rules._ops.facts import TensorFacts
from onnx_reshape_rules._passes.leftovers import Leftover, Leftovers
from onnx_reshape_rules._passes.options import Keywords, Options, lists_options
from onnx_reshape_rules._passes.outcome import start

if TYPE_CHECKING:
    from typing_extensions import Unpack

_RUN_CLEAN = "run clean with the same options"


@lists_options(Options)
def check(model: onnx.ModelProto | ir.Model, **options: Unpack[Keywords]) -> list[Finding]:
    """What is wrong with a model's Reshapes, errors first. The options are those of `cleanup`.

    The model is not changed: the real rules run on a copy, and their reasons are reported.
    """
    chosen = Options(**options)
    return run_check(private_copy(model), chosen, lambda _: None)


def run_check(copy: ir.Model, chosen: Options, progress: Callable[[str], None]) -> list[Finding]:
    """The rules rewrite `copy`."""
    progress("looking for hazards")
    rules = chosen.rules()
    start(copy, chosen, must_run=False)
    locations = dict(graphs.located_nodes(copy))
    original = Analysis(copy, chosen)
    hazards = Hazards(copy, chosen, original.tensors)
    findings = [
        *hazards.find(),
        *stale_annotations(original, locations),
        *placeholder_dims(copy),
    ]
    findings += size_findings(hazards.plain, list(findings), hazards.cures)
    # A rewrite takes its node apart, so each is described while it is whole.
    described = {
        node: about_node(hazards.plain, node, where, "fixable", "warning", "", _RUN_CLEAN)
        for node, where in locations.items()
    }
    fixes = dict.fromkeys(hazards.plain.dead, "No output depends on the node")
    progress("running the rules")
    settled = settle(original, rules, chosen.target, explains=True)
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
    # One stale annotation discredits the rest, though the cleaned copy has lost it.
    useless = ["trust_annotations"] if original.stale_values else []
    invalid = {(one.node, one.location) for one in findings if one.code == "invalid-reshape"}
    tolerated = (o for o in leftovers.tolerated() if (graphs.label(o.node), o.where) not in invalid)
    findings += _advised([*leftovers.refused(), *tolerated], analysis, chosen, useless, progress)
    findings += _declines(analysis, chosen)
    findings += transposed_ends(copy)
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def errors_left(
    model: ir.Model,
    options: Options,
    refusals: Sequence[Leftover],
    progress: Callable[[str], None],
    *,
    is_optimized: bool,
) -> list[Finding]:
    """The errors that `check` would find in a model that has just been cleaned."""
    errors = list(Hazards(model, options, TensorFacts()).errors())
    if refusals:
        useless = [OPTIMIZE] if is_optimized else []
        errors += _advised(refusals, Analysis(model, options), options, useless, progress)
    return errors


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


def _advised(
    left: Sequence[Leftover],
    analysis: Analysis,
    options: Options,
    useless: Collection[str],
    progress: Callable[[str], None],
) -> Iterator[Finding]:
    advice = Adviser(left, analysis, options, useless, progress).advice() if left else {}
    for one in left:
        code = "computed-target" if Form.COMPUTED_TARGET in one.forms else "allowzero"
        kind: tuple[str, Severity] = ("backend-refuses", "error") if one.refused else (code, "note")
        yield about_node(analysis, one.node, one.where, *kind, one.message, *advice[one])
