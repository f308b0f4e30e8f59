"""The analysis of one model, as rules and findings ask for it."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.declared import Supposed, declared_dims, has_gaps
from onnx_reshape_rules._analysis.view import View, view_of
from onnx_reshape_rules._analysis.walker import LearnsFrom, Walker
from onnx_reshape_rules._dims.poly import Dims, Poly
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.private import has_uses
from onnx_reshape_rules._ops.call import Call, Scope
from onnx_reshape_rules._ops.facts import INTEGER_RANGES, UNKNOWN, Fact, TensorFacts

_T = TypeVar("_T")


class Analysis:
    """Facts about a model's values. They stay true across rewrites that keep the contract.

    `equates_names` takes inputs' dims of one name for equal, which no runtime checks. It is for
    advice and for choosing sizes to try, and never for a rewrite.

    `supposed` asks "what if these inputs had other dims?", as in `{x: ("N", 3, 224, 224)}`. The
    model is not touched.

    `tensors` are those of an earlier analysis of the model, so that constants are read once.
    """

    def __init__(
        self,
        model: ir.Model,
        assumptions: Assumptions,
        *,
        learns_from: LearnsFrom | None = None,
        tensors: TensorFacts | None = None,
        visits_dead: bool = False,
        spells_corners: bool = False,
        equates_names: bool = False,
        supposed: Supposed | None = None,
    ) -> None:
        self.model, self.assumptions = model, assumptions
        self.dead = graphs.dead_nodes(model)
        if visits_dead:  # they get facts, but prove nothing
            dead, self.dead, given = self.dead, set(), learns_from
            learns_from = lambda node: node not in dead and (not given or given(node))  # noqa: E731
        self._learns_from = learns_from
        self.tensors = tensors = TensorFacts() if tensors is None else tensors
        walk = functools.partial(Walker, model, assumptions, self.dead, learns_from, tensors)
        walk = functools.partial(walk, probes=visits_dead, spells_corners=spells_corners)
        walk = functools.partial(walk, equates_names=equates_names, supposed=supposed or {})
        self._walker = walk(adopts=False)
        self.failures = self._walker.failures
        self._holders: dict[ir.Graph, dict[Hashable, list[ir.Value]]] = {}
        self._positions: dict[ir.Value, int] = {}
        self._successors: dict[ir.Value, ir.Value] = {}
        self._derived: dict[object, Any] = {}
        self.uses_annotations = False
        if assumptions.trust_annotations and self._annotations_may_help():
            trusting = walk(adopts=True)
            is_refuted = _stale(trusting) or _outgrows_a_loop_input(trusting)
            if not is_refuted and trusting.failures.keys() <= self.failures.keys():
                self._walker, self.failures = trusting, trusting.failures
                self.uses_annotations = True

    def _annotations_may_help(self) -> bool:
        inputs = () if self.assumptions.freeze_initializers else self.model.graph.inputs
        return (
            any(map(self.has_gap, (value for _, value in _annotated(self._walker))))
            and not self.stale_values
            and not any(self._default_may_decide_shapes(value) for value in inputs)
        )

    def _default_may_decide_shapes(self, value: ir.Value) -> bool:
        """Shape inference takes a default for a constant, and annotates accordingly."""
        return graphs.is_overridable(value, self.model) and any(
            value.dtype in INTEGER_RANGES or user.op_type in ("Resize", "Upsample", "Range")
            for user in value.consumers()
        )

    def has_gap(self, value: ir.Value) -> bool:
        scope = self.scope(value.graph)
        return scope is not None and has_gaps(scope.solver, self.fact(value))

    @functools.cached_property
    def all_graphs(self) -> list[ir.Graph]:
        """Also those that never run."""
        return graphs.all_graphs(self.model)

    @functools.cached_property
    def opaque_graphs(self) -> set[ir.Graph]:
        return graphs.opaque_graphs(self.all_graphs)

    @functools.cached_property
    def stale_values(self) -> list[ir.Value]:
        """The values whose annotation contradicts the analysis."""
        return _stale(self._walker)

    @property
    def doomed(self) -> Mapping[ir.Node, tuple[ir.Node, str]]:
        """With `visits_dead`: for an If, what would fail in the branch that it never takes."""
        return self._walker.doomed

    def nodes_of(self, op_types: Collection[str]) -> list[ir.Node]:
        """The nodes of these ops that can run, with those that the engine has added."""
        nodes = (node for op in op_types for node in self._walker.visited.get(op, ()))
        return [n for n in nodes if n.graph in self._walker.scopes and n.op_type in op_types]

    def calls_of(self, op_types: Collection[str]) -> Iterator[Call]:
        """As `nodes_of`. A node in a function comes once for each call, too."""
        for node in self.nodes_of(op_types):
            yield Call(node, self._walker.scopes[node.graph])  # type: ignore[index]
        for graph, scope in self._walker.called:
            for node in graph:
                if node.op_type in op_types and node not in self.dead:
                    yield Call(node, scope)

    @property
    def certain_calls(self) -> Iterator[Call]:
        """The nodes that run on every input, also inside functions and decided branches."""
        walker, learns_from = self._walker, self._learns_from or (lambda _: True)
        for graph, scope in (*walker.scopes.items(), *walker.called):
            if scope.solver is walker.main.solver:
                nodes = (node for node in graph if node not in self.dead and learns_from(node))
                yield from (Call(node, scope) for node in nodes)

    def derived(self, make: Callable[[Analysis], _T]) -> _T:
        """What a higher layer concludes from this analysis, made once."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return self._derived[make]

    @functools.cached_property
    def has_failing_body(self) -> bool:
        """Such a model loads only for as long as a runtime's inference cannot see the fault."""
        return any(node.graph is not self.model.graph for node in self.failures)

    def scope(self, graph: ir.Graph | None) -> Scope | None:
        """None for a graph that never runs, or that lies past the limits."""
        return None if graph is None else self._walker.scopes.get(graph)

    def fact(self, value: ir.Value) -> Fact:
        """With every equality applied that holds in the value's own graph."""
        fact = self._walker.facts.get(value, UNKNOWN)
        scopes = self._walker.scopes
        scope = self._walker.main if len(scopes) == 1 else scopes.get(value.graph)  # type: ignore[arg-type]
        return fact if scope is None else fact.resolved(scope.solver)

    def knows_elements(self, node: ir.Node) -> bool:
        """Whether those of any output are known."""
        for value in node.outputs:
            if (self._walker.facts.get(value) or self.current_fact(value)).elements is not None:
                return True
        return False

    @property
    def input_axes(self) -> dict[int, tuple[ir.Value, int]]:
        """For each unknown that is a dim of a model input, the first such input and axis."""
        return self._walker.names.input_axes

    def current_fact(self, value: ir.Value) -> Fact:
        """As `fact`, and a value added since the walk is analysed now."""
        if value not in self._walker.facts:
            self._catch_up(value)
        return self.fact(value)

    def call(self, node: ir.Node) -> Call | None:
        """The node with the facts of its inputs. A node added since the walk is analysed now."""
        scope = self.scope(node.graph)
        if scope is None or node in self.dead:
            return None
        facts = scope.facts
        for value in (*node.inputs, *node.outputs):
            if value not in facts and value is not None:
                self._catch_up(value)
        return Call(node, scope)

    def view(self, node: ir.Node) -> View | None:
        call = self.call(node)
        return view_of(call, self.model) if call else None

    def _catch_up(self, value: ir.Value) -> None:
        facts, pending, seen = self._walker.facts, [value], {value}
        while pending:
            value = pending[-1]
            node = value.producer()
            scope = self.scope(node.graph) if node else None
            if value in facts:
                pending.pop()
            elif node is None or scope is None or node in self.dead:
                tensor = None if value.is_graph_input() else value.const_value
                facts[value] = UNKNOWN if tensor is None else Fact.of_tensor(tensor)
            elif unseen := [v for v in node.inputs if v and v not in facts and v not in seen]:
                seen.update(unseen)
                pending.extend(unseen)
            else:
                inherited = {v: facts[v] for v in node.outputs if v in facts}
                self._walker.visit(node, scope)
                facts.update(inherited)

    def foresee(self, nodes: Iterable[ir.Node], scope: Scope) -> list[str]:
        """Gives facts to nodes that may yet join the scope's graph, and says why any would fail."""
        failures = []
        for node in nodes:
            for value in node.inputs:
                if value is not None and value not in scope.facts:
                    self._catch_up(value)
            self._walker.visit(node, scope, learns=False)
            if node in self.failures:
                failures.append(self.failures.pop(node))
        return failures

    def stand_in(self, value: ir.Value) -> ir.Value:
        """A value outside the model, with the same facts."""
        other = ir.Value(name=value.name)
        self._walker.facts[other] = self.current_fact(value)
        return other

    def inherit(self, old: ir.Value, new: ir.Value) -> None:
        """Hands what is known of a value to the new value that replaces it."""
        if old in self._walker.facts:
            self._walker.facts[new] = self._walker.facts[old]
        if old in self._positions:
            self._positions[new], self._successors[old] = self._positions[old], new

    def earlier_equal(self, value: ir.Value, dims: Dims | None = None) -> ir.Value | None:
        """An earlier value of the same graph with the very same elements, in the given shape."""
        key = self._content(value, dims)
        if key is None or (graph := value.graph) is None:
            return None
        if graph not in self._holders:
            self._index(graph)
        holders = self._holders[graph].get(key)
        while holders:
            holder = holders[-1]
            while holder in self._successors:
                holder = self._successors[holder]
            if self._positions[holder] >= self._positions.get(value, -1):
                return None
            if (producer := holder.producer()) and producer.graph is graph and has_uses(holder):
                return holder
            holders.pop()
        return None

    def _index(self, graph: ir.Graph) -> None:
        """The holders of each content, the earliest last."""
        holders = self._holders[graph] = defaultdict(list)
        for position, node in zip(itertools.count(len(graph), -1), reversed(graph)):
            if node.op_type != "Constant" and node not in self.dead:
                for value in node.outputs[::-1]:
                    if (key := self._content(value)) is not None:
                        self._positions[value] = position
                        holders[key].append(value)

    def _content(self, value: ir.Value, dims: Dims | None = None) -> Hashable:
        if Poly not in map(type, self._walker.facts.get(value, UNKNOWN).elements or ()):
            return None
        fact = self.fact(value)
        if fact.dtype is None or (elements := fact.elements) is None or not self.scope(value.graph):
            return None
        if Poly in (kinds := set(map(type, elements))) and float not in kinds:
            return fact.dtype, fact.dims if dims is None else dims, elements
        return None


def _annotated(walker: Walker) -> Iterator[tuple[Scope, ir.Value]]:
    for graph, scope in walker.scopes.items():
        for value in graphs.values_of(graph):
            if value.shape is None or value.is_initializer() or value not in walker.facts:
                continue
            if scope.depth or not value.is_graph_input():
                yield scope, value


def _stale(walker: Walker) -> list[ir.Value]:
    contradicts = functools.cache(walker.names.contradicts)  # a model has few distinct shapes
    return [
        value
        for scope, value in _annotated(walker)
        if contradicts(scope.solver, declared_dims(value), walker.facts[value].dims)
    ]


def _outgrows_a_loop_input(walker: Walker) -> bool:
    """Exporters declare a carried value with the shape that it has on the first trip."""
    return any(
        walker.names.contradicts(
            scope.solver, declared_dims(carried), walker.facts.get(next_one, UNKNOWN).dims
        )
        for graph in walker.scopes
        for node in graph
        if node.op_type == "Loop"
        for _, body in graphs.subgraphs(node)
        if (scope := walker.scopes.get(body))
        for carried, next_one in zip(body.inputs[2:], body.outputs[1:])
    )
