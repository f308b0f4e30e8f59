"""Collecting the nodes of one new graph."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dim, Dims
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.dims import DimWriter
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._ops.call import Scope


class Writer(Builder):
    """A builder for a whole graph. `outer` is that of the graph around a body."""

    def __init__(self, scope: Scope, names: Names, outer: Writer | None = None) -> None:
        super().__init__(scope.opset)
        self.names = names
        self.batch: Dim = outer.batch if outer else scope.solver.opaque("samples", low=1)
        """The new number of samples."""
        around = outer.dims if outer else None
        self.dims: DimWriter = DimWriter(self, scope.solver, outer=around, shape_ranges=True)
        self.initializers: list[ir.Value] = []

    def vector(self, dims: Dims) -> ir.Value:
        return self.dims.vector(dims)


def clone_body(body: ir.Graph, new: Mapping[ir.Value, ir.Value]) -> ir.Graph:
    """A copy that reads the new values from the graph around it."""
    clone = body.clone(allow_outer_scope_values=True)
    for node in clone.all_nodes():
        for index, value in enumerate(node.inputs):
            if value is not None and value in new:
                node.replace_input_with(index, new[value])
    return clone
