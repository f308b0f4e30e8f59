"""Freeing the sizes that are baked into targets, from the inputs to the outputs."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._analysis.view import View
from onnx_reshape_rules._dims.naming import dim_text, shape_text
from onnx_reshape_rules._dims.poly import Dim, Dims, Poly, TooLarge, divide_exactly, product
from onnx_reshape_rules._dims.reshape import baked_size
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.dims import DimWriter, Source, sources_in
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._emit.reshapes import reshape
from onnx_reshape_rules._engine.engine import Engine
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.backend import ANY_BACKEND
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import replaced
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._passes.repair.baked_sizes import BakedSizes, inputs_behind


def plain_analysis(model: ir.Model, assumptions: Assumptions) -> Analysis:
    """Shapes as the user thinks of them: nothing is empty, and nothing is deduced."""
    nonempty = dataclasses.replace(assumptions, assume_nonempty=True)
    return Analysis(model, nonempty, learns_from=lambda node: False, equates_names=True)


@dataclass(frozen=True)
class Baked:
    """A Reshape that holds a size, and what became of it."""

    label: str
    target: str
    condition: str
    """As in "seq is 7"."""
    inputs: frozenset[int]
    """The unknowns of the inputs that are concerned. All analyses of a model number them alike."""
    result: str = ""
    """The new shape, if it was freed."""
    obstacle: str = ""
    merges: bool = False
    """Whether a freed size shares its axis with another factor."""


class FreeBakedSizes:
    """A target that holds one value of a dynamic size can hold that size itself."""

    name, op_types = "FreeBakedSizes", ("Reshape",)

    def __init__(self, model: ir.Model, assumptions: Assumptions, spared: Collection[int] = ()):
        self.found: dict[ir.Node, Baked] = {}
        self.analysis, self._spared = plain_analysis(model, assumptions), spared
        scope = self.analysis.scope(model.graph)
        assert scope is not None
        self.sizes = self._sizes = BakedSizes(scope.solver)
        deduced = Analysis(model, self.analysis.assumptions, equates_names=True)
        for value in model.graph.inputs:
            for dim, size in zip(
                self.analysis.fact(value).dims or (), deduced.fact(value).dims or ()
            ):
                if isinstance(size, int):
                    self.sizes.learn(dim, size)

    def run(self) -> FreeBakedSizes:
        model = self.analysis.model
        while True:
            engine = Engine(self.analysis, ANY_BACKEND)
            for root in graphs.roots(model):
                self._free(engine, root, self.sizes)
            if not engine.rewrites:
                return self
            # What a body gives, and what a function is given, shows only in a fresh analysis.
            self.analysis = plain_analysis(model, self.analysis.assumptions)
            scope = self.analysis.scope(model.graph)
            assert scope is not None
            dims = (dim for v in model.graph.inputs for dim in self.analysis.fact(v).dims or ())
            given = {index for dim in dims if isinstance(dim, Poly) for index in dim.unknowns}
            values = {size: n for size, n in self.sizes.values.items() if size.unknowns <= given}
            self.sizes = BakedSizes(scope.solver, values)

    def _free(self, engine: Engine, graph: ir.Graph, outer: BakedSizes) -> None:
        analysis, scope = self.analysis, self.analysis.scope(graph)
        if scope is None:
            return
        # What a body demands holds only where it runs.
        sizes = BakedSizes(scope.solver, dict(outer.values)) if scope.depth else outer
        nodes = [node for node in graph if node not in analysis.dead]
        for node in nodes:
            if node.op_type == "Reshape" and (view := analysis.view(node)):
                with contextlib.suppress(TooLarge):
                    _learn(sizes, view)
        for node in nodes:
            if engine.rewrites:
                analysis.foresee([node], scope)
            for _, body in graphs.subgraphs(node):
                self._free(engine, body, sizes)
            if graphs.qualified_op(node) == "Reshape":
                self._sizes = sizes
                with contextlib.suppress(Declined, TooLarge):
                    site = engine.site(node)
                    engine.apply(self, site, self.propose(site))
        engine.editor(graph).flush()

    def propose(self, site: Site) -> Patch:
        view, sizes, solver = site.view, self._sizes, site.solver
        if view.source is None or view.result is None or view.entries is None:
            raise Declined("its shapes are unknown")
        demanded = _learn(sizes, view)
        result, held, obstacle = _freed(sizes, view)
        if demanded:
            held = held or dict([demanded])
            obstacle = obstacle or ("" if _is_whole(view.source, result) else _NO_HOLDER)
        inputs = frozenset().union(*(inputs_behind(solver, size) for size in held))
        is_unchanged = result == view.result and not obstacle  # as when the tensor is empty
        if not held or is_unchanged or not inputs.isdisjoint(self._spared):
            raise Declined("it holds no size that is to be freed")
        condition = " and ".join(f"{dim_text(solver, size)} is {n}" for size, n in held.items())
        baked = Baked(graphs.label(site.node), shape_text(solver, view.entries), condition, inputs)
        try:
            patch = None if obstacle else _patch(site, result)
        except Declined:
            patch, obstacle = None, "its new target cannot be written"
        if patch is None:
            self.found[site.node] = dataclasses.replace(baked, obstacle=obstacle)
            raise Declined(obstacle)
        merges = not held.keys() <= set(result)
        text = shape_text(solver, result)
        self.found[site.node] = dataclasses.replace(baked, result=text, merges=merges)
        output = site.node.outputs[0]
        site.call.scope.facts[output] = Fact(result, dtype=site.analysis.fact(output).dtype)
        return patch


_NO_HOLDER = "no one entry of its target stands for that size"


def _learn(sizes: BakedSizes, view: View) -> tuple[Poly, int] | None:
    """Notes, and returns, the size that a Reshape demands."""
    if view.source is None or view.result is None or view.entries is None or -1 in view.entries:
        return None
    if demanded := baked_size(sizes.solver, view.source, view.result):
        sizes.learn(*demanded)
    return demanded


def _is_whole(source: Dims, result: Dims) -> bool:
    return product(source) == product(result)


def _as_exported(sizes: BakedSizes, view: View) -> Dims:
    """The result, with what its -1 comes to at the baked sizes."""
    source, entries, result = view.source or (), view.entries or (), view.result or ()
    if -1 not in entries:
        return result
    axis = entries.index(-1)
    count, others = (sizes.fixed(product(d), source) for d in (source, replaced(result, axis, 1)))
    return replaced(result, axis, divide_exactly(count, others) or result[axis])


def _freed(sizes: BakedSizes, view: View) -> tuple[Dims, dict[Poly, int], str]:
    """The shape that was meant, the sizes that the target holds, and any obstacle."""
    source, entries, result = view.source or (), view.entries or (), list(view.result or ())
    is_written = [isinstance(entry, int) and entry > 0 for entry in entries]
    declared = declared_dims(view.node.outputs[0]) or ()
    held, obstacle = {}, ""
    for size, value, axes in sizes.holders(source, _as_exported(sizes, view)):
        # An entry that already grows with the size is the one that was meant for it.
        if any(not is_written[a] and divide_exactly(result[a], size) is not None for a in axes):
            continue
        axes = [axis for axis in axes if is_written[axis]]
        name = dim_text(sizes.solver, size)
        axes = [axis for axis in axes if declared[axis : axis + 1] == (name,)] or axes
        rest = divide_exactly(result[axes[0]], value) if len(axes) == 1 else None
        if rest is not None:
            held[size], result[axes[0]] = value, rest * size
        elif axes[1:]:
            held[size] = value
            listed = " or ".join(map(str, axes))
            obstacle = f"{name} could as well be entry {listed} of its target"
    if held and -1 in entries:
        inferred = entries.index(-1)
        others = product(dim for axis, dim in enumerate(result) if axis != inferred)
        rest = divide_exactly(product(source), others)
        result[inferred], obstacle = rest or 0, obstacle or ("" if rest else _NO_HOLDER)
    return tuple(result), held, obstacle


def _patch(site: Site, result: Dims) -> Patch:
    view, solver, graph = site.view, site.solver, site.node.graph
    assert view.source is not None and graph is not None
    changed = {
        u for old, new in zip(view.result or (), result) if old != new for u in _unknowns(new)
    }

    def is_nonzero(dim: Dim) -> bool:
        """The analysis takes nothing to be empty, but the original may run where something is."""
        return dim != 0 and _unknowns(dim) <= changed

    inputs = site.analysis.model.graph.inputs if site.call.scope.depth == 0 else ()
    assert site.node.inputs[1] is not None
    sources = [
        Source(view.data, view.source),
        *sources_in(site.analysis, solver, (), inputs),
        Source(site.node.inputs[1], view.entries or (), ir.DataType.INT64),
    ]
    dims = DimWriter(Builder(site.opset), solver, sources, shape_ranges=True)
    reshaped = reshape(dims, view.data, view.source, result, is_nonzero)
    return Patch(dims.builder.drafts, {site.node.outputs[0]: reshaped})


def _unknowns(dim: Dim) -> frozenset[int]:
    return dim.unknowns if isinstance(dim, Poly) else frozenset()
