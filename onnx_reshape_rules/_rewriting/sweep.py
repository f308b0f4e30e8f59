"""Running rules without onnxscript's matcher, which tries every rule on every node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import onnx_ir as ir
import onnxscript

from onnx_reshape_rules._axes.forms import Forms
from onnx_reshape_rules._axes.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._rewriting.builder import Patch
from onnx_reshape_rules._rewriting.rule import Rule
from onnx_reshape_rules._rewriting.session import Session
from onnx_reshape_rules._rewriting.site import Site
from onnx_reshape_rules._shapes.poly import TooLarge

Observer = Callable[[type[Rule], Site], None]
"""Told of each rewrite just before it is applied."""


class Sweeper:
    """Goes from outputs to inputs, so arithmetic that a rewrite orphans is deleted unvisited."""

    def __init__(
        self, rules: Sequence[type[Rule]], refused: Forms, observer: Observer | None = None
    ) -> None:
        self._rules: defaultdict[str, list[type[Rule]]] = defaultdict(list)
        for rule in rules:
            for op_type in rule.op_types:
                self._rules[op_type].append(rule)
        self._refused, self._observer = refused, observer

    def sweep(self, session: Session, graph: ir.Graph) -> bool:
        """Returns whether anything changed."""
        changed = False
        pending = list(graph)
        while pending:
            node = pending.pop()
            if graphs.is_unused(node):
                graphs.remove_node(graph, node)
                changed = True
            elif (
                node.op_type in self._rules
                and not node.domain
                and (added := self._rewrite(session, graph, node)) is not None
            ):
                pending += added
                changed = True
            else:
                for _, inner in graphs.subgraphs(node):
                    changed |= self.sweep(session, inner)
        return _remove_unused_initializers(graph) or changed

    def _rewrite(self, session: Session, graph: ir.Graph, node: ir.Node) -> list[ir.Node] | None:
        try:
            site = Site(session.analysis, node, self._refused)
        except Declined:
            return None
        for rule in self._rules[node.op_type]:
            try:
                rewrite = rule.propose(site)
            except (Declined, TooLarge):
                continue
            if self._observer:
                self._observer(rule, site)
            return _apply(session, graph, site, rewrite)
        return [] if node.op_type == "Identity" and _absorb_output(graph, node) else None


def _remove_unused_initializers(graph: ir.Graph) -> bool:
    unused = {
        value
        for value in graph.initializers.values()
        if not (value.uses() or value.is_graph_input() or value.is_graph_output())
    }
    if any(value.dtype != ir.DataType.INT64 for value in unused):
        unused.difference_update(graphs.quantization_parameters(graph))
    for value in unused:
        del graph.initializers[str(value.name)]
    return bool(unused)


def _apply(session: Session, graph: ir.Graph, site: Site, rewrite: Patch) -> list[ir.Node]:
    node, tape = site.node, onnxscript.TapeBuilder()
    builder = session.builder(site, tape)
    successors: dict[ir.Value, ir.Value] = {}
    for old, new in zip(rewrite.replaces, rewrite.build(builder)):
        if new.graph is None and new not in successors:
            successors[new] = old
        elif old.is_graph_output():
            successors[builder.node("Identity", new)] = old
        else:
            old.replace_all_uses_with(new)
    pairs = [(old, new) for new, old in successors.items()]
    session.hand_over(node, rewrite, pairs)
    added = list(tape.nodes)
    if added:
        ir.convenience.replace_nodes_and_values(
            graph, node, [], added, list(successors.values()), list(successors)
        )
    if graphs.is_unused(node):
        graphs.remove_node(graph, node)
    else:
        for old in successors.values():
            old.name = session.names.new(f"{old.name}_unused")
    return added


def _absorb_output(graph: ir.Graph, identity: ir.Node) -> bool:
    """Lets the producer of an Identity's input write the graph output itself."""
    value, output = identity.inputs[0], identity.outputs[0]
    producer = value.producer() if value else None
    if value is None or producer is None or producer.graph is not graph:
        return False
    if value.is_graph_output() or not output.is_graph_output() or value.const_value is not None:
        return False
    value.name, value.type, value.shape = output.name, output.type, output.shape
    value.doc_string = output.doc_string
    value.metadata_props.update(output.metadata_props)
    value.meta.update(output.meta)
    output.replace_all_uses_with(value, replace_graph_outputs=True)
    graphs.remove_node(graph, identity)
    return True
