"""Keeping from onnxscript's passes whatever they would misread."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Set

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import LiftSubgraphInitializersToMainGraphPass

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.declared import declared_dims, unreliable_names
from onnx_reshape_rules._dims.poly import Dim
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import MAX_TRACKED_ELEMENTS
from onnx_reshape_rules._passes.optimize.misfolded import is_misfolded, misfolded_ifs

_MADE_UP = "onnx_reshape_rules_dim_"


@contextlib.contextmanager
def hidden_weights(model: ir.Model) -> Iterator[None]:
    """Hides defaults, which are no constants, and external weights, which must not be loaded."""
    _lift_external_weights(model)
    hidden, parameters = {}, graphs.quantization_parameters(model.graph)
    for graph in graphs.nested_graphs(model.graph):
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
        for value in parameters:  # the passes take them for unused
            model.graph.initializers.add(value)


def _lift_external_weights(model: ir.Model) -> None:
    """The passes move initializers out of subgraphs, and cannot once their contents are hidden."""
    inner = [
        (graph, value)
        for graph in graphs.nested_graphs(model.graph)
        for value in graph.initializers.values()
        if graph is not model.graph and _stays_on_disk(value.const_value)
    ]
    for graph, value in inner:
        for index in [i for i, output in enumerate(graph.outputs) if output is value]:
            graph.append(identity := ir.node("Identity", [value]))
            graph.outputs[index] = identity.outputs[0]
            identity.outputs[0].type, identity.outputs[0].shape = value.type, value.shape
    if inner:
        LiftSubgraphInitializersToMainGraphPass()(model)


def _stays_on_disk(tensor: ir.TensorProtocol | None) -> bool:
    if not isinstance(tensor, ir.ExternalTensor):
        return False
    if tensor.size > MAX_TRACKED_ELEMENTS or not tensor.base_dir:
        return True
    try:
        tensor.numpy()
    except (OSError, ValueError):  # onnx_ir reads through no hard link, nor out of a hub's cache
        return True
    return False


def encode_strings(model: ir.Model) -> None:
    """The passes make a tensor of a Constant's `value_string` as if all text were ASCII."""
    for node in graphs.all_nodes(model):
        names = ("value_string", "value_strings") if graphs.qualified_op(node) == "Constant" else ()
        for name in names:
            if (attr := node.attributes.get(name)) is not None and not attr.is_ref():
                texts = np.array(attr.value, object)
                data = [text.encode() if isinstance(text, str) else text for text in texts.flat]
                del node.attributes[name]
                tensor = ir.StringTensor(data, shape=ir.Shape(texts.shape))
                node.attributes.add(ir.AttrTensor("value", tensor))


@contextlib.contextmanager
def kept_declarations(graph: ir.Graph) -> Iterator[None]:
    """Afterwards the inputs and outputs are declared as before."""
    declared = [
        (value.type, value.shape, value.doc_string, dict(value.metadata_props))
        for value in (*graph.inputs, *graph.outputs)
    ]
    try:
        yield
    finally:
        for value, (type_, shape, doc, metadata) in zip((*graph.inputs, *graph.outputs), declared):
            value.type, value.shape, value.doc_string = type_, shape, doc
            value.metadata_props.clear()
            value.metadata_props.update(metadata)


@contextlib.contextmanager
def proven_annotations(analysis: Analysis) -> Iterator[None]:
    """Swaps every declared shape for the analysis's, in which equal names mean equal sizes."""
    with kept_declarations(analysis.model.graph):
        _annotate(analysis)
        yield
        for graph in graphs.all_graphs(analysis.model):
            for value in graphs.values_of(graph):
                if value.type is None:
                    value.shape = None  # onnx_ir cannot save it, and warns of each
                elif value.shape is not None and any(map(_is_made_up, value.shape)):
                    value.shape = ir.Shape([None if _is_made_up(d) else d for d in value.shape])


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

    for graph in graphs.all_graphs(model):
        scope = analysis.scope(graph)
        for value in graphs.values_of(graph):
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
def hidden_from_folder(model: ir.Model, unfolded: Set[ir.Value]) -> Iterator[None]:
    """The folder passes over a node whose domain the model does not import."""
    opset = model.opset_imports.get("", 0)
    nodes = [
        node
        for node in graphs.all_nodes(model)
        if not node.domain and (is_misfolded(node, opset) or not unfolded.isdisjoint(node.outputs))
    ]
    nodes += misfolded_ifs(model)
    for node in nodes:
        node.domain = "hidden"
    try:
        yield
    finally:
        for node in nodes:
            node.domain = ""


@contextlib.contextmanager
def hidden_aliases(graph: ir.Graph) -> Iterator[None]:
    """Hides an output that is also an input or an earlier output: the passes would rename it."""
    outputs = list(graph.outputs)
    aliases = [i for i, v in enumerate(outputs) if v.is_graph_input() or outputs.index(v) < i]
    for index in reversed(aliases):
        graph.outputs.pop(index)
    try:
        yield
    finally:
        for index in aliases:
            value = outputs[index]
            is_input = value.is_graph_input()
            graph.outputs.insert(index, value if is_input else graph.outputs[outputs.index(value)])


@contextlib.contextmanager
def distinct_draws(model: ir.Model) -> Iterator[None]:
    """Marks the random nodes that the passes would merge: Bernoulli, and calls of functions."""
    bodies = [node for function in model.functions.values() for node in function.all_nodes()]
    calls = model.functions if any(node.op_type in graphs.RANDOM_OPS for node in bodies) else ()
    nodes = [n for n in model.graph if n.op_type == "Bernoulli" or n.op_identifier() in calls]
    for index, node in enumerate(nodes):
        node.attributes.add(ir.AttrInt64(_MADE_UP, index))
    try:
        yield
    finally:
        for node in nodes:
            del node.attributes[_MADE_UP]
