"""Keeping a runtime's shape inference from the nodes that it would get wrong."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.view import is_constant
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._runtimes.onnx_wrong_shapes import wrongly_inferred


class BlindSpots:
    """A wrong shape flows on until a node forgets it. Telling the inference more about any value
    that leads there could start that flow, or let it meet a right shape."""

    def __init__(self, analysis: Analysis) -> None:
        self.culprit = next(iter(analysis.derived(wrongly_inferred)), None)
        self.held_back: set[ir.Value] = set()
        """The values of which the inference must learn nothing new."""
        self._misled: set[ir.Value] = set()
        if self.culprit is None:
            return
        main = analysis.model.graph
        for graph in graphs.all_graphs(analysis.model):
            if graph is not main or any(
                n.graph is not main for n in analysis.derived(wrongly_inferred)
            ):
                self.held_back.update(graphs.values_of(graph))
        for node in main:
            if node in analysis.derived(wrongly_inferred) or not self._misled.isdisjoint(
                graphs.read_by(node)
            ):
                self.held_back.update(node.outputs)
                if not _forgets(analysis, node):
                    self._misled.update(node.outputs)
        for node in reversed(main):
            if not self.held_back.isdisjoint(node.outputs):
                self.held_back.update(graphs.read_by(node))

    @property
    def reason(self) -> str:
        assert self.culprit is not None
        culprit = f"{self.culprit.op_type} {graphs.label(self.culprit)!r}"
        return f"onnx infers a wrong shape for {culprit}, and a rewrite could expose that at load"

    def require_kept(self, patch: Patch) -> None:
        if self.culprit is None:
            return
        restated = (value for draft in patch.drafts if draft.like for value in draft.like.outputs)
        if not (
            self.held_back.isdisjoint((*patch.replacements, *restated))
            and self._misled.isdisjoint(patch.existing_values())
        ):
            raise Declined(self.reason)


def _forgets(analysis: Analysis, node: ir.Node) -> bool:
    """Whether the sizes that are inferred for the output do not depend on the wrong ones."""
    if node.op_type == "Reshape" and is_constant(target := node.inputs[-1], analysis.model):
        assert target is not None
        return min(static(analysis.fact(target).elements) or [0]) > 0
    return False
