"""Frames: other arrangements of a tensor's axes, and how one carries over to an op's other tensors.

A frame lists, for each new axis, the factors of old axes that it is made of. For `[N,6,H]`:

    Transpose 0 2 1      ((N,), (H,), (6,))
    Reshape to [N,2,3*H] ((N,), (2,), (3, H))

A `Layout` says how elements move. A frame also says which axis each factor came from, which is
what an op needs to know to work on the new axes.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from onnx_reshape_rules._dims.poly import Dim, Dims, product
from onnx_reshape_rules._dims.remembering import remembered, remembered_with_bounds
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._layouts.factors import overlaps
from onnx_reshape_rules._layouts.layout import Layout, Shuffle, inverted
from onnx_reshape_rules._ops.roles import Lane, Role, Roles


class Piece(NamedTuple):
    """One factor of an old axis. `part` counts them from the outermost."""

    axis: int
    part: int
    size: Dim


Frame: TypeAlias = tuple[tuple[Piece, ...], ...]
"""For each new axis, the pieces that make it up. An old axis of size 1 may be left out."""


def frame_dims(frame: Frame) -> Dims:
    return tuple(product(piece.size for piece in group) for group in frame)


@remembered
def layout_of(frame: Frame, source: Dims) -> Layout:
    pieces = [piece for group in frame for piece in group]
    order = sorted(pieces, key=lambda piece: piece[:2])
    shuffle = Shuffle.of(tuple(piece.size for piece in order), tuple(map(order.index, pieces)))
    return Layout(source, frame_dims(frame), (shuffle,) if shuffle.factors else ())


@remembered_with_bounds
def frame_of(solver: Solver, layout: Layout) -> Frame | None:
    """None if some new axis is not made of whole factors of the old ones."""
    if len(layout.shuffles) > 1:
        return None
    whole = Shuffle((product(layout.source),), (0,))
    shuffle = layout.shuffles[0] if layout.shuffles else whole
    if (cuts := overlaps(solver, layout.source, shuffle.factors)) is None:
        return None
    turn = inverted(shuffle.perm)
    order = sorted(range(len(cuts)), key=lambda index: turn[cuts[index].right])
    if (finer := overlaps(solver, tuple(cuts[i].size for i in order), layout.result)) is None:
        return None
    parts: Counter[int] = Counter()
    pieces = {}
    for index in sorted(range(len(finer)), key=lambda index: order[finer[index].left]):
        axis = cuts[order[finer[index].left]].left
        pieces[index] = Piece(axis, parts[axis], finer[index].size)
        parts[axis] += 1
    return tuple(
        tuple(pieces[index] for index, piece in enumerate(finer) if piece.right == axis)
        for axis in range(len(layout.result))
    )


class Slot(NamedTuple):
    """An input or an output of an op."""

    is_output: bool
    position: int

    def axis_on(self, lane: Lane) -> int | None:
        return (lane.outputs if self.is_output else lane.inputs)[self.position]


class Crossing:
    """An op with the dims of its tensors, which tells under which frames the op can work.

    A *lane frame* is a frame over the op's lanes in place of one tensor's axes. It fixes the frame
    of every input and output at once.
    """

    def __init__(self, roles: Roles, dims: dict[Slot, Dims], *, stretches: bool = False) -> None:
        """`stretches` is for Expand, whose input broadcasts against a shape and not a tensor."""
        self.roles, self.dims, self._stretches = roles, dims, stretches
        self._sizes = [
            [None if (axis := slot.axis_on(lane)) is None else dims[slot][axis] for slot in dims]
            for lane in roles.lanes
        ]
        inputs = (slot for slot in dims if not slot.is_output)
        self._widest = max(inputs, key=lambda slot: len(dims[slot]), default=None)
        self._first = [roles.lanes.index(lane) for lane in roles.first]
        self._last = [roles.lanes.index(lane) for lane in roles.last]
        self._kinds = [self._kind(index) for index in range(len(roles.lanes))]
        self.has_leading_one = bool(roles.lanes) and self._is_unit(0)
        # Gather puts the axes of its indices in one place, among those of its data.
        self._keeps_order = not (stretches or roles.broadcasts) and any(
            lane.inputs[0] is None for lane in roles.lanes
        )

    def _kind(self, lane: int) -> tuple[bool, ...] | None:
        """Which tensors span the lane. Lanes of one kind can merge. None: it must stay whole."""
        sizes = self._sizes[lane]
        is_fixed = lane in self._first or lane in self._last
        if is_fixed or self.roles.lanes[lane].role is Role.ALONG or len({*sizes} - {None, 1}) > 1:
            return None
        return tuple(size not in (None, 1) for size in sizes)

    def _is_unit(self, lane: int) -> bool:
        return not any(self._kinds[lane] or ()) and self._kinds[lane] is not None

    def _whole(self, lane: int) -> Piece:
        sizes = (size for size in self._sizes[lane] if size is not None and size != 1)
        return Piece(lane, 0, next(sizes, 1))

    @remembered
    def lane_frame_for(self, slot: Slot, frame: Frame) -> Frame | None:
        """The lane frame under which one tensor gets a frame. None if the op cannot work so."""
        lanes = {slot.axis_on(lane): index for index, lane in enumerate(self.roles.lanes)}
        groups = [
            [Piece(lanes[axis], part, size) for axis, part, size in group if size != 1]
            for group in frame
        ]
        for group, old in zip(groups, frame):
            units = [lanes[piece.axis] for piece in old if not self._is_unit(lanes[piece.axis])]
            if not group and len(units) == 1:
                group.append(self._whole(units[0]))
        placed = {piece.axis for group in groups for piece in group}
        for lane in range(len(self._sizes)):
            if lane not in placed and not self._is_unit(lane):
                self._place(groups, lane, is_axis=lane in lanes.values())
        lane_frame = tuple(tuple(group) for group in groups if group or not self._keeps_order)
        return lane_frame if self._is_valid(lane_frame) else None

    def _place(self, groups: list[list[Piece]], lane: int, *, is_axis: bool) -> None:
        """A lane on which the frame says nothing takes a free axis of size 1, or a new one."""
        before = [i for i, group in enumerate(groups) if any(p.axis < lane for p in group)]
        # Some backends take axis 0 for the batch, so a batch of 1 stays there.
        first = int(self.has_leading_one and groups[:1] == [[]])
        start = before[-1] + 1 if before else first
        free = [index for index in range(first, len(groups)) if not groups[index]]
        if is_axis and free:
            nearest = next((index for index in free if index >= start), free[-1])
            groups[nearest].append(self._whole(lane))
            return
        if lane in self._last:
            later = self._last[self._last.index(lane) + 1 :]
            start = len(groups) - sum(p.axis in later for group in groups for p in group)
        groups.insert(start, [self._whole(lane)])

    def _is_valid(self, lane_frame: Frame) -> bool:
        """Whether each new axis holds lanes of one kind, and the fixed lanes are in place."""
        pieces = [piece for group in lane_frame for piece in group]
        for group in lane_frame:
            kinds = {self._kinds[piece.axis] for piece in group}
            if len(kinds) > 1 or (None in kinds and not self._stay_whole(group)):
                return False
        if self._keeps_order and not is_in_order(lane_frame):
            return False
        heads = [group[0].axis if group else None for group in lane_frame]
        tails = [lane for lane in heads if lane is None or self._meets_last(lane)]
        return (
            (
                self.roles.any_rank
                or heads == list(range(len(self._sizes))) == [p.axis for p in pieces]
            )
            and heads[: len(self._first)] == self._first
            and tails[len(tails) - len(self._last) :] == self._last
        )

    def _stay_whole(self, group: Sequence[Piece]) -> bool:
        """Whether a new axis holds only uncut lanes, which may be merged."""
        pairs = itertools.pairwise(piece.axis for piece in group)
        return not any(piece.part for piece in group) and all(self._merge(*p) for p in pairs)

    def _merge(self, left: int, right: int) -> bool:
        """Whether two lanes can be one."""
        if self._kinds[left] is not None:
            return self._kinds[left] == self._kinds[right]
        lanes = self.roles.lanes
        is_along = lanes[left].role is lanes[right].role is Role.ALONG
        return self.roles.along_as_one and is_along and right == left + 1

    def _meets_last(self, lane: int) -> bool:
        """Whether some tensor has both this lane and one of those that must stay last."""
        return any(
            own is not None and other is not None
            for last in self._last
            for own, other in zip(self._sizes[lane], self._sizes[last])
        )

    @remembered
    def frames_under(self, lane_frame: Frame) -> Mapping[Slot, Frame]:
        return {slot: self._frame(lane_frame, slot) for slot in self.dims}

    def _frame(self, lane_frame: Frame, slot: Slot) -> Frame:
        dims = self.dims[slot]
        frame: list[tuple[Piece, ...]] = []
        lines_up = not slot.is_output and (
            self._stretches or slot.position in self.roles.broadcasts
        )
        # A new axis of size 1 goes only into the tensors on the op's first opening: into Gather's
        # data, and not into its indices.
        takes_ones = not self.roles.openings or slot.axis_on(self.roles.openings[0]) is not None
        for group in lane_frame:
            pieces = []
            for lane, part, size in group:
                if (axis := slot.axis_on(self.roles.lanes[lane])) is not None:
                    is_cut = self._kinds[lane] is not None and dims[axis] != 1
                    pieces.append(Piece(axis, part, size if is_cut else dims[axis]))
            may_lead = bool(frame) or not lines_up or self.is_widest(slot)
            is_kept = (lines_up and group[0].axis not in self._last) if group else takes_ones
            if pieces or (is_kept and may_lead):
                frame.append(tuple(pieces))
        return tuple(frame)

    def may_lack_leading_ones(self, slot: Slot) -> bool:
        """Whether broadcasting would add them to this input."""
        roles = self.roles
        return roles.elementwise and slot.position in roles.broadcasts and not self.is_widest(slot)

    def is_widest(self, slot: Slot) -> bool:
        """Whether this is the input that gives the output its rank."""
        return slot == self._widest

    def merged_lane_frames(self, rank: int) -> Iterator[Frame]:
        """The lane frames that only merge lanes, and leave no tensor above `rank`.

        Lanes of one kind are brought together only if merging neighbours is not enough.
        """
        lanes = [lane for lane in range(len(self._sizes)) if not self._is_unit(lane)]
        lane_frames = list(self._merging(lanes, rank))
        by_kind = sorted(lanes, key=lambda lane: self._kinds.index(self._kinds[lane]))
        return iter(lane_frames) if lane_frames else self._merging(by_kind, rank)

    def _merging(self, lanes: list[int], rank: int) -> Iterator[Frame]:
        # The borders between neighbouring lanes that could merge.
        joints = [i for i, pair in enumerate(itertools.pairwise(lanes), 1) if self._merge(*pair)]
        has_leading_one = self.roles.along_as_one and self.has_leading_one
        for count in range(len(joints) + 1):
            choices = itertools.combinations(joints, count)
            for merged in choices if len(joints) <= _MAX_JOINTS else [joints[:count]]:
                bare = _grouped([self._whole(lane) for lane in lanes], merged)
                # A leading axis of size 1 can decide the order in which a runtime sums.
                for lane_frame in (bare, ((), *bare)) if has_leading_one else (bare,):
                    if self._is_valid(lane_frame) and self.rank_under(lane_frame) <= rank:
                        yield lane_frame

    def rank_under(self, lane_frame: Frame) -> int:
        return max(map(len, self.frames_under(lane_frame).values()))


_MAX_JOINTS = 6


def _grouped(pieces: Sequence[Piece], merged: Sequence[int]) -> Frame:
    groups: list[tuple[Piece, ...]] = []
    for index, piece in enumerate(pieces):
        groups.append((*(groups.pop() if index in merged else ()), piece))
    return tuple(groups)


@remembered
def is_in_order(frame: Frame) -> bool:
    order = [piece[:2] for group in frame for piece in group]
    return order == sorted(order)
