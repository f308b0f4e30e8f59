"""What the engine asks of each patch, asked of onnxscript's passes as a whole."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._model.editor import Editor
from onnx_reshape_rules._model.inference import readings
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._model.protos import private_copy
from onnx_reshape_rules._passes.options import Options
from onnx_reshape_rules._passes.outcome import Outcome
from onnx_reshape_rules._rewriting.harm.annotations import annotated_values
from onnx_reshape_rules._rewriting.harm.blind_spots import BlindSpots
from onnx_reshape_rules._rewriting.harm.checker import REASON, Rehearsal
from onnx_reshape_rules._rewriting.harm.outputs import DoubtfulOutputs
from onnx_reshape_rules._shapes.analysis import Analysis
from onnx_reshape_rules._shapes.declared import declared_dims


def would_trust_a_stale_batch(model: ir.Model, options: Options) -> bool:
    """Whether an output is declared as if only the inputs' batch had been freed, and the analysis
    can neither refute that nor do without it."""
    batches = [dim for value in model.graph.inputs for dim in (declared_dims(value) or ())[:1]]
    if not options.trust_annotations or all(isinstance(dim, int) for dim in batches):
        return False
    suspects = [
        value
        for value in model.graph.outputs
        if (dims := declared_dims(value)) and (dims[0] == 1 or set(map(type, dims)) == {int})
    ]
    if not suspects:
        return False
    proven = Analysis(model, dataclasses.replace(options, trust_annotations=False))
    return any(map(proven.has_gap, suspects))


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
    if doubtful:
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
