"""What the edges of a region tell before anything is drafted."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._analysis.view import is_constant
from onnx_reshape_rules._layouts.frames import Slot, layout_of
from onnx_reshape_rules._layouts.layout import Layout
from onnx_reshape_rules.rules._layouts.links import MAX_RUN, is_layout, users_of
from onnx_reshape_rules.rules._layouts.region import Region, value_at


def without_dead_ends(region: Region) -> Region:
    """An op that leads from the region to no layout node would only move the edge."""
    core, pending = dict(region), list(region)
    beside = {node: [_beside(node, slot) for slot in core[node].crossing.dims] for node in core}
    while pending:
        node = pending.pop()
        if node not in core:
            continue
        ties = sum(any(o in core or is_layout(o) for o in others) for others in beside[node])
        if ties < 2:
            del core[node]
            pending += [*node.predecessors(), *node.successors()]
    return core


def _beside(node: ir.Node, slot: Slot) -> list[ir.Node]:
    value = value_at(node, slot)
    return users_of(value) if slot.is_output else list(filter(None, [value.producer()]))


def takes_more_nodes(region: Region, model: ir.Model) -> bool:
    """Whether the edges without a layout node would need more of them than the other edges have."""
    layouts: set[ir.Node] = set()
    bare: set[ir.Value] = set()
    for node, (crossing, lane_frame) in region.items():
        for slot, frame in crossing.frames_under(lane_frame).items():
            value, others = value_at(node, slot), _beside(node, slot)
            is_bare = value.is_graph_output() if slot.is_output else not others
            for other in others:
                if is_layout(other):
                    _add_run(layouts, other, slot.is_output)
                elif other not in region:
                    is_bare = True
            if is_bare and _needs_a_node(slot, layout_of(frame, crossing.dims[slot]), value, model):
                bare.add(value)
    return len(bare) > len(layouts)


def _needs_a_node(slot: Slot, layout: Layout, value: ir.Value, model: ir.Model) -> bool:
    if slot.is_output:
        return not layout.is_identity
    return not (layout.adds_only_leading_ones or is_constant(value, model))


def _add_run(layouts: set[ir.Node], first: ir.Node, goes_down: bool) -> None:
    nodes = [first]
    for _ in range(MAX_RUN):
        layouts.update(nodes)
        slot = Slot(goes_down, 0)
        nodes = [other for node in nodes for other in _beside(node, slot) if is_layout(other)]
        if not nodes:
            break
