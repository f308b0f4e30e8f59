"""The tensors of the new graph: shared by all samples, or a stack of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dim, Dims, divide_exactly, product
from onnx_reshape_rules._emit.dims import Source
from onnx_reshape_rules._emit.reshapes import reshape
from onnx_reshape_rules._layouts.factors import IN_FRONT, Place
from onnx_reshape_rules._layouts.layout import Shuffle, permuted
from onnx_reshape_rules._ops.call import NotKnown
from onnx_reshape_rules._passes.rebatch.writer import Writer

RESHAPE_COST, TRANSPOSE_COST, COPY_COST = 1, 4, 12


@dataclass(frozen=True)
class Shared:
    """A tensor that is the same for all samples."""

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
            value = writer.step("Unsqueeze", self.value, [axis] * place.extra)
            counts = writer.vector(place.filled((1,) * len(dims), writer.batch))
            return writer.node("Expand" if writer.opset >= 8 else "Tile", value, counts)
        beside = Place(axis + (place.outer != 1), extra=True)
        return Stack.of(writer, self.repeated(writer, beside), dims, beside).at(place)


@dataclass(frozen=True)
class Stack:
    """A tensor for each sample. `at` gives them as one value, with the samples at a place."""

    writer: Writer
    dims: Dims
    """Of one sample."""
    forms: dict[tuple[Dim, Dims], ir.Value]
    """The values written so far, by the samples' lead and by shape. Reshapes share this table."""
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
        writer.dims.add(Source(value, shape := place.filled(dims, writer.batch)))
        return cls(writer, dims, {(place.lead(dims), shape): value}, dtype)

    def reshaped(self, writer: Writer, dims: Dims) -> Stack:
        # What a body writes, the graph around it cannot see.
        forms = self.forms if writer is self.writer else dict(self.forms)
        return Stack(writer, dims, forms, self.dtype)

    @property
    def leads(self) -> list[Dim]:
        return list(dict.fromkeys(lead for lead, _ in self.forms))

    def cost(self, place: Place) -> int:
        lead = place.lead(self.dims)
        if (lead, place.filled(self.dims, self.writer.batch)) in self.forms:
            return 0
        return RESHAPE_COST if lead in self.leads else TRANSPOSE_COST

    def at(self, place: Place) -> ir.Value:
        return self._form(place.lead(self.dims), place.filled(self.dims, self.writer.batch))

    def _form(self, lead: Dim, shape: Dims) -> ir.Value:
        writer = self.writer
        if (lead, shape) in self.forms:
            return self.forms[lead, shape]
        if 0 in shape:  # An empty tensor has no order to keep, and no lead tells its places apart.
            if self.dtype is None:
                raise NotKnown
            nothing = writer.constant([], [int(dim != 0) for dim in shape], self.dtype)
            return writer.node("Expand", nothing, writer.vector(shape))
        if lead not in self.leads:
            self._transpose(lead, shape)
        source, value = next((dims, v) for (own, dims), v in self.forms.items() if own == lead)
        return self.forms.setdefault((lead, shape), reshape(writer.dims, value, source, shape))

    def _transpose(self, lead: Dim, shape: Dims) -> None:
        """Swaps the samples with the factors between their lead and the wanted one."""
        batch, solver = self.writer.batch, self.writer.dims.solver
        for own, source in list(self.forms):
            for near, far in ((own, lead), (lead, own)):
                between = divide_exactly(far, near)
                rest = divide_exactly(product(shape), far * batch)
                if between is not None and rest is not None:
                    pair = (batch, between) if own == near else (between, batch)
                    swap = Shuffle.of((near, *pair, rest), (0, 2, 1, 3))
                    perm = swap.perm_at(source, solver, shape)
                    if perm is None or permuted(source, perm) != shape:
                        source, perm = swap.factors, swap.perm
                    moved = self.writer.step("Transpose", self._form(own, source), perm)
                    self.forms[lead, permuted(source, perm)] = moved
                    return
        if lead == 1:
            raise NotKnown
        self.at(IN_FRONT)  # The lead 1 divides every other.
        self._transpose(lead, shape)


Tensor = Shared | Stack


def shared_values(tensors: Sequence[Tensor | None]) -> list[ir.Value | None]:
    return [tensor.value if isinstance(tensor, Shared) else None for tensor in tensors]


def placed(tensor: Tensor, writer: Writer, place: Place | None) -> ir.Value:
    """The tensor with the samples at a place. Without a place, it must be a shared one."""
    if place is None:
        assert isinstance(tensor, Shared)
        return tensor.value
    return tensor.at(place) if isinstance(tensor, Stack) else tensor.repeated(writer, place)
