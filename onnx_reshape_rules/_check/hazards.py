"""Reshapes that are invalid, or that work at some sizes only."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.batch import dynamic_batches, merged_batch
from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._analysis.view import VIEW_OPS, View, view_of
from onnx_reshape_rules._check.cures import LOOK_UPSTREAM, REPAIR, Cures
from onnx_reshape_rules._check.findings import Finding, Severity, about_node
from onnx_reshape_rules._dims.naming import dim_text, shape_text
from onnx_reshape_rules._dims.poly import Dim, Poly, TooLarge, divide_exactly
from onnx_reshape_rules._dims.reshape import baked_size
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._dims.unknowns import FROM_DATA, UNEXPLAINED
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.graphs import READS_SHAPES_ONLY
from onnx_reshape_rules._ops.facts import Fact, TensorFacts
from onnx_reshape_rules._passes.repair.empty_caches import plain_analysis

_Hazard = tuple[str, Severity, str, str, str | None]
"""A code, a severity, a message, advice, and the option that would clear it."""

_MEND_TARGET = "correct the target, or export the model again"
_UNBAKE = "write -1 or 0 for that size, or export again with the dim dynamic; or pin the input"
_KEEP_APART = "if that dim counts samples, write 0 for the target's first entry"


class Hazards:
    def __init__(self, model: ir.Model, assumptions: Assumptions, tensors: TensorFacts) -> None:
        # What a Reshape demands must not be taken for granted when judging that Reshape.
        self._cautious = Analysis(
            model,
            assumptions,
            learns_from=lambda n: n.op_type != "Reshape",
            tensors=tensors,
            equates_names=True,
        )
        self.plain = plain_analysis(model, assumptions, tensors)
        self.cures = Cures(self.plain, assumptions)

    def find(self) -> Iterator[Finding]:
        for node, where in graphs.located_nodes(self.plain.model):
            with contextlib.suppress(TooLarge):
                kinds = self._invalid, self._baked, self._merging, self._empty
                if hazard := next(filter(None, (kind(node) for kind in kinds)), None):
                    yield about_node(self.plain, node, where, *hazard)

    def errors(self) -> Iterator[Finding]:
        """The errors among those, without the time that it takes to try cures for the rest."""
        for node, where in graphs.located_nodes(self.plain.model):
            with contextlib.suppress(TooLarge):
                hazard = self._invalid(node)
                if not hazard and _is_error(self._demanding(node, tries_cures=False)):
                    hazard = self._baked(node)
                if hazard and _is_error(hazard):
                    yield about_node(self.plain, node, where, *hazard)

    def _views(self, node: ir.Node) -> Iterator[tuple[Solver, View]]:
        for analysis in (self.plain, self._cautious):
            call = analysis.call(node) if node.op_type == "Reshape" else None
            if call and (view := view_of(call, analysis.model)):
                yield call.solver, view

    def _invalid(self, node: ir.Node) -> _Hazard | None:
        cause = self._cautious.failures.get(node)
        if node.op_type not in VIEW_OPS:
            message = f"the node fails: {cause}"
            return ("always-fails", "error", message, LOOK_UPSTREAM, None) if cause else None
        for solver, view in self._views(node):
            scope, entries = self._cautious.scope(node.graph), view.constant_entries or ()
            if "allowzero" in node.attributes and scope and scope.opset < 14:
                cause = f"allowzero exists from opset 14, and this is opset {scope.opset}"
            elif (target := node.inputs[1]) and _is_no_int64_vector(self.plain.fact(target)):
                cause = "a target must be a vector of int64"
            elif view.allowzero and 0 in entries and -1 in entries:
                cause = "under allowzero=1 a target may not hold both 0 and -1"
            if cause := cause or self.plain.failures.get(node):
                cause += f" (target {shape_text(solver, view.entries)})"
                break
        return ("invalid-reshape", "error", cause, _MEND_TARGET, None) if cause else None

    def _baked(self, node: ir.Node) -> _Hazard | None:
        solver, view = next(self._views(node), (None, None))
        if not (solver and view and (condition := self.cures.repairs.conditions.get(node))):
            return self._demanding(node)
        message = f"the target {shape_text(solver, view.entries)} works only when {condition}"
        return "baked-size", self._severity(node), message, REPAIR, "repair"

    def _demanding(self, node: ir.Node, *, tries_cures: bool = True) -> _Hazard | None:
        """What the Reshape demands of the model as it stands."""
        views = list(self._views(node))
        if len(views) < 2:
            return None
        (solver, view), (_, deduced) = views
        if view.source is None or view.result is None or view.entries is None:
            return None
        dim: Dim
        size: Dim
        if -1 not in view.entries:
            dim, size = baked_size(solver, view.source, view.result) or (0, 0)
        elif view.source and deduced.source and deduced.source[0] == view.entries[0] != -1:
            dim, size = view.source[0], view.entries[0]  # a later node takes only this batch
        else:
            return None
        if isinstance(dim, int) or not isinstance(size, int) or solver.origin([dim]) & UNEXPLAINED:
            return None
        target = shape_text(solver, view.entries)
        factor = math.gcd(*dim.terms.values())
        if size % factor:
            message = f"the element counts differ at every size (target {target})"
            return "invalid-reshape", "error", message, _MEND_TARGET, None
        name = dim_text(solver, divide_exactly(dim, factor) or dim)
        message = f"the target {target} works only when {name} is {size // factor}"
        inputs = frozenset(solver.inputs_under([dim]))
        if tries_cures and self.cures.are_freed(inputs):
            # A computed target only reads the size from one that is baked.
            is_own = is_constant(node.inputs[1], self.plain.model)
            return (
                ("baked-size", self._severity(node), message, REPAIR, "repair") if is_own else None
            )
        cure = tries_cures and self.cures.rebatching(inputs)
        return "baked-size", self._severity(node), message, cure or _UNBAKE, None

    def _merging(self, node: ir.Node) -> _Hazard | None:
        solver, view = next(self._views(node), (None, None))
        if not (solver and view and (merged := merged_batch(view))):
            return None
        batch, first = merged
        if not self._is_lost(node, batch):
            return None
        name, target = dim_text(solver, batch), shape_text(solver, view.entries)
        message = f"unless {name} is {first}, the target {target} merges samples, with no error"
        advice = self.cures.rebatching(batch.unknowns, first) or _KEEP_APART
        return "merged-samples", self._severity(node), message, advice, None

    def _is_lost(self, node: ir.Node, batch: Poly) -> bool:
        """Whether this is an input's first dim, and no later node takes it apart again."""
        if batch.sole_unknown not in dynamic_batches(self.plain):
            return False
        pending, seen = list(node.outputs), set(node.outputs)
        while pending:
            value = pending.pop()
            if batch not in (self.plain.fact(value).dims or (batch,)):
                if value.is_graph_output():
                    return True
                users = (n for n in value.consumers() if n.op_type not in READS_SHAPES_ONLY)
                pending += (later := {v for user in users for v in user.outputs} - seen)
                seen |= later
        return False

    def _severity(self, node: ir.Node) -> Severity:
        """In a branch, the condition may be what keeps the bad sizes away."""
        scope = self.plain.scope(node.graph)
        return "note" if scope and scope.parent else "warning"

    def _empty(self, node: ir.Node) -> _Hazard | None:
        views = list(self._views(node))
        if len(views) < 2:
            return None
        solver, view = views[1]
        risks = list(_risks(solver, view))
        if not risks:
            return None
        dim, effect = max(risks, key=lambda risk: solver.origin([risk[0]]) & FROM_DATA)
        message = (
            f"when {dim_text(solver, dim)} is 0, "
            f"the target {shape_text(solver, view.entries)} {effect}"
        )
        severity: Severity = "note"
        advice = "harmless if no tensor is ever empty; --assume-nonempty says so"
        if solver.origin([dim]) & FROM_DATA:
            severity = self._severity(node)
            advice = "data can make this tensor empty: write the sizes out (clean does if it can)"
        if -1 not in (view.entries or ()) and node in self.cures.emptied:
            advice = "if it must run on an empty tensor, run clean with --repair"
            return "empty-tensor", severity, message, advice, "repair"
        return "empty-tensor", severity, message, advice, None


def _is_error(hazard: _Hazard | None) -> bool:
    return hazard is not None and hazard[1] == "error"


def _is_no_int64_vector(fact: Fact) -> bool:
    return fact.dtype not in (None, ir.DataType.INT64) or (
        fact.dims is not None and len(fact.dims) != 1
    )


def _risks(solver: Solver, view: View) -> Iterator[tuple[Dim, str]]:
    """Each dim at whose 0 the Reshape goes wrong, and how."""
    entries, source = view.entries or (), view.source or ()
    for axis, entry in enumerate(entries):
        if solver.nonzero(entry) or solver.origin([entry]) & UNEXPLAINED:
            continue
        copied = source[axis] if axis < len(source) else None
        if view.allowzero:
            if -1 in entries:
                yield entry, "holds both 0 and -1, which only some backends take"
        elif entry != 0 and (copied is None or not solver.zero_implies(entry, copied)):
            if view.source is not None:
                yield entry, "copies an input dim in its place, and so fails or changes meaning"
        elif -1 in entries and copied is not None and not solver.nonzero(copied):
            yield copied, "leaves its -1 undetermined, and the Reshape fails"
