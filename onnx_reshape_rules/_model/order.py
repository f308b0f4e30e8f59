"""Which of two nodes comes first, kept up to date while nodes are inserted."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import onnx_ir as ir

Position = tuple[float, ...]


class Order:
    """A position ends in infinity, so there is always room just before it."""

    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._ticks = itertools.count()
        self._positions: dict[ir.Node, Position] = {}

    def of(self, node: ir.Node) -> Position:
        return self._positions[node]

    def learn(self, nodes: Sequence[ir.Node]) -> None:
        """Makes the nodes known. That takes a pass over the graph if someone else added one."""
        if not all(node in self._positions for node in nodes):
            self._positions = {node: (index, math.inf) for index, node in enumerate(self._graph)}

    def note_after(self, anchor: ir.Node, nodes: Sequence[ir.Node]) -> None:
        """The last node takes the anchor's position, so a chain of replacements keeps it short."""
        if (position := self._positions.get(anchor)) is not None:
            *earlier, last = anchor, *nodes
            for node in earlier:
                self._positions[node] = (*position[:-1], next(self._ticks), math.inf)
            self._positions[last] = position

    def __contains__(self, node: ir.Node) -> bool:
        return node in self._positions

    def forget(self, node: ir.Node) -> None:
        self._positions.pop(node, None)

    def sort(self) -> None:
        self._graph.sort()
        self._positions.clear()
