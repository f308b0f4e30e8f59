"""What the engine asks of each patch, asked of onnxscript's passes as a whole."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.declared import Declared, declared_dims
from onnx_reshape_rules._engine.harm.annotations import annotated_values
from onnx_reshape_rules._engine.harm.blind_spots import BlindSpots
from onnx_reshape_rules._engine.harm.checker import REASON, Rehearsal
from onnx_reshape_rules._engine.harm.outputs import DoubtfulOutputs
from onnx_reshape_rules._model.editor import Editor
from onnx_reshape_rules._model.inference import readings
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._model.protos import private_copy
from onnx_reshape_rules._passes.options import Options
from onnx_reshape_rules._passes.outcome import Outcome


def outputs_with_a_fixed_batch(model: ir.Model) -> dict[int, int]:
    """Those declared as if only the inputs' batch had been freed: the first dim, by position."""
    if all(isinstance(dim, int) for dim in _batches(model)):
        return {}
    return {
        position: dims[0]
        for position, dims in enumerate(map(declared_dims, model.graph.outputs))
        if dims and isinstance(dims[0], int) and (dims[0] == 1 or set(map(type, dims)) == {int})
    }


def would_trust_a_stale_batch(model: ir.Model, options: Options, fixed: Mapping[int, int]) -> bool:
    """Whether the analysis can neither refute such an output nor do without it.

    `fixed` dates from before the pins. A batch that is pinned at the declared size makes it true.
    """
    batches = _batches(model)
    pinned = batches if all(isinstance(dim, int) for dim in batches) else ()
    suspects = [model.graph.outputs[at] for at, size in fixed.items() if size not in pinned]
    if not suspects or not options.trust_annotations:
        return False
    proven = Analysis(model, dataclasses.replace(options, trust_annotations=False))
    return any(map(proven.has_gap, suspects))


def _batches(model: ir.Model) -> Declared:
    return tuple(dim for value in model.graph.inputs for dim in (declared_dims(value) or ())[:1])


def obstacle(analysis: Analysis) -> str | None:
    """Why the passes must not run on this model at all."""
    if analysis.has_failing_body:
        return "a body fails whenever it runs. check names the node"
    blind_spots = analysis.derived(BlindSpots)
    return blind_spots.reason if blind_spots.culprit else None


@contextlib.contextmanager
def isolated_outputs(analysis: Analysis) -> Iterator[None]:
    """The passes remove an Identity, or merge two nodes, whatever an output is declared as."""
    doubtful = analysis.derived(DoubtfulOutputs)
    yield
    if any(doubtful.read_inside()):
        editor = Editor(analysis.model.graph)
        doubtful.isolate(editor, Names(analysis.all_graphs))
        editor.flush()


@contextlib.contextmanager
def passing_the_checker(analysis: Analysis, outcome: Outcome) -> Iterator[None]:
    """Takes back what was done inside, if it lets onnx's checker trip over a declaration."""
    model = analysis.model
    before = private_copy(model) if analysis.derived(Rehearsal).is_needed else None
    changes = len(outcome.changes)
    yield
    if before is None or _passes(model):
        return
    for value in annotated_values(model, [model.graph]):
        value.shape = None
    if not _passes(model):
        model.graph = before.graph
        model.functions.clear()
        model.functions.update(before.functions)
        del outcome.changes[changes:]
        outcome.notices.append(f"Not optimised: {REASON} would trip over it.")


def _passes(model: ir.Model) -> bool:
    return not readings(model).checker.faults
