"""Cutting a graph into parts, each of which is either lifted or run once for each sample."""

from __future__ import annotations

import graphlib
import heapq
from collections.abc import Collection, Iterable, Iterator, Sequence

import onnx_ir as ir

from onnx_reshape_rules._passes.rebatch.dependence import outer_values


def parts_of(nodes: Sequence[ir.Node], ragged: Collection[ir.Value]) -> Iterator[list[ir.Node]]:
    """The smallest parts that no ragged value leaves, in an order in which they can run.

    A node on a path from a part back into it joins that part. Most parts are one node.
    """
    if not any(value in ragged for node in nodes for value in node.outputs):
        yield from ([node] for node in nodes)
        return
    position = {node: index for index, node in enumerate(nodes)}
    edges = [
        (position[producer], reader, value in ragged)
        for reader, node in enumerate(nodes)
        for value in outer_values(node)
        if (producer := value.producer()) is not None and producer in position
    ]
    firsts = list(range(len(nodes)))

    def first(index: int) -> int:
        while firsts[index] != index:
            index = firsts[index]
        return index

    def join(indices: Iterable[int]) -> None:
        for index in (found := set(map(first, indices))):
            firsts[index] = min(found)

    for source, reader, is_ragged in edges:
        join((source, reader) if is_ragged else ())
    while True:
        order = graphlib.TopologicalSorter({first(index): () for index in position.values()})
        for source, reader, _ in edges:
            order.add(first(reader), *{first(source)} - {first(reader)})
        try:
            order.prepare()
            break
        except graphlib.CycleError as cycle:
            join(cycle.args[1])
    members: dict[int, list[ir.Node]] = {}
    for node, index in position.items():
        members.setdefault(first(index), []).append(node)
    ready: list[int] = []
    while order.is_active():
        for index in order.get_ready():
            heapq.heappush(ready, index)
        yield members[index := heapq.heappop(ready)]
        order.done(index)
