"""Choosing the lane on which the samples pass through an op that has roles."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dim, Dims
from onnx_reshape_rules._layouts.factors import Place, place_on
from onnx_reshape_rules._model.limits import MIN_RANK_LIMIT
from onnx_reshape_rules._ops.roles import Lane, Role, Roles
from onnx_reshape_rules._passes.rebatch.stacks import (
    Shared,
    Stack,
    Tensor,
    placed,
    shared_values,
)
from onnx_reshape_rules._passes.rebatch.writer import Writer

_WASTE_COST = 2


@dataclass(frozen=True)
class LaneChoice:
    """A lane for the samples, and which factor of it they are."""

    lane: Lane
    outer: Dim = 1
    extra: bool = False
    """Whether the lane is a new one."""

    def input(self, index: int) -> Place | None:
        axis = self.lane.inputs[index]
        return None if axis is None else Place(axis, self.outer, self.extra)

    def output(self, index: int) -> Place:
        axis = self.lane.outputs[index]
        assert axis is not None
        return Place(axis, self.outer, self.extra)

    @property
    def outputs(self) -> list[Place | None]:
        return [None if at is None else self.output(i) for i, at in enumerate(self.lane.outputs)]


@dataclass(frozen=True)
class LaneChooser:
    """Finds the lane, the op's own or a new one, to which the samples come most cheaply."""

    roles: Roles
    operands: Sequence[Tensor | None]
    results: Mapping[int, Dims]
    """The dims of one sample, for each output that is used."""
    held: Place | None
    """Where the first of them held the samples in the original."""

    def best(self) -> LaneChoice | None:
        choices = (*self._along_own_lanes(), *self._along_new_lanes())
        return min(filter(self._is_open, choices), key=self._cost, default=None)

    def inputs(self, writer: Writer, choice: LaneChoice) -> list[ir.Value | None]:
        inputs = shared_values(self.operands)
        for index, tensor, place in self._on(choice):
            if not self._broadcasts(index, tensor, place):
                inputs[index] = placed(tensor, writer, place)
            elif place.extra and place.axis and (value := inputs[index]):
                inputs[index] = writer.step("Unsqueeze", value, [place.axis])
        return inputs

    def _on(self, choice: LaneChoice) -> Iterator[tuple[int, Tensor, Place]]:
        for index, tensor in enumerate(self.operands):
            if tensor is not None and (place := choice.input(index)):
                yield index, tensor, place

    def _broadcasts(self, index: int, tensor: Tensor, place: Place) -> bool:
        may = isinstance(tensor, Shared) and index in self.roles.broadcasts
        return may and place.is_whole_axis(tensor.dims)

    def _stacks(self) -> Iterator[tuple[int, Stack]]:
        return ((i, tensor) for i, tensor in enumerate(self.operands) if isinstance(tensor, Stack))

    def _along_own_lanes(self) -> Iterator[LaneChoice]:
        for lane in self.roles.lanes:
            if lane.role is Role.BATCH:
                places = [
                    place_on(axis, lead, stack.dims)
                    for index, stack in self._stacks()
                    if (axis := lane.inputs[index]) is not None
                    for lead in stack.leads
                ]
                for outer in dict.fromkeys([1, *(place.outer for place in places if place)]):
                    yield LaneChoice(lane, outer)

    def _along_new_lanes(self) -> Iterator[LaneChoice]:
        roles = self.roles
        openings = list(roles.openings or ())
        if roles.any_rank:
            if roles.openings is None:
                inputs = tuple(0 if i in roles.data else None for i in range(len(self.operands)))
                openings.append(Lane(inputs, (0,) * (max(self.results) + 1), Role.BATCH))
            for lane in roles.lanes:
                if lane.role is Role.BATCH and lane not in (*roles.first, *roles.last):
                    openings += [lane, _next(lane)]
        return (LaneChoice(lane, extra=True) for lane in openings)

    def _is_open(self, choice: LaneChoice) -> bool:
        lane = choice.lane
        if any(lane.inputs[index] is None for index, _ in self._stacks()):
            return False
        if any(lane.outputs[index] is None for index in self.results):
            return False
        if choice.extra:
            return True
        sizes = {dims[choice.output(index).axis] for index, dims in self.results.items()}
        for index, tensor, place in self._on(choice):
            if not self._broadcasts(index, tensor, place):
                sizes.add(tensor.dims[place.axis])
        return len(sizes) == 1

    def _cost(self, choice: LaneChoice) -> tuple[float, ...]:
        cost = sum(
            place.extra and place.axis > 0
            if self._broadcasts(i, tensor, place)
            else tensor.cost(place)
            for i, tensor, place in self._on(choice)
        )
        index, dims = next(iter(self.results.items()))
        place = choice.output(index)
        # A new axis beside one of size 1 would raise a high rank for nothing.
        beside = dims[max(place.axis - 1, 0) : place.axis + 1]
        is_wasteful = place.extra and len(dims) >= MIN_RANK_LIMIT and 1 in beside
        return cost + _WASTE_COST * is_wasteful, place != self.held, awkwardness(place, dims)


def awkwardness(place: Place, dims: Dims) -> int:
    """How likely later ops are to need another place. Most work along the last axis."""
    if place.is_whole_axis(dims):
        return 3 * place.extra
    if place.axis == len(dims) - 1:
        return 5
    return 1 if place.outer == 1 else 2 if place.outer == dims[place.axis] else 4


def _next(lane: Lane) -> Lane:
    def shifted(axes: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return tuple(None if axis is None else axis + 1 for axis in axes)

    return lane._replace(inputs=shifted(lane.inputs), outputs=shifted(lane.outputs))
