"""Following the samples through the original model.

From a batch above 1 this is the proof that they do not mix. From a batch of 1 there is nothing to
prove, and a place only says which axis of an output held the batch.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.view import VIEW_OPS
from onnx_reshape_rules._dims.poly import Dims, TooLarge, static
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.roles import Lane, Role
from onnx_reshape_rules._passes.rebatch.dependence import carried_count, controls, passed
from onnx_reshape_rules._passes.rebatch.first_sample import FirstSamples
from onnx_reshape_rules._passes.rebatch.places import (
    Place,
    one_sample,
    permutation,
    places_after_view,
)
from onnx_reshape_rules._passes.rebatch.refusal import (
    AlongSamples,
    Mixing,
    Refusal,
    naming,
    required_roles,
)

Places = Sequence[Place | None]
_MEET = "samples mix, as different ones meet in it"


class Follower:
    def __init__(
        self,
        analysis: Analysis,
        batched: set[ir.Value],
        count: int,
        axes: Mapping[ir.Value, int],
        within_samples: Collection[ir.Node],
    ) -> None:
        """`within_samples` are the nodes whose indices count from each sample's own start."""
        self._within_samples = within_samples
        self.analysis, self.batched, self.count = analysis, batched, count
        self.places = {value: Place(axis) for value, axis in axes.items()}
        self.first_samples = FirstSamples(analysis, count)
        self._proves = count > 1

    def dims(self, value: ir.Value) -> Dims:
        if (dims := self.analysis.fact(value).dims) is None:
            raise NotKnown
        return dims

    def sample_dims(self, value: ir.Value) -> Dims:
        dims, place = self.dims(value), self.places.get(value)
        if place is None or self.count == 1:
            return dims
        if (own := one_sample(dims, place.axis, self.count)) is None:
            raise NotKnown
        return own

    def follow(self, graph: ir.Graph) -> None:
        for node in graph:
            if (call := self.analysis.call(node)) is None:
                continue
            rule = _RULES.get(graphs.qualified_op(node))
            is_reached = not self.batched.isdisjoint(node.outputs)
            if is_reached or (rule and graphs.subgraphs(node)):
                with (
                    naming(node)
                    if self._proves
                    else contextlib.suppress(Refusal, NotKnown, TooLarge)
                ):
                    places = (rule or Follower._by_roles)(self, call)
                    self.places.update((v, p) for v, p in zip(node.outputs, places) if p)

    def _require(self, holds: bool, reason: str) -> None:
        if self._proves and not holds:
            raise Mixing(reason)

    def _join(self, holder: ir.Node | ir.Graph, index: int, place: Place) -> None:
        """A node's input, or a body's output, must hold the same samples at this place."""
        value = (holder.inputs if isinstance(holder, ir.Node) else holder.outputs)[index]
        assert value is not None
        if value in self.batched:
            self._require(self.places.get(value) == place, _MEET)
        elif self._proves:
            self.first_samples.cut(holder, index, value, place)

    def _by_roles(self, call: Call) -> Places:
        node, roles = call.node, required_roles(call)
        if self.count > 1 and node in self._within_samples:
            for index in roles.data:
                self._join(node, index, Place(0))
            return [Place(0)]
        placed = {i: self.places[v] for i, v in enumerate(node.inputs) if v in self.places}
        self._require(placed.keys() <= set(roles.data), "a parameter differs from sample to sample")
        lanes = {i: roles.lane_of_input(i, p.axis) for i, p in placed.items() if i in roles.data}
        if not lanes:
            return ()
        index, lane = min(lanes.items(), key=lambda item: None in item[1].outputs)
        place = placed[index]
        if (
            self.count > 1
            and node.op_type in ("Gather", "GatherND", "ScatterND")
            and lane.role is Role.ALONG
        ):
            return self._by_indices(call, placed)
        is_apart = lane.role is Role.BATCH or _is_column(node, lane)
        if self._proves and not is_apart:
            raise AlongSamples(call, index, place)
        if self._proves:
            size = call.dims(index)[place.axis]
            self._require(all(other == lane for other in lanes.values()), _MEET)
            for other in roles.data:
                axis = lane.inputs[other]
                if axis is not None and (call.dims(other)[axis] != 1 or other in placed):
                    self._require(call.dims(other)[axis] == size, _MEET)
                    self._join(node, other, Place(axis, place.outer))
        return [None if axis is None else Place(axis, place.outer) for axis in lane.outputs]

    def _by_indices(self, call: Call, placed: Mapping[int, Place]) -> Places:
        """Constant indices may name the samples, if each sample picks the same from itself."""
        self._require(
            1 not in placed, "samples may mix, as indices that they hold choose among them"
        )
        roles = required_roles(call)
        data, picks = self.first_samples.cut_indices(call, placed.get(0), placed.get(2))
        if call.node.op_type != "ScatterND":
            axis = roles.lane_of_input(1, picks.axis).outputs[0]
            return [None if axis is None else Place(axis, picks.outer)]
        self._join(call.node, 0, data)
        self._join(call.node, 2, picks)
        return [data]

    def _transpose(self, call: Call) -> Places:
        place = self._first_place(call.node.inputs[0])
        return [place and Place(permutation(call).index(place.axis), place.outer)]

    def _view(self, call: Call) -> Places:
        data, *parameters = call.node.inputs
        self._require(
            self.batched.isdisjoint(parameters), "its shape differs from sample to sample"
        )
        if data not in self.places:
            return ()
        source, result, place = (
            self.sample_dims(data),
            self.dims(call.node.outputs[0]),
            self.places[data],
        )
        if (axis := _kept_axis(call, place.axis, len(result))) is not None:
            return [Place(axis, place.outer)]
        found = places_after_view(source, place, result, self.count)
        reason = "mix, as it spreads" if static(result) else "may mix, as it may spread"
        self._require(len(found) == 1, f"samples {reason} them over several axes")
        # Among unit axes in a row, which only a batch of 1 cannot tell apart, it keeps its turn.
        if units := [new for new, dims in found if new.is_whole_axis(dims)]:
            turn = sum(set(source[axis : place.axis]) == {1} for axis in range(place.axis))
            return [units[min(turn, len(units) - 1)]]
        return [min(found, key=lambda item: item[0].awkwardness(item[1]))[0]] if found else ()

    def _if(self, call: Call) -> Places:
        require_shared_control(call.node, self.batched)
        branches = [branch for _, branch in graphs.subgraphs(call.node)]
        for branch in branches:
            self.follow(branch)
        places = [self._first_place(*values) for values in zip(*(b.outputs for b in branches))]
        for branch in branches:
            for index, place in enumerate(places):
                if place:
                    self._join(branch, index, place)
        return places

    def _first_place(self, *values: ir.Value | None) -> Place | None:
        return next((self.places[value] for value in values if value in self.places), None)

    def _iteration(self, call: Call) -> Places:
        node, body = call.node, call.attr("body")
        require_shared_control(node, self.batched)
        (inputs_skipped, outputs_skipped), carried = passed(node), carried_count(node)
        entering, results = body.inputs[inputs_skipped:], body.outputs[outputs_skipped:]
        for value, inner, axis in zip(node.inputs[carried:], entering[carried:], scan_axes(call)):
            if place := self._first_place(value):
                self._require(place.axis != axis, "samples mix, as it scans along them")
                if place.axis != axis:
                    self.places[inner] = dataclasses.replace(
                        place, axis=place.axis - (axis < place.axis)
                    )
        self._guess_carried(body, entering[:carried], node.inputs[inputs_skipped:], results)
        self.follow(body)
        places = [self._first_place(inner) for inner in entering[:carried]]
        for index, place in enumerate(places):
            self._require(bool(place) == (entering[index] in self.batched), _MEET)
            if place:
                self._join(node, inputs_skipped + index, place)
                self._join(body, outputs_skipped + index, place)
        for result, axis in zip(results[carried:], stacking_axes(call, self.dims)):
            place = self._first_place(result)
            places.append(
                place and dataclasses.replace(place, axis=place.axis + (axis <= place.axis))
            )
        return places

    def _guess_carried(
        self,
        body: ir.Graph,
        carried: Sequence[ir.Value],
        initial: Sequence[ir.Value | None],
        results: Sequence[ir.Value],
    ) -> None:
        """A state that starts out shared shows its place only after a trip."""
        proves, self._proves, known = self._proves, False, -1
        while known < len(self.places):
            known = len(self.places)
            for inner, first, last in zip(carried, initial, results):
                if place := self._first_place(first, inner, last):
                    self.places[inner] = place
            if any(inner in self.batched and inner not in self.places for inner in carried):
                self.follow(body)
        self._proves = proves


