"""Which values differ from sample to sample, in their elements or even in their size."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.operations import Formula
from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._dims.unknowns import FROM_DATA, UNEXPLAINED
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import roles_of
from onnx_reshape_rules._ops.bodies import controls, flows
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._ops.effects import Effect

_UNTOLD = FROM_DATA | UNEXPLAINED


class Dependence:
    """`batched` holds the values that samples reach. All others are called shared.

    `ragged` holds those among them whose shape may differ too, as after NonZero or an unknown op.
    They cannot be stacked.
    """

    def __init__(self, analysis: Analysis, inputs: Iterable[ir.Value]) -> None:
        self._analysis = analysis
        self.batched, self.ragged = set(inputs), set[ir.Value]()
        self._common: set[int] = set()
        """The unknowns without a formula that are the same for all samples."""
        self._spread(analysis.model.graph)

    def _spread(self, graph: ir.Graph) -> None:
        for node in graph:
            op = graphs.qualified_op(node)
            sources = self.ragged if op in graphs.READS_SHAPES_ONLY else self.batched
            if op in ("If", "Loop", "Scan"):
                self._spread_through(node)
            elif not sources.isdisjoint(_read_for_values(node)):
                self.batched.update(node.outputs)
            if call := self._analysis.call(node):
                for value in node.outputs:
                    if not graphs.is_idle(value):
                        self._judge_shape(call, value)

    def _spread_through(self, node: ir.Node) -> None:
        known, common = -1, self._common
        while known < len(self.batched):
            known, self._common = len(self.batched), set(common)
            for _, body in graphs.subgraphs(node):
                self._spread(body)
                self.batched.update(to for at, to in flows(node, body) if at in self.batched)
        reads_ragged = not self.ragged.isdisjoint(outer_values(node))
        if reads_ragged or not self.batched.isdisjoint(controls(node)):
            self.batched.update(node.outputs)

    def _judge_shape(self, call: Call, value: ir.Value) -> None:
        dims = self._analysis.fact(value).dims
        own = self.own_unknowns(call.solver, dims or ())
        if value in self.batched and (dims is None or (own and not self._keeps_sizes_alike(call))):
            self.ragged.add(value)
        else:
            self._common |= own

    def own_unknowns(self, solver: Solver, dims: Dims) -> set[int]:
        """The unknowns behind some dims that may differ from sample to sample."""
        if not solver.origin(dims) & _UNTOLD:
            return set()
        under = ((index, solver.unknowns[index]) for index in solver.unknowns_under(dims))
        found = {i for i, u in under if u.origin & _UNTOLD and not isinstance(u.operation, Formula)}
        return found - self._common

    def _keeps_sizes_alike(self, call: Call) -> bool:
        """Whether the shapes of a node's outputs follow from shapes, and from shared values."""
        node, bodies = call.node, [body for _, body in graphs.subgraphs(call.node)]
        results = [value for body in bodies for value in body.outputs]
        if not self.ragged.isdisjoint([*outer_values(node), *results]):
            return False
        if node.op_type in graphs.CONTROL_FLOW:
            return self.batched.isdisjoint(controls(node))
        roles = roles_of(call)
        data = roles.data if roles else (0,) if call.effect is Effect.KEEPS else ()
        return all(index in data for index, v in enumerate(node.inputs) if v in self.batched)


def _read_for_values(node: ir.Node) -> Iterable[ir.Value | None]:
    return graphs.read_by(node) if graphs.subgraphs(node) else graphs.operands(node)


def outer_values(node: ir.Node) -> list[ir.Value]:
    """The node's inputs, and the values around it that its bodies read."""
    inside = {g for _, body in graphs.subgraphs(node) for g in graphs.nested_graphs(body)}
    return [value for value in graphs.read_by(node) if value.graph not in inside]
