"""Reshapes that are invalid, or that work at some sizes only."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._check.findings import Finding, Severity, about_node
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._shapes.analysis import Analysis
from onnx_reshape_rules._shapes.assumptions import Assumptions
from onnx_reshape_rules._shapes.facts import Fact
from onnx_reshape_rules._shapes.naming import dim_text, shape_text
from onnx_reshape_rules._shapes.poly import (
    Dim,
    TooLarge,
    divide_exactly,
)
from onnx_reshape_rules._shapes.reshape import baked_size
from onnx_reshape_rules._shapes.solver import FROM_DATA, UNEXPLAINED, Solver
from onnx_reshape_rules._shapes.view import VIEW_OPS, View, view_of

_Hazard = tuple[str, Severity, str, str]
"""A code, a severity, a message and advice."""

_MEND_TARGET = "correct the target, or export the model again"
_UNBAKE = "write -1 or 0 for that size, or export again with the dim dynamic; or pin the input"


class Hazards:
    def __init__(self, model: ir.Model, assumptions: Assumptions) -> None:
        # What a Reshape demands must not be taken for granted when judging that Reshape.
        self._cautious = Analysis(model, assumptions, learns_from=lambda n: n.op_type != "Reshape")
        nonempty = dataclasses.replace(assumptions, assume_nonempty=True)
        self.plain = Analysis(model, nonempty, learns_from=lambda node: False)
        """Shapes as the user thinks of them: nothing is empty, and nothing is deduced."""

    def find(self) -> Iterator[Finding]:
        for node, where in graphs.located_nodes(self.plain.model):
            with contextlib.suppress(TooLarge):
                if hazard := self._invalid(node) or self._baked(node) or self._empty(node):
                    yield about_node(self.plain, node, where, *hazard)

    def _views(self, node: ir.Node) -> Iterator[tuple[Solver, View]]:
        for analysis in (self.plain, self._cautious):
            call = analysis.call(node) if node.op_type == "Reshape" else None
            if call and (view := view_of(call, analysis.model)):
                yield call.solver, view

    def _invalid(self, node: ir.Node) -> _Hazard | None:
        cause = self._cautious.failures.get(node)
        if node.op_type not in VIEW_OPS:
            advice = "look for a wrong size in the inputs, or in a Reshape before this node"
            return ("always-fails", "error", f"the node fails: {cause}", advice) if cause else None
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
        return ("invalid-reshape", "error", cause, _MEND_TARGET) if cause else None

    def _baked(self, node: ir.Node) -> _Hazard | None:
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
            return "invalid-reshape", "error", message, _MEND_TARGET
        name = dim_text(solver, divide_exactly(dim, factor) or dim)
        message = f"the target {target} works only when {name} is {size // factor}"
        return "baked-size", self._severity(node), message, _UNBAKE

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
        if solver.origin([dim]) & FROM_DATA:
            advice = "data can make this tensor empty: write the sizes out (clean does if it can)"
            return "empty-tensor", self._severity(node), message, advice
        advice = "harmless if no tensor is ever empty; --assume-nonempty says so"
        return "empty-tensor", "note", message, advice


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
