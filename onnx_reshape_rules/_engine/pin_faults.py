"""Why a model would not run at the sizes that were pinned."""

from __future__ import annotations

import dataclasses

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._runtimes.onnx_load_faults import DeclaredShapes, new_objection


def set_shapes(shapes: DeclaredShapes) -> None:
    for value, shape in shapes.items():
        value.shape = shape


def failing_node(analysis: Analysis, unpinned: DeclaredShapes) -> str | None:
    """Why the pinned model is invalid. ONNX's checker holds it to its defaults too."""
    model = analysis.model
    for value in model.graph.inputs:
        if (default := value.const_value) is not None:
            sizes = default.shape.numpy()
            if any(
                isinstance(d, int) and d != n for d, n in zip(declared_dims(value) or (), sizes)
            ):
                return f"the default of {value.name!r} does not fit: its shape is {list(sizes)}"
    for node, cause in analysis.doomed.values():
        return _failure(model, node, cause)
    if not analysis.failures and any(graphs.is_overridable(v, model) for v in model.graph.inputs):
        frozen = dataclasses.replace(analysis.assumptions, freeze_initializers=True)
        analysis = Analysis(model, frozen)
    for node, cause in analysis.failures.items():
        return _failure(model, node, cause)
    if found := new_objection(analysis, unpinned):
        return _failure(model, *found)
    return None


def _failure(model: ir.Model, node: ir.Node, cause: str) -> str:
    where = next(where for found, where in graphs.located_nodes(model) if found is node)
    place = f" (in {where}, which a runtime checks even if it never runs)" if where else ""
    return f"{node.op_type} {graphs.label(node)} fails{place}: {cause}"
