"""The walk over a model that gives every value its fact."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import graphlib
import itertools
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.control_flow import CONTROL_FLOW
from onnx_reshape_rules._analysis.custom import ShapeFunctionError, custom_op
from onnx_reshape_rules._analysis.declared import DimNames, Supposed, declared_dims, declared_type
from onnx_reshape_rules._analysis.malformed import ShapeFunctionWarning, onnx_objection
from onnx_reshape_rules._analysis.merge import merged
from onnx_reshape_rules._dims.poly import Poly, TooLarge, static
from onnx_reshape_rules._dims.solver import FROM_SIZES, Impossible, Solver
from onnx_reshape_rules._dims.unknowns import FROM_CONSTANT
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import (
    INT64_MAX,
    MAX_CALL_DEPTH,
    MAX_TRACKED_ELEMENTS,
    MAX_VISITS_PER_NODE,
    MIN_OPSET,
)
from onnx_reshape_rules._model.opsets import is_understood
from onnx_reshape_rules._ops import OPS
from onnx_reshape_rules._ops.call import Call, NotKnown, Scope, ShapeFunction
from onnx_reshape_rules._ops.facts import UNKNOWN, Fact, TensorFacts
from onnx_reshape_rules._ops.types import TypeSource, derived_type, type_sources

LearnsFrom = Callable[[ir.Node], bool]
"""Whether to conclude anything from the fact that a node runs."""

_MAX_PASSES = 3
_FREE_VISITS = 10_000
_UNKNOWNS = itertools.repeat(UNKNOWN)
_CRASHES = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


class _Treatment(NamedTuple):
    """What holds for all nodes of one op, opset and number of outputs."""

    shape: ShapeFunction | None
    types: Sequence[TypeSource | None]
    sizes: Sequence[int] = ()
    """The inputs that hold sizes. Not a Reshape's, which still fails at other sizes once folded."""


def _unknown(call: Call) -> Fact:
    return UNKNOWN


def _reads_an_empty_constant(call: Call) -> bool:
    """Resize takes one for an input that is left out."""
    facts = call.facts[:1] if call.node.op_type == "Resize" else call.facts
    return any(fact and 0 in (fact.dims or ()) for fact in facts)


