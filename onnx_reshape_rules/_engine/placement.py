"""Where a patch's nodes go, and whether the graph is still a graph afterwards."""

from __future__ import annotations

import graphlib
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._emit.builder import Draft
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.order import Order


class Malformed(Exception):
    """A patch would leave an invalid graph. That is a fault of its rule."""


class Placement(NamedTuple):
    anchors: dict[Draft, ir.Node]
    """The node after which each draft goes."""
    needs_sort: bool
    """Whether some user of a replaced value would come before the replacement."""


def place(patch: Patch, graph: ir.Graph, order: Order) -> Placement:
    """Each draft goes where it is first needed, or else right after its last input."""
    replaced = {old: _local_producer(old, graph) for old in patch.replacements}
    olds = {old: node for old, node in replaced.items() if node is not None}
    if len(olds) < len(replaced) or not olds:
        raise Malformed("it must replace outputs of nodes in the site's own graph")
    ready = {v: node for v in patch.existing_values() if (node := _local_producer(v, graph))}
    order.learn([*olds.values(), *ready.values()])

    needed: dict[ir.Value | None, list[ir.Node]] = {}
    for old, new in patch.replacements.items():
        needed.setdefault(new, []).append(olds[old])
    anchors: dict[Draft, ir.Node] = {}
    for draft in reversed(patch.drafts):
        places = [node for value in draft.outputs for node in needed.get(value, ())]
        if places:
            anchors[draft] = min(places, key=order.of)
            for value in draft.inputs:
                needed.setdefault(value, []).append(anchors[draft])
    anchors = dict(reversed(anchors.items()))
    for draft in anchors:
        inputs = [ready[value] for value in draft.inputs if value in ready]
        anchors[draft] = max([anchors[draft], *inputs], key=order.of)
        ready.update(dict.fromkeys(draft.outputs, anchors[draft]))

    is_late = any(
        new in ready and _is_used_by(old, olds[old], ready[new], order)
        for old, new in patch.replacements.items()
    )
    if is_late and makes_a_cycle(patch, graph):
        raise Malformed("it would make a cycle")
    return Placement(anchors, is_late)


def _local_producer(value: ir.Value, graph: ir.Graph) -> ir.Node | None:
    node = value.producer()
    return node if node is not None and node.graph is graph else None


def _is_used_by(value: ir.Value, producer: ir.Node, last: ir.Node, order: Order) -> bool:
    """Whether `last`, or a node before it, may use the value."""
    if order.of(last) <= order.of(producer):
        return False
    return any(user not in order or order.of(user) <= order.of(last) for user, _ in value.uses())


def makes_a_cycle(patch: Patch, graph: ir.Graph) -> bool:
    drafted = {value: draft for draft in patch.drafts for value in draft.outputs}

    def source(value: ir.Value) -> Draft | ir.Node | None:
        return drafted.get(value) or value.producer()

    sorter: graphlib.TopologicalSorter[Draft | ir.Node | None] = graphlib.TopologicalSorter()
    for draft in patch.drafts:
        sorter.add(draft, *(source(value) for value in draft.inputs if value is not None))
    for node in graph:
        sorter.add(node, *(source(patch.replacements.get(v, v)) for v in graphs.read_by(node)))
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return True
    return False
