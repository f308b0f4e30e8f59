"""Each rewrite as data that a user can read."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._analysis.view import VIEW_OPS
from onnx_reshape_rules._dims.naming import shape_text
from onnx_reshape_rules._engine.site import Proposer, Site
from onnx_reshape_rules._layouts.forms import Forms
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._runtimes.guards import Mend

_MAX_LISTED = 6


@dataclass(frozen=True)
class Change:
    rule: str
    summary: str
    """The first line of the rule's docstring."""
    node: ir.Node
    """The node at which the rule fired."""
    label: str
    location: str
    before: str
    after: str
    refused: Forms
    """What the backend refused about the node."""


class Journal:
    def __init__(self, model: ir.Model) -> None:
        self.changes: list[Change] = []
        self.locations = {node.graph: where for node, where in graphs.located_nodes(model)}

    def open(self, rule: Proposer | Mend, site: Site) -> Entry:
        return Entry(self, rule, site)


class Entry:
    """One rewrite under way. It is called with each node just before that is removed."""

    def __init__(self, journal: Journal, rule: Proposer | Mend, site: Site) -> None:
        self._journal, self._rule, self._site = journal, rule, site
        self._label = graphs.label(site.node)
        self._location = journal.locations.get(site.node.graph, "")
        self._refused = site.refused_forms if site.node.op_type in VIEW_OPS else frozenset()
        self._removed = {site.node: self._text(site.node)}

    def __call__(self, node: ir.Node) -> None:
        if node not in self._removed:
            self._removed[node] = self._text(node)

    def close(self, added: Sequence[ir.Node]) -> None:
        summary = (inspect.getdoc(self._rule) or self._rule.name).splitlines()[0].rstrip(".")
        before = _listed(list(self._removed.items())[::-1])
        after = _listed([(node, self._text(node)) for node in added])
        place = self._site.node, self._label, self._location
        change = Change(self._rule.name, summary, *place, before, after, self._refused)
        self._journal.changes.append(change)

    def _text(self, node: ir.Node) -> str:
        analysis, words = self._site.analysis, [node.op_type]
        if node.op_type in VIEW_OPS and len(node.inputs) > 1 and (entries := node.inputs[1]):
            if not is_constant(entries, analysis.model):
                words.append("computed")
            if (elements := analysis.fact(entries).elements) is not None:
                words.append(shape_text(self._site.solver, elements))
        for name, attr in node.attributes.items():
            if attr.type in (ir.AttributeType.INT, ir.AttributeType.INTS) and not attr.is_ref():
                is_list = attr.type is ir.AttributeType.INTS
                words.append(f"{name}={list(attr.value) if is_list else attr.value}")
        return " ".join(words)


def _listed(nodes: Sequence[tuple[ir.Node, str]]) -> str:
    texts = [text for node, text in nodes if node.op_type != "Constant"]
    if len(texts) > _MAX_LISTED:
        texts[: 1 - _MAX_LISTED] = [f"{len(texts) + 1 - _MAX_LISTED} nodes"]
    return ", ".join(texts) or ("a constant" if nodes else "nothing")
