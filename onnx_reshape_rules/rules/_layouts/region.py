"""Finding a region: connected ops that can all work on another arrangement of their tensors."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._layouts.frames import Crossing, Frame, Slot
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules.rules._layouts.crossings import crossing_of
from onnx_reshape_rules.rules._layouts.links import Surroundings


class Member(NamedTuple):
    """An op of a region, and the new arrangement of its axes."""

    crossing: Crossing
    lane_frame: Frame

    def frame(self, slot: Slot) -> Frame:
        return self.crossing.frames_under(self.lane_frame)[slot]


Region = dict[ir.Node, Member]
Admits = Callable[[ir.Node, Member], bool]


def value_at(node: ir.Node, slot: Slot) -> ir.Value:
    value = (node.outputs if slot.is_output else node.inputs)[slot.position]
    assert value is not None
    return value


def grow(
    around: Surroundings,
    region: Region,
    seeds: Iterable[tuple[ir.Value, Frame]],
    candidates: Callable[[ir.Node], bool],
    admits: Admits,
) -> None:
    """Adds each op that can take on the frame of a tensor beside it, and goes on from there."""
    pending, seen = deque(seeds), set()
    while pending:
        value, frame = pending.popleft()
        if value in seen:
            continue
        seen.add(value)
        for node, is_output, position in _ends(value):
            if node in region or not candidates(node):
                continue
            crossing, slot = crossing_of(around, node), Slot(is_output, position)
            lane_frame = (
                crossing.lane_frame_for(slot, frame) if crossing and slot in crossing.dims else None
            )
            if (
                crossing
                and lane_frame is not None
                and admits(node, member := Member(crossing, lane_frame))
            ):
                region[node] = member
                pending.extend(frames_around(node, member))


def frames_around(node: ir.Node, member: Member) -> Iterator[tuple[ir.Value, Frame]]:
    """Each tensor of an op with its new frame. Scalars are left out, as they fit any."""
    crossing, lane_frame = member
    for slot, frame in crossing.frames_under(lane_frame).items():
        if crossing.dims[slot]:
            yield value_at(node, slot), frame


def _ends(value: ir.Value) -> Iterator[tuple[ir.Node, bool, int]]:
    if (node := value.producer()) is not None:
        yield node, True, value.index() or 0
    for user, index in () if graphs.is_crowded(value) else value.uses():
        if not graphs.is_unused(user):
            yield user, False, index
