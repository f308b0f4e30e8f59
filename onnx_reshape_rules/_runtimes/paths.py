"""Following a path of ops through a graph, as other software does when it looks for a pattern."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis

MAY_BE_IDLE = ("Cast", "Dropout", "Identity")
"""onnxruntime removes these first where they change nothing, and `x * 1` and the like too."""
_NEUTRAL = {"Add": (0,), "Sub": (0,), "Mul": (1,), "Div": (1,)}

Neighbours = Callable[[ir.Node], Iterable[ir.Node]]


def ends(node: ir.Node, op_types: Sequence[str], neighbours: Neighbours) -> list[ir.Node]:
    """The last node of each path that leads away from `node` through these ops."""
    found = [node]
    for op_type in op_types:
        beside: dict[ir.Node, None] = {}
        for end in found:
            for other in neighbours(end):
                if other.op_type == op_type and not other.domain:
                    beside[other] = None
        if not beside:
            return []
        found = list(beside)
    return found


def before(node: ir.Node) -> list[ir.Node]:
    return _past_casts(node, ir.Node.predecessors)


def after(node: ir.Node) -> list[ir.Node]:
    return _past_casts(node, ir.Node.successors)


def _past_casts(node: ir.Node, neighbours: Neighbours) -> list[ir.Node]:
    """Optimisers remove idle Casts before they look."""
    found: list[ir.Node] = []
    for other in neighbours(node):
        found += neighbours(other) if other.op_type == "Cast" else (other,)
    return found


def is_copy(node: ir.Node | None) -> bool:
    """Whether it is a Concat of one input, which changes nothing and which onnxruntime keeps."""
    return node is not None and node.op_type == "Concat" and len(node.inputs) == 1


def live_readers(analysis: Analysis, value: ir.Value) -> Iterator[ir.Node]:
    """The nodes that read a value once the idle ones are gone."""
    pending = [value]
    while pending:
        for node in (value := pending.pop()).consumers():
            if _is_idle(analysis, node, value):
                pending.append(node.outputs[0])
            elif node not in analysis.dead:
                yield node


def _is_idle(analysis: Analysis, node: ir.Node, data: ir.Value) -> bool:
    fact = analysis.current_fact
    if any(value.is_graph_output() for value in node.outputs):  # so it is not removed
        return False
    if node.op_type in _NEUTRAL:
        others = [fact(value).elements for value in node.inputs if value and value is not data]
        return others == [_NEUTRAL[node.op_type]]
    return node.op_type in MAY_BE_IDLE and fact(node.outputs[0]).dtype == fact(data).dtype
