"""Following the samples through the original model.

From a batch above 1 this is the proof that they do not mix. From a batch of 1 there is nothing to
prove, and a place only says which axis of an output held the batch.
"""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import enum
from collections.abc import Callable, Collection, Mapping, Sequence

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.view import VIEW_OPS
from onnx_reshape_rules._dims.poly import Dims, TooLarge, divide_exactly, static
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.protos import SPARSE
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.roles import Lane, Role
from onnx_reshape_rules._passes.rebatch.dependence import carried_count, controls, passed
from onnx_reshape_rules._passes.rebatch.expansions import groups
from onnx_reshape_rules._passes.rebatch.expansions.expansion import Expansion
from onnx_reshape_rules._passes.rebatch.first_sample import FirstSamples
from onnx_reshape_rules._passes.rebatch.places import (
    IN_FRONT,
    Place,
    one_sample,
    permutation,
    places_after_view,
)
from onnx_reshape_rules._passes.rebatch.refusal import (
    Mixing,
    Refusal,
    naming,
    required_roles,
)

Places = Sequence[Place | None]
_MEET = "samples mix, as different ones meet in it"


class _Doubt(enum.IntEnum):
    """How well a place is known. From a batch above 1 there is no doubt."""

    NONE = 0
    UNIT_AXES = 1
    """Another axis of size 1 may as well hold the samples."""
    SQUEEZED = 2
    """Their axis was removed, and the place only says between which elements it was."""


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
        self.regrouped: dict[ir.Node, tuple[Expansion, Sequence[ir.Value]]] = {}
        """The nodes that join or cut whole batches. They are to be replaced, and followed anew."""
        self._proves, self._axes = count > 1, axes
        self._doubts: dict[ir.Value | None, _Doubt] = {}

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
                    doubts = (self._doubt(value) for value in node.inputs if value in self.places)
                    self._note(node, min(doubts, default=_Doubt.NONE))
                    places = (rule or Follower._by_roles)(self, call)
                    self.places.update((v, p) for v, p in zip(node.outputs, places) if p)

    def _doubt(self, value: ir.Value | None) -> _Doubt:
        return self._doubts.get(value, _Doubt.NONE)

    def _note(self, node: ir.Node, doubt: _Doubt) -> None:
        self._doubts.update(dict.fromkeys(node.outputs, doubt))

    def resting_place(self, value: ir.Value) -> Place:
        """A whole axis for the samples, where possible the one that held them."""
        dims, place = self.sample_dims(value), self.places.get(value)
        if place and place.is_whole_axis(dims):
            return Place(place.axis)
        return Place(0) if dims[:1] == (1,) else IN_FRONT

    def output_places(self, axes: Sequence[int | None] | None = None) -> dict[str, Place | None]:
        """Where the model's outputs are to hold the samples. None for one that all share.

        `axes` gives each output's batch axis, if that is known, for those that no sample reaches.
        """
        graph, found = self.analysis.model.graph, dict[ir.Value, Place | None]()
        for index, value in enumerate(graph.outputs):
            with naming(value.producer() or value):
                place = self.places.get(value)
                if SPARSE in value.meta:
                    place = None
                elif self.count == 1:
                    is_held = place and self._doubt(value) < _Doubt.SQUEEZED
                    whole = self.resting_place(value)
                    if not (whole.extra and place and is_held and isinstance(place.outer, int)):
                        place = whole
                elif place is None:
                    # No sample reaches it, so only its size hints at an axis that held the batch.
                    dims = self.dims(value)
                    hint = dims.index(self.count) if self.count in dims else None
                    if (axis := axes[index] if axes else hint) is not None:
                        self.first_samples.cut(graph, index, value, place := Place(axis))
                    elif not axes:
                        place = IN_FRONT
                found[value] = place
        if self.count == 1:
            self._match_states(found)
        return {str(value.name): place for value, place in found.items()}

    def _match_states(self, places: dict[ir.Value, Place | None]) -> None:
        """Gives an output that may be an input's next state that input's batch axis."""
        pairs = []
        for state, axis in self._axes.items():
            for output, place in places.items():
                old, new = self.analysis.fact(state), self.analysis.fact(output)
                is_open = place == Place(axis) or self._doubt(output) or output not in self.places
                is_alike = old.dtype == new.dtype and _fits(old.dims or (), new.dims or ())
                if place and is_open and is_alike and output in self.batched:
                    names = difflib.SequenceMatcher(None, str(state.name), str(output.name))
                    is_sure = place == Place(axis) and not self._doubt(output)
                    pairs.append(((is_sure, names.ratio()), state, output))
        taken: set[ir.Value] = set()
        for _, state, output in sorted(pairs, key=lambda pair: pair[0], reverse=True):
            if taken.isdisjoint((state, output)):
                places[output] = Place(self._axes[state])
                taken.update((state, output))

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
        index = min(lanes, key=lambda i: (None in lanes[i].outputs, self._doubt(node.inputs[i])))
        lane = lanes[index]
        place = placed[index]
        if (
            self.count > 1
            and node.op_type in ("Gather", "GatherND", "ScatterND")
            and lane.role is Role.ALONG
        ):
            return self._by_indices(call, placed)
        is_apart = lane.role is Role.BATCH or _is_column(node, lane)
        if not is_apart and (places := self._by_whole_batches(call, index, place)):
            return places
        self._require(is_apart, "samples mix, as it works along the axis that holds them")
        if self.count == 1:
            if any(other != lane for other in lanes.values()):
                self._note(node, max(self._doubt(node.inputs[index]), _Doubt.UNIT_AXES))
            size, axis = call.dims(index)[place.axis], lane.outputs[0]
            if axis is not None and self.dims(node.outputs[0])[axis] != size:
                self._note(node, _Doubt.SQUEEZED)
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
            is_doubtful = units[1:] or self._doubt(data) is _Doubt.UNIT_AXES
            self._note(call.node, _Doubt.UNIT_AXES if is_doubtful else _Doubt.NONE)
            turn = sum(set(source[axis : place.axis]) == {1} for axis in range(place.axis))
            return [units[min(turn, len(units) - 1)]]
        if self.count == 1 and _only_squeezes(call, result):
            self._note(call.node, _Doubt.SQUEEZED)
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


def _only_squeezes(call: Call, result: Dims) -> bool:
    """Whether a view only drops axes of size 1, with no -1 that would take up a larger batch."""
    if call.node.op_type != "Reshape":
        return call.node.op_type == "Squeeze"
    source, kept = ([dim for dim in dims if dim != 1] for dims in (call.dims(), result))
    return source == kept and len(result) < len(call.dims()) and -1 not in (call.elements(1) or ())


def _fits(state: Dims, output: Dims) -> bool:
    """Whether the output could be fed as that input."""
    return len(state) == len(output) and all(
        size == new or not isinstance(size, int) for size, new in zip(state, output)
    )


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
