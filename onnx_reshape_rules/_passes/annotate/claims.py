"""What each value's annotation should say."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.declared import Declared, declared_dims, is_wrong_size
from onnx_reshape_rules._analysis.spelling import Spelling
from onnx_reshape_rules._dims.poly import Dim
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import OPS

_ANNOTATED = (ir.TensorType, ir.SequenceType, type(None))
_FUNCTION_ANNOTATIONS = 10
"""The IR version from which a function has a `value_info`."""


class Claim(NamedTuple):
    type: ir.TypeProtocol | None
    least: Declared | None
    """The shape to declare if what is proven must be held back."""
    proven: Declared | None


def analyse(model: ir.Model, assumptions: Assumptions) -> Analysis:
    return Analysis(model, assumptions, visits_dead=True, spells_corners=True)


class Claims:
    def __init__(self, model: ir.Model, assumptions: Assumptions) -> None:
        self._model, self.analysis = model, analyse(model, assumptions)
        self._graphs = list(graphs.nested_graphs(self._model.graph))
        if self._model.ir_version >= _FUNCTION_ANNOTATIONS:
            self._graphs = graphs.all_graphs(self._model)
        self._graphs = [g for g in self._graphs if g not in self.analysis.opaque_graphs]
        nodes = [node for graph in self._graphs for node in graph]
        self._kept = set() if self.analysis.stale_values else set(self._irreplaceable(nodes))
        self._counters, self._scanned = set[ir.Value](), set[ir.Value]()
        for node in nodes:
            for _, body in graphs.subgraphs(node) if node.op_type == "Loop" else ():
                self._counters.update(body.inputs[:2])
                self._scanned.update(body.outputs[len(body.inputs) - 1 :])
        self.spelling = Spelling(self.analysis, self._kept)

    def _irreplaceable(self, nodes: list[ir.Node]) -> list[ir.Value]:
        """What unknown ops give. No tool could derive those annotations again."""
        return [
            value
            for node in nodes
            if node.domain and graphs.qualified_op(node) not in OPS
            for value in node.outputs
            if node.op_identifier() not in self._model.functions
            and self.analysis.fact(value).dims is None
        ]

    def all(self) -> dict[ir.Value, Claim]:
        """For each value but the weights and the model's inputs, in the order of the nodes."""
        main = self._model.graph
        return {
            value: self._of(graph, value)
            for graph in self._graphs
            for value in graphs.values_of(graph)
            if value.name
            and type(value.type) in _ANNOTATED
            and not value.is_initializer()
            and not (graph is main and value.is_graph_input())
        }

    def _of(self, graph: ir.Graph, value: ir.Value) -> Claim:
        scope, fact = self.analysis.scope(graph), self.analysis.fact(value)
        is_output = graph is self._model.graph and value.is_graph_output()
        if fact.items is not None or type(value.type) is ir.SequenceType:
            return self._of_sequence(graph, value, is_output)
        least = declared_dims(value) if is_output else self._least(value)
        type_ = ir.TensorType(fact.dtype) if scope and fact.dtype else None
        if scope is None or fact.dims is None:
            return Claim(type_, least, least)
        solver, dims = scope.solver, fact.dims
        if least is None:
            return Claim(type_, None, self.spelling.of_all(solver, graph, dims))
        if len(least) != len(dims):
            least = (None,) * len(dims)
        least = tuple(
            None if isinstance(said, int) and self._is_stale(solver, said, dim) else said
            for said, dim in zip(least, dims)
        )
        proven = (
            self.spelling.of(solver, graph, dim) if said in (None, "") else said
            for said, dim in zip(least, dims)
        )
        return Claim(type_, least, tuple(proven))

    def _is_stale(self, solver: Solver, said: int, dim: Dim) -> bool:
        """A formula is right in any case, and a number in its place may not be."""
        return self.spelling.formula(solver, dim) not in (None, said) or is_wrong_size(
            solver, said, dim
        )

    def _of_sequence(self, graph: ir.Graph, value: ir.Value, is_output: bool) -> Claim:
        """A sequence has one shape for all its items."""
        scope, items = self.analysis.scope(graph), self.analysis.fact(value).items or ()
        if is_output and value.shape is not None:
            given = tuple(dim if isinstance(dim, int) else dim.value for dim in value.shape)
            return Claim(None, given, given)
        if scope is None or not items or items[0].dtype is None:
            return Claim(None, None, None)
        type_ = ir.SequenceType(ir.TensorType(items[0].dtype))
        shapes = [item.dims for item in items if item.dims is not None]
        if len(shapes) < len(items) or len(set(map(len, shapes))) > 1:
            return Claim(type_, None, None)
        shared = (
            self.spelling.of(scope.solver, graph, sizes[0]) if len(set(sizes)) == 1 else None
            for sizes in zip(*shapes)
        )
        return Claim(type_, None, tuple(shared))

    def _least(self, value: ir.Value) -> Declared | None:
        if value.shape is None:
            return None
        if value in self._kept or value in self._counters:
            return declared_dims(value)
        if value in self._scanned:  # after no trips, runtimes shape a scan output as declared
            return tuple(d if isinstance(d, int) else None for d in declared_dims(value) or ())
        if value.is_graph_input() or value.is_graph_output():  # runtimes need a body's ranks
            return (None,) * len(value.shape)
        return None


def declare(value: ir.Value, type_: ir.TypeProtocol | None, dims: Declared | None) -> None:
    if type_ is not None and value.type != type_:  # an equal one may hold a denotation
        value.type = type_
    if dims is None or value.type is None:  # ONNX has no shape without a type
        value.shape = None
    elif (old := value.shape) is None or len(old) != len(dims):
        value.shape = ir.Shape(dims)
    elif declared_dims(value) != dims:
        value.shape = ir.Shape(dims, denotations=map(old.get_denotation, range(len(old))))
