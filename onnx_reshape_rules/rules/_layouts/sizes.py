"""Computing a vector of dims at run time, from values that the model already has."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._dims.naming import dim_text
from onnx_reshape_rules._dims.poly import Dim, Dims, Poly, divide_exactly
from onnx_reshape_rules._engine.patch import Builder
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined

_MAX_FACTORS = 5


class _Source(NamedTuple):
    value: ir.Value
    is_shape: bool
    """Whether the dim is in the value's shape, rather than among its elements."""
    position: int


class Sizes:
    """Most plans need no computed target, so nothing is read before it is asked for."""

    def __init__(
        self, site: Site, vectors: Iterable[ir.Value], tensors: Iterable[ir.Value]
    ) -> None:
        """Reads the elements of `vectors`, which is cheaper, or else the shapes of `tensors`."""
        self._site, self._offered, self._tensors = site, vectors, tensors

    @functools.cached_property
    def _vectors(self) -> dict[Dims, ir.Value]:
        found: dict[Dims, ir.Value] = {}
        for vector in (piece for whole in self._offered for piece in _with_pieces(whole)):
            fact = self._site.analysis.current_fact(vector)
            if fact.dtype == ir.DataType.INT64 and fact.elements and len(fact.dims or ()) == 1:
                found.setdefault(self._site.solver.resolve_all(fact.elements), vector)
        return found

    @functools.cached_property
    def _sources(self) -> dict[Dim, _Source]:
        site = self._site
        holders = [(vector, dims, False) for dims, vector in self._vectors.items()]
        for tensor in self._tensors:
            dims = site.analysis.current_fact(tensor).dims or ()
            holders.append((tensor, site.solver.resolve_all(dims), True))
        found: dict[Dim, _Source] = {}
        for value, dims, is_shape in holders:
            for position, dim in enumerate(dims):
                if isinstance(dim, Poly):
                    found.setdefault(dim, _Source(value, is_shape, position))
        return found

    def has_ready(self, dims: Dims) -> bool:
        """Whether one Concat of values that exist is all that it takes."""
        return dims in self._vectors or all(
            isinstance(d, int) or (d,) in self._vectors for d in dims
        )

    def has(self, dims: Dims) -> bool:
        return all(self._factors(dim) is not None for dim in dims)

    def _factors(self, dim: Dim, depth: int = _MAX_FACTORS) -> list[Dim] | None:
        if isinstance(dim, int):
            return [dim] * (dim != 1)
        if dim in self._sources:
            return [dim]
        for known in self._sources if depth else ():
            rest = divide_exactly(dim, known)
            if rest is not None and (others := self._factors(rest, depth - 1)) is not None:
                return [known, *others]
        return None

    def vector(self, builder: Builder, dims: Dims) -> ir.Value:
        if dims in self._vectors:
            return self._vectors[dims]
        if all(isinstance(dim, int) for dim in dims):
            return builder.constant(dims)

        @functools.cache
        def shape_of(tensor: ir.Value) -> ir.Value:
            return builder.node("Shape", tensor)

        @functools.cache
        def read(dim: Dim) -> ir.Value:
            if isinstance(dim, int):
                return builder.constant([dim])
            if (dim,) in self._vectors:
                return self._vectors[dim,]
            value, is_shape, position = self._sources[dim]
            vector = shape_of(value) if is_shape else value
            return builder.node("Gather", vector, builder.constant([position]))

        def piece(dim: Dim) -> ir.Value:
            if (factors := self._factors(dim)) is None:
                raise Declined(f"no value at hand gives {dim_text(self._site.solver, dim)}")
            return functools.reduce(
                functools.partial(builder.node, "Mul"), map(read, factors or [1])
            )

        return builder.node("Concat", *map(piece, dims), axis=0)


def _with_pieces(vector: ir.Value) -> Iterator[ir.Value]:
    node = vector.producer()
    if node is not None and node.op_type == "Concat" and not node.domain:
        yield from (piece for piece in node.inputs if piece is not None)
    yield vector
