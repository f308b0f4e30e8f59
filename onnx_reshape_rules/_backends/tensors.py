"""What a backend refuses about a node of any op: the ranks and sizes of its tensors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._dims.unknowns import FROM_DATA
from onnx_reshape_rules._layouts.backend import Backend
from onnx_reshape_rules._layouts.forms import Form


class Obstacle(NamedTuple):
    form: Form
    reason: str


def obstacles(analysis: Analysis, node: ir.Node, backend: Backend) -> Iterator[Obstacle]:
    """Each tensor is reported once, at the node where it enters the computation."""
    if node in analysis.dead or analysis.scope(node.graph) is None:
        return
    inputs = _first_read_inputs(analysis, node)
    if (limit := backend.highest_rank) is not None:
        for value in (*node.outputs, *inputs):
            if (rank := backend.rank_of(analysis.fact(value).dims or ())) > limit:
                reason = f"{value.name!r} has rank {rank}, and the limit is {limit}"
                yield Obstacle(Form.HIGH_RANK, reason)
                break
    if backend.needs_static_sizes:
        yield from _dynamic_sizes(analysis, node, inputs)
    if node.op_identifier() == ("", "Shape", "") and (data := node.inputs[0]) is not None:
        if Form.DYNAMIC_SHAPE in backend.refused and static(analysis.fact(data).dims) is None:
            yield Obstacle(Form.DYNAMIC_SHAPE, f"{data.name!r} has no static shape")
        if Form.SHAPE_RANGE in backend.refused and node.attributes:
            yield Obstacle(Form.SHAPE_RANGE, "no rule could make a Slice of it")


def _first_read_inputs(analysis: Analysis, node: ir.Node) -> list[ir.Value]:
    """The model's inputs and weights that count as entering at this node."""
    return [
        value
        for value in dict.fromkeys(node.inputs)
        if value is not None
        and (value.is_initializer() or (value.is_graph_input() and _is_outer(analysis, value)))
        and next(user for user, _ in value.uses() if user not in analysis.dead) is node
    ]


def _is_outer(analysis: Analysis, value: ir.Value) -> bool:
    return value.graph is analysis.model.graph


def _dynamic_sizes(analysis: Analysis, node: ir.Node, inputs: list[ir.Value]) -> Iterator[Obstacle]:
    for value in inputs:
        if static(analysis.fact(value).dims) is None:
            reason = f"the input {value.name!r} has no static shape"
            yield Obstacle(Form.DYNAMIC_SIZE, reason)
    if not any(value and _depends_on_data(analysis, value) for value in node.inputs):
        for value in node.outputs:
            if _depends_on_data(analysis, value):
                yield Obstacle(Form.DYNAMIC_SIZE, f"a size of {value.name!r} depends on the data")
                break


def _depends_on_data(analysis: Analysis, value: ir.Value) -> bool:
    scope, fact = analysis.scope(value.graph), analysis.fact(value)
    sizes = (*(fact.dims or ()), *(fact.elements or ()))
    return scope is not None and bool(scope.solver.origin(sizes) & FROM_DATA)
