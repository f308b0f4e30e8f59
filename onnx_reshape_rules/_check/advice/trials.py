"""Running the rules on a copy under other options, to see which leftovers go."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._check.advice.forecast import Forecast, forecast
from onnx_reshape_rules._check.advice.remedy import OPTIMIZE, UNSKIP, Remedy
from onnx_reshape_rules._engine.prepare import prepare
from onnx_reshape_rules._engine.sweep import settle
from onnx_reshape_rules._layouts.forms import Form
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.protos import private_copy, scratch_copy
from onnx_reshape_rules._passes.leftovers import Leftover, Leftovers
from onnx_reshape_rules._passes.optimize.pipeline import Iterations, run_optimize
from onnx_reshape_rules._passes.options import Options
from onnx_reshape_rules.rules._layouts.cancel_layouts import CancelLayouts
from onnx_reshape_rules.rules._products.cancel_around_products import CancelAroundProducts

_SEARCHES = frozenset({CancelLayouts.__name__, CancelAroundProducts.__name__})
"""The rules that search for layouts that cancel, which take over half of a run."""
_TAG = "onnx_reshape_rules.leftover"
_OF_TENSORS = frozenset({Form.HIGH_RANK, Form.DYNAMIC_SIZE})


class Trials:
    """With `hurries`, a forecast says which trials to run, and which searches they need."""

    def __init__(
        self,
        analysis: Analysis,
        options: Options,
        left: Sequence[Leftover],
        progress: Callable[[str], None],
        *,
        hurries: bool,
    ) -> None:
        self._progress, self._hurries = progress, hurries
        self._analysis, self._options, self._left = analysis, options, left
        self._model = model = analysis.model
        self._tags = {one.node: str(number) for number, one in enumerate(left)}
        self._names = {
            v.name for graph in graphs.all_graphs(model) for v in graphs.values_of(graph)
        }
        self._cleared: dict[Remedy, set[Leftover] | None] = {}
        self._forecasts: dict[Remedy, Forecast] = {}

    def hopeful(self, remedy: Remedy) -> set[Leftover]:
        """Those for which a trial is worth its time."""
        if self._hurries and remedy not in self._cleared:
            return self._forecast(remedy).hopeful
        return self.cleared(remedy)

    def _forecast(self, remedy: Remedy) -> Forecast:
        if remedy not in self._forecasts:
            self._progress(f"weighing advice: {remedy}")
            self._forecasts[remedy] = forecast(
                self._analysis,
                self._left,
                self._under(remedy),
                optimizes=OPTIMIZE in remedy.switches,
            )
        return self._forecasts[remedy]

    def cleared(self, remedy: Remedy) -> set[Leftover]:
        if remedy not in self._cleared:
            self._progress(f"trying advice {len(self._cleared) + 1}: {remedy}")
            try:
                self._cleared[remedy] = self._gone(self._survivors(remedy))
            except (ValueError, ir.passes.PassError):  # the user would meet the same refusal
                self._cleared[remedy] = None
        return self._cleared[remedy] or set()

    def __contains__(self, remedy: Remedy) -> bool:
        return remedy in self._cleared or remedy in self._forecasts

    def failed(self, remedy: Remedy) -> bool:
        return self._cleared.get(remedy, ()) is None

    def _survivors(self, remedy: Remedy) -> list[Leftover]:
        options, optimizes = self._under(remedy), OPTIMIZE in remedy.switches
        copy = (scratch_copy if optimizes and options.pattern_rules else private_copy)(self._model)
        if self._hurries:
            idle = _SEARCHES - self._forecast(remedy).rules
            options = dataclasses.replace(options, skip=(*options.skip, *idle))
        # A rewrite hands a node's metadata to its successor, whatever becomes of its name.
        for node, twin in zip(graphs.all_nodes(self._model), graphs.all_nodes(copy)):
            if node in self._tags:
                twin.metadata_props[_TAG] = self._tags[node]
        tensors = self._analysis.tensors
        if optimizes:
            run_optimize(copy, options, Iterations())
            analysis = Analysis(copy, options, tensors=tensors)
        else:
            prepare(copy, options, prunes=True)
            first = Analysis(copy, options, tensors=tensors)
            analysis = settle(first, options.rules(), options.target).analysis
        leftovers = Leftovers(analysis, options.target)
        return [*leftovers.refused(), *leftovers.tolerated()]

    def _under(self, remedy: Remedy) -> Options:
        """The pins that were given are already in the model."""
        ranges = {n: s for n, s in (self._options.dims or {}).items() if isinstance(s, range)}
        switches: dict[str, Any] = {name: True for name in remedy.switches if name != OPTIMIZE}
        if UNSKIP in switches:
            switches[UNSKIP] = ()
        dims = {**ranges, **dict(remedy.dims)}
        return dataclasses.replace(
            self._options, dims=dims, input_shapes=dict(remedy.shapes), **switches
        )

    def _gone(self, survivors: list[Leftover]) -> set[Leftover]:
        """A fault is not gone if it has moved to a new node, or merged with its twin's."""
        tagged = {(one.node.metadata_props.get(_TAG), _kind(one)) for one in survivors}
        staying = [one for one in self._left if (self._tags[one.node], _kind(one)) in tagged]
        twins = set(map(_likeness, staying))
        new = [one for one in survivors if _TAG not in one.node.metadata_props]
        moved = {trace for one in new for trace in self._traces(one)}
        return {
            one
            for one in self._left
            if _likeness(one) not in twins and moved.isdisjoint(self._traces(one))
        }

    def _traces(self, one: Leftover) -> list[Hashable]:
        """What a node may have in common with one that took its place."""
        source = next(iter(one.node.inputs), None)
        while source and source.name not in self._names and (node := source.producer()):
            source = next(iter(node.inputs), None)
        names = [value.name for value in (source, *one.node.outputs) if value]
        return [(_kind(one), trace) for trace in (one.reason, *names)]


def _kind(one: Leftover) -> Hashable:
    """A node that trades one refused spelling for another is still refused."""
    return one.forms & _OF_TENSORS if one.refused else one.forms


def _likeness(one: Leftover) -> Hashable:
    return _kind(one), one.reason, one.node.op_type, tuple(one.node.inputs[:1])
