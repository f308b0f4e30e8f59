"""Reading a model's constants, and writing new ones."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.constants import stored_tensor
from onnx_reshape_rules._dims.poly import Poly, static
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs, private
from onnx_reshape_rules._ops.facts import INTEGER_RANGES


def known_array(analysis: Analysis, value: ir.Value) -> np.ndarray | None:
    """The contents of a stored tensor, or of shape arithmetic that is the same on every input."""
    if (tensor := stored_tensor(value, analysis.model)) is not None:
        return tensor.numpy()
    fact = analysis.current_fact(value)
    if fact.dtype not in INTEGER_RANGES or (shape := static(fact.dims)) is None:
        return None
    if fact.elements is None or Poly in map(type, fact.elements):
        return None
    return np.array(fact.elements, fact.dtype.numpy()).reshape(shape)


def array_of(site: Site, value: ir.Value | None) -> np.ndarray:
    """As `known_array`, but a rule declines where the contents are unknown."""
    array = None if value is None else known_array(site.analysis, value)
    if array is None:
        raise Declined("an operand is no constant, or is kept in an external file")
    return array


def has_one_reader(value: ir.Value) -> bool:
    """Whether a value leaves the model along with the one node that reads it."""
    return private.count_uses(value) == 1 and not (
        value.is_graph_output() or value.is_graph_input()
    )


def sole_producer(site: Site, *op_types: str) -> ir.Node:
    """The node that gives the site its first input, if it is one of these ops and only feeds it."""
    data = site.node.inputs[0]
    node = data.producer() if data else None
    if not data or node is None or node.domain or node.op_type not in op_types:
        raise Declined(f"the input comes from no {' or '.join(op_types)}")
    if node.graph is not site.node.graph or not has_one_reader(data):
        raise Declined(f"the {node.op_type} has other readers")
    if node in site.analysis.failures or any(map(graphs.has_reference, (node, site.node))):
        raise Declined("a node is invalid, or takes an attribute from its function")
    return node


def optional_input(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None
