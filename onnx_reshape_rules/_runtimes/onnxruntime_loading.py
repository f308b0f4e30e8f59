"""onnx's shape inference on a whole model, as its checker and as onnxruntime apply it at load.

The differences were seen in onnx 1.22 with onnxruntime 1.23, and in 1.24 with 1.32.
"""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

import onnx
import onnx_ir as ir

from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.inference import InferenceFault, infer, is_made_up
from onnx_reshape_rules._model.limits import MAX_TRACKED_ELEMENTS
from onnx_reshape_rules._ops.types import INDEX_TYPES

Serialiser = Callable[[ir.Model], onnx.ModelProto]

_has_schema = functools.lru_cache(maxsize=1024)(onnx.defs.has)
_SIZED_BY_FLOATS = frozenset({"OneHot", "Range", "Resize", "Upsample"})
_SHARED_NAME, _UNTYPED = "already exists", "expected to have type"
"""onnx's propagation trips over a name that two branches use, which a runtime's does not. All
that follows the If is then left without a type."""


class Reading(NamedTuple):
    faults: Counter[str]
    """The nodes that it refuses, by op and name."""
    reasons: Mapping[str, str]
    graph: onnx.GraphProto
    """With the shapes that were inferred."""

    def shapes(self) -> dict[str, tuple[int | None, ...]]:
        """The static dims of each value whose rank it knows, also in bodies."""
        return {
            name: tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in shape.dim)
            for name, shape in self._shapes()
        }

    def dim_names(self, values: Collection[ir.Value]) -> set[tuple[str, str]]:
        """The name of each of the values, with each of its dim names that was not made up."""
        given = {dim.dim_param for v in self.graph.input for dim in v.type.tensor_type.shape.dim}
        shapes = dict(self._shapes({value.name for value in values}) if values else ())
        dims = ((name, dim.dim_param) for name, shape in shapes.items() for dim in shape.dim)
        return {(name, dim) for name, dim in dims if dim and (dim in given or not is_made_up(dim))}

    def with_equal_operands(self, nodes: Collection[ir.Node]) -> list[ir.Node]:
        """Those of the nodes whose two inputs have the same sizes or names on every axis."""
        known = {
            name: [dim.dim_param or dim.dim_value for dim in shape.dim]
            for name, shape in (self._shapes() if nodes else ())
        }
        shapes = {node: [known.get(str(v and v.name), [0]) for v in node.inputs] for node in nodes}
        return [node for node, (first, second) in shapes.items() if first == second and all(first)]

    def _shapes(
        self, names: Collection[str | None] | None = None
    ) -> Iterator[tuple[str, onnx.TensorShapeProto]]:
        pending = [self.graph]
        for graph in pending:  # the list grows
            for info in (*graph.input, *graph.value_info, *graph.output):
                is_wanted = names is None or info.name in names
                if is_wanted and (tensor := info.type.tensor_type).HasField("shape"):
                    yield info.name, tensor.shape
            pending += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]


class Readings(NamedTuple):
    checker: Reading
    runtime: Reading
    """It sees outer constants in a body, reads -1 as unknown, and goes on after a custom op."""
    propagating: Reading
    """A runtime that follows shape arithmetic too."""

    @property
    def are_clean(self) -> bool:
        return not any(reading.faults for reading in self)

    def new_fault(self, before: Readings) -> str | None:
        """onnxruntime loads some nodes that onnx refuses, so only a further fault counts."""
        for now, then in zip(self, before):
            for node in now.faults - then.faults:
                return now.reasons[node]
        return None


class Pruning(NamedTuple):
    """What will be gone before the model is loaded."""

    dead: Collection[ir.Node]
    taken: Mapping[ir.Node, ir.Graph]
    """The one branch that stays of an If."""


def readings(
    model: ir.Model,
    pruning: Pruning | None = None,
    serialise: Serialiser = ir.to_proto,
    *,
    exact: bool = False,
) -> Readings:
    """No weights are read. Unless `exact`, a faultless reading stands in for others."""
    with _without_weights(model):
        proto = serialise(model)
        _undefine_external(proto.graph)
        as_written = proto.SerializeToString()
        view = _RuntimeView(model, pruning or Pruning((), {}))
        for root, body in zip(graphs.roots(model), (proto.graph, *proto.functions)):
            view.apply(root, body, in_function=root is not model.graph)
    propagating = _read(proto, propagates=True)
    runtime = _read(proto, propagates=False) if exact or propagating.faults else propagating
    if pruning or (view.shows_all and not propagating.faults):
        return Readings(runtime, runtime, propagating)
    return Readings(_read(as_written, propagates=False), runtime, propagating)


def _read(proto: onnx.ModelProto | bytes, propagates: bool) -> Reading:
    try:
        return Reading(Counter(), {}, infer(proto, propagates=propagates))
    except InferenceFault as error:
        lines = str(error).splitlines()
    if propagates and any(_SHARED_NAME in line for line in lines):
        lines = [line for line in lines if _SHARED_NAME not in line and _UNTYPED not in line]
        lines += [line for line in _read(proto, False).reasons.values() if line not in lines]
    nodes, graph = [line.partition("): ")[0] for line in lines], onnx.GraphProto()
    with contextlib.suppress(InferenceFault):
        graph = infer(proto, strict=False, propagates=propagates)
    return Reading(Counter(nodes), dict(zip(nodes[::-1], lines[::-1])), graph)


