"""Where the outputs of the new model hold the samples."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

import onnx_ir as ir

from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._layouts.factors import IN_FRONT, Place
from onnx_reshape_rules._model.protos import SPARSE
from onnx_reshape_rules._passes.rebatch.following import Doubt, Follower
from onnx_reshape_rules._passes.rebatch.refusal import naming

OutputPlaces = dict[str, Place | None]
"""By name. None stands for an output that all samples share."""


def output_places(follower: Follower, axes: Sequence[int | None] | None = None) -> OutputPlaces:
    """Each output keeps the axis that held the batch. One that had none gains a leading axis.

    `axes` is for a dynamic model, whose dims show each output's batch axis.
    """
    graph, found = follower.analysis.model.graph, dict[ir.Value, Place | None]()
    for index, value in enumerate(graph.outputs):
        if value in follower.dependence.ragged:  # `loops` places it
            continue
        with naming(value.producer() or value):
            place = follower.places.get(value)
            if SPARSE in value.meta:
                place = None
            elif follower.count == 1:
                whole, is_held = follower.whole_axis(value), follower.doubt(value) < Doubt.SQUEEZED
                if not (whole.extra and place and is_held and isinstance(place.outer, int)):
                    place = whole
            elif place is None:
                # No sample reaches it, so only its size hints at an axis that held the batch.
                dims = follower.dims(value)
                hint = dims.index(follower.count) if follower.count in dims else None
                if (axis := axes[index] if axes else hint) is not None:
                    follower.first_samples.cut(graph, index, value, place := Place(axis))
                elif not axes:
                    place = IN_FRONT
            found[value] = place
    if follower.count == 1:
        _match_states(follower, found)
    return {str(value.name): place for value, place in found.items()}


def _match_states(follower: Follower, places: dict[ir.Value, Place | None]) -> None:
    """Gives an output in doubt the batch axis of the input as which it could be fed back."""
    pairs = []
    for state, axis in follower.inputs.items():
        for output in follower.batched.intersection(places):
            is_sure = output in follower.places and not follower.doubt(output)
            if _fits(follower, state, output) and (places[output] == Place(axis) or not is_sure):
                likeness = difflib.SequenceMatcher(None, str(state.name), str(output.name)).ratio()
                pairs.append(((is_sure, likeness, str(output.name)), state, output))
    taken: set[ir.Value] = set()
    for _, state, output in sorted(pairs, key=lambda pair: pair[0], reverse=True):
        if taken.isdisjoint((state, output)):
            places[output] = Place(follower.inputs[state])
            taken.update((state, output))


def _fits(follower: Follower, state: ir.Value, output: ir.Value) -> bool:
    old, new = follower.dims(state), follower.dims(output)
    is_alike = len(old) == len(new) and state.dtype == output.dtype
    return is_alike and all(a == b or not isinstance(a, int) for a, b in zip(old, new))


def declared_shape(
    old: ir.Value, dims: Sequence[object], place: Place | None, batch: str
) -> ir.Shape:
    """The shape to declare for an output. Its other dynamic dims keep their names."""
    said = declared_dims(old) or ()
    names = said if len(said) == len(dims) else [None] * len(dims)
    shape = [
        dim if isinstance(dim, int) else name if isinstance(name, str) and name != batch else None
        for dim, name in zip(dims, names)
    ]
    if place is not None:
        is_whole = place.extra or dims[place.axis] == 1
        shape[place.axis : place.axis + (not place.extra)] = [batch if is_whole else None]
    return ir.Shape(shape)
