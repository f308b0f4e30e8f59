"""Following the samples through the original model.

From a batch above 1 this is the proof that they do not mix. From a batch of 1 there is nothing to
prove, and a place only says which axis of an output held the batch.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Collection, Mapping, Sequence

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.view import VIEW_OPS
from onnx_reshape_rules._dims.poly import Dims, TooLarge, divide_exactly, static
from onnx_reshape_rules._layouts.factors import (
    IN_FRONT,
    Place,
    places_after_reshape,
    without_factor,
)
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.bodies import Trips, collected_axes, controls, scanned_axes, trips_of
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.roles import Role
from onnx_reshape_rules._passes.rebatch.dependence import Dependence
from onnx_reshape_rules._passes.rebatch.expansions import groups
from onnx_reshape_rules._passes.rebatch.expansions.expansion import Expansion
from onnx_reshape_rules._passes.rebatch.first_sample import FirstSamples
from onnx_reshape_rules._passes.rebatch.lanes import awkwardness
from onnx_reshape_rules._passes.rebatch.refusal import Mixing, Refusal, naming, required_roles

Places = Sequence[Place | None]
_MEET = "samples mix, as different ones meet in it"


class Doubt(enum.IntEnum):
    """How well a place is known. From a batch above 1 there is no doubt."""

    NONE = 0
    UNIT_AXES = 1
    """Another axis of size 1 may as well hold the samples."""
    SQUEEZED = 2
    """No axis holds them any more. After `[3,1,4]` to `[3,4]` the place is still "behind the 3", so
    that a Reshape back to `[3,1,4]` finds axis 1 again."""


class Follower:
    """`places` says where each batched value holds the `count` samples of the original."""

    def __init__(
        self,
        analysis: Analysis,
        dependence: Dependence,
        count: int,
        axes: Mapping[ir.Value, int],
        within_samples: Collection[ir.Node],
    ) -> None:
        """`within_samples` are the nodes that `own_rows` rewrote, such as `x[arange(count), i]`.

        All their tensors must have the samples on axis 0.
        """
        self._within_samples = within_samples
        self.analysis, self.dependence, self.count = analysis, dependence, count
        self.batched = dependence.batched
        self.places = {value: Place(axis) for value, axis in axes.items()}
        self.first_samples = FirstSamples(analysis, count)
        self.regrouped: dict[ir.Node, tuple[Expansion, Sequence[ir.Value]]] = {}
        """The nodes that join or cut whole batches. They are to be replaced, and followed anew."""
        self._proves, self.inputs = count > 1, axes
        self._doubts: dict[ir.Value | None, Doubt] = {}

    def dims(self, value: ir.Value) -> Dims:
        if (dims := self.analysis.fact(value).dims) is None:
            raise NotKnown
        return dims

    def sample_dims(self, value: ir.Value) -> Dims:
        dims, place = self.dims(value), self.places.get(value)
        if place is None or self.count == 1:
            return dims
        if (own := without_factor(dims, place.axis, self.count)) is None:
            raise NotKnown
        return own

    def follow(self, graph: ir.Graph) -> None:
        for node in graph:
            if (call := self.analysis.call(node)) is None:
                continue
            special = _FOLLOWED_BY.get(graphs.qualified_op(node))
            is_reached = not self.batched.isdisjoint(node.outputs)
            if is_reached or (special and graphs.subgraphs(node)):
                with (
                    naming(node)
                    if self._proves
                    else contextlib.suppress(Refusal, NotKnown, TooLarge)
                ):
                    doubts = (self.doubt(value) for value in node.inputs if value in self.places)
                    self._note(node, min(doubts, default=Doubt.NONE))
                    places = (special or Follower._by_roles)(self, call)
                    self.places.update((v, p) for v, p in zip(node.outputs, places) if p)

    def doubt(self, value: ir.Value | None) -> Doubt:
        return self._doubts.get(value, Doubt.NONE)

    def _note(self, node: ir.Node, doubt: Doubt) -> None:
        self._doubts.update(dict.fromkeys(node.outputs, doubt))

    def whole_axis(self, value: ir.Value) -> Place:
        """A whole axis for the samples, where possible the one that held them."""
        dims, place = self.sample_dims(value), self.places.get(value)
        if place and place.is_whole_axis(dims):
            return Place(place.axis)
        return Place(0) if dims[:1] == (1,) else IN_FRONT

    def require_shared_control(self, node: ir.Node) -> None:
        if not self.batched.isdisjoint(controls(node)):
            raise Refusal("each sample decides for itself which nodes run")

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
        index = min(lanes, key=lambda i: (None in lanes[i].outputs, self.doubt(node.inputs[i])))
        lane = lanes[index]
        place = placed[index]
        if (
            self.count > 1
            and node.op_type in ("Gather", "GatherND", "ScatterND")
            and lane.role is Role.ALONG
        ):
            return self._by_indices(call, placed)
        is_apart = lane.role is Role.BATCH or lane in roles.apart
        if not is_apart and (places := self._by_whole_batches(call, index, place)):
            return places
        self._require(is_apart, "samples mix, as it works along the axis that holds them")
        if self.count == 1:
            if any(other != lane for other in lanes.values()):
                self._note(node, max(self.doubt(node.inputs[index]), Doubt.UNIT_AXES))
            used = (pair for pair in zip(node.outputs, lane.outputs) if not graphs.is_idle(pair[0]))
            sizes = {self.dims(value)[axis] for value, axis in used if axis is not None}
            if sizes - {call.dims(index)[place.axis]}:
                self._note(node, Doubt.SQUEEZED)
                place = Place(place.axis)
        if self._proves:
            size = call.dims(index)[place.axis]
            self._require(all(other == lane for other in lanes.values()), _MEET)
            for other in roles.data:
                axis = lane.inputs[other]
                if axis is not None and (call.dims(other)[axis] != 1 or other in placed):
                    self._require(call.dims(other)[axis] == size, _MEET)
                    self._join(node, other, Place(axis, place.outer))
        return [None if axis is None else Place(axis, place.outer) for axis in lane.outputs]

    def _by_whole_batches(self, call: Call, index: int, place: Place) -> Places:
        """The places after an op that joins or cuts whole batches. Empty for any other."""
        node = call.node
        if graphs.qualified_op(node) not in groups.OPS:
            return ()
        at = Expansion(call, self.batched, self.first_samples.contents)
        if not (outputs := groups.by_whole_batches(at, index, place)):
            return ()
        if self.count > 1:
            self.regrouped[node] = at, outputs
        elif node.op_type == "Concat" and not self.batched.issuperset(node.inputs):
            return ()
        batch = divide_exactly(call.dims(index)[place.axis], place.outer) or 1
        sizes = (self.dims(value)[place.axis] for value in node.outputs)
        return [Place(place.axis, divide_exactly(size, batch) or 1) for size in sizes]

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

    def _view(self, call: Call) -> Places:
        data, *parameters = call.node.inputs
        self._require(
            self.batched.isdisjoint(parameters), "its shape differs from sample to sample"
        )
        if data not in self.places:
            return ()
        source, result = self.sample_dims(data), call.output_dims()
        place = self.places[data]
        if (axis := _kept_axis(call, place.axis, len(result))) is not None:
            return [Place(axis, place.outer)]
        found = places_after_reshape(source, place, result, self.count)
        reason = "mix, as it spreads" if static((*source, *result)) else "may mix, as it may spread"
        self._require(len(found) == 1, f"samples {reason} them over several axes")
        # From a batch of 1, any axis of size 1 fits. The second of `[1,1,6]` is taken to be the
        # second of `[1,1,2,3]`.
        if units := [new for new, dims in found if new.is_whole_axis(dims)]:
            is_doubtful = units[1:] or self.doubt(data) is Doubt.UNIT_AXES
            self._note(call.node, Doubt.UNIT_AXES if is_doubtful else Doubt.NONE)
            turn = sum(set(source[axis : place.axis]) == {1} for axis in range(place.axis))
            return [units[min(turn, len(units) - 1)]]
        if self.count == 1 and _only_squeezes(call, result):
            self._note(call.node, Doubt.SQUEEZED)
        return [min(found, key=lambda item: awkwardness(*item))[0]] if found else ()

    def _if(self, call: Call) -> Places:
        self.require_shared_control(call.node)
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
        self.require_shared_control(node)
        carried, inputs, entering, results = trips = trips_of(node)
        for value, inner, axis in zip(inputs[carried:], entering[carried:], scanned_axes(call)):
            if place := self._first_place(value):
                self._require(place.axis != axis, "samples mix, as it scans along them")
                if place.axis != axis:
                    self.places[inner] = Place(place.axis - (axis < place.axis), place.outer)
        self._guess_carried(body, trips)
        self.follow(body)
        places = [self._first_place(inner) for inner in entering[:carried]]
        for index, place in enumerate(places):
            self._require(bool(place) == (entering[index] in self.batched), _MEET)
            if place:
                self._join(node, len(node.inputs) - len(inputs) + index, place)
                self._join(body, len(body.outputs) - len(results) + index, place)
        for result, axis in zip(results[carried:], collected_axes(call)):
            place = self._first_place(result)
            places.append(place and Place(place.axis + (axis <= place.axis), place.outer))
        return places

    def _guess_carried(self, body: ir.Graph, trips: Trips) -> None:
        """Finds the places of the carried values, which `_iteration` then proves.

        In `h = h + x[t]`, h may start as zeros, and get its place from x at the end of the body.
        """
        proves, self._proves, known = self._proves, False, -1
        carried = trips.body_inputs[: trips.carried]
        while known < len(self.places):
            known = len(self.places)
            for inner, first, last in zip(carried, trips.inputs, trips.body_outputs):
                if place := self._first_place(first, inner, last):
                    self.places[inner] = place
            if any(inner in self.batched and inner not in self.places for inner in carried):
                self.follow(body)
        self._proves = proves


def _only_squeezes(call: Call, result: Dims) -> bool:
    """Whether a view only drops axes of size 1, with no -1 that would take up a larger batch."""
    if call.node.op_type != "Reshape":
        return call.node.op_type == "Squeeze"
    source, kept = ([dim for dim in dims if dim != 1] for dims in (call.dims(), result))
    return source == kept and len(result) < len(call.dims()) and -1 not in (call.elements(1) or ())


def _kept_axis(call: Call, axis: int, new_rank: int) -> int | None:
    """The new number of an axis that a Squeeze or an Unsqueeze leaves alone."""
    if call.node.op_type not in ("Squeeze", "Unsqueeze") or not (listed := call.axes()):
        return None
    rank = max(len(call.dims()), new_rank)
    kept = [other for other in range(rank) if other not in {a % rank for a in listed}]
    if call.node.op_type == "Unsqueeze":
        return kept[axis]
    return kept.index(axis) if axis in kept else None


_FOLLOWED_BY: dict[str, Callable[[Follower, Call], Places]] = {
    **dict.fromkeys(VIEW_OPS, Follower._view),
    "If": Follower._if,
    "Loop": Follower._iteration,
    "Scan": Follower._iteration,
}
