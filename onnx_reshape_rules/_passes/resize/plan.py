"""From the sizes that are to change to the edits that it takes. `resize` and `repair` share it."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._dims.naming import dim_text, shape_text
from onnx_reshape_rules._dims.poly import TooLarge
from onnx_reshape_rules._emit.nodes import store_constants_of_old_opsets
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._ops.call import NotKnown
from onnx_reshape_rules._passes.resize.axes import Axis, exported, fixed, sizes_of
from onnx_reshape_rules._passes.resize.doubts import CannotResize, Doubts, Spot
from onnx_reshape_rules._passes.resize.equations import BlankKind
from onnx_reshape_rules._passes.resize.holders import results_of
from onnx_reshape_rules._passes.resize.limits import Limits
from onnx_reshape_rules._passes.resize.numbers import Numbers
from onnx_reshape_rules._passes.resize.origins import Origins
from onnx_reshape_rules._passes.resize.scalars import Scalars
from onnx_reshape_rules._passes.resize.sizes import WantedSizes
from onnx_reshape_rules._passes.resize.tables.run import rewrite_tables
from onnx_reshape_rules._passes.resize.unseen import (
    doubt_sizes_that_shrink,
    doubt_what_left_no_trace,
)
from onnx_reshape_rules._passes.resize.walk import NodeEdit, Walk
from onnx_reshape_rules._passes.resize.writer import NodeWriter


class Wanted(NamedTuple):
    """One dim of an input. Dims of one name are one size."""

    name: str
    was: int
    size: int | None = None
    """None for a dynamic dim. One that is declared dynamic and is to stay as it is has `was`."""


Changes = Mapping[ir.Value, Mapping[int, Wanted]]
"""For each input, the axes that change."""


class ResizePlan:
    """Raises `CannotResize` if any doubt is left. The model is not touched before `write`.

    The dims of the inputs in `loose` may change too, where they must agree with one that does.
    The last dim of those in `totals` stays, but may be a sum of dims that change.
    """

    def __init__(
        self,
        model: ir.Model,
        assumptions: Assumptions,
        changes: Changes,
        doubts: Doubts,
        loose: Collection[ir.Value] = (),
        totals: Collection[ir.Value] = (),
    ) -> None:
        self._model, self._doubts, self._loose = model, doubts, loose
        supposed = {
            value: tuple(
                axes[at].was if at in axes else dim
                for at, dim in enumerate(declared_dims(value) or ())
            )
            for value, axes in changes.items()
        }
        plain = dataclasses.replace(assumptions, assume_nonempty=True, trust_annotations=False)
        analysis = Analysis(model, plain, supposed=supposed, equates_names=True)
        for node, cause in analysis.failures.items():
            doubts.refuse(Spot(node), f"it fails at the exported size: {cause}")
        doubts.raise_any()
        scope = analysis.scope(model.graph)
        assert scope is not None
        self.sizes = WantedSizes(scope.solver)
        self._walk = walk = Walk(analysis, self.sizes, doubts, results_of)
        self._enter(changes, totals)
        try:
            walk.run(model.graph)
            self.sizes.solve()
            for check in walk.checks:
                check()
            numbers = Numbers(walk)
            Scalars(numbers, Origins(walk, rewrite_tables(numbers))).run()
            doubt_what_left_no_trace(walk)
            doubt_sizes_that_shrink(walk)
        except (NotKnown, TooLarge):
            reason = "a size that changes is tied to a dynamic dim; pin that first"
            raise CannotResize([reason]) from None
        self.limits = Limits(self.sizes)
        self.limits.refuse_what_fails(doubts)
        doubts.raise_any()
        self.edits = [e for e in walk.edits if any(self.sizes.final(a).changes for a in e.axes)]

    def _enter(self, changes: Changes, totals: Collection[ir.Value]) -> None:
        symbols: dict[str, Axis] = {}
        for value in self._model.graph.inputs:
            axes = list(self._walk.axes(value) or ())
            for at, (name, was, size) in changes.get(value, {}).items():
                if size == was:
                    continue
                axes[at] = symbols[name] = symbols.get(name) or self.sizes.symbol(name, was)
                if size is not None:
                    self.sizes.wanted.update(dict.fromkeys(self.sizes.roots(axes[at].size), size))
            for at, axis in enumerate(axes if value in self._loose else ()):
                if isinstance(axis.size, int) and axis.size > 1:
                    axes[at] = self._loose_axis(value, at, axis.size)
            if value in totals and axes[-1].length > 1:
                axes[-1] = self._total(value, axes[-1])
            self._walk.note(value, tuple(axes))

    def _total(self, value: ir.Value, stays: Axis) -> Axis:
        def check() -> None:
            if self.sizes.final(blank).changes:
                self._doubts.refuse(Spot(value), f"its length must be {self.sizes.text(blank)}")

        blank = self.sizes.blank(stays.length, BlankKind.SILENT, lambda: stays)
        self._walk.checks.append(check)
        return blank

    def _loose_axis(self, value: ir.Value, at: int, was: int) -> Axis:
        def guess() -> Axis:
            if readings := self._walk.readings(was):
                reason = f"its axis {at} may be {' or '.join(readings)}. Give its shape too"
                self._doubts.refuse(Spot(value), reason)
            return fixed(was)

        return self.sizes.blank(was, BlankKind.SILENT, guess)

    def report(self, edit: NodeEdit) -> str:
        """What held the size, and what it is now."""
        if edit.words:
            return f"{edit.what} is {edit.words}"
        axes = [self.sizes.final(axis) for axis in edit.axes]
        was, now = (shape_text(self.sizes, dims(axes)) for dims in (exported, sizes_of))
        return f"{edit.what} {was} is now {now}"

    def changes_nothing_at(self, given: Mapping[str, int]) -> bool:
        """Whether each edit gives what the file has now, when some dims have these sizes."""
        sizes = self.sizes
        values = {i: given.get(sizes.name_of(i), axis.length) for i, axis in sizes.symbols.items()}
        return all(
            sizes.replaced(piece.size, {**values}) == piece.was
            for edit in self.edits
            for axis in map(sizes.known, edit.axes)
            for piece in (axis.pieces() if edit.words else [axis])
        )

    def write(self) -> None:
        """Edits the model, and declares the new shapes of its inputs and outputs."""
        edits, writers = defaultdict(list), dict[ir.Graph | None, NodeWriter]()
        names = Names(graphs.all_graphs(self._model))
        for edit in self.edits:
            edits[edit.node].append(edit)
        self._declare()
        for node in (visit.node for visit in self._walk.visits):
            if node.graph not in writers:
                writers[node.graph] = NodeWriter(self._walk, names)
            writer = writers[node.graph]
            writer.reads(node.inputs)
            for edit in edits.get(node, ()):
                try:
                    edit.write(writer, tuple(map(self.sizes.final, edit.axes)))
                except Declined as cause:
                    self._doubts.refuse(Spot(node), str(cause))
                writer.flush(node)
        self._doubts.raise_any()
        store_constants_of_old_opsets(self._model)

    def _declare(self) -> None:
        # The body of another domain's op is not walked, and that op may need its declarations.
        for graph in self._walk.graphs:
            for value in graphs.values_of(graph):
                if value.shape is not None and not value.is_initializer():
                    is_needed = value.is_graph_input() or value.is_graph_output()
                    value.shape = self._declared(value, value.shape) if is_needed else None

    def _declared(self, value: ir.Value, old: ir.Shape) -> ir.Shape:
        """A dim that was dynamic keeps its name."""
        sizes, axes, shape = self.sizes, self._walk.axes(value), old.copy()
        is_input = value.is_graph_input() and value.graph is self._model.graph
        for at, declared in enumerate(declared_dims(value) or ()):
            if axes is None or len(axes) != len(shape):
                shape[at] = None if isinstance(declared, int) else shape[at]
            elif not isinstance(declared, int):
                # TorchScript names the dims of an output that it cannot work out.
                size = sizes.final(axes[at]).size
                if isinstance(size, int) and not is_input and sizes.wanted:
                    shape[at] = size
            elif (axis := sizes.known(axes[at])).changes:
                # An input keeps the name that it was given, even if it must be a sum of others.
                own = axes[at] if is_input and axes[at] in sizes.symbols.values() else axis
                size = sizes.replaced(own.size, {**sizes.wanted})
                text = dim_text(sizes, size)
                name = text if is_input or text.isidentifier() else None
                shape[at] = size if isinstance(size, int) else name
        return shape
