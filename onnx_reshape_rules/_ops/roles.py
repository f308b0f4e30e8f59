"""The terms in which an op says what it does to each axis, and the commonest such descriptions.

A *lane* is one axis on its way through an op. In `MatMul([B,M,K], [K,N])`, B and M are BATCH
lanes, from the first input to the output. K is an ALONG lane that meets in the inputs and ends.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._dims.remembering import remembered
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.facts import UNKNOWN


class Role(enum.Enum):
    BATCH = enum.auto()
    """The op treats each index alone, and all alike. The axis need not be the model's batch."""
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

    An int is a scalar. A dynamic dim in a list is one that the old parameter held too.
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
    """Each way to add a BATCH lane, as the axis that it would become in each tensor. Gather takes
    one in front of its data, or of its indices. None stands for axis 0 of all data and outputs."""
    apart: tuple[Lane, ...] = ()
    """ALONG lanes whose indices never meet, though each has weights of its own, as the channels
    of a BatchNormalization."""
    any_size: tuple[int, ...] = ()
    """The data inputs that need not match the others on an ALONG lane, as Concat's need not."""
    along_as_one: bool = False
    """Whether ALONG lanes that are neighbours may be merged, as those of a sum may."""
    holds_sizes: bool = False
    """Whether a parameter may spell out the size of a BATCH lane, as Expand's shape may. What
    `restate` gives does not, and so suits any size of that lane."""

    def lane_of_input(self, index: int, axis: int) -> Lane:
        return next(lane for lane in self.lanes if lane.inputs[index] == axis)

    def lane_of_output(self, index: int, axis: int) -> Lane:
        return next(lane for lane in self.lanes if lane.outputs[index] == axis)


RolesFunction: TypeAlias = Callable[[Call], Roles]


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


def one_axis(call: Call, default: int, data: Sequence[int] = (0,), drops: bool = False) -> Roles:
    axis = normalized(call.attr("axis", default), len(call.dims()))
    lanes = aligned(call, data, {axis}, {axis} if drops else ())
    return Roles(lanes, tuple(data), lambda moves, _: Restated({"axis": moves[axis]}))


def trailing_axes(call: Call, default: int, data: Sequence[int] = (0,)) -> Roles:
    """The op works along all axes from `axis` on."""
    rank = len(call.dims())
    axis = normalized(call.attr("axis", default), rank)
    if any(len(call.dims(index)) > rank for index in data):
        raise NotKnown
    lanes = aligned(call, data, range(axis, rank))

    def restate(moves: Moves, rank: int) -> Restated:
        # Fusions look for -1.
        return Restated({"axis": moves[axis] - (rank if call.attr("axis", default) < 0 else 0)})

    return Roles(lanes, tuple(data), restate, broadcasts=tuple(data[1:]), last=lanes[axis:])


def last_axes(call: Call, count: int) -> Roles:
    """Any further input is a parameter that runs along those axes at most."""
    rank = len(call.dims())
    if rank < count or any(len(call.dims(index)) > count for index in present(call)[1:]):
        raise NotKnown
    lanes = aligned(call, (0,), range(rank - count, rank))
    return Roles(lanes, last=lanes[-count:])


def batch_on(
    call: Call,
    inputs: Mapping[int, int],
    outputs: Sequence[int] = (),
    broadcasts: Sequence[int] = (),
) -> Roles:
    """One BATCH lane, by default on the outputs' first axes. Each other axis is its own lane."""
    data, count = present(call, list(inputs)), len(call.node.outputs)
    places = tuple(outputs[:count]) or (0,) * count
    batch = Lane(lane(call, {i: inputs[i] for i in data}, None).inputs, places, Role.BATCH)
    own = _own_lanes(call, {i: [inputs[i]] for i in data}, [[place] for place in places])
    return Roles((batch, *own), data, broadcasts=present(call, broadcasts), any_rank=False)


def _own_lanes(
    call: Call, inputs: Mapping[int, Collection[int]], outputs: Sequence[Collection[int]]
) -> list[Lane]:
    """An ALONG lane for each axis of these inputs, and of the outputs, that is not listed."""
    lanes = [
        lane(call, {index: axis}, None, along=True)
        for index, listed in inputs.items()
        for axis in range(len(call.dims(index)))
        if axis not in listed
    ]
    for index, (value, listed) in enumerate(zip(call.node.outputs, outputs)):
        for axis in range(len(call.scope.facts.get(value, UNKNOWN).dims or ())):
            if axis not in listed:
                only = tuple(axis if other == index else None for other in range(len(outputs)))
                lanes.append(Lane((None,) * len(call.facts), only, Role.ALONG))
    return lanes


def alike_along(call: Call, axes: Sequence[int]) -> Roles:
    """The given axes are BATCH lanes, and the rank is fixed."""
    lanes = aligned(call, (0,), set(range(len(call.dims()))).difference(axes))
    return Roles(lanes, any_rank=False)


def first_axis_of(*data: int) -> RolesFunction:
    return lambda call: batch_on(call, dict.fromkeys(data, 0))


def leading_batch(call: Call, last: int = 1) -> Roles:
    """All but the `last` axes of the first input lead each output. Other inputs are parameters."""
    leading = len(call.dims()) - last
    if leading < 0:
        raise NotKnown
    shared = tuple(lane(call, {0: axis}, axis) for axis in range(leading))
    own = _own_lanes(call, {0: range(leading)}, [range(leading)] * len(call.node.outputs))
    return Roles((*shared, *own), last=tuple(own))


def row_roles(call: Call) -> Roles:
    """Each row of a matrix is a sample. A vector is one sample, and so has no batch."""
    if len(call.dims()) != 2:
        raise NotKnown
    return batch_on(call, {0: 0})