class _RuntimeView:
    """Edits a proto so that onnx's inference sees in it what onnxruntime's does."""

    def __init__(self, model: ir.Model, pruning: Pruning) -> None:
        self._functions, (self._dead, self._taken) = model.functions, pruning
        self.shows_all = not model.functions
        """Whether each fault that the checker would find shows in this view too."""

    def apply(
        self, graph: ir.Graph, proto: onnx.GraphProto | onnx.FunctionProto, in_function: bool
    ) -> None:
        for info in proto.input if isinstance(proto, onnx.GraphProto) else ():
            for dim in info.type.tensor_type.shape.dim:
                if dim.dim_value < 0:
                    dim.ClearField("dim_value")
                    self.shows_all = False
        for index, node in reversed(list(enumerate(graph))):
            if node in self._dead or (not in_function and self._hides_errors(node)):
                del proto.node[index]
            elif node.op_type == "Slice" and any(map(_is_computed, node.inputs[1:])):
                _stop_propagation(proto, index)
            elif bodies := graphs.subgraphs(node):
                self.shows_all = False
                held = {attr.name: attr.g for attr in proto.node[index].attribute}
                for name, body in bodies if not node.domain else ():
                    self.apply(body, held[name], in_function)
                    held[name].initializer.extend(_outer_constants(body))
                for name, body in bodies:
                    if self._taken.get(node) is body:
                        for other in held.keys() - {name}:
                            held[other].CopyFrom(held[name])

    def _hides_errors(self, node: ir.Node) -> bool:
        """onnx reports nothing after an op that it does not know. Its typed outputs can stay."""
        return (
            not _has_schema(node.op_type, node.domain)
            and node.op_identifier() not in self._functions
            and all(value.type is not None for value in node.outputs if value.name)
        )


def _is_computed(value: ir.Value | None) -> bool:
    node = None if value is None else value.producer()
    return node is not None and node.op_type != "Constant"


def _stop_propagation(proto: onnx.GraphProto | onnx.FunctionProto, index: int) -> None:
    """onnx slices a shape as if an unknown bound were 0. onnxruntime leaves a Slice alone."""
    outputs = proto.node[index].output
    name, outputs[0] = outputs[0], f"{outputs[0]} before Identity"
    proto.node.insert(index + 1, onnx.helper.make_node("Identity", outputs, [name]))


def _outer_constants(body: ir.Graph) -> Iterator[onnx.TensorProto]:
    for value in dict.fromkeys(value for node in body for value in node.inputs):
        if value is None or value.graph is body or value.is_graph_input():
            continue
        tensor = graphs.constant_tensor(value)
        if tensor is not None and tensor.size <= MAX_TRACKED_ELEMENTS:
            proto = ir.serde.serialize_tensor(tensor)
            proto.name = str(value.name)
            if proto.data_location != proto.EXTERNAL:
                yield proto


@contextlib.contextmanager
def _without_weights(model: ir.Model) -> Iterator[None]:
    tensors = {
        value: value.const_value
        for graph in graphs.nested_graphs(model.graph)
        for value in graph.initializers.values()
        if value.const_value is not None
    }
    try:
        for value, tensor in tensors.items():
            value.const_value = _stand_in(value, tensor)
        yield
    finally:
        for value, tensor in tensors.items():
            value.const_value = tensor


def _stand_in(value: ir.Value, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if tensor.size > MAX_TRACKED_ELEMENTS:
        header = onnx.TensorProto(data_type=tensor.dtype, dims=tensor.shape.numpy())
        header.data_location = header.EXTERNAL
        return ir.serde.TensorProtoTensor(header)
    if isinstance(tensor, ir.ExternalTensor) and tensor.base_dir and _may_hold_sizes(value, tensor):
        with contextlib.suppress(OSError, ValueError):
            return ir.Tensor(tensor.numpy().copy())
    return tensor


def _may_hold_sizes(value: ir.Value, tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype in INDEX_TYPES or any(
        user.op_type in _SIZED_BY_FLOATS for user in value.consumers()
    )


def _undefine_external(graph: onnx.GraphProto) -> None:
    """Leaves only the types of tensors whose data is not at hand, which onnx would try to read."""
    declared = None
    for index in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[index]
        if tensor.data_location == tensor.EXTERNAL:
            declared = declared or {info.name for info in (*graph.input, *graph.value_info)}
            if tensor.name not in declared:
                type_ = onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
                graph.value_info.add(name=tensor.name, type=type_)
            del graph.initializer[index]
    for node in graph.node:
        if node.op_type in graphs.CONTROL_FLOW:
            for attr in node.attribute:
                if attr.HasField("g"):
                    _undefine_external(attr.g)