class Walker:
    """Visits each node in order. `adopts` says whether annotations fill the gaps.

    `probes` says whether to look for failures in the branches that never run.
    """

    def __init__(
        self,
        model: ir.Model,
        assumptions: Assumptions,
        dead: set[ir.Node],
        learns_from: LearnsFrom | None,
        tensors: TensorFacts,
        *,
        adopts: bool,
        probes: bool = False,
        spells_corners: bool = False,
        equates_names: bool = False,
        supposed: Supposed,
    ) -> None:
        self.facts: dict[ir.Value, Fact] = {}
        self.scopes: dict[ir.Graph, Scope] = {}
        self.failures: dict[ir.Node, str] = {}
        """The nodes that fail on every input, and why."""
        self.called: list[tuple[ir.Graph, Scope]] = []
        """The graphs inside functions, once for each call that was followed."""
        self.doomed: dict[ir.Node, tuple[ir.Node, str]] = {}
        """For each If, a node that would fail in the branch that it never takes, and why."""
        self.visited = defaultdict[str, dict[ir.Node, None]](dict)
        """By op type."""
        self._probes = probes
        self.names = DimNames(
            model.graph.inputs, assumptions, supposed, equates_names=equates_names
        )
        self._model, self._assumptions, self._dead, self._adopts = model, assumptions, dead, adopts
        self._learns_from, self._tensors = learns_from, tensors
        self._visits, self._ops = 0, dict[Hashable, _Treatment]()
        solver = Solver(spells_corners=spells_corners)
        given = assumptions.shape_functions or {}
        self._custom = {name: custom_op(function) for name, function in given.items()}
        opset = model.opset_imports.get("", 0)
        self.main = Scope(solver, opset, self.facts, tensors, ops=OPS | self._custom)
        inputs = [self._input_fact(value) for value in model.graph.inputs]
        self._run(model.graph, self.main, inputs)
        if model.functions:
            self._run_functions()

    @property
    def exhausted(self) -> bool:
        return self._visits > _FREE_VISITS and self._visits > self._visit_limit

    @functools.cached_property
    def _visit_limit(self) -> int:
        return MAX_VISITS_PER_NODE * sum(map(len, graphs.all_graphs(self._model)))

    def _input_fact(self, value: ir.Value) -> Fact:
        overridable = graphs.is_overridable(value, self._model)
        if value.is_initializer() and (not overridable or self._assumptions.freeze_initializers):
            return self._initializer_fact(value)
        fact = self.names.input_fact(self.main.solver, value)
        self._note_sizes(self.main.solver, fact)
        return fact

    def _run(self, graph: ir.Graph, scope: Scope, inputs: Sequence[Fact]) -> list[Fact]:
        facts, solver = scope.facts, scope.solver
        owns_solver = scope.parent is None or scope.parent.solver is not solver
        if not scope.call_path:
            self.scopes[graph] = scope
        else:
            self.called.append((graph, scope))
        for value in graph.initializers.values():
            facts[value] = self._initializer_fact(value)
        for index, value in enumerate(graph.inputs):
            given = inputs[index] if index < len(inputs) else UNKNOWN
            facts[value] = given.with_type(declared_type(value))
            if self._adopts and scope.depth and not scope.call_path:
                facts[value] = self.names.adopt(scope, value, facts[value])
        nodes = [node for node in graph if node not in self._dead]
        for _ in range(_MAX_PASSES):
            if owns_solver:
                solver.learned_late = False
            for node in nodes:
                self.visit(node, scope)
            if not (owns_solver and solver.learned_late) or self.exhausted:
                break
            nodes = [node for node in nodes if node.op_type != "Constant" or node.domain]
        return [facts.get(value, UNKNOWN) for value in graph.outputs]

    def visit(self, node: ir.Node, scope: Scope, *, learns: bool = True) -> None:
        self._visits += 1
        solver, outputs, learns_from = scope.solver, node.outputs, self._learns_from
        solver.learns = learns and (learns_from is None or learns_from(node))
        call, (domain, op_type, overload) = Call(node, scope), node.op_identifier()
        if (key := (domain, op_type, overload, scope.opset, len(outputs))) not in self._ops:
            self._ops[key] = self._look_up(call)
        shape, types, sizes = self._ops[key]
        for index in sizes:
            if call.has(index):
                solver.computed_sizes.update(call.fact(index).elements or ())
        self.visited[op_type][node] = None
        solver.source = node
        try:
            results = self._results(call, shape)
        except Impossible as cause:
            results = []
            if not scope.call_path:
                self.failures[node] = str(cause)
        for value, source, fact in zip(outputs, types, itertools.chain(results, _UNKNOWNS)):
            if fact.dtype is None:
                fact = fact.with_type(derived_type(source, call) or declared_type(value))
            if self._adopts and not scope.call_path:
                fact = self.names.adopt(scope, value, fact)
            scope.facts[value] = fact

    def _look_up(self, call: Call) -> _Treatment:
        node, outputs, version = call.node, len(call.node.outputs), self._version(call)
        name = graphs.qualified_op(node)
        if not is_understood(node.op_type, version, node.domain):
            return _Treatment(None, (None,) * outputs)
        op = OPS.get(name)
        types = type_sources(op.types if op else (), node.domain, node.op_type, version, outputs)
        is_replaced = node.op_identifier() in self._model.functions or name in self._custom
        if call.opset < MIN_OPSET - 2 and not node.domain:  # broadcasting had other rules
            return _Treatment(_unknown, types)
        if op is None or is_replaced:
            return _Treatment(None, types)
        sizes = [slot for slot in op.sizes if isinstance(slot, int) and name != "Reshape"]
        return _Treatment(op.shape, types, sizes)

    def _results(self, call: Call, shape: ShapeFunction | None) -> list[Fact]:
        try:
            if shape and self._assumptions.assume_nonempty and _reads_an_empty_constant(call):
                known = len(call.solver.unknowns)
                results = shape(call)
                call.solver.add_origin(FROM_CONSTANT, since=known)
            else:
                results = (shape or self._enter_node)(call)
            if isinstance(results, Fact):
                return [results] if self._note_sizes(call.solver, results) else []
            listed = results[: len(call.node.outputs)]
            return [fact if self._note_sizes(call.solver, fact) else UNKNOWN for fact in listed]
        except (NotKnown, TooLarge):
            return []
        except ShapeFunctionError:
            raise
        except _CRASHES as error:
            if objection := onnx_objection(call):
                raise Impossible(f"it is malformed: {objection}") from error
            warnings.warn(ShapeFunctionWarning.about(call.node, error), stacklevel=1)
            return []

    def _enter_node(self, call: Call) -> Fact | Sequence[Fact]:
        """For a call of a function, control flow, and any op that is not built in."""
        node, custom = call.node, self._custom.get(graphs.qualified_op(call.node))
        function, bodies = self._model.functions.get(node.op_identifier()), graphs.subgraphs(node)
        if not call.scope.call_path:
            self._forget([body for _, body in bodies])
        if function is not None and custom is None:
            return self._follow_call(call, function)
        flow = None if node.domain or call.opset < MIN_OPSET else CONTROL_FLOW.get(node.op_type)
        if flow and custom is None and is_understood(node.op_type, call.opset):
            return flow(self, call)
        for _, body in () if node.domain else bodies:  # those are opaque
            self.enter(call, body, call.solver.fork(), ())
        if custom is None:
            raise NotKnown
        return custom.shape(call)

    def _version(self, call: Call) -> int:
        domain = call.node.domain
        return self._model.opset_imports.get(domain, 1) if domain else call.opset

    def _forget(self, bodies: list[ir.Graph]) -> None:
        """Drops what an earlier visit found, as a loop's first guess may have been wrong."""
        for body in bodies:
            if body in self.scopes:
                for graph in graphs.nested_graphs(body):
                    if self.scopes.pop(graph, None) and self.failures:
                        for node in graph:
                            self.failures.pop(node, None)

    def _note_sizes(self, solver: Solver, fact: Fact) -> bool:
        """Records that a tensor's dims are sizes. False if they are past the limits."""
        dims = fact.dims
        if not dims:
            return True
        if len(dims) > MAX_TRACKED_ELEMENTS:
            return False
        if solver.sizes.issuperset(dims):
            return True
        nonempty = self._assumptions.assume_nonempty and 0 not in dims
        nonempty = nonempty and not solver.origin(dims) & FROM_CONSTANT
        for dim in dims:
            if isinstance(dim, Poly):
                least, promised = solver.lower(dim), self._assumptions.assume_nonempty
                is_open = promised and least < 1 and solver.origin([dim]) == FROM_SIZES
                if is_open and nonempty and solver.upper(dim) >= 1:
                    solver.assume_at_least(dim, 1)
                elif least < 0:
                    solver.require_at_least(dim, 0, "its input is too small for it")
                elif not is_open:
                    solver.sizes.add(dim)
            elif dim < 0:
                raise Impossible("a size is negative")
            elif dim > INT64_MAX:
                return False
            else:
                solver.sizes.add(dim)
        return True

    def enter(
        self, call: Call, graph: ir.Graph, solver: Solver, inputs: Sequence[Fact]
    ) -> list[Fact]:
        """Analyses a subgraph of the called node, and returns the facts of its outputs."""
        outer = call.scope
        if outer.depth >= MAX_CALL_DEPTH:
            raise NotKnown
        if not outer.call_path:
            self._forget([graph])
        scope = dataclasses.replace(outer, solver=solver, parent=outer, depth=outer.depth + 1)
        return self._run(graph, scope, inputs)

    def pass_by(self, call: Call, taken: ir.Graph) -> None:
        for _, branch in graphs.subgraphs(call.node) if self._probes else ():
            if branch is not taken and not call.scope.call_path and not self.exhausted:
                self.enter(call, branch, call.solver.fork(), ())
                for node in branch.all_nodes():
                    if node in self.failures:
                        self.doomed.setdefault(call.node, (node, self.failures[node]))
                self._forget([branch])

    def _follow_call(self, call: Call, function: ir.Function) -> list[Fact]:
        outer = call.scope
        if outer.depth >= MAX_CALL_DEPTH or self.exhausted or call.node in outer.call_path:
            raise NotKnown
        attributes: dict[str, ir.Attr | None] = {
            name: attr for name, attr in function.attributes.items() if attr.value is not None
        }
        for name in call.node.attributes:
            try:
                if (attr := call.attribute(name)) is not None:
                    attributes[name] = attr
            except NotKnown:
                attributes[name] = None
        path = (*outer.call_path, call.node)
        opset, depth = self._opset_of(function), outer.depth + 1
        scope = Scope(
            outer.solver, opset, {}, self._tensors, outer, depth, attributes, path, outer.ops
        )
        return self._run(function.graph, scope, [fact or UNKNOWN for fact in call.facts])

    def _opset_of(self, function: ir.Function) -> int:
        return function.opset_imports.get("", self.main.opset)

    def _run_functions(self) -> None:
        """Analyses each body once more, under what all its calls share, for rewrites inside it."""
        functions = self._model.functions
        calls: defaultdict[ir.OperatorIdentifier, list[ir.Node]] = defaultdict(list)
        order: graphlib.TopologicalSorter[ir.OperatorIdentifier] = graphlib.TopologicalSorter()
        for caller, root in zip([None, *functions], graphs.roots(self._model)):
            if caller is not None:
                order.add(caller)
            for node in root.all_nodes():
                if (callee := node.op_identifier()) in functions and node not in self._dead:
                    calls[callee].append(node)
                    order.add(callee, *([caller] if caller else []))
        with contextlib.suppress(graphlib.CycleError):  # ONNX forbids recursion
            for identifier in order.static_order():
                self._run_function(functions[identifier], calls[identifier])

    def _run_function(self, function: ir.Function, calls: list[ir.Node]) -> None:
        scopes = [self.scopes.get(node.graph) if node.graph else None for node in calls]
        callers = [Call(node, scope) for node, scope in zip(calls, scopes) if scope]
        solver = (callers[0].solver if len(calls) == len(callers) == 1 else self.main.solver).fork()
        inputs = []
        if callers and len(callers) == len(calls):
            for index in range(len(function.inputs)):
                sources = [(c.solver, c.fact(index) if c.has(index) else UNKNOWN) for c in callers]
                inputs.append(merged(solver, function, sources, FROM_SIZES))
        scope = dataclasses.replace(
            self.main, solver=solver, opset=self._opset_of(function), depth=1
        )
        self._run(function.graph, scope, inputs)

    def _initializer_fact(self, value: ir.Value) -> Fact:
        if value.const_value is None:
            return Fact(static(declared_dims(value)), dtype=declared_type(value))
        return self._tensors[value.const_value]
