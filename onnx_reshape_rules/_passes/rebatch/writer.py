"""Collecting the nodes of one new graph, and spelling sizes in it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dim, Dims, substitute
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.dims import DimWriter, Source
from onnx_reshape_rules._emit.reshapes import reshape
from onnx_reshape_rules._layouts.steps import Declined, Step
from onnx_reshape_rules._model.limits import MIN_OPSET
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._ops.call import NotKnown, Scope
from onnx_reshape_rules._passes.rebatch.places import BATCH


class Writer(Builder):
    """A builder that can also write dims that hold `BATCH`, or that only a run can tell."""

    def __init__(
        self, opset: int, solver: Solver, batch: Dim = BATCH, outer: Writer | None = None
    ) -> None:
        super().__init__(opset)
        self.batch = batch
        # What stands for the batch where the solver is asked.
        self._count = batch if isinstance(batch, int) else solver.opaque("samples", low=1)
        around = outer._dims if outer else None
        self._dims: DimWriter = DimWriter(self, solver, outer=around, shape_ranges=True)
        self.last_resorts = self._dims.last_resorts
        self.axis = self._dims.axis

    def step(self, op_type: str, value: ir.Value, entries: Sequence[int]) -> ir.Value:
        return self.steps(value, [Step(op_type, tuple(entries), None, None)])

    def actual(self, dims: Dims, batch: Dim | None = None) -> Dims:
        """The dims with a fixed batch filled in."""
        values = dict.fromkeys(BATCH.unknowns, self.batch if batch is None else batch)
        return tuple(dim if isinstance(dim, int) else substitute(dim, values) for dim in dims)

    def note_shape(self, value: ir.Value, dims: Dims) -> None:
        self._dims.add(Source(value, self.actual(dims, self._count)))

    def note_elements(self, vector: ir.Value, elements: Dims, dtype: ir.DataType | None) -> None:
        self._dims.add(Source(vector, elements, dtype))

    def vector(self, dims: Dims) -> ir.Value:
        try:
            return self._dims.vector(self.actual(dims, self._count))
        except Declined:
            raise NotKnown from None

    def reshape(self, value: ir.Value, source: Dims, result: Dims) -> ir.Value:
        source, result = self.actual(source, self._count), self.actual(result, self._count)
        try:
            return reshape(self._dims, value, source, result)
        except Declined:
            raise NotKnown from None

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
        super().__init__(scope.opset, scope.solver, batch, outer)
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
