"""Deciding which repairs to make, on a copy, and then making them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._dims.poly import Dim
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.protos import private_copy
from onnx_reshape_rules._passes.rebatch.refusal import SamplesMix
from onnx_reshape_rules._passes.rebatch.working_copy import followed, with_size
from onnx_reshape_rules._passes.repair.baked_sizes import inputs_behind
from onnx_reshape_rules._passes.repair.empty_caches import KeepComputedZeros
from onnx_reshape_rules._passes.repair.other_holders import other_holders
from onnx_reshape_rules._passes.repair.targets import Baked, FreeBakedSizes
from onnx_reshape_rules._runtimes.onnxruntime_annotations import drop_stale_annotations


@dataclass(frozen=True)
class Survey:
    baked: dict[ir.Node, Baked]
    """Every Reshape that holds a size, those behind the first included."""
    obstacles: dict[int, str]
    """The inputs' unknowns that must stay baked, and why."""

    @functools.cached_property
    def freed(self) -> set[int]:
        """The inputs' unknowns that a repair frees."""
        return {
            i for baked in self.baked.values() if not self.obstacle(baked) for i in baked.inputs
        }

    def obstacle(self, baked: Baked) -> str:
        others = (self.obstacles[index] for index in baked.inputs if index in self.obstacles)
        return baked.obstacle or next(others, "")


def repair(model: ir.Model, assumptions: Assumptions) -> tuple[bool, list[str]]:
    """Says whether anything changed, and gives a line for each repair, made or not."""
    survey = surveyed(model, assumptions)
    lines = [
        f"not repaired: Reshape {baked.label!r} works only when {baked.condition}; {obstacle}"
        for baked in survey.baked.values()
        if (obstacle := survey.obstacle(baked))
    ]
    repairs = []
    if len(lines) < len(survey.baked):
        repairs = [
            f"repaired Reshape {baked.label!r}: its target {baked.target} was right only when "
            f"{baked.condition}, and it now gives {baked.result}"
            for baked in FreeBakedSizes(model, assumptions, survey.obstacles).run().found.values()
            if baked.result
        ]
    if repairs:
        _declare_anew(Analysis(model, assumptions))
    zeros = KeepComputedZeros(model, assumptions).run()
    repairs += zeros.repairs.values()
    return bool(repairs), [*repairs, *lines, *zeros.notices]


def surveyed(model: ir.Model, assumptions: Assumptions) -> Survey:
    """A size is freed everywhere or nowhere: half a repair could turn an error into nonsense."""
    copy = private_copy(model)
    originals = dict(zip(graphs.all_nodes(copy), graphs.all_nodes(model)))
    outermost, trial = set(copy.graph), FreeBakedSizes(copy, assumptions).run()
    obstacles = {
        index: f"Reshape {baked.label!r} is in the way, as {baked.obstacle}"
        for node, baked in trial.found.items()
        if baked.obstacle and node in outermost
        for index in baked.inputs
    }
    freed = {index for baked in trial.found.values() for index in baked.inputs} - obstacles.keys()
    for inputs, reason in _other_obstacles(trial, freed) if freed else ():
        obstacles = dict.fromkeys(inputs, reason) | obstacles
    # Freeing one of two sizes that share a target would be half a repair too.
    for _ in range(len(freed)):
        for baked in trial.found.values():
            for index in baked.inputs & obstacles.keys():
                obstacles = dict.fromkeys(baked.inputs, obstacles[index]) | obstacles
    return Survey({originals[n]: b for n, b in trial.found.items() if n in originals}, obstacles)


def _other_obstacles(trial: FreeBakedSizes, freed: set[int]) -> Iterator[tuple[set[int], str]]:
    """What else holds the freed sizes. It shows once the repaired model is given other ones."""
    model, sizes = trial.analysis.model, trial.sizes
    places: dict[Dim, dict[str, int]] = {}
    doubled = private_copy(model)
    for value, twin in zip(model.graph.inputs, doubled.graph.inputs):
        for axis, dim in enumerate(trial.analysis.fact(value).dims or ()):
            size = sizes.fixed(dim)
            if isinstance(size, int) and inputs_behind(sizes.solver, dim) & freed:
                twin.shape = with_size(twin, axis, 2 * size)
                if size == 1:
                    places.setdefault(dim, {})[str(value.name)] = axis
    for node, dim in other_holders(trial.analysis, sizes):
        reason = f"{node.op_type} {graphs.label(node)!r} was made for that size too"
        yield inputs_behind(sizes.solver, dim), reason
    for node, cause in Analysis(doubled, Assumptions()).failures.items():
        yield freed, f"{node.op_type} {graphs.label(node)!r} would fail at other sizes: {cause}"
    # A size of 1 may be a batch, on which other code relied unseen. One that is no first dim, and
    # keeps its own axis, is rather a length.
    merged = {index for baked in trial.found.values() if baked.merges for index in baked.inputs}
    for dim, axes in places.items():
        if 0 not in axes.values() and merged.isdisjoint(inputs_behind(sizes.solver, dim)):
            continue
        with contextlib.suppress(ValueError):
            try:
                followed(model, axes, 2, Assumptions())
            except SamplesMix as error:
                yield inputs_behind(sizes.solver, dim), f"at {error.place}, {error.reason}"


def _declare_anew(analysis: Analysis) -> None:
    """Declarations of the one size that worked are now false."""
    model = analysis.model
    drop_stale_annotations(analysis, Assumptions())
    names = {
        dim: name
        for value in model.graph.inputs
        for dim, name in zip(analysis.fact(value).dims or (), declared_dims(value) or ())
    }
    for value in set(analysis.stale_values).intersection(model.graph.outputs):
        dims, declared = analysis.fact(value).dims or (), declared_dims(value) or ()
        for axis, (dim, said) in enumerate(zip(dims, declared)):
            if isinstance(said, int) and not isinstance(dim, int):
                value.shape = with_size(value, axis, names.get(dim))