def require_shared_control(node: ir.Node, batched: set[ir.Value]) -> None:
    if not batched.isdisjoint(controls(node)):
        raise Refusal("each sample decides for itself which nodes run")


def scan_axes(call: Call) -> list[int]:
    """The axis along which a Scan cuts each input that it scans. A Loop has none."""
    if call.node.op_type == "Loop":
        return []
    scanned = range(carried_count(call.node), len(call.facts))
    axes = call.attr("scan_input_axes", None) or [0] * len(scanned)
    return [normalized(axis, len(call.dims(index))) for index, axis in zip(scanned, axes)]


def stacking_axes(call: Call, dims: Callable[[ir.Value], Dims]) -> list[int]:
    """The axis that counts the trips, in each output that collects them."""
    outputs = call.node.outputs[carried_count(call.node) :]
    axes = call.attr("scan_output_axes", None) or [0] * len(outputs)
    return [axis + len(dims(value)) if axis < 0 else axis for value, axis in zip(outputs, axes)]


def _is_column(node: ir.Node, lane: Lane) -> bool:
    """The table counts a product's columns as weights, but each stands alone too."""
    return node.op_type == "MatMul" and lane.outputs[0] is not None


def _kept_axis(call: Call, axis: int, new_rank: int) -> int | None:
    """The new number of an axis that a Squeeze or an Unsqueeze leaves alone."""
    if call.node.op_type not in ("Squeeze", "Unsqueeze") or not (listed := call.axes()):
        return None
    rank = max(len(call.dims()), new_rank)
    kept = [other for other in range(rank) if other not in {a % rank for a in listed}]
    if call.node.op_type == "Unsqueeze":
        return kept[axis]
    return kept.index(axis) if axis in kept else None


_RULES: dict[str, Callable[[Follower, Call], Places]] = {
    **dict.fromkeys(VIEW_OPS, Follower._view),
    "If": Follower._if,
    "Loop": Follower._iteration,
    "Scan": Follower._iteration,
    "Transpose": Follower._transpose,
}
