from __future__ import annotations

import inspect

import onnx
import onnx_ir as ir

from onnx_reshape_rules._axes.forms import Form, forms_text
from onnx_reshape_rules._backends.profiles import profile_named
from onnx_reshape_rules._check.declarations import placeholder_dims, stale_annotations
from onnx_reshape_rules._check.findings import SEVERITIES, Finding, about_node
from onnx_reshape_rules._check.hazards import Hazards
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.opsets import align_opsets
from onnx_reshape_rules._model.protos import private_copy, sort_nodes
from onnx_reshape_rules._passes.cleanup import run_to_fixed_point
from onnx_reshape_rules._passes.leftovers import Leftover, Leftovers
from onnx_reshape_rules._rewriting.pins import apply_input_options
from onnx_reshape_rules._rewriting.rule import Rule
from onnx_reshape_rules._rewriting.site import Site
from onnx_reshape_rules._shapes.analysis import Analysis
from onnx_reshape_rules._shapes.assumptions import InputShapes, Options

_RUN_CLEAN = "run clean with the same options"


def check(
    model: onnx.ModelProto | ir.Model,
    *,
    backend: str | None = None,
    assume_nonempty: bool = False,
    trust_annotations: bool = False,
    input_shapes: InputShapes | None = None,
    freeze_initializers: bool = False,
) -> list[Finding]:
    """What is wrong with a model's Reshapes, errors first. The options are those of `cleanup`.

    The model is not changed: the real rules run on a copy, and their reasons are reported.
    """
    profile = profile_named(backend)
    options = Options(assume_nonempty, trust_annotations, input_shapes, freeze_initializers)
    copy = private_copy(model)
    sort_nodes(copy)
    apply_input_options(copy, options, must_run=False)
    align_opsets(copy)
    locations = dict(graphs.located_nodes(copy))
    hazards = Hazards(copy, options)
    findings = [
        *hazards.find(),
        *stale_annotations(Analysis(copy, options), locations),
        *placeholder_dims(copy),
    ]

    def fixable(node: ir.Node, message: str) -> None:
        where = locations.pop(node)
        findings.append(
            about_node(hazards.plain, node, where, "fixable", "warning", message, _RUN_CLEAN)
        )

    def observe(rule: type[Rule], site: Site) -> None:
        if site.node in locations:
            summary = (inspect.getdoc(rule) or rule.__name__).splitlines()[0].rstrip(".")
            if site.node.op_type in ("Reshape", "Flatten", "Unsqueeze") and site.refused_forms:
                summary += f" (the backend refuses {forms_text(site.refused_forms)})"
            fixable(site.node, summary)

    for node in [node for node in locations if node in hazards.plain.dead]:
        fixable(node, "No output depends on the node")
    _, analysis = run_to_fixed_point(copy, profile, options, observe)
    leftovers = Leftovers(analysis, profile.refused)
    findings += [_about(analysis, left) for left in (*leftovers.refused(), *leftovers.tolerated())]
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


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
