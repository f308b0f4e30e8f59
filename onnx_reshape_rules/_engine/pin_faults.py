"""Why a model would not run, or not even load, at the sizes that were pinned."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._analysis.malformed import onnx_objection
from onnx_reshape_rules._analysis.view import is_constant
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._runtimes.onnx_wrong_shapes import wrongly_inferred
from onnx_reshape_rules._runtimes.onnx_wrong_sizes import misjudged
from onnx_reshape_rules._runtimes.onnxruntime_loading import Pruning, readings

Shapes = Mapping[ir.Value, ir.Shape | None]
_Declarations = Mapping[ir.Value, tuple[ir.TypeProtocol | None, ir.Shape | None]]


def set_shapes(shapes: Shapes) -> None:
    for value, shape in shapes.items():
        value.shape = shape


def failing_node(analysis: Analysis, unpinned: Shapes) -> str | None:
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
    # A runtime's inference visits every branch when it loads a model, taken or not.
    if not (objections := _objections(analysis, graphs.all_nodes(model))):
        return None
    with _declared(_with_types(unpinned)):
        free = dataclasses.replace(analysis.assumptions, dims=None)
        old = _objections(Analysis(model, free), objections)
    # onnxruntime runs some nodes that onnx refuses at every size, as an STFT of rank 2.
    return next((_failure(model, n, why) for n, why in objections.items() if n not in old), None)


def _objections(analysis: Analysis, nodes: Iterable[ir.Node]) -> dict[ir.Node, str]:
    reads = functools.partial(is_constant, model=analysis.model)
    return {
        node: objection
        for node in nodes
        if node.op_type != "Constant" and not graphs.subgraphs(node)
        if (call := analysis.call(node)) and (objection := onnx_objection(call, reads))
    }


def _failure(model: ir.Model, node: ir.Node, cause: str) -> str:
    where = next(where for found, where in graphs.located_nodes(model) if found is node)
    place = f" (in {where}, which a runtime checks even if it never runs)" if where else ""
    return f"{node.op_type} {graphs.label(node)} fails{place}: {cause}"


def load_fault(analysis: Analysis, unpinned: Shapes, prunes: bool) -> str | None:
    """What a runtime's inference does to the model that it did not do with the old shapes."""
    model = analysis.model
    pruning = _pruning(analysis) if prunes and not analysis.derived(wrongly_inferred) else None
    with _declared(_revealed(analysis)):
        now = readings(model, pruning)
    if now.are_clean and not analysis.derived(wrongly_inferred):
        return None
    with _declared(_with_types(unpinned)):
        before = readings(model, pruning)
    if fault := now.new_fault(before):
        return f"the model would not load, since onnx's shape inference refuses it: {fault}"
    wrong = misjudged(analysis, now) - misjudged(analysis, before)
    for node in graphs.all_nodes(model):
        if node.op_type in ("Shape", "Size") and not wrong.isdisjoint(node.inputs):
            name = graphs.label(node)
            return f"onnx infers a wrong shape, which a runtime folds into {node.op_type} {name}"
    return None


def _revealed(analysis: Analysis) -> _Declarations:
    """What an optimiser that folds the pinned sizes may learn of a misinferred node's inputs."""
    inputs = {
        v for node in analysis.derived(wrongly_inferred) for v in node.inputs if v and v.producer()
    }
    return {
        value: (ir.TensorType(dtype), ir.Shape([d if isinstance(d, int) else None for d in dims]))
        for value in inputs
        if (dims := analysis.fact(value).dims) and (dtype := analysis.fact(value).dtype)
    }


def _with_types(shapes: Shapes) -> _Declarations:
    return {value: (value.type, shape) for value, shape in shapes.items()}


@contextlib.contextmanager
def _declared(declared: _Declarations) -> Iterator[None]:
    kept = {value: (value.type, value.shape) for value in declared}
    try:
        for value in declared:
            value.type, value.shape = declared[value]
        yield
    finally:
        for value in kept:
            value.type, value.shape = kept[value]


def _pruning(analysis: Analysis) -> Pruning | None:
    taken = {}
    for node in graphs.all_nodes(analysis.model):
        if node.op_type == "If":
            entered = [branch for _, branch in graphs.subgraphs(node) if analysis.scope(branch)]
            if len(entered) == 1:
                taken[node] = entered[0]
    return Pruning(analysis.dead, taken) if taken or analysis.dead else None
