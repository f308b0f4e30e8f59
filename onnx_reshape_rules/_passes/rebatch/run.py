"""The entry point."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._axes.backend import ANY_BACKEND
from onnx_reshape_rules._model.names import Names, rename_shadowing_values
from onnx_reshape_rules._model.protos import ModelT, private_copy, transformed
from onnx_reshape_rules._passes.cleanup import run_cleanup
from onnx_reshape_rules._passes.options import Options
from onnx_reshape_rules._passes.outcome import Outcome, start
from onnx_reshape_rules._passes.rebatch import bodies, special
from onnx_reshape_rules._passes.rebatch.dependence import batched_values
from onnx_reshape_rules._passes.rebatch.expansions import expand_awkward_nodes
from onnx_reshape_rules._passes.rebatch.following import Follower
from onnx_reshape_rules._passes.rebatch.inputs import (
    Axes,
    batch_axes,
    checked_batch,
    exported_batch,
    freeze_defaults_that_are_sizes,
    how_to_say,
)
from onnx_reshape_rules._passes.rebatch.lifting import Lifter
from onnx_reshape_rules._passes.rebatch.places import BATCH, IN_FRONT, Place
from onnx_reshape_rules._passes.rebatch.refusal import CannotRun, naming, refused
from onnx_reshape_rules._passes.rebatch.stacks import placed
from onnx_reshape_rules._passes.rebatch.writer import Writer
from onnx_reshape_rules._rewriting.sweep import settle
from onnx_reshape_rules._shapes.analysis import Analysis
from onnx_reshape_rules._shapes.assumptions import Assumptions
from onnx_reshape_rules._shapes.poly import Dims
from onnx_reshape_rules.rules._arithmetic.inline_decided_if import InlineDecidedIf

_OLDEST_OPSET = 7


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
    if count is None:
        _require_apart_where_it_runs(model, named)
    follower, frozen = _followed(model, named, count or 1)
    result = follower.analysis.model
    result.graph, places = _lifted(follower, named, batch)
    outcome = run_cleanup(result, Options())
    if frozen:
        outcome.notices.append(f"no longer inputs, as they hold sizes: {', '.join(frozen)}")
    model.graph = result.graph
    model.functions.clear()
    model.functions.update(result.functions)
    return Rebatched(count or 1, named, places, outcome)


def _require_apart_where_it_runs(model: ir.Model, axes: Mapping[str, int]) -> None:
    """A dynamic model is lifted from one sample, which would hide that it mixes several."""
    with contextlib.suppress(CannotRun):
        _followed(model, axes, 2)


def _followed(model: ir.Model, axes: Mapping[str, int], count: int) -> tuple[Follower, list[str]]:
    """A simplified copy with its samples followed, and the names of the inputs that it lost."""
    copy, inputs = private_copy(model), {}
    start(copy, Options())
    if copy.opset_imports.get("", 0) < _OLDEST_OPSET:
        raise ValueError(f"rebatch needs opset {_OLDEST_OPSET} or later; convert the model first")
    if copy.functions:
        try:
            ir.passes.common.InlinePass()(copy)
        except (ValueError, ir.passes.PassError) as error:
            raise ValueError(f"rebatch cannot inline the model's functions: {error}") from error
    for value in copy.graph.inputs:
        if (axis := axes.get(str(value.name))) is not None:
            inputs[value], value.shape = axis, _with_size(value, axis, count)
    frozen = freeze_defaults_that_are_sizes(copy)
    analysis = settle(copy, [InlineDecidedIf()], Assumptions(), ANY_BACKEND).analysis
    for node, cause in analysis.failures.items():
        reason = f"it fails with a batch of {count}: {cause}. {how_to_say(copy)}"
        raise CannotRun(*refused(node, reason).args)
    while expand_awkward_nodes(analysis, batched := batched_values(copy.graph, inputs)):
        analysis = Analysis(copy, Assumptions())
    follower = Follower(analysis, batched, count, inputs)
    follower.follow(copy.graph)
    return follower, frozen


def _with_size(value: ir.Value, axis: int, size: str | int) -> ir.Shape:
    assert value.shape is not None
    shape = value.shape.copy()  # A copy keeps the denotations.
    shape[axis] = size
    return shape


def _lifted(
    follower: Follower, axes: Mapping[str, int], batch: str | int
) -> tuple[ir.Graph, dict[str, Place]]:
    model = follower.analysis.model
    old, names, scope = model.graph, Names(model), follower.analysis.scope(model.graph)
    assert scope is not None
    rename_shadowing_values(model, names.new)
    writer = Writer(scope, names, batch if isinstance(batch, int) else BATCH)
    lifter = Lifter(follower, writer, {**special.RULES, **bodies.RULES}, {})
    inputs = [lifter.enter(value, follower.places.get(value)) for value in old.inputs]
    for before, value in zip(old.inputs, inputs):
        if (axis := axes.get(str(value.name))) is not None:
            value.shape = _with_size(before, axis, batch)
    lifter.walk(old)
    results, places, shapes = [], {}, []
    for index, value in enumerate(old.outputs):
        with naming(value.producer() or value):
            place = places[str(value.name)] = _output_place(lifter, index)
            tensor = lifter.operand(old, index)
            results.append(placed(tensor, writer, place))
            shapes.append(_declared(place.stacked(tensor.dims), writer, batch))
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


def _declared(dims: Dims, writer: Writer, batch: str | int) -> ir.Shape:
    sizes = writer.actual(dims)
    return ir.Shape([d if isinstance(d, int) else batch if d == BATCH else None for d in sizes])
