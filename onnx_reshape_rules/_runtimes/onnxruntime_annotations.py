"""onnxruntime believes inner annotations (seen in 1.23 to 1.32).

A false one is harmless while its inference is blind. A constant target can make it a load error.
It also gives one buffer to two tensors whose dims have the same names.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._dims.poly import Dim, Poly
from onnx_reshape_rules._dims.unknowns import UNEXPLAINED
from onnx_reshape_rules._layouts.steps import Declined, Step
from onnx_reshape_rules._model import graphs


def _annotated_values(analysis: Analysis) -> list[ir.Value]:
    """The values whose shape is a mere annotation: all but weights, inputs and outputs."""
    declared = {*analysis.model.graph.inputs, *analysis.model.graph.outputs}
    return [
        value
        for graph in analysis.all_graphs
        if graph not in analysis.opaque_graphs
        for value in graphs.values_of(graph)
        if value.shape is not None and value not in declared and not value.is_initializer()
    ]


def drop_stale_annotations(analysis: Analysis, assumptions: Assumptions) -> bool:
    """Drops all inner shapes once one is stale, and says whether it did."""
    outputs = analysis.model.graph.outputs
    if all(value in outputs for value in analysis.stale_values):
        return False
    if assumptions.trust_annotations and any(map(analysis.has_gap, outputs)):
        return False  # they are the evidence that stops a later run from trusting the outputs
    for value in _annotated_values(analysis):
        dims = analysis.fact(value).dims
        # Runtimes need the ranks of a body's inputs, and shape an empty scan as its output says.
        is_needed = value.is_graph_input() or (value.is_graph_output() and dims is not None)
        if value.shape is not None and is_needed:
            known = dims if dims is not None else [None] * len(value.shape)
            value.shape = ir.Shape([dim if isinstance(dim, int) else None for dim in known])
        else:
            value.shape = None
    return True


def drop_doubtful_sizes(analysis: Analysis) -> None:
    """Drops the annotated numbers that are negative, or that stand for a size that we follow."""
    for value in _annotated_values(analysis):
        if (shape := value.shape) is None or (scope := analysis.scope(value.graph)) is None:
            continue
        dims = analysis.fact(value).dims or ()
        for axis, (said, dim) in enumerate(zip(shape, dims if len(dims) == len(shape) else shape)):
            if isinstance(said, int) and (
                said < 0 or (said != dim and not scope.solver.origin([dim]) & UNEXPLAINED)
            ):
                value.shape = shape = shape.copy()
                shape[axis] = None


def require_distinct_names(analysis: Analysis, node: ir.Node, plan: Sequence[Step]) -> None:
    """Declines a plan through which the inference would hand on a name with two meanings."""
    confusable = analysis.derived(_confusable_dims)
    copies = confusable and all(s.op_type != "Reshape" or 0 in (s.entries or ()) for s in plan)
    if copies and confusable.intersection(analysis.fact(node.outputs[0]).dims or ()):
        raise Declined("it would pass on a dim name that stands for different sizes")


def _confusable_dims(analysis: Analysis) -> set[Dim]:
    """The dims that alone tell two computed tensors apart, though they share a name."""
    names: dict[Dim, object] = {
        dim: name
        for value in analysis.model.graph.inputs
        for name, dim in zip(declared_dims(value) or (), analysis.fact(value).dims or ())
        if name and isinstance(name, str) and isinstance(dim, Poly)
    }
    alike = defaultdict(set)
    for graph in analysis.all_graphs if len(set(names.values())) < len(names) else ():
        facts = (analysis.fact(value) for node in graph for value in node.outputs)
        for dtype, dims in {(fact.dtype, fact.dims) for fact in facts if fact.dims}:
            width = dtype and dtype != ir.DataType.STRING and dtype.itemsize
            alike[width, tuple(map(names.get, dims, dims))].add(dims)
    columns = (set(sizes) for shapes in alike.values() for sizes in zip(*shapes))
    return {dim for sizes in columns if len(sizes) > 1 for dim in sizes}
