"""Lifting the main graph, whose inputs and outputs the user sees."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._emit.nodes import store_constants_of_old_opsets
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.names import Names, rename_shadowing_values
from onnx_reshape_rules._passes.rebatch import bodies, special
from onnx_reshape_rules._passes.rebatch.following import Follower
from onnx_reshape_rules._passes.rebatch.lifting import Lifter
from onnx_reshape_rules._passes.rebatch.loops import loop_over_samples
from onnx_reshape_rules._passes.rebatch.outputs import OutputPlaces, declared_shape, output_places
from onnx_reshape_rules._passes.rebatch.refusal import Refused, naming
from onnx_reshape_rules._passes.rebatch.stacks import placed
from onnx_reshape_rules._passes.rebatch.working_copy import with_size
from onnx_reshape_rules._passes.rebatch.writer import Writer


class Lifted(NamedTuple):
    model: ir.Model
    places: OutputPlaces
    counts: dict[str, str]
    """The name of each output whose size depends on the data, and that of its counts."""
    notices: list[str]


def lifted_model(follower: Follower, batch: str, loops: bool) -> Lifted:
    """Gives the follower's copy of the model a new graph, with a dynamic batch of that name."""
    model = follower.analysis.model
    old, scope = model.graph, follower.analysis.scope(model.graph)
    assert scope is not None
    writer = Writer(scope, Names(graphs.all_graphs(model)))
    rename_shadowing_values(model, writer.names.new)
    # From a larger batch, what cannot be lifted is not proven to keep the samples apart either.
    loop = loop_over_samples if loops and follower.count == 1 else None
    lifter = Lifter(follower, writer, {**special.LIFTS, **bodies.LIFTS}, loop)
    inputs = [lifter.enter(value, follower.places.get(value)) for value in old.inputs]
    for before, value in zip(old.inputs, inputs):
        if before in follower.inputs:
            value.shape = with_size(before, follower.inputs[before], batch)
    lifter.walk(old)
    results, shapes, places = [], [], output_places(follower)
    for index, value in enumerate(old.outputs):
        dims: Sequence[object] | None
        if finished := lifter.finished.get(value):
            result, places[str(value.name)], dims, _ = finished
            place = None if finished.counts else finished.place
        else:
            with naming(value.producer() or value):
                place, tensor = places[str(value.name)], lifter.operand(old, index)
                result, dims = placed(tensor, writer, place), tensor.dims if place else None
        results.append(result)
        shapes.append(value.shape if dims is None else declared_shape(value, dims, place, batch))
    notices, counts = list(_loop_notices(lifter.looped)), {}
    taken = {value.name for graph in graphs.all_graphs(model) for value in graphs.values_of(graph)}
    for value, (_, place, _, sizes) in lifter.finished.items():
        if sizes is not None:
            wanted, counts[str(value.name)] = f"{value.name}_counts", sizes
            sizes.name = writer.names.new(wanted) if wanted in taken else wanted
            sizes.type, sizes.shape = ir.TensorType(ir.DataType.INT64), ir.Shape([batch])
            notices.append(
                f"the size of {value.name!r} depends on the data: it holds the samples one after "
                f"another on axis {place.axis}, and the new output {sizes.name!r} has their sizes"
            )
    model.graph = graph = lifter.finish(old, inputs, results)
    for value, shape in zip(graph.outputs, shapes):
        if not value.is_graph_input():
            value.shape = shape
    counts = {
        str(value.name): counts[str(value.name)] for value in old.outputs if value.name in counts
    }
    graph.outputs.extend(counts.values())
    store_constants_of_old_opsets(model)
    return Lifted(model, places, {name: str(v.name) for name, v in counts.items()}, notices)


def _loop_notices(looped: Sequence[tuple[Refused, int]]) -> Iterator[str]:
    """One line for all parts that start with the same op, for the same reason."""
    kinds: dict[tuple[str, str], list[tuple[Refused, int]]] = {}
    for refused, size in looped:
        kinds.setdefault((refused.place.split()[0], refused.reason), []).append((refused, size))
    for (first, size), *others in kinds.values():
        behind = f" and {size - 1} more node{'s' * (size > 2)}" * (size > 1)
        alike = f" (there are {len(others) + 1} such Loops)" * bool(others)
        yield f"a Loop runs {first.place}{behind} once for each sample: {first.reason}{alike}"
