"""Following a path of ops through a graph, as other software does when it looks for a pattern."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._model import graphs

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
    """Whether it is a Concat or a Sum of one input, which changes nothing and which stays."""
    return node is not None and node.op_type in ("Concat", "Sum") and len(node.inputs) == 1


def live_readers(analysis: Analysis, value: ir.Value) -> list[ir.Node]:
    return Pruned(analysis).readers(value)


class Pruned:
    """The graph once the optimiser has removed idle nodes, and folded the Shapes of static tensors.

    `gone` counts as idle too. If `blind`, only those nodes go for which it needs to know no shape.
    """

    def __init__(
        self, analysis: Analysis, gone: ir.Node | None = None, blind: bool = False
    ) -> None:
        self.analysis, self._gone, self._is_blind = analysis, gone, blind

    def readers(self, value: ir.Value) -> list[ir.Node]:
        found, pending = [], [value]
        while pending:
            for node in (value := pending.pop()).consumers():
                if self._is_idle(node, value):
                    pending.append(node.outputs[0])
                elif self._is_blind or not (
                    node in self.analysis.dead or self._is_folded(node, value)
                ):
                    found.append(node)
        return found

    def source(self, value: ir.Value | None) -> ir.Value | None:
        """The value that is read in place of this one."""
        while value is not None and (node := value.producer()):
            data = next((v for v in node.inputs if v and self._is_idle(node, v)), None)
            if data is None:
                break
            value = data
        return value

    def maker(self, value: ir.Value | None, op_type: str) -> ir.Node | None:
        node = source.producer() if (source := self.source(value)) else None
        return node if node and node.op_type == op_type and not node.domain else None

    def chain(self, first: ir.Node, *op_types: str) -> list[ir.Node]:
        """`first` and nodes of these ops, if each is all that needs the one before it."""
        nodes = [first]
        for op_type in op_types:
            value = nodes[-1].outputs[0]
            readers = [] if value.is_graph_output() else self.readers(value)
            if [node.op_type for node in readers] != [op_type]:
                return []
            nodes += readers
        return nodes

    def _is_folded(self, node: ir.Node, data: ir.Value) -> bool:
        is_measure = node.op_type in graphs.READS_SHAPES_ONLY
        return is_measure and static(self.analysis.current_fact(data).dims) is not None

    def _is_idle(self, node: ir.Node, data: ir.Value) -> bool:
        fact = self.analysis.current_fact
        if any(value.is_graph_output() for value in node.outputs):  # so it is not removed
            return False
        if node.op_type in _NEUTRAL and not self._is_blind:
            others = [fact(value).elements for value in node.inputs if value and value is not data]
            is_commuted = data is not node.inputs[0] and node.op_type in ("Sub", "Div")
            return others == [_NEUTRAL[node.op_type]] and not is_commuted
        if data is not node.inputs[0]:
            return False
        if node.op_type == "Expand" and not self._is_blind and (shape := node.inputs[-1]):
            is_static = static(fact(shape).elements) is not None
            return is_static and fact(node.outputs[0]).dims == fact(data).dims
        is_same_type = (
            node.op_type in MAY_BE_IDLE and fact(node.outputs[0]).dtype == fact(data).dtype
        )
        return is_same_type or node is self._gone
