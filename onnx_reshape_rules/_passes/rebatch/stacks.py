"""The tensors of the new graph: shared by all samples, or a stack of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dim, Dims, divide_exactly, product
from onnx_reshape_rules._ops.call import NotKnown
from onnx_reshape_rules._passes.rebatch.places import BATCH, IN_FRONT, Place
from onnx_reshape_rules._passes.rebatch.writer import Writer

RESHAPE_COST, WASTE_COST, MOVE_COST, COPY_COST = 1, 2, 4, 12


@dataclass(frozen=True)
class Shared:
    value: ir.Value
    known_dims: Dims | None

    @property
    def dims(self) -> Dims:
        if self.known_dims is None:
            raise NotKnown
        return self.known_dims

    def cost(self, place: Place) -> int:
        return RESHAPE_COST if place.is_whole_axis(self.dims) else COPY_COST

    def repeated(self, writer: Writer, place: Place) -> ir.Value:
        """The tensor once for each sample."""
        dims, axis = self.dims, place.axis
        if place.is_whole_axis(dims):
            value = writer.step("Unsqueeze", self.value, [axis]) if place.extra else self.value
            return writer.repeat(value, len(dims) + place.extra, axis)
        beside = Place(axis + (place.outer != 1), extra=True)
        return Stack.of(writer, self.repeated(writer, beside), dims, beside).at(place)


@dataclass(frozen=True)
class Stack:
    """Any number of samples. Nodes that rearrange them are written only once they are asked for."""

    writer: Writer
    dims: Dims
    """Of one sample."""
    forms: dict[tuple[Dim, Dims], ir.Value]
    """The values that hold these elements, by their lead and their shape. Views share them."""
    dtype: ir.DataType | None = None

    @classmethod
    def of(
        cls,
        writer: Writer,
        value: ir.Value,
        dims: Dims,
        place: Place,
        dtype: ir.DataType | None = None,
    ) -> Stack:
        writer.note_shape(value, place.stacked(dims))
        return cls(writer, dims, {(place.lead(dims), place.stacked(dims)): value}, dtype)

    def viewed(self, writer: Writer, dims: Dims) -> Stack:
        # What a body writes, the graph around it cannot see.
        forms = self.forms if writer is self.writer else dict(self.forms)
        return Stack(writer, dims, forms, self.dtype)

    @property
    def leads(self) -> list[Dim]:
        return list(dict.fromkeys(lead for lead, _ in self.forms))

    def cost(self, place: Place) -> int:
        lead = place.lead(self.dims)
        if (lead, place.stacked(self.dims)) in self.forms:
            return 0
        return RESHAPE_COST if lead in self.leads else MOVE_COST

    def at(self, place: Place) -> ir.Value:
        return self._form(place.lead(self.dims), place.stacked(self.dims))

    def _form(self, lead: Dim, shape: Dims) -> ir.Value:
        if (lead, shape) not in self.forms:
            self.forms[lead, shape] = self._made(lead, shape)
        return self.forms[lead, shape]

    def _made(self, lead: Dim, shape: Dims) -> ir.Value:
        if 0 in shape:  # In a target, a 0 would copy a dim.
            if self.dtype is None:
                raise NotKnown
            nothing = self.writer.constant([], [int(dim != 0) for dim in shape], self.dtype)
            return self.writer.node("Expand", nothing, self.writer.vector(shape))
        for (own, source), value in self.forms.items():
            if own == lead:
                return self.writer.reshape(value, source, shape)
        for (_, source), value in self.forms.items():
            if order := _order(source, shape):
                return self.writer.step("Transpose", value, order)
        self._move(lead, shape)
        return self._form(lead, shape)

    def _move(self, lead: Dim, shape: Dims) -> None:
        """Swaps the samples with the factors between their lead and the wanted one."""
        for own, source in list(self.forms):
            for near, far, far_shape in ((own, lead, shape), (lead, own, source)):
                between = divide_exactly(far, near)
                rest = divide_exactly(product(far_shape), far * BATCH)
                if between is not None and rest is not None:
                    before, after = ((dim,) if dim != 1 else () for dim in (near, rest))
                    shapes = {
                        near: (*before, BATCH, between, *after),
                        far: (*before, between, BATCH, *after),
                    }
                    order = _order(shapes[own], shapes[lead])
                    moved = self.writer.step("Transpose", self._form(own, shapes[own]), order)
                    self.forms[lead, shapes[lead]] = moved
                    return
        if lead == 1:
            raise NotKnown
        self.at(IN_FRONT)
        self._move(lead, shape)


def _order(source: Dims, result: Dims) -> list[int]:
    """The permutation that moves nothing but the samples and unit axes. Empty if there is none."""

    def grouped(dims: Dims) -> list[int]:
        return sorted(range(len(dims)), key=lambda axis: (dims[axis] != BATCH, dims[axis] != 1))

    old, new = grouped(source), grouped(result)
    if BATCH not in source or [source[a] for a in old] != [result[a] for a in new]:
        return []
    return [old[new.index(axis)] for axis in range(len(result))]


Tensor = Shared | Stack


def shared_values(tensors: Sequence[Tensor | None]) -> list[ir.Value | None]:
    return [tensor.value if isinstance(tensor, Shared) else None for tensor in tensors]


def placed(tensor: Tensor, writer: Writer, place: Place | None) -> ir.Value:
    """The tensor with the samples at a place. Without a place, it must be a shared one."""
    if place is None:
        assert isinstance(tensor, Shared)
        return tensor.value
    return tensor.at(place) if isinstance(tensor, Stack) else tensor.repeated(writer, place)
