"""Keeping names apart: a file refers to values by name, and a body sees the names around it."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterable

import onnx_ir as ir

from onnx_reshape_rules._model import graphs


class Names:
    """Value and node names that are unique in a whole model, subgraphs included."""

    def __init__(self, all_graphs: Iterable[ir.Graph]) -> None:
        self._uses: Counter[str | None] = Counter()
        self._suffixes: Counter[str] = Counter()
        for graph in all_graphs:
            self._uses.update([value.name for value in graphs.values_of(graph)])
            self._uses.update([f"node {node.name}" for node in graph])

    def new(self, stem: str) -> str:
        """A name for a new value. It ends in a version, as `y_reshape_v1`.

        Backends name their own tensors by adding a word to ours. QNN calls the one before a
        Softmax of `y` `y_reshape`, and fails if the model has that name too.
        """
        while True:
            self._suffixes[stem] += 1
            if (name := f"{stem}_v{self._suffixes[stem]}") not in self._uses:
                self._uses[name] = 1
                return name

    def new_node(self, wanted: str) -> str:
        key = f"node {wanted}"
        key = self.new(key) if key in self._uses else key
        self._uses[key] = 1
        return key.removeprefix("node ")

    def moved(self, name: str) -> str:
        """The name for something that moves to an outer graph."""
        return name if self._uses[name] == 1 else self.new(name)

    def moved_node(self, name: str) -> str:
        return self.moved(f"node {name}").removeprefix("node ")


def renamable(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """A copy, since a new name would write through to the caller's ModelProto."""
    if isinstance(tensor, ir.TensorProtoTensor):
        return ir.TensorProtoTensor(copy.deepcopy(tensor.raw))
    return copy.copy(tensor)


def rename_shadowing_values(model: ir.Model, new_name: Callable[[str], str]) -> None:
    """A use that a rewrite redirected must not be caught by an inner value of the same name."""
    if len(graphs.all_graphs(model)) == len(graphs.roots(model)):
        return

    def visit(graph: ir.Graph, outer: set[str | None]) -> None:
        values = [value for value in graphs.values_of(graph) if value.name]
        for value in values:
            if value.name in outer:
                if value.const_value is not None:
                    value.const_value = renamable(value.const_value)
                value.name = new_name(str(value.name))
        own = {value.name for value in values}
        outer |= own
        for node in graph:
            for _, inner in () if node.domain else graphs.subgraphs(node):  # those are opaque
                visit(inner, outer)
        outer -= own

    for root in graphs.roots(model):
        visit(root, set())
