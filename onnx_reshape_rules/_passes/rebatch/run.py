"""The entry point."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.names import Names, rename_shadowing_values
from onnx_reshape_rules._model.protos import ModelT, transformed
from onnx_reshape_rules._passes.annotate.run import annotate
from onnx_reshape_rules._passes.cleanup import run_cleanup
from onnx_reshape_rules._passes.options import Options
from onnx_reshape_rules._passes.outcome import Outcome
from onnx_reshape_rules._passes.rebatch import bodies, special
from onnx_reshape_rules._passes.rebatch.dynamic import batch_of_a_dynamic_model
from onnx_reshape_rules._passes.rebatch.following import Follower
from onnx_reshape_rules._passes.rebatch.inputs import (
    Axes,
    batch_axes,
    checked_batch,
    exported_batch,
)
from onnx_reshape_rules._passes.rebatch.lifting import Lifter
from onnx_reshape_rules._passes.rebatch.places import BATCH, IN_FRONT, Place
from onnx_reshape_rules._passes.rebatch.refusal import naming
from onnx_reshape_rules._passes.rebatch.simplified import followed, with_size
from onnx_reshape_rules._passes.rebatch.stacks import placed
from onnx_reshape_rules._passes.rebatch.writer import GraphWriter, Writer
from onnx_reshape_rules._runtimes.onnxruntime_loading import readings


@dataclass(frozen=True)
class Rebatched:
    """How the samples of the result relate to those of the original."""

    count: int
    """The samples in one run of the original."""
    axes: Mapping[str, int]
    """The batch axis of each input that has one."""
    outputs: Mapping[str, Place]
    outcome: Outcome


def rebatch(model: ModelT, batch: str | int = "batch", *, axes: Axes | None = None) -> ModelT:
    """Frees the batch that an export baked in. Each sample gets what the original gives it.

    Args:
        model: A ModelProto, which is left alone, or an ir.Model, which is changed in place.
        batch: A dim name for a dynamic batch, or a number for a fixed one.
        axes: An input's batch axis, or None for one that all samples share. The default is 0.

    Raises:
        ValueError: If that cannot be proven. It names the node, and the model is untouched.
    """
    return transformed(model, lambda editable: run_rebatch(editable, batch, axes).outcome.log())


def run_rebatch(model: ir.Model, batch: str | int, axes: Axes | None) -> Rebatched:
    batch, found = checked_batch(batch), batch_axes(model, axes)
    count, named = exported_batch(model, found, batch), {str(v.name): a for v, a in found.items()}
    count = count or batch_of_a_dynamic_model(model, named)
    follower, frozen = followed(model, named, count)
    result = follower.analysis.model
    result.graph, places = _lifted(follower, named, batch)
    outcome = run_cleanup(result, Options())
    annotate(result, Assumptions())
    _require_loadable(result, model)
    if frozen:
        outcome.notices.append(f"no longer inputs, as they hold sizes: {', '.join(frozen)}")
    model.graph = result.graph
    model.functions.clear()
    model.functions.update(result.functions)
    return Rebatched(count, named, places, outcome)


def _require_loadable(result: ir.Model, original: ir.Model) -> None:
    """Constant targets let onnx's inference see further, and for some ops it is wrong."""
    checker, runtime, _ = readings(result)
    reasons = [*checker.reasons.values(), *runtime.reasons.values()]
    if reasons and readings(original).are_clean:
        raise ValueError(f"cannot change the batch, as onnx would refuse the result: {reasons[0]}")


def _lifted(
    follower: Follower, axes: Mapping[str, int], batch: str | int
) -> tuple[ir.Graph, dict[str, Place]]:
    model = follower.analysis.model
    old, names, scope = (
        model.graph,
        Names(graphs.all_graphs(model)),
        follower.analysis.scope(model.graph),
    )
    assert scope is not None
    rename_shadowing_values(model, names.new)
    writer = GraphWriter(scope, names, batch if isinstance(batch, int) else BATCH)
    lifter = Lifter(follower, writer, {**special.RULES, **bodies.RULES}, {})
    inputs = [lifter.enter(value, follower.places.get(value)) for value in old.inputs]
    for before, value in zip(old.inputs, inputs):
        if (axis := axes.get(str(value.name))) is not None:
            value.shape = with_size(before, axis, batch)
    lifter.walk(old)
    results, places, shapes = [], {}, []
    for index, value in enumerate(old.outputs):
        with naming(value.producer() or value):
            place = places[str(value.name)] = _output_place(lifter, index)
            tensor = lifter.operand(old, index)
            results.append(placed(tensor, writer, place))
            shapes.append(_declared(value, tensor.dims, place, writer, batch))
    graph = lifter.finish(old, inputs, results)
    for value, shape in zip(graph.outputs, shapes):
        if not value.is_graph_input():
            value.shape = shape
    if model.ir_version < 4:
        graph.inputs.extend(v for v in graph.initializers.values() if not v.is_graph_input())
    return graph, places


def _output_place(lifter: Lifter, index: int) -> Place:
    follower = lifter.follower
    graph = follower.analysis.model.graph
    value = graph.outputs[index]
    if follower.count == 1:
        return lifter.resting_place(value)
    if value in follower.batched:
        return follower.places[value]
    # No sample reaches this output, so only its size hints at an axis that held the batch.
    if follower.count not in (dims := follower.dims(value)):
        return IN_FRONT
    place = Place(dims.index(follower.count))
    follower.first_samples.cut(graph, index, value, place)
    return place


def _declared(old: ir.Value, dims: Dims, at: Place, writer: Writer, batch: str | int) -> ir.Shape:
    """Other dynamic dims keep their names."""
    said = declared_dims(old) or ()
    names = [d if isinstance(d, str) and d != batch else None for d in said]
    names = names if len(names) == len(dims) else [None] * len(dims)
    names[at.axis : at.axis + (not at.extra)] = [None]
    sizes = zip(writer.actual(at.stacked(dims)), names)
    return ir.Shape([d if isinstance(d, int) else batch if d == BATCH else n for d, n in sizes])
