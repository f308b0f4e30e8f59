"""Trying a patch on onnx's own inference, for a model whose declarations could trip it.

onnx computes with a declared size of -1 as with any number, and compares what it finds with the
declared outputs. So such a model may pass the full checker only while the inference is blind.
"""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.harm.inference import Inference
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._runtimes.onnxruntime_loading import REFUSALS

REASON = "a negative or false size is declared, and onnx's checker"


class Rehearsal:
    def __init__(self, analysis: Analysis) -> None:
        self._graph, self._inference = analysis.model.graph, None
        if _has_false_declaration(analysis):
            # Once one inner annotation is stale, they all go before the first rewrite.
            is_annotated = set(analysis.stale_values) <= set(self._graph.outputs)
            inference = Inference(analysis.model, uses_annotations=is_annotated)
            live = (node for node in self._graph if node not in analysis.dead)
            self._inference = inference if inference.passes(live) else None

    @property
    def is_needed(self) -> bool:
        """Whether the model passes the full checker now, and more knowledge could end that."""
        return self._inference is not None

    def require_passing(self, site: Site, patch: Patch) -> None:
        if self._inference is None:
            return
        if site.node.graph is not self._graph:
            raise Declined(f"{REASON} could trip over it after a rewrite in a body")
        try:
            with self._inference.trial():
                self._rehearse(self._inference, patch)
        except REFUSALS:
            raise Declined(f"{REASON} would trip over it") from None

    def _rehearse(self, inference: Inference, patch: Patch) -> None:
        for node in (*(patch.hoists or ()), *patch.drafts):
            inference.infer(node)
        changed = [old for old, new in patch.replacements.items() if inference.replace(old, new)]
        pending = self._readers(changed)
        while pending:
            node = next(iter(pending))
            del pending[node]
            if patch.replacements.keys().isdisjoint(node.outputs):
                pending |= self._readers(inference.infer(node))

    def _readers(self, values: Iterable[ir.Value]) -> dict[ir.Node, None]:
        users = [user for value in values for user in value.consumers()]
        if any(user.graph is not self._graph for user in users):
            users += [node for node in self._graph if graphs.subgraphs(node)]
        return {user: None for user in users if user.graph is self._graph}


def _has_false_declaration(analysis: Analysis) -> bool:
    graph = analysis.model.graph
    for value in (*graph.inputs, *graph.outputs):
        if any(isinstance(dim, int) and dim < 0 for dim in value.shape or ()):
            return True
    for value in graph.outputs:
        declared, dims = declared_dims(value), analysis.fact(value).dims
        if declared is not None and dims is not None:
            numbers = [pair for pair in zip(declared, dims) if set(map(type, pair)) == {int}]
            if len(declared) != len(dims) or any(said != size for said, size in numbers):
                return True
    return False
