"""Letting a cache, or a list of detections, be empty."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._dims.naming import dim_text
from onnx_reshape_rules._dims.poly import (
    Dim,
    TooLarge,
    divide_exactly,
    product,
    static,
    without_common,
)
from onnx_reshape_rules._dims.unknowns import FROM_DATA, UNEXPLAINED
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.engine import Engine
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.backend import ANY_BACKEND
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import NotKnown
from onnx_reshape_rules._ops.facts import TensorFacts

_MAX_DOUBTFUL = 4


def plain_analysis(model: ir.Model, assumptions: Assumptions, tensors: TensorFacts) -> Analysis:
    """Shapes as the user thinks of them: nothing is empty, and nothing is deduced."""
    nonempty = dataclasses.replace(assumptions, assume_nonempty=True)
    return Analysis(
        model, nonempty, learns_from=lambda _: False, tensors=tensors, equates_names=True
    )


class KeepComputedZeros:
    """A computed 0 in a target can mean 0, where copying a dim could only fail."""

    name, op_types = "KeepComputedZeros", ("Reshape",)

    def __init__(self, model: ir.Model, assumptions: Assumptions) -> None:
        self.repairs: dict[ir.Node, str] = {}
        self.notices: list[str] = []
        # What a Reshape demands must not be taken for granted when judging that Reshape.
        self._analysis = Analysis(model, assumptions, learns_from=lambda n: n.op_type != "Reshape")
        self._caches = _joined_inputs(plain_analysis(model, assumptions, self._analysis.tensors))

    def run(self) -> KeepComputedZeros:
        engine = Engine(self._analysis, ANY_BACKEND)
        for node in list(graphs.all_nodes(self._analysis.model)):
            if graphs.qualified_op(node) == "Reshape":
                with contextlib.suppress(Declined, TooLarge):
                    site = engine.site(node)
                    engine.apply(self, site, self.propose(site))
        engine.flush()
        return self

    def propose(self, site: Site) -> Patch:
        view, solver = site.view, site.solver
        source, entries = view.source, view.entries or ()
        if source is None or view.allowzero is not False or solver.origin(entries) & UNEXPLAINED:
            raise Declined("its shapes are unknown, or it takes a 0 as it is")
        if any(entry == 0 or solver.lower(entry) < 0 for entry in entries):
            raise Declined("its target copies or infers a dim on purpose")
        doubtful = [
            axis
            for axis, entry in enumerate(entries)
            if not solver.zero_implies(entry, source[axis] if axis < len(source) else 1)
        ]
        emptying = [
            axis for axis in doubtful if solver.zero_implies(entries[axis], product(source))
        ]
        meant = [entries[axis] for axis in emptying if self._may_be_empty(site, entries[axis])]
        if not meant or len(doubtful) > _MAX_DOUBTFUL:
            raise Declined("no size in its target is meant to be 0")
        others = [axis for axis in doubtful if axis not in emptying and axis < len(source)]
        for count in range(1, len(others) + 1):
            for copied in itertools.combinations(others, count):
                result = [source[a] if a in copied else entry for a, entry in enumerate(entries)]
                before, after = map(static, without_common(source, result))
                if before is None or after is None or product(before) == product(after):
                    raise Declined("a 0 in its target may be meant to copy a dim")
        place, size = f"Reshape {graphs.label(site.node)!r}", dim_text(solver, meant[0])
        if site.opset < 14:
            self.notices.append(
                f"not repaired: {place} fails when {size} is 0; that takes opset 14"
            )
            raise Declined("allowzero exists from opset 14")
        self.repairs[site.node] = f"repaired {place}: it now runs when {size} is 0, by allowzero=1"
        return site.replace(lambda b: b.restated(site.node, site.node.inputs, allowzero=1)[0])

    def _may_be_empty(self, site: Site, entry: Dim) -> bool:
        """Any dim may be 0, but `allowzero` costs backends, so it is spent only on these."""
        if site.solver.origin([entry]) & FROM_DATA:
            return True
        lengths = [(self._analysis.fact(value).dims or ())[axis] for value, axis in self._caches]
        return any(
            divide_exactly(entry, site.solver.resolve(n)) is not None
            for n in lengths
            if not site.is_nonzero(n)
        )


def _joined_inputs(plain: Analysis) -> list[tuple[ir.Value, int]]:
    """The axes of inputs that a Concat puts in front of something else, as it does with a past."""
    fronts = set()
    for node in graphs.all_nodes(plain.model):
        if graphs.qualified_op(node) == "Concat" and node.inputs[1:] and (call := plain.call(node)):
            with contextlib.suppress(NotKnown, IndexError):
                fronts.add(call.dims()[call.attr("axis")])
    return [
        (value, axis)
        for value in plain.model.graph.inputs
        for axis, dim in enumerate(plain.fact(value).dims or ())
        if dim in fronts and not isinstance(dim, int)
    ]
