"""onnxruntime's optimiser may lose a value when it inlines an If that stands in a body.

The model then does not load (seen in 1.23 and 1.32). `InlineDecidedIf` takes such an If away. For
as long as one is left, no other rewrite may help the optimiser to decide it.
"""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs


def taken_branches(analysis: Analysis) -> dict[ir.Node, ir.Graph]:
    """Each If that always takes one branch, with that branch."""
    taken = {}
    for call in analysis.calls_of(["If"]):
        entered = [branch for _, branch in graphs.subgraphs(call.node) if analysis.scope(branch)]
        if len(entered) == 1:
            taken[call.node] = entered[0]
    return taken


def require_undecided(analysis: Analysis, patch: Patch) -> None:
    if patch.hoists is None and not analysis.derived(_deciding).isdisjoint(patch.replacements):
        raise Declined("onnxruntime could then inline an If in a body, and lose a value there")


def _deciding(analysis: Analysis) -> set[ir.Value]:
    """All values in and before a node that holds such an If."""
    taken = taken_branches(analysis) if len(analysis.all_graphs) > 1 else {}
    found: set[ir.Value] = set()
    for root in graphs.roots(analysis.model) if taken else ():
        for node in root:
            _, *inner = graphs.with_inner_nodes(node)
            if any(map(taken.__contains__, inner)):
                found.update(graphs.read_by(node), *(n.outputs for n in inner))
    return graphs.upstream(found)
