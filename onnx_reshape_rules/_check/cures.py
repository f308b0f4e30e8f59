"""Whether `repair` or `rebatch` would mend a model, found by trying them on a copy."""

from __future__ import annotations

import dataclasses
import functools
import shlex

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._dims.poly import variable
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.protos import private_copy
from onnx_reshape_rules._passes.rebatch.run import run_rebatch
from onnx_reshape_rules._passes.repair.baked import baked_sizes
from onnx_reshape_rules._passes.repair.empty_caches import KeepComputedZeros
from onnx_reshape_rules._passes.repair.run import Repairs, free_baked_sizes
from onnx_reshape_rules._requirements.run import dim_labels, solved_for_useful_sizes
from onnx_reshape_rules._requirements.solved import Solved

REPAIR = "run clean with --repair, which frees that size"
LOOK_UPSTREAM = "look for a wrong size in the inputs, or in a Reshape before this node"


class Cures:
    def __init__(self, plain: Analysis, assumptions: Assumptions) -> None:
        self._plain, self._model, self._assumptions = plain, plain.model, assumptions
        self._advice: dict[tuple[int, int | None], str | None] = {}

    def _copy(self) -> tuple[ir.Model, dict[ir.Node, ir.Node]]:
        """With the model's node for each of the copy's."""
        copy = private_copy(self._model)
        return copy, dict(zip(graphs.all_nodes(copy), graphs.all_nodes(self._model)))

    @functools.cached_property
    def solved(self) -> Solved:
        """What the model as it stands requires of its inputs."""
        any_size = dataclasses.replace(self._assumptions, assume_nonempty=False)
        return solved_for_useful_sizes(self._model, any_size)

    @functools.cached_property
    def repairs(self) -> Repairs:
        """Its nodes are the model's own, but for those inside functions."""
        if not self._assumptions.assume_nonempty and not baked_sizes(self.solved):
            return Repairs()  # which spares the copy
        copy, originals = self._copy()
        made = free_baked_sizes(copy, self._assumptions)
        conditions = {originals[n]: text for n, text in made.conditions.items() if n in originals}
        return Repairs(made.freed, conditions)

    def are_freed(self, unknowns: frozenset[int]) -> bool:
        """Whether a repair frees these dims of the inputs."""
        labels = dim_labels(self._model.graph.inputs)
        places = (self._plain.input_axes[unknown] for unknown in unknowns)
        return bool(unknowns) and all(labels[v][axis] in self.repairs.freed for v, axis in places)

    @functools.cached_property
    def emptied(self) -> set[ir.Node]:
        """The Reshapes that a repair lets run on an empty tensor."""
        copy, originals = self._copy()
        return {originals[n] for n in KeepComputedZeros(copy, self._assumptions).run().repairs}

    def rebatching(self, unknowns: frozenset[int], from_batch: int | None = None) -> str | None:
        """The command that frees this dim of the inputs, if there is one."""
        if len(unknowns) != 1 or (unknown := min(unknowns)) not in self._plain.input_axes:
            return None
        if (key := (unknown, from_batch)) not in self._advice:
            self._advice[key] = self._tried(*key)
        return self._advice[key]

    def _tried(self, unknown: int, from_batch: int | None) -> str | None:
        dim, (first, axis) = variable(unknown), self._plain.input_axes[unknown]
        axes: dict[str, int | None] = {}
        for value in self._model.graph.inputs:
            if not value.is_initializer():
                dims = self._plain.fact(value).dims or ()
                axes[str(value.name)] = dims.index(dim) if dim in dims else None
        declared = (declared_dims(first) or ())[axis]
        name = declared if isinstance(declared, str) and declared.isidentifier() else "batch"
        try:
            run_rebatch(private_copy(self._model), name, axes, from_batch)
        except ValueError:
            return None
        flags = [
            f"--axis {shlex.quote(f'{n}:{str(at).lower()}')}" for n, at in axes.items() if at != 0
        ]
        meaning = "that dim counts samples"
        if from_batch:
            meaning += f", and the model was meant for {from_batch}"
            flags.append(f"--from-batch {from_batch}")
        return " ".join([f"if {meaning}, run rebatch with --batch {name}", *flags])
