"""Edits to a graph that cost no more than their own size, however large the graph is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import onnx_ir as ir

from onnx_reshape_rules._model import graphs, private
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._model.order import Order

_WIDE = 32
"""Inputs of a node from which on they are replaced all at once."""


class Editor:
    """onnx_ir scans all inputs of a node to replace one, so for a wide node that waits for `flush`.

    Until then, a node whose output it reads stands in for its replacement, as an Identity.
    """

    def __init__(self, graph: ir.Graph) -> None:
        self.graph, self.order = graph, Order(graph)
        self._wide_users: dict[ir.Node, None] = {}
        self._stand_ins: set[ir.Node] = set()
        self._output_slots: dict[ir.Value, list[int]] = {}

    def insert_after(self, anchor: ir.Node, nodes: Sequence[ir.Node]) -> None:
        self.graph.insert_after(anchor, nodes)
        self.order.note_after(anchor, nodes)

    def redirect(
        self, old: ir.Value, new: ir.Value, uses: Sequence[tuple[ir.Node, int]]
    ) -> list[ir.Value]:
        """Hands uses of `old` to `new`. Returns the values that may have lost their last use."""
        if old.is_graph_output():
            for slot in self._slots_of(old):
                self.graph.outputs[slot] = new
                self._output_slots.setdefault(new, []).append(slot)
        node = old.producer()
        assert node is not None
        wide = [user for user, _ in uses if len(user.inputs) >= _WIDE]
        if wide and len(node.outputs) == 1 and self._can_stand_in(node, len(uses)):
            self._wide_users.update(dict.fromkeys(wide))
            uses = [(user, index) for user, index in uses if len(user.inputs) < _WIDE]
            freed = self._make_stand_in(node, new)
        else:
            freed = [old]
        for user, index in uses:
            user.replace_input_with(index, new)
        return freed

    def _can_stand_in(self, node: ir.Node, handed_over: int) -> bool:
        """Not if the new value is made from the old, which then has uses that it keeps."""
        return not graphs.subgraphs(node) and len(node.outputs[0].uses()) == handed_over

    def _slots_of(self, output: ir.Value) -> list[int]:
        outputs, slots = self.graph.outputs, self._output_slots.pop(output, None)
        if slots and all(outputs[slot] is output for slot in slots):
            return slots
        found = defaultdict(list)
        for slot, value in enumerate(outputs):
            found[value].append(slot)
        self._output_slots = dict(found)
        return self._output_slots.pop(output)

    def _make_stand_in(self, node: ir.Node, new: ir.Value) -> list[ir.Value]:
        freed = [value for value in node.inputs if value is not None]
        node.domain, node.op_type, node.overload = "", "Identity", ""
        node.attributes.clear()
        private.set_inputs(node, [new])
        self._stand_ins.add(node)
        source = new.producer()
        if source and source in self.order and self.order.of(source) > self.order.of(node):
            self.insert_after(source, [node])
        return freed

    def is_live(self, node: ir.Node) -> bool:
        return node.graph is self.graph and node not in self._stand_ins

    def prune(
        self,
        nodes: Iterable[ir.Node | None],
        before_removal: Callable[[ir.Node], object] | None = None,
        spare: ir.Node | None = None,
    ) -> None:
        """Removes those of the nodes that are unused, and whatever only they used."""
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if node is None or node is spare or node.graph is not self.graph:
                continue
            if not graphs.is_unused(node):
                continue
            if before_removal:
                before_removal(node)
            private.remove_node(self.graph, node)
            self.order.forget(node)
            for reader in graphs.with_inner_nodes(node):
                pending.extend([value.producer() for value in reader.inputs if value is not None])
                private.set_inputs(reader, ())

    def hoist(self, branch: ir.Graph, anchor: ir.Node, names: Names) -> list[ir.Node]:
        """Moves a branch's nodes and weights out, to follow the node that holds it."""
        nodes = list(branch)
        branch.outputs.clear()
        branch.remove(nodes)
        for name in reversed(list(branch.initializers)):
            value = branch.initializers.pop(name)
            # A new name for the value would write through to the tensor, and so to the caller's.
            tensor, value.const_value = value.const_value, None
            nodes.insert(0, ir.node("Constant", [], {"value": tensor}, outputs=[value]))
        for node in nodes:
            node.name = node.name and names.moved_node(node.name)
            for value in node.outputs:
                value.const_value = None
                value.name = value.name and names.moved(value.name)
        self.insert_after(anchor, nodes)
        return nodes

    def flush(self) -> None:
        for user in self._wide_users:
            private.set_inputs(user, [self._past_stand_ins(value) for value in user.inputs])
        self.prune(self._stand_ins)
        self._wide_users.clear()
        self._stand_ins.clear()

    def _past_stand_ins(self, value: ir.Value | None) -> ir.Value | None:
        while value is not None and (node := value.producer()) in self._stand_ins and node:
            value = node.inputs[0]
        return value

    def remove_unused_initializers(self) -> bool:
        unused = {value for value in self.graph.initializers.values() if graphs.is_idle(value)}
        if any(value.dtype != ir.DataType.INT64 for value in unused):
            unused.difference_update(graphs.quantization_parameters(self.graph))
        for value in unused:
            del self.graph.initializers[str(value.name)]
        return bool(unused)
