"""Findings about the sizes that the inputs may take."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._check.cures import LOOK_UPSTREAM, REPAIR, Cures
from onnx_reshape_rules._check.findings import Finding, Severity, about_node
from onnx_reshape_rules._dims.naming import shape_text
from onnx_reshape_rules._dims.poly import divide_exactly, product, static
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._requirements.result import Requirement
from onnx_reshape_rules._requirements.solved import Solved

_UNBAKE = "export again with that size dynamic, or pin the input"
_KEEP_TO = "give the model only such sizes; the shapes command lists all requirements"
_NO_SPILL = "write 0 for the target's first entry and -1 for the length, or pin the input"


def size_findings(analysis: Analysis, known: Sequence[Finding], cures: Cures) -> Iterator[Finding]:
    """Those that add to the `known` findings."""
    if any(finding.severity == "error" for finding in known):
        return
    model, solved = analysis.model, cures.solved
    locations = dict(graphs.located_nodes(model))
    baked = [finding for finding in known if finding.code == "baked-size"]
    for requirement, stated in solved.found:
        kind: tuple[str, Severity, str, str]
        if not stated.any_of:
            kind = "always-fails", "error", f"the node fails: {requirement.reason}", LOOK_UPSTREAM
        elif solved.is_one_size(stated):
            if any(_is_about(finding, requirement) for finding in baked):
                continue
            message = f"the model runs only when {requirement.formula}: {requirement.reason}"
            is_cured = cures.repairs.freed.issuperset(requirement.dims)
            kind = "baked-size", "warning", message, REPAIR if is_cured else _UNBAKE
        else:
            message = f"the model needs {requirement.formula}: {requirement.reason}"
            kind = "size-requirement", "note", message, _KEEP_TO
        code, severity, message, advice = kind
        option = "repair" if advice is REPAIR else None
        where = locations[stated.node]
        yield about_node(analysis, stated.node, where, code, severity, message, advice, option)
    for node in model.graph:
        if node.op_type == "Reshape" and (spill := _spill(solved, node)):
            yield about_node(analysis, node, "", "spills-into-batch", "warning", spill, _NO_SPILL)


def _is_about(finding: Finding, requirement: Requirement) -> bool:
    words = re.findall(r"\w+", finding.message)
    return finding.node == requirement.node or not set(requirement.dims).isdisjoint(words)


def _spill(solved: Solved, node: ir.Node) -> str | None:
    """`[N,T,6]` to `[-1,1,5,6]`: the 5 stands for T, and what is longer becomes more samples."""
    analysis, solver = solved.analysis, solved.solver
    view = analysis.view(node)
    if not (view and view.entries and view.entries[0] == -1 and view.source and view.result):
        return None
    rest = static(view.result[1:])
    tail = itertools.takewhile(lambda dim: isinstance(dim, int), reversed(view.source))
    if not rest or 0 in rest or divide_exactly(product(tail), math.prod(rest)) is not None:
        return None
    lengths = {u for u in solver.inputs_under(view.result[:1]) if analysis.input_axes[u][1]}
    firsts = [(analysis.fact(value).dims or ())[:1] for value in analysis.model.graph.outputs]
    spilled = sorted(lengths.intersection(solver.inputs_under(itertools.chain(*firsts))))
    if not spilled:
        return None
    names, target = " or ".join(solved.names[u] for u in spilled), shape_text(solver, view.entries)
    return f"with a larger {names}, the target {target} makes more samples, with no error"
