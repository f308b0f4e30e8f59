"""Collecting the nodes of one new graph, and spelling sizes in it."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.poly import (
    Dim,
    Dims,
    Poly,
    divide_exactly,
    from_terms,
    static,
    substitute,
)
from onnx_reshape_rules._engine.patch import Builder
from onnx_reshape_rules._layouts.steps import Step
from onnx_reshape_rules._model.limits import MIN_OPSET
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._ops.call import NotKnown, Scope
from onnx_reshape_rules._passes.rebatch.places import BATCH

Spelling = Callable[["Writer"], ir.Value]
"""Writes the nodes that give one size, as a vector of one element."""


class Writer(Builder):
    """A builder that can also write sizes that only a run can tell."""

    def __init__(
        self,
        opset: int,
        is_nonzero: Callable[[Dim], bool],
        batch: Dim = BATCH,
        outer: Writer | None = None,
    ) -> None:
        super().__init__(opset)
        self.batch, self._is_nonzero = batch, is_nonzero
        self._holders: ChainMap[Dim, Spelling] = outer._holders.new_child() if outer else ChainMap()
        self.last_resorts: ChainMap[Dim, Spelling] = (
            outer.last_resorts.new_child() if outer else ChainMap()
        )
        self._sizes: dict[Dim | Dims, ir.Value] = {}

    def step(self, op_type: str, value: ir.Value, entries: Sequence[int]) -> ir.Value:
        return self.steps(value, [Step(op_type, tuple(entries), None, None)])

    def actual(self, dims: Dims, batch: Dim | None = None) -> Dims:
        """The dims with a fixed batch filled in."""
        values = dict.fromkeys(BATCH.unknowns, self.batch if batch is None else batch)
        return tuple(dim if isinstance(dim, int) else substitute(dim, values) for dim in dims)

    def note_shape(self, value: ir.Value, dims: Dims) -> None:
        for axis, dim in enumerate(self.actual(dims)):
            if isinstance(dim, Poly):
                self._holders.setdefault(dim, functools.partial(Writer.axis, value=value, at=axis))

    def note_elements(self, vector: ir.Value, elements: Dims, dtype: ir.DataType | None) -> None:
        def element(writer: Writer, at: int) -> ir.Value:
            picked = writer.node("Gather", vector, writer.constant([at]))
            is_wide = dtype == ir.DataType.INT64
            return picked if is_wide else writer.node("Cast", picked, to=ir.DataType.INT64)

        for at, dim in enumerate(elements):
            if isinstance(dim, Poly):
                self._holders.setdefault(dim, functools.partial(element, at=at))

    def axis(self, value: ir.Value, at: int) -> ir.Value:
        if self.opset >= 15:
            return self.node("Shape", value, start=at or None, end=at + 1)
        return self.node("Gather", self.node("Shape", value), self.constant([at]))

    def vector(self, dims: Dims) -> ir.Value:
        dims = self.actual(dims)
        if static(dims) is not None:
            return self.constant(dims)
        if dims not in self._sizes:
            pieces = list(map(self._size, dims))
            self._sizes[dims] = self.node("Concat", *pieces, axis=0) if pieces[1:] else pieces[0]
        return self._sizes[dims]

    def _size(self, dim: Dim) -> ir.Value:
        if isinstance(dim, int):
            return self.constant([dim])
        if dim not in self._sizes:
            self._sizes[dim] = self._spelled(dim)
        return self._sizes[dim]

    def _spelled(self, dim: Poly) -> ir.Value:
        for holders in (self._holders, self.last_resorts):
            if dim in holders:
                return holders[dim](self)
            for held in holders:
                if (rest := divide_exactly(dim, held)) is not None:
                    return self.node("Mul", self._size(held), self._size(rest))
            for held in holders:
                factor = divide_exactly(held, dim)
                if factor is not None and static(self.actual((factor,), 1)) is not None:
                    return self.node("Div", self._size(held), self._size(factor))
        if len(dim.terms) == 1:
            ((unknowns, factor),) = dim.terms.items()
            if factor == 1 and len(unknowns) == 1:
                raise NotKnown
            parts = [from_terms({(unknown,): 1}) for unknown in unknowns] + [factor] * (factor != 1)
        else:
            parts = [from_terms({unknowns: factor}) for unknowns, factor in dim.terms.items()]
        combine = functools.partial(self.node, "Add" if len(dim.terms) > 1 else "Mul")
        return functools.reduce(combine, map(self._size, parts))

    def reshape(self, value: ir.Value, source: Dims, result: Dims) -> ir.Value:
        """With a constant target, wherever one is right for empty tensors too."""
        source, result = self.actual(source), self.actual(result)
        if source == result:
            return value
        dynamic = [axis for axis, dim in enumerate(result) if isinstance(dim, Poly)]
        moved = [axis for axis in dynamic if result[axis : axis + 1] != source[axis : axis + 1]]
        at_one = self.actual(result, 1)
        doubtful = [axis for axis in dynamic if not self._is_nonzero(at_one[axis])]
        entries = [dim if isinstance(dim, int) else 0 for dim in result]
        if len(dynamic) == 1:
            entries[dynamic[0]] = -1
        elif moved and (units := _unit_step(source, result)):
            return self.step(units[0], value, units[1])
        elif len(moved) == 1 and set(doubtful) <= set(moved):
            entries[moved[0]] = -1
        elif moved and self.opset >= 14:
            return self.node(
                "Reshape", value, self.vector(result), allowzero=1 if doubtful else None
            )
        elif moved:
            # A computed 0 would copy a dim, so a size that may be 0 is left to the -1.
            inferred = doubtful[0] if len(doubtful) == 1 else None
            target = tuple(-1 if axis == inferred else dim for axis, dim in enumerate(result))
            return self.node("Reshape", value, self.vector(target))
        return self.node("Reshape", value, self.constant(entries))

    def repeat(self, value: ir.Value, rank: int, axis: int) -> ir.Value:
        """Stretches an axis of size 1 to the batch."""
        if self.batch == 1:
            return value
        counts = self.vector(tuple(BATCH if other == axis else 1 for other in range(rank)))
        return self.node("Expand" if self.opset >= 8 else "Tile", value, counts)


class GraphWriter(Writer):
    def __init__(
        self, scope: Scope, names: Names, batch: Dim, outer: GraphWriter | None = None
    ) -> None:
        super().__init__(scope.opset, scope.solver.nonzero, batch, outer)
        self.names = names
        self.root: GraphWriter = outer.root if outer else self
        self.initializers: list[ir.Value] = []

    def constant(
        self, elements: Any, shape: Sequence[int] = (-1,), dtype: ir.DataType = ir.DataType.INT64
    ) -> ir.Value:
        if self.opset >= MIN_OPSET or dtype.is_floating_point():
            return super().constant(elements, shape, dtype)
        name, array = self.names.new("constant"), np.array(elements, dtype.numpy()).reshape(shape)
        self.root.initializers.append(ir.val(name, const_value=ir.Tensor(array, name=name)))
        return self.root.initializers[-1]

    def nodes(self) -> list[ir.Node]:
        nodes = []
        for draft in self.drafts:
            node = ir.Node(
                draft.domain, draft.op_type, draft.inputs, draft.attributes, outputs=draft.outputs
            )
            stem = next((value.name for value in draft.inputs if value and value.name), "batch")
            for value in (value for value in node.outputs if value.name is None):
                value.name = self.names.new(f"{stem[:60]}_{node.op_type.lower()}")
            if draft.like is None or not draft.like.name:
                node.name = self.names.new_node(f"node_{node.outputs[0].name}")
            else:
                node.name = draft.like.name
            if draft.like is not None:
                node.doc_string = draft.like.doc_string
                node.metadata_props.update(draft.like.metadata_props)
            nodes.append(node)
        return nodes


def _unit_step(source: Dims, result: Dims) -> tuple[str, list[int]] | None:
    """The one Squeeze or Unsqueeze that does a Reshape's job, if there is one."""
    short, long = sorted((source, result), key=len)
    axes: list[int] = []
    for axis, dim in enumerate(long):
        if (dim,) != short[axis - len(axes) : axis - len(axes) + 1]:
            if dim != 1:
                return None
            axes.append(axis)
    if len(long) - len(axes) != len(short):
        return None
    return "Squeeze" if long is source else "Unsqueeze", axes
