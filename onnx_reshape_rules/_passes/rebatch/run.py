"""The entry point."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions, ShapeFunctions
from onnx_reshape_rules._analysis.batch import BATCH_NAME
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._model.names import Names, rename_shadowing_values
from onnx_reshape_rules._model.protos import SPARSE, ModelT, private_copy, transformed
from onnx_reshape_rules._passes.annotate.run import annotate
from onnx_reshape_rules._passes.cleanup import run_cleanup
from onnx_reshape_rules._passes.options import Options
from onnx_reshape_rules._passes.outcome import Outcome
from onnx_reshape_rules._passes.rebatch import bodies, special
from onnx_reshape_rules._passes.rebatch.dynamic import DynamicBatch, is_stamped, stamp
from onnx_reshape_rules._passes.rebatch.following import Follower
from onnx_reshape_rules._passes.rebatch.inputs import (
    Axes,
    batch_axes,
    checked_batch,
    exported_batch,
)
from onnx_reshape_rules._passes.rebatch.lifting import Lifter
from onnx_reshape_rules._passes.rebatch.outputs import OutputPlaces, declared_shape, output_places
from onnx_reshape_rules._passes.rebatch.refusal import naming
from onnx_reshape_rules._passes.rebatch.stacks import placed
from onnx_reshape_rules._passes.rebatch.working_copy import followed, with_size
from onnx_reshape_rules._passes.rebatch.writer import Writer
from onnx_reshape_rules._runtimes.onnxruntime_loading import readings


@dataclass(frozen=True)
class Rebatched:
    """How the samples of the result relate to those of the original."""

    count: int
    """The samples in one run of the original."""
    axes: Mapping[str, int]
    """The batch axis of each input that has one."""
    outputs: OutputPlaces
    """Empty if the model needed no change."""
    outcome: Outcome


def rebatch(
    model: ModelT,
    batch: str | int = "batch",
    *,
    axes: Axes | None = None,
    from_batch: int | None = None,
    shape_functions: ShapeFunctions | None = None,
) -> ModelT:
    """Frees the batch that an export baked in. Each sample gets what the original gives it.

    Args:
        model: A ModelProto, which is left alone, or an ir.Model, which is changed in place.
        batch: A dim name for a dynamic batch, or a number for a fixed one.
        axes: An input's batch axis, or None for one that all samples share. The default is 0,
            and None for a scalar or an input with a default.
        from_batch: The batch for which a model that declares a dynamic one was meant. What it
            gives at other batches is then given up.
        shape_functions: The shapes of custom ops. Samples cross those that are declared
            `elementwise` or `batched`.

    Raises:
        ValueError: If that cannot be proven. It names the node, and the model is untouched.
    """

    def change(editable: ir.Model) -> None:
        assumptions = Assumptions(shape_functions=shape_functions)
        run_rebatch(editable, batch, axes, from_batch, assumptions).outcome.log()

    return transformed(model, change)


def run_rebatch(
    model: ir.Model,
    batch: str | int,
    axes: Axes | None,
    from_batch: int | None = None,
    assumptions: Assumptions | None = None,
) -> Rebatched:
    batch, assumptions = checked_batch(batch), assumptions or Assumptions()
    found = batch_axes(model, axes)
    count = exported_batch(model, found, batch, from_batch)
    named, frozen, places = {str(v.name): a for v, a in found.items()}, list[str](), OutputPlaces()
    if count is None and not is_stamped(model, named):
        dynamic = DynamicBatch(model, named, assumptions)
        count = dynamic.only_size()
        places = {} if count else dynamic.output_places()
    # A fixed batch is a dynamic one, pinned. A range says that all inputs have the same batch.
    name, sizes = (batch, range(INT64_MAX)) if isinstance(batch, str) else (BATCH_NAME, batch)
    if count is None or count == batch:
        result = _renamed(model, named, places, name)
    else:
        follower, frozen = followed(model, named, count, assumptions)
        result = follower.analysis.model
        result.graph, places = _lifted(follower, name)
    options = Options(dims={name: sizes}, shape_functions=assumptions.shape_functions)
    outcome = run_cleanup(result, options, original=model)
    annotate(result, options)
    given = {value.name for value in model.graph.inputs}
    for value in [v for v in result.graph.inputs if SPARSE in v.meta and v.name not in given]:
        result.graph.inputs.remove(value)
    _require_loadable(result, model)
    if isinstance(batch, str) and (count or not places):
        stamp(result, named, assumptions)
    if frozen:
        outcome.notices.append(f"no longer inputs, as they hold sizes: {', '.join(frozen)}")
    model.graph = result.graph
    model.metadata_props.clear()
    model.metadata_props.update(result.metadata_props)
    model.functions.clear()
    model.functions.update(result.functions)
    return Rebatched(count or 1, named, places, outcome)


def _renamed(
    model: ir.Model, axes: Mapping[str, int], places: OutputPlaces, batch: str
) -> ir.Model:
    """A copy that declares the new batch. `annotate` fills in the sizes that are cleared here."""
    result, old = private_copy(model), set[int | str | None]()
    for value in result.graph.inputs:
        if (axis := axes.get(str(value.name))) is not None:
            old.add((declared_dims(value) or ())[axis])
            value.shape = with_size(value, axis, batch)
    for value in result.graph.outputs:
        place = places.get(str(value.name))
        for axis, dim in enumerate(declared_dims(value) or ()):
            is_batch = (place and axis == place.axis) or (isinstance(dim, str) and dim in old)
            if is_batch and (old != {batch} or isinstance(dim, int)):
                value.shape = with_size(value, axis, None)
    return result


def _require_loadable(result: ir.Model, original: ir.Model) -> None:
    """Constant targets let onnx's inference see further, and for some ops it is wrong."""
    checker, runtime, _ = readings(result)
    reasons = [*checker.reasons.values(), *runtime.reasons.values()]
    if reasons and readings(original).are_clean:
        raise ValueError(f"cannot change the batch, as onnx would refuse the result: {reasons[0]}")


def _lifted(follower: Follower, batch: str) -> tuple[ir.Graph, OutputPlaces]:
    model = follower.analysis.model
    old, scope = model.graph, follower.analysis.scope(model.graph)
    assert scope is not None
    writer = Writer(scope, Names(graphs.all_graphs(model)))
    rename_shadowing_values(model, writer.names.new)
    lifter = Lifter(follower, writer, {**special.LIFTS, **bodies.LIFTS}, {})
    inputs = [lifter.enter(value, follower.places.get(value)) for value in old.inputs]
    for before, value in zip(old.inputs, inputs):
        if before in follower.inputs:
            value.shape = with_size(before, follower.inputs[before], batch)
    lifter.walk(old)
    results, shapes, places = [], [], output_places(follower)
    for index, value in enumerate(old.outputs):
        with naming(value.producer() or value):
            place, tensor = places[str(value.name)], lifter.operand(old, index)
            results.append(placed(tensor, writer, place))
            shapes.append(declared_shape(value, tensor.dims, place, batch) if place else None)
    graph = lifter.finish(old, inputs, results)
    for value, shape in zip(graph.outputs, shapes):
        if not value.is_graph_input():
            value.shape = shape
    if model.ir_version < 4:
        graph.inputs.extend(v for v in graph.initializers.values() if not v.is_graph_input())
    return graph, places
