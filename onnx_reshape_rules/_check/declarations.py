"""Declared shapes that mislead."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.declared import declared_dims, declared_text, unreliable_names
from onnx_reshape_rules._check.findings import Finding
from onnx_reshape_rules._dims.naming import shape_text
from onnx_reshape_rules._model import graphs


def stale_annotations(analysis: Analysis, locations: dict[ir.Node, str]) -> Iterator[Finding]:
    for value in analysis.stale_values:
        scope, node = analysis.scope(value.graph), value.producer()
        assert scope is not None
        actual = shape_text(scope.solver, analysis.fact(value).dims)
        is_output = value in analysis.model.graph.outputs
        yield Finding(
            "stale-annotation",
            "warning",
            graphs.label(node) if node else value.name or "",
            node.op_type if node else "input",
            locations.get(node, "") if node else "body input",
            actual,
            f"{value.name} is declared as {declared_text(value)}, but the graph gives {actual}",
            "correct the output's declared shape" if is_output else "clean removes the annotation",
        )


def placeholder_dims(model: ir.Model) -> Iterator[Finding]:
    unreliable = unreliable_names(model.graph.inputs) - {""}
    for value in model.graph.inputs:
        names = sorted({repr(dim) for dim in declared_dims(value) or () if dim in unreliable})
        if any(isinstance(dim, int) and dim < 0 for dim in value.shape or ()):
            names.append("a negative size")
        if names:
            yield Finding(
                "placeholder-dim",
                "note",
                value.name or "",
                "input",
                "",
                declared_text(value),
                f"{' and '.join(names)} may stand for different sizes, so each use is taken alone",
                "give each size a name of its own; other tools take equal names for equal sizes",
            )
