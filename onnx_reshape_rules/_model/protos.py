"""Taking a model from a caller and handing it back, as a ModelProto or as an ir.Model."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError  # type: ignore[import-untyped]

from onnx_reshape_rules._model import graphs, round_trip
from onnx_reshape_rules._model.descriptions import Descriptions
from onnx_reshape_rules._model.limits import MAX_NESTING
from onnx_reshape_rules._model.names import renamable

ModelT = TypeVar("ModelT", onnx.ModelProto, ir.Model)

TOO_LARGE = (
    "the model is over protobuf's limit of 2 GiB; save it with "
    "onnx.save(model, path, save_as_external_data=True), and give that path"
)
SPARSE = "sparse_initializer"
"""The key of `Value.meta` for the element type and the dims of a sparse initializer."""


def require_model(model: object) -> None:
    if not isinstance(model, onnx.ModelProto | ir.Model):
        raise TypeError(
            f"expected an onnx.ModelProto or an onnx_ir.Model, not {type(model).__name__}; "
            "load a file with onnx_ir.load(path)"
        )


def transformed(model: ModelT, change: Callable[[ir.Model], object]) -> ModelT:
    """Changes an ir.Model in place. A ModelProto is left alone, and a new one returned."""
    require_model(model)
    editable = model if isinstance(model, ir.Model) else from_proto(model)
    with Descriptions(editable):
        change(editable)
    return model if isinstance(model, ir.Model) else to_proto(editable, model)


def private_copy(model: onnx.ModelProto | ir.Model) -> ir.Model:
    """A model that can be rewritten without a trace on the original. Weights are shared."""
    require_model(model)
    if isinstance(model, onnx.ModelProto):
        return from_proto(model)
    _check_structure(model, may_sort=False)
    return _clone(model)


def undefined_values(model: ir.Model) -> list[ir.Value]:
    """The values that are read but that nothing gives, as onnx_ir sees a sparse initializer."""
    used = [value for node in graphs.all_nodes(model) for value in node.inputs]
    return [
        value
        for value in dict.fromkeys([*used, *model.graph.outputs])
        if value and not (value.producer() or value.is_graph_input() or value.is_initializer())
    ]


def _clone(model: ir.Model) -> ir.Model:
    """onnx_ir clones only values that are defined."""
    sparse = undefined_values(model)
    model.graph.inputs.extend(sparse)
    try:
        clone = model.clone()
    finally:
        for _ in sparse:
            model.graph.inputs.pop()
    for _ in sparse:
        clone.graph.inputs.pop()
    return clone


def scratch_copy(model: ir.Model) -> ir.Model:
    """A copy that even onnxscript's rewriter may have, though it renames tensors."""
    clone = _clone(model)
    for graph in graphs.all_graphs(clone):
        for value in graphs.values_of(graph):
            if value.const_value is not None:
                value.const_value = renamable(value.const_value)
        for node in graph:
            attr = node.attributes.get("value") if node.op_type == "Constant" else None
            if attr is not None and attr.value is not None:
                node.attributes["value"] = ir.AttrTensor("value", renamable(attr.value))
    return clone


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    if not proto.HasField("graph"):
        raise ValueError("the model has no graph")
    if proto.training_info:
        raise ValueError("the model has training_info, which a rewrite could not keep in step")
    _check_subgraphs(proto.graph)
    try:
        model = round_trip.deserialize(proto)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise ValueError(f"the model is malformed: {cause}") from error
    if sparse := {tensor.values.name: tensor for tensor in proto.graph.sparse_initializer}:
        for given in (*model.graph.inputs, *undefined_values(model)):
            if (tensor := sparse.get(given.name)) is not None:
                given.meta[SPARSE] = ir.DataType(tensor.values.data_type), tuple(tensor.dims)
    return model


def to_proto(model: ir.Model, original: onnx.ModelProto) -> onnx.ModelProto:
    proto = ir.to_proto(model)
    round_trip.mend(proto, model, original)
    return proto


def serialized(proto: onnx.ModelProto) -> bytes:
    try:
        content = proto.SerializeToString()
    except (EncodeError, ValueError):
        raise ValueError(TOO_LARGE) from None
    if len(content) > onnx.checker.MAXIMUM_PROTOBUF:
        raise ValueError(TOO_LARGE)
    return content


def _check_subgraphs(graph: onnx.GraphProto, depth: int = 0) -> None:
    _require_depth(depth)
    if depth and graph.sparse_initializer:
        raise ValueError("a subgraph has sparse initializers, which onnx_ir would lose")
    for node in graph.node:
        if node.op_type in graphs.CONTROL_FLOW or node.domain:
            for attr in node.attribute:
                for inner in [attr.g] if attr.HasField("g") else attr.graphs:
                    _check_subgraphs(inner, depth + 1)


def _require_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"subgraphs are nested more than {MAX_NESTING} deep")


def sort_nodes(model: ir.Model) -> bool:
    """Puts nodes in topological order, and says whether any were not. A cycle is a ValueError."""
    return _check_structure(model, may_sort=True)


def _check_structure(model: ir.Model, may_sort: bool) -> bool:
    for function in model.functions.values():
        _require_own_bodies(function)
    unsorted = [root for root in graphs.roots(model) if not _is_sorted(root, set(), 0)]
    for root in unsorted:
        if not may_sort:
            raise ValueError("the nodes are not in topological order; call model.graph.sort()")
        try:
            root.sort()
        except ValueError:
            raise ValueError("the graph has a cycle") from None
    return bool(unsorted)


def _require_own_bodies(function: ir.Function) -> None:
    nodes = (node for graph in graphs.nested_graphs(function.graph) for node in graph)
    for attr in (attr for node in nodes for attr in node.attributes.values()):
        if attr.is_ref() and attr.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
            raise ValueError(
                f"the function {function.name} takes a graph as its attribute "
                f"{attr.ref_attr_name}, which onnx_ir cannot follow"
            )


def _is_sorted(graph: ir.Graph, seen: set[ir.Node | None], depth: int) -> bool:
    _require_depth(depth)
    seen.add(None)
    in_order = True
    for node in graph:
        for value in node.inputs:
            if value is not None and value.producer() not in seen:
                in_order = False
        for _, inner in graphs.subgraphs(node):
            in_order &= _is_sorted(inner, seen, depth + 1)
        seen.add(node)
    return in_order
