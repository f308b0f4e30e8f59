from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.naming import shape_text
from onnx_reshape_rules._model import graphs

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


@dataclass(frozen=True)
class Finding:
    """One thing that `check` found. `docs/findings.md` explains each code."""

    code: str
    severity: Severity
    node: str
    """The node's name, or else that of its first output. For a model input, the input's name."""
    op_type: str
    location: str
    """The subgraph or function. Empty for the main graph."""
    shapes: str
    message: str
    advice: str
    option: str | None = None
    """The option that would clear the finding, if one would."""


def about_node(
    analysis: Analysis,
    node: ir.Node,
    location: str,
    code: str,
    severity: Severity,
    message: str,
    advice: str,
    option: str | None = None,
) -> Finding:
    scope = analysis.scope(node.graph)
    values = [value for value in (*node.inputs[:1], *node.outputs[:1]) if value is not None]
    shapes = [shape_text(scope.solver, analysis.fact(v).dims) for v in values] if scope else []
    name, text = graphs.label(node), " -> ".join(shapes)
    return Finding(code, severity, name, node.op_type, location, text, message, advice, option)
