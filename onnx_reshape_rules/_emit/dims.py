"""Computing dims at run time, from the shapes and the integer vectors that a graph already has."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.naming import dim_text
from onnx_reshape_rules._dims.operations import Floor
from onnx_reshape_rules._dims.poly import Dim, Dims, Poly, divide_exactly, from_terms, static
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.formulas import FORMULAS
from onnx_reshape_rules._layouts.steps import SCALAR_TO_VECTOR, Declined


class Source(NamedTuple):
    """A value from which dims can be read: a tensor's shape, or a vector's elements."""

    value: ir.Value
    dims: Dims
    element_type: ir.DataType | None = None
    """Set if `dims` are the elements."""


def sources_in(
    analysis: Analysis, solver: Solver, vectors: Iterable[ir.Value], tensors: Iterable[ir.Value]
) -> Iterator[Source]:
    """The elements of `vectors` and of the pieces that they join, then the shapes of `tensors`."""
    for whole in vectors:
        node = whole.producer()
        pieces = node.inputs if node and node.op_type == "Concat" and not node.domain else ()
        for vector in filter(None, (*pieces, whole)):
            fact = analysis.current_fact(vector)
            if fact.dtype == ir.DataType.INT64 and fact.elements and len(fact.dims or ()) == 1:
                yield Source(vector, solver.resolve_all(fact.elements), fact.dtype)
    for tensor in tensors:
        yield Source(tensor, solver.resolve_all(analysis.current_fact(tensor).dims or ()))


class _Recipe(NamedTuple):
    write: Callable[..., ir.Value]
    """Takes the builder, and a value for each operand."""
    operands: Dims = ()


class DimWriter:
    """Writes any dim that follows from its sources, each dim once.

    A dim is read where a source holds it. Else it is a product or a quotient of such dims, and
    else it is computed by its formula: `2*((H+1)//2)` becomes Shape, Gather, Add, Div and Mul.

    Args:
        sources: The earlier ones are preferred. They are not looked at until a dim is asked for.
        outer: The writer of the enclosing graph, whose sources are in reach too.
        scalars: Whether to compute on scalars, rather than on vectors of one element.
        shape_ranges: Whether Shape may have `start` and `end`, which some backends refuse.
    """

    def __init__(
        self,
        builder: Builder,
        solver: Solver,
        sources: Iterable[Source] = (),
        *,
        outer: DimWriter | None = None,
        scalars: bool = False,
        shape_ranges: bool = False,
    ) -> None:
        self.builder, self.solver, self._unread = builder, solver, iter(sources)
        self._dim_shape = () if scalars else (1,)
        self._shape_ranges = shape_ranges and builder.opset >= 15
        self._held: ChainMap[Poly, tuple[Source, int]] = ChainMap()
        """The dims that a source holds, each with its position there."""
        self.last_resorts: ChainMap[Poly, Callable[[Any], ir.Value]] = ChainMap()
        """For a dim that no source holds, a function that writes it with the builder."""
        if outer:
            self._held, self.last_resorts = outer._held.new_child(), outer.last_resorts.new_child()
        self._ready: dict[Dims, ir.Value] = {}
        """The vectors that the graph has already."""
        self._written: dict[Dim | Dims | ir.Value, ir.Value] = {}

    def add(self, source: Source) -> None:
        if source.element_type == ir.DataType.INT64:
            self._ready.setdefault(source.dims, source.value)
        for position, dim in enumerate(source.dims):
            if isinstance(dim, Poly):
                self._held.setdefault(dim, (source, position))

    def is_ready(self, dims: Dims) -> bool:
        """Whether the vector takes no arithmetic: at most a Concat of values that exist."""
        self._read_sources()
        ready = self._ready
        return dims in ready or all(isinstance(d, int) or (d,) in ready for d in dims)

    def can_write(self, dims: Dims) -> bool:
        self._read_sources()
        recipes: dict[Dim, _Recipe | None] = {}
        return all(self._is_found(dim, recipes) for dim in dims)

    def vector(self, dims: Dims) -> ir.Value:
        """The dims as an int64 vector. Raises `Declined` if the sources do not give one."""
        if static(dims) is not None:
            return self.builder.constant(dims)
        self._read_sources()
        if dims in self._ready:
            return self._ready[dims]
        if dims not in self._written:
            pieces = list(map(self._piece, dims))
            is_whole = len(pieces) == 1
            self._written[dims] = (
                pieces[0] if is_whole else self.builder.node("Concat", *pieces, axis=0)
            )
        return self._written[dims]

    def axis(self, tensor: ir.Value, axis: int) -> ir.Value:
        """Writes the nodes that read the size of one axis."""
        builder = self.builder
        if self._shape_ranges:
            return builder.node("Shape", tensor, start=axis or None, end=axis + 1)
        if tensor not in self._written:
            self._written[tensor] = builder.node("Shape", tensor)
        return builder.node(
            "Gather", self._written[tensor], builder.constant(axis, self._dim_shape)
        )

    def _read_sources(self) -> None:
        for source in self._unread:
            self.add(source)

    def _piece(self, dim: Dim) -> ir.Value:
        if isinstance(dim, int):
            return self.builder.constant([dim])
        recipes: dict[Dim, _Recipe | None] = {}
        if not self._is_found(dim, recipes):
            raise Declined(f"no value at hand gives {dim_text(self.solver, dim)}")
        value = self._write(dim, recipes)
        return value if self._dim_shape else self.builder.steps(value, [SCALAR_TO_VECTOR])

    def _write(self, dim: Dim, recipes: dict[Dim, _Recipe | None]) -> ir.Value:
        if isinstance(dim, int):
            return self.builder.constant(dim, self._dim_shape)
        if dim not in self._written:
            recipe = recipes[dim]
            assert recipe is not None
            operands = [self._write(operand, recipes) for operand in recipe.operands]
            self._written[dim] = recipe.write(self.builder, *operands)
        return self._written[dim]

    def _is_found(self, dim: Dim, recipes: dict[Dim, _Recipe | None]) -> bool:
        """Whether there is a way to write the dim. `recipes` gets it, and those of its operands."""
        if isinstance(dim, int) or dim in self._written:
            return True
        if dim not in recipes:
            recipes[dim] = None  # so that no dim is computed from itself
            for recipe in self._recipes(dim):
                if all(self._is_found(operand, recipes) for operand in recipe.operands):
                    recipes[dim] = recipe
                    break
        return recipes[dim] is not None

    def _recipes(self, dim: Poly) -> Iterator[_Recipe]:
        """The ways to write a dim, the cheaper ones first."""
        if dim in self._held:
            yield _Recipe(lambda _: self._read(*self._held[dim]))
        yield from self._by_factors(dim, self._held)
        if dim in self.last_resorts:
            yield _Recipe(self.last_resorts[dim])
        yield from self._by_factors(dim, self.last_resorts)
        if (unknown := self.solver.definition(dim)) is not None:
            if unknown.operation in FORMULAS:
                operands = self.solver.resolve_all(unknown.args)
                # Div rounds toward 0, which is the floor unless the dividend is negative.
                is_div = (
                    isinstance(unknown.operation, Floor) and self.solver.lower(operands[0]) >= 0
                )
                yield _Recipe(_DIV if is_div else FORMULAS[unknown.operation], operands)
        elif len(dim.terms) > 1:
            yield _Recipe(_ADD, tuple(from_terms({term: c}) for term, c in dim.terms.items()))
        else:
            ((term, c),) = dim.terms.items()
            yield _Recipe(_MUL, (*(from_terms({(u,): 1}) for u in term), *[c] * (c != 1)))
        for held in self._held:  # `H` from `H+2`, or from `4*H+2`
            if dim == held - held.constant != held:
                yield _Recipe(_ADD, (held, -held.constant))
            elif held.constant:
                yield from self._quotient(held - held.constant, dim)

    def _by_factors(self, dim: Poly, known: Iterable[Poly]) -> Iterator[_Recipe]:
        for held in known:
            if held != dim and (rest := divide_exactly(dim, held)) is not None:
                yield _Recipe(_MUL, (held, rest))
        for held in known:
            yield from self._quotient(held, dim)

    def _quotient(self, multiple: Dim, dim: Poly) -> Iterator[_Recipe]:
        factor = divide_exactly(multiple, dim)
        if factor is not None and factor != 1 and self.solver.nonzero(factor):
            yield _Recipe(_DIV, (multiple, factor))

    def _read(self, source: Source, position: int) -> ir.Value:
        value, builder = source.value, self.builder
        if source.element_type is None:
            return self.axis(value, position)
        if (source.dims[position],) in self._ready and self._dim_shape:
            return self._ready[source.dims[position],]
        value = builder.node("Gather", value, builder.constant(position, self._dim_shape))
        is_wide = source.element_type == ir.DataType.INT64
        return value if is_wide else builder.node("Cast", value, to=ir.DataType.INT64)


def _chain(op_type: str, builder: Builder, *operands: ir.Value) -> ir.Value:
    return functools.reduce(functools.partial(builder.node, op_type), operands)


_ADD, _MUL, _DIV = (functools.partial(_chain, op_type) for op_type in ("Add", "Mul", "Div"))
