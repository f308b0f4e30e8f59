"""Collecting the nodes of one new graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dim, Dims
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.dims import DimWriter
from onnx_reshape_rules._model.limits import MIN_OPSET
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._ops.call import Scope


class Writer(Builder):
    """A builder for a whole graph. `outer` is that of the graph around a body."""

    def __init__(self, scope: Scope, names: Names, outer: Writer | None = None) -> None:
        super().__init__(scope.opset)
        self.names = names
        self.root: Writer = outer.root if outer else self
        self.batch: Dim = outer.batch if outer else scope.solver.opaque("samples", low=1)
        """The new number of samples."""
        around = outer.dims if outer else None
        self.dims: DimWriter = DimWriter(self, scope.solver, outer=around, shape_ranges=True)
        self.initializers: list[ir.Value] = []

    def vector(self, dims: Dims) -> ir.Value:
        return self.dims.vector(dims)

    def constant(
        self, elements: Any, shape: Sequence[int] = (-1,), dtype: ir.DataType = ir.DataType.INT64
    ) -> ir.Value:
        """Before opset 9 a Constant holds only floats, so others become initializers."""
        if self.opset >= MIN_OPSET or dtype.is_floating_point():
            return super().constant(elements, shape, dtype)
        name, array = self.names.new("constant"), np.array(elements, dtype.numpy()).reshape(shape)
        self.root.initializers.append(ir.val(name, const_value=ir.Tensor(array, name=name)))
        return self.root.initializers[-1]


def nodes_of(builder: Builder, names: Names) -> list[ir.Node]:
    """The drafts as nodes, all with names. One that restates a node is described like it."""
    nodes = []
    for draft in builder.drafts:
        node = ir.Node(
            draft.domain, draft.op_type, draft.inputs, draft.attributes, outputs=draft.outputs
        )
        stem = next((value.name for value in draft.inputs if value and value.name), "batch")
        for value in (value for value in node.outputs if value.name is None):
            value.name = names.new(f"{stem[:60]}_{node.op_type.lower()}")
        if draft.like is not None:
            describe_like(draft.like, node)
            node.name = draft.like.name
        node.name = node.name or names.new_node(f"node_{node.outputs[0].name}")
        nodes.append(node)
    return nodes


def clone_body(body: ir.Graph, new: Mapping[ir.Value, ir.Value]) -> ir.Graph:
    """A copy that reads the new values from the graph around it."""
    clone = body.clone(allow_outer_scope_values=True)
    for node in clone.all_nodes():
        for index, value in enumerate(node.inputs):
            if value is not None and value in new:
                node.replace_input_with(index, new[value])
    return clone


def describe_like(old: ir.Value | ir.Node, new: ir.Value | ir.Node) -> None:
    new.doc_string = old.doc_string
    new.metadata_props.update(old.metadata_props)
    new.meta.update(old.meta)
