"""The terms in which the table describes an op."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._dims.remembering import remembered
from onnx_reshape_rules._ops.call import Call


class Role(enum.Enum):
    BATCH = enum.auto()
    """The op treats each index alone, and all alike."""
    ALONG = enum.auto()
    """The op works along the axis, or treats its indices differently."""

    __hash__ = object.__hash__  # Enum's own runs Python code


class Lane(NamedTuple):
    """One axis through an op: its number in each input and output, or None where it is lacking."""

    inputs: tuple[int | None, ...]
    outputs: tuple[int | None, ...]
    role: Role


@dataclass(frozen=True, slots=True)
class Restated:
    """What changes in a node when its axes get new numbers."""

    attributes: Mapping[str, Any] = field(default_factory=dict)
    """None drops an attribute."""
    inputs: Mapping[int, Dims | int] = field(default_factory=dict)
    """New int64 parameters by position, which may lie past the node's last input.

    An int is a scalar. An entry that is no number is an entry of the old parameter.
    """


Moves: TypeAlias = Mapping[int, int]
"""From old axis numbers to new ones. It holds at least each axis of an ALONG lane."""


def unchanged(moves: Moves, rank: int) -> Restated:
    return Restated()


class Roles(NamedTuple):
    lanes: tuple[Lane, ...]
    """Each axis of each data input and of each output is in exactly one."""
    data: tuple[int, ...] = (0,)
    """The inputs that are laid out along the lanes. Others are parameters, and have no lanes."""
    restate: Callable[[Moves, int], Restated] = unchanged
    """Takes the moves of input 0's axes, and its new rank. For Expand, those of the output."""
    broadcasts: tuple[int, ...] = ()
    """The data inputs that may have size 1 on a BATCH lane, or lack the leading ones."""
    any_rank: bool = True
    """Whether BATCH lanes may be added, dropped, split, merged and moved."""
    elementwise: bool = False
    first: tuple[Lane, ...] = ()
    """Lanes that must stay the first axes, in this order, of each tensor that has them."""
    last: tuple[Lane, ...] = ()
    """Lanes that must stay the last axes, in this order, of each tensor that has them."""
    openings: tuple[Lane, ...] | None = None
    """Where a new BATCH lane could go. None stands for the front of all data and outputs."""
    along_as_one: bool = False
    """Whether ALONG lanes that are neighbours may be merged, as those of a sum may."""
    holds_sizes: bool = False
    """Whether a parameter may hold the size of a BATCH lane, until the node is restated."""

    def lane_of_input(self, index: int, axis: int) -> Lane:
        return next(lane for lane in self.lanes if lane.inputs[index] == axis)

    def lane_of_output(self, index: int, axis: int) -> Lane:
        return next(lane for lane in self.lanes if lane.outputs[index] == axis)


Describe: TypeAlias = Callable[[Call], Roles]


def lane(
    call: Call, inputs: Mapping[int, int | None], output: int | None, along: bool = False
) -> Lane:
    """A lane that has one number in all outputs."""
    return Lane(
        tuple(map(inputs.get, range(len(call.facts)))),
        (output,) * len(call.node.outputs),
        Role.ALONG if along else Role.BATCH,
    )


def present(call: Call, indices: Sequence[int] | None = None) -> tuple[int, ...]:
    return tuple(filter(call.has, range(len(call.facts)) if indices is None else indices))


def aligned(
    call: Call, data: Sequence[int], along: Collection[int] = (), dropped: Collection[int] = ()
) -> tuple[Lane, ...]:
    """The lanes of inputs that line up from the right. The outputs lack the `dropped` axes."""
    ranks: list[int | None] = [None] * len(call.facts)
    for index in data:
        ranks[index] = len(call.dims(index))
    return _aligned(tuple(ranks), len(call.node.outputs), frozenset(along), frozenset(dropped))


@remembered
def _aligned(
    ranks: tuple[int | None, ...], outputs: int, along: frozenset[int], dropped: frozenset[int]
) -> tuple[Lane, ...]:
    rank = max(own for own in ranks if own is not None)
    return tuple(
        Lane(
            tuple(axis - rank + own if own and axis >= rank - own else None for own in ranks),
            (None if axis in dropped else axis - sum(other < axis for other in dropped),) * outputs,
            Role.ALONG if axis in along else Role.BATCH,
        )
        for axis in range(rank)
    )


def spread(entries: Mapping[int, Any], moves: Moves, rank: int, rest: Any) -> tuple[Any, ...]:
    """One entry for each new axis."""
    moved = {moves[axis]: entry for axis, entry in entries.items()}
    return tuple(moved.get(axis, rest) for axis in range(rank))
