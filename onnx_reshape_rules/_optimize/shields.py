"""Keeping from onnxscript's passes whatever they would misread."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules import _graphs
from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.declared import declared_dims, unreliable_names
from onnx_reshape_rules._analysis.poly import Dim
from onnx_reshape_rules._limits import MAX_TRACKED_ELEMENTS

_MADE_UP = "onnx_reshape_rules_dim_"


@contextlib.contextmanager
def hidden_weights(model: ir.Model) -> Iterator[None]:
    """Hides defaults, which are no constants, and external weights, which must not be loaded."""
    hidden = {}
    for graph in _graphs.nested_graphs(model.graph):
        for name, value in list(graph.initializers.items()):
            tensor = value.const_value
            if value.is_graph_input() and graph is model.graph:
                if model.ir_version < 4 and not _stays_on_disk(tensor):
                    hidden[value] = tensor  # a constant, but the passes would drop it if unused
                    continue
                del graph.initializers[name]
            elif not _stays_on_disk(tensor):
                continue
            hidden[value], value.const_value = tensor, None
    try:
        yield
    finally:
        for value, tensor in hidden.items():
            value.const_value = tensor
            if value.is_graph_input():
                model.graph.initializers.add(value)


def _stays_on_disk(tensor: ir.TensorProtocol | None) -> bool:
    return isinstance(tensor, ir.ExternalTensor) and (
        tensor.size > MAX_TRACKED_ELEMENTS or not tensor.base_dir
    )


@contextlib.contextmanager
def proven_annotations(analysis: Analysis) -> Iterator[None]:
    """Swaps every declared shape for the analysis's, in which equal names mean equal sizes.

    Afterwards the model's inputs and outputs are declared as before.
    """
    graph = analysis.model.graph
    declared = [
        (value.type, value.shape, value.doc_string, dict(value.metadata_props))
        for value in (*graph.inputs, *graph.outputs)
    ]
    _annotate(analysis)
    try:
        yield
    finally:
        for inner in _graphs.all_graphs(analysis.model):
            for value in _graphs.values_of(inner):
                if value.type is None:
                    value.shape = None  # onnx_ir cannot save it, and warns of each
                elif value.shape is not None and any(map(_is_made_up, value.shape)):
                    value.shape = ir.Shape([None if _is_made_up(d) else d for d in value.shape])
        for value, (type_, shape, doc, metadata) in zip((*graph.inputs, *graph.outputs), declared):
            value.type, value.shape, value.doc_string = type_, shape, doc
            value.metadata_props.clear()
            value.metadata_props.update(metadata)


def _is_made_up(dim: int | ir.SymbolicDim) -> bool:
    return not isinstance(dim, int) and (dim.value or "").startswith(_MADE_UP)


def _annotate(analysis: Analysis) -> None:
    model = analysis.model
    names: dict[Dim, str] = {}
    taken = unreliable_names(model.graph.inputs)

    def spelled(dim: Dim, declared: object) -> int | str:
        if isinstance(dim, int):
            return dim
        if dim not in names:
            is_free = (
                isinstance(declared, str) and declared.isidentifier() and declared not in taken
            )
            names[dim] = str(declared) if is_free else f"{_MADE_UP}{len(names)}"
            taken.add(names[dim])
        return names[dim]

    for graph in _graphs.all_graphs(model):
        scope = analysis.scope(graph)
        for value in _graphs.values_of(graph):
            if value.is_initializer() and not value.is_graph_input():
                continue
            dims, declared = analysis.fact(value).dims, declared_dims(value) or ()
            if scope is not None and dims is not None:
                said = declared if len(declared) == len(dims) else [None] * len(dims)
                value.shape = ir.Shape(map(spelled, scope.solver.resolve_all(dims), said))
            elif value.shape is not None and value.is_graph_input():
                value.shape = ir.Shape([None] * len(value.shape))  # runtimes need a body's ranks
            else:
                value.shape = None


@contextlib.contextmanager
def hidden_from_folder(model: ir.Model) -> Iterator[None]:
    """The folder passes over a node whose domain the model does not import."""
    opset = model.opset_imports.get("", 0)
    nodes = [n for n in _graphs.all_nodes(model) if not n.domain and _is_misfolded(n, opset)]
    for node in nodes:
        node.domain = "hidden"
    try:
        yield
    finally:
        for node in nodes:
            node.domain = ""


def _is_misfolded(node: ir.Node, opset: int) -> bool:
    first = node.inputs[0] if node.inputs else None
    is_variable = first is not None and first.const_value is None
    if any(_is_allowzero_target(*use) for value in node.outputs for use in value.uses()):
        return node.op_type != "Constant"  # as a constant, a 0 beside a -1 would not load
    match node.op_type:
        case "Abs":  # it takes N - 3 for a size
            return is_variable and first is not None and first.dtype in (ir.DataType.INT64, None)
        case "Gather" if first is not None:  # it takes a reshaped Shape for a vector
            is_vector = first.shape is not None and len(first.shape) == 1
            return is_variable and not is_vector and first.dtype in (ir.DataType.INT64, None)
        case "Bernoulli":  # it draws once, for good
            return True
        case "SplitToSequence":  # it writes a Split of opset 18
            return opset < 18
        case "ConcatFromSequence":  # it writes an Unsqueeze of opset 13
            return opset < 13
    return _has_reference(node)


def _is_allowzero_target(user: ir.Node, index: int) -> bool:
    return index == 1 and getattr(user.attributes.get("allowzero"), "value", 0) != 0


def _has_reference(node: ir.Node) -> bool:
    return any(attr.is_ref() for attr in node.attributes.values())


def is_misread_by_rules(node: ir.Node) -> bool:
    """The rules against `x + 0` and `x * 1` match with a tolerance, and so drop `x + 1e-9`."""
    if node.op_type in ("Add", "Sub", "Mul", "Div"):
        tensors = [value.const_value for value in node.inputs if value is not None]
        scalars = [t.numpy().item() for t in tensors if t is not None and t.size == 1]
        return any(scalar not in (0, 1) for scalar in scalars)
    return any(map(_has_reference, (node, *node.predecessors())))
