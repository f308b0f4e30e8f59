"""Walking and pruning graphs, subgraphs included."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

import onnx_ir as ir

from onnx_reshape_rules._model.limits import MAX_NEIGHBOURS
from onnx_reshape_rules._model.private import count_uses, has_uses, iter_uses

_GRAPH = ir.AttributeType.GRAPH
_GRAPHS = ir.AttributeType.GRAPHS
# Standard ops without subgraphs are most of any model, and reading attributes is slow.
CONTROL_FLOW = frozenset({"If", "Loop", "Scan", "SequenceMap"})
READS_SHAPES_ONLY = ("Shape", "Size")


def subgraphs(node: ir.Node) -> list[tuple[str, ir.Graph]]:
    """The graphs that a node holds, each with its attribute's name."""
    if node.op_type not in CONTROL_FLOW and not node.domain:
        return []
    found = []
    for attr in node.attributes.values():
        if attr.type is _GRAPH and attr.value is not None:
            found.append((attr.name, attr.value))
        elif attr.type is _GRAPHS and attr.value is not None:
            found.extend((attr.name, graph) for graph in attr.value)
    return found


def opaque_graphs(graphs: Sequence[ir.Graph]) -> set[ir.Graph]:
    """The bodies of other domains' ops, with the graphs inside them. They must stay as they are.

    GreedySearch, for one, finds its body's inputs by name and reads sizes off their declarations.
    """
    if len(graphs) == 1:
        return set()
    bodies = (
        body for graph in graphs for node in graph if node.domain for _, body in subgraphs(node)
    )
    return {graph for body in bodies for graph in nested_graphs(body)}


def roots(model: ir.Model) -> list[ir.Graph]:
    """The main graph, then each function's body."""
    return [model.graph, *(function.graph for function in model.functions.values())]


def nested_graphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    """A graph and every graph inside it."""
    pending = [graph]
    while pending:
        graph = pending.pop()
        yield graph
        holders = [node for node in graph if node.op_type in CONTROL_FLOW or node.domain]
        pending.extend(inner for node in holders for _, inner in subgraphs(node))


def all_graphs(model: ir.Model) -> list[ir.Graph]:
    return [graph for root in roots(model) for graph in nested_graphs(root)]


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    return (node for graph in all_graphs(model) for node in graph)


def values_of(graph: ir.Graph) -> list[ir.Value]:
    """The values that one graph defines."""
    values = [*graph.inputs, *(v for v in graph.initializers.values() if not v.is_graph_input())]
    for node in graph:
        values += node.outputs
    return values


def constant_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """onnx_ir's own function renames a Constant's tensor, and so edits the caller's proto."""
    node = value.producer()
    if node is not None and qualified_op(node) == "Constant" and "value" in node.attributes:
        return node.attributes["value"].value
    return ir.convenience.get_const_tensor(value)


def has_reference(node: ir.Node) -> bool:
    """Whether any attribute takes its value from the function around the node."""
    return any(attr.is_ref() for attr in node.attributes.values())


def with_inner_nodes(node: ir.Node) -> list[ir.Node]:
    """A node, and all that its bodies hold."""
    return [node, *[inner for _, body in subgraphs(node) for inner in body.all_nodes()]]


def operands(node: ir.Node) -> Sequence[ir.Value | None]:
    """A node's inputs, without CastLike's second, of which it reads only the type."""
    return node.inputs[:1] if qualified_op(node) == "CastLike" else node.inputs


def read_by(node: ir.Node) -> Iterator[ir.Value]:
    """The values that a node reads, and those that its bodies do."""
    return (v for reader in with_inner_nodes(node) for v in reader.inputs if v is not None)


def upstream(
    values: Iterable[ir.Value], ends_at: Callable[[ir.Value], bool] = lambda value: False
) -> set[ir.Value]:
    """The values, and all from which they are computed. The way ends at those that `ends_at`."""
    found = set(values)
    pending = list(found)
    while pending:
        if (node := (value := pending.pop()).producer()) is not None and not ends_at(value):
            new = set(read_by(node)) - found
            found |= new
            pending += new
    return found


def located_nodes(model: ir.Model) -> Iterator[tuple[ir.Node, str]]:
    """Every node, with where it sits in words. The main graph is the empty string."""

    def walk(graph: ir.Graph, where: str) -> Iterator[tuple[ir.Node, str]]:
        for node in graph:
            yield node, where
            for name, inner in subgraphs(node):
                step = f"{name} of {node.op_type} {label(node)}"
                yield from walk(inner, f"{where} > {step}" if where else step)

    yield from walk(model.graph, "")
    for function in model.functions.values():
        yield from walk(function.graph, f"function {function.domain}.{function.name}")


def label(node: ir.Node) -> str:
    """What to call a node: its name, or else the name of its first output."""
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)


def is_unused(node: ir.Node) -> bool:
    for value in node.outputs:  # noqa: SIM110 - a generator here doubles the time of a sweep
        if has_uses(value) or value.is_graph_output():
            return False
    return True


def is_crowded(value: ir.Value) -> bool:
    """Whether a look at all users of a value, on behalf of each of them, would take too long."""
    return count_uses(value) > MAX_NEIGHBOURS


def is_hub(node: ir.Node) -> bool:
    """As `is_crowded`, for the operands of a node and the users of its outputs."""
    count = len(node.inputs)
    for value in node.outputs:
        count += count_uses(value)
    return count > MAX_NEIGHBOURS


def is_idle(value: ir.Value) -> bool:
    """Whether no node uses a value, and it is no part of its graph's interface."""
    return not (has_uses(value) or value.is_graph_input() or value.is_graph_output())


def dead_nodes(model: ir.Model) -> set[ir.Node]:
    """The nodes on which no output depends."""
    dead: set[ir.Node] = set()

    def scan(graph: ir.Graph) -> None:
        for node in reversed(graph):
            if not _has_live_user(node, dead):
                dead.update(with_inner_nodes(node))
            elif node.op_type in CONTROL_FLOW and not node.domain:
                for _, inner in subgraphs(node):
                    scan(inner)

    for root in roots(model):
        scan(root)
    return dead


def _has_live_user(node: ir.Node, dead: set[ir.Node]) -> bool:
    for value in node.outputs:
        for user, _ in iter_uses(value):
            if user not in dead and user.graph is not None:
                return True
        if value.is_graph_output():
            return True
    return False


def quantization_parameters(graph: ir.Graph) -> list[ir.Value]:
    """The scales and zero points that annotations name, and that no node need use."""
    names = {
        name
        for value in values_of(graph)
        for name in (value.meta.get("quant_parameter_tensor_names") or {}).values()
    }
    return [value for name, value in graph.initializers.items() if name in names]


def is_overridable(value: ir.Value, model: ir.Model) -> bool:
    """Whether an initializer is only a default, which the caller may replace."""
    return value.is_initializer() and value.is_graph_input() and model.ir_version >= 4


def qualified_op(node: ir.Node) -> str:
    """The op as ONNX text writes it: `Reshape`, or `com.microsoft.Gelu`."""
    return f"{domain}.{node.op_type}" if (domain := node.domain) else node.op_type
