"""Following the sizes that change, from the inputs to the outputs."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.poly import Dim, Dims, Poly, TooLarge
from onnx_reshape_rules._dims.solver import Impossible
from onnx_reshape_rules._dims.unknowns import UNEXPLAINED
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import op_of, roles_of
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.op import NoRoles, not_stated
from onnx_reshape_rules._ops.roles import Lane, Role, Roles
from onnx_reshape_rules._passes.resize.axes import Axis, SizedAxes, fixed, sizes_of
from onnx_reshape_rules._passes.resize.constants import Constants
from onnx_reshape_rules._passes.resize.doubts import Doubts, Spot
from onnx_reshape_rules._passes.resize.equations import BlankKind
from onnx_reshape_rules._passes.resize.sizes import WantedSizes

if TYPE_CHECKING:
    from onnx_reshape_rules._passes.resize.writer import NodeWriter

AGREE = "its inputs' sizes must agree"
WEIGHTS = "its weights were made for one size"
_JOINS = ("Concat", "QLinearConcat")
_WEIGHTED = ("Conv", "Gather", "Gemm", "MatMul")
_PICKS = ("GatherElements", "Scatter", "ScatterElements")


class NodeEdit(NamedTuple):
    """A change to one node, to be made if any of its axes turns out to change."""

    node: ir.Node
    what: str
    """What held the size, as in "its target"."""
    axes: SizedAxes
    write: Callable[[NodeWriter, SizedAxes], object]
    """Gets the axes at the wanted sizes."""
    words: str = ""
    """What the report says, in place of the old and the new sizes."""


class Visit:
    """One node on the walk. `inputs` has the axes of each input, or None for an unknown rank."""

    def __init__(self, walk: Walk, old: Call) -> None:
        self.walk, self.old, self.node, self.sizes = walk, old, old.node, walk.sizes
        self.roles: Roles | None = roles_of(old)
        self.inputs: list[SizedAxes | None] = [walk.axes(v) if v else None for v in old.node.inputs]
        self.is_constant = all(v is None or v in walk.constants for v in old.node.inputs)

    def axes(self, index: int = 0) -> SizedAxes:
        if (axes := self.inputs[index]) is None:
            raise NotKnown
        return tuple(map(self.sizes.known, axes))

    def changing(self) -> list[Axis]:
        """The axes of its inputs and outputs that change."""
        values = filter(None, (*self.node.inputs, *self.node.outputs))
        return list(dict.fromkeys(axis for value in values for axis in self.walk.changing(value)))

    def on_lane(self, lane: Lane) -> list[Axis]:
        return [self.axes(index)[at] for index, at in enumerate(lane.inputs) if at is not None]

    def input(self, index: int = 0) -> ir.Value:
        value = self.node.inputs[index]
        assert value is not None
        return value

    def is_computed(self, index: int) -> bool:
        """Whether an input's elements follow from sizes that may change."""
        return self.old.has(index) and self.input(index) in self.walk.elements

    def later(self, check: Callable[..., object], *arguments: object) -> None:
        """Calls `check(self, *arguments)` once all blanks are filled in."""
        self.walk.checks.append(functools.partial(check, self, *arguments))

    def doubt(self, reason: str, index: int | None = None) -> None:
        """For a place that can stay as it is, if the user says so, but cannot follow."""
        self.walk.doubts.settle(self.place(index), reason, True, {})

    def place(self, index: int | None = None, entry: int | None = None) -> Spot:
        has_input = index is not None and self.old.has(index)
        return Spot(self.node, self.node.inputs[index or 0] if has_input else None, entry)

    def entries(self, index: int) -> list[Axis]:
        """The elements of an integer input. Those that are computed from sizes change."""
        was = self.old.vector(index)
        return list(map(self.walk.axis_of, self.walk.elements.get(self.input(index), was), was))

    def new_call(self) -> Call:
        """The node as its shape function is to see it."""
        call = Call(self.node, dataclasses.replace(self.old.scope, solver=self.sizes, facts={}))
        for index, value in enumerate(self.node.inputs):
            if value is not None:
                fact = self.walk.analysis.fact(value)
                if fact.dims is not None and (dims := sizes_of(self.axes(index))) != fact.dims:
                    fact = Fact(dims, None, fact.dtype)
                elif value in self.walk.elements:
                    elements = tuple(map(self.sizes.known_dim, self.walk.elements[value]))
                    fact = Fact(fact.dims, elements, fact.dtype)
                call.facts[index] = call.scope.facts[value] = fact
        return call

    def edit(
        self, what: str, axes: Iterable[Axis], write: Callable[[NodeWriter, SizedAxes], object]
    ) -> None:
        self.walk.edits.append(NodeEdit(self.node, what, tuple(axes), write))

    def edit_sizes(self, what: str, axes: Iterable[Axis], index: int, attribute: str = "") -> None:
        """For sizes that are an input, or an attribute in older opsets."""
        slot = index if self.old.has(index) or not attribute else attribute
        self.edit(what, axes, lambda writer, new: writer.set_sizes(self.node, slot, new))

    def silent_blank(self, was: int, place: Spot, what: str) -> Axis:
        """A number that stays unless it meets a size. If it only equals one, that is a doubt."""
        walk, stays = self.walk, fixed(was)

        def guess() -> Axis:
            readings = walk.readings(was) if walk.is_in_use(blank) else {}
            if readings:
                doubt = f"{what} is {was}, which may be {' or '.join(readings)}"
                walk.doubts.settle(place, doubt, stays, readings)
            return walk.doubts.answer(place, stays, readings) or stays

        blank = self.sizes.blank(was, BlankKind.SILENT, guess)
        return blank

    def loosen(self, index: int, axes: Iterable[int] | None = None) -> None:
        """Lets a stored constant have another size on these axes, by default on all."""
        value, old = self.node.inputs[index], self.inputs[index]
        if value is None or old is None or not self.walk.constants.is_stored(value):
            return
        new = list(old)
        for at in range(len(old)) if axes is None else axes:
            if isinstance(was := old[at].size, int) and was > 1:
                what = f"axis {at} of its constant {value.name!r}"
                new[at] = self.silent_blank(was, self.place(index, at), what)
        self.inputs[index] = self.walk.tables[self.node, index] = tuple(new)

    def pin(self, index: int, axes: Iterable[int] | None = None) -> None:
        """Notes that an input is used as weights, so that its blanks stay as they are."""
        if self.node.inputs[index] in self.walk.constants and self.inputs[index]:
            known = self.axes(index)
            for axis in known if axes is None else (known[at] for at in axes):
                if not self.sizes.symbols_in(axis):
                    self.sizes.equate(axis, fixed(axis.was), WEIGHTS)


Holder = Callable[[Visit], Sequence[SizedAxes | None]]
"""Gives the axes of a node's outputs, and notes the edits that the node may need."""


class Walk:
    def __init__(
        self, analysis: Analysis, sizes: WantedSizes, doubts: Doubts, holders: Mapping[str, Holder]
    ) -> None:
        self.analysis, self.sizes, self.doubts, self._holders = analysis, sizes, doubts, holders
        self.constants = Constants(analysis)
        self.visits: list[Visit] = []
        self.edits: list[NodeEdit] = []
        self.checks: list[Callable[[], object]] = []
        """What can be judged only once all blanks are filled in."""
        self.tables: dict[tuple[ir.Node, int | None], SizedAxes] = {}
        """The axes of each stored constant that may change, by its reader and input. None stands
        for the output of a Range."""
        self.elements: dict[ir.Value, Dims] = {}
        """The contents of the small tensors that are computed from sizes."""
        self.uneven: set[Axis] = set()
        """The axes that a Pad has given one more behind than in front."""
        self._axes: dict[ir.Value, SizedAxes] = {}
        self._seen: dict[Dim, Axis] = {}
        self._in_use: dict[Axis, None] = {}

    def axes(self, value: ir.Value) -> SizedAxes | None:
        if value in self._axes:
            return self._axes[value]
        dims = self.analysis.fact(value).dims
        return None if dims is None else tuple(map(fixed, dims))

    def changing(self, value: ir.Value) -> list[Axis]:
        return [axis for axis in map(self.sizes.known, self._axes.get(value, ())) if axis.changes]

    def note(self, value: ir.Value, axes: SizedAxes) -> None:
        if changing := [axis for axis in axes if axis.changes]:
            self._axes[value] = axes
            for axis in changing:
                self._seen.setdefault(axis.size, axis)
            if value not in self.constants or value.is_graph_output():
                self._in_use.update(dict.fromkeys(changing))

    def axis_of(self, size: Dim, was: Dim) -> Axis:
        """With the parts that an axis of this size has had."""
        return self.sizes.known(self._seen.get(size) or Axis(size, was))

    def is_in_use(self, blank: Axis) -> bool:
        """Whether a blank decides a size of more than other constants."""
        index = self.sizes.roots(blank.size)
        return any(index <= self.sizes.roots(self.sizes.known(a).size) for a in self._in_use)

    def sizes_that_were(self, was: Dim) -> list[Axis]:
        """The sizes in the model that follow from the inputs', and had this value."""
        sizes = self.sizes
        pieces = (piece for axis in self._in_use for piece in sizes.known(axis).pieces())
        found = {piece.size: piece for piece in pieces if piece.was == was}
        return [axis for axis in found.values() if sizes.roots(axis.size) <= sizes.symbols.keys()]

    def readings(self, was: Dim) -> dict[str, Axis]:
        return self.sizes.readings(self.sizes_that_were(was))

    def run(self, graph: ir.Graph) -> None:
        for node in graph:
            if node.op_type != "Constant" and (old := self.analysis.call(node)):
                self._visit(Visit(self, old))

    def _visit(self, visit: Visit) -> None:
        node = self.sizes.source = visit.node
        self.visits.append(visit)
        holder = self._holders.get(graphs.qualified_op(node), by_shape_function)
        if node in self.constants.shape_arithmetic:
            holder = _computed
        try:
            for value, axes in zip(node.outputs, holder(visit)):
                self.note(value, axes or ())
        except (NotKnown, Impossible, TooLarge):
            if any(self.changing(v) or v in self.elements for v in graphs.read_by(node)):
                visit.later(self._lose)
            for index in range(len(node.inputs)):
                visit.pin(index)

    def _lose(self, visit: Visit) -> None:
        for value in graphs.read_by(visit.node):
            sizes = (*sizes_of(self.changing(value)), *self.elements.get(value, ()))
            if any(self.sizes.roots(self.sizes.known_dim(size)) for size in sizes):
                reason = "it reads a size that changes, and it is not known what comes of that"
                return self.doubts.refuse(visit.place(), reason)


def by_shape_function(visit: Visit) -> list[SizedAxes | None]:
    """For a node that holds no size of its own."""
    op, roles, constants = op_of(visit.old), visit.roles, visit.walk.constants
    for index, value in enumerate(visit.node.inputs):
        if value in constants and visit.inputs[index]:
            is_data = index in roles.data if roles else op and op.roles is NoRoles.LAYOUT
            loose = _loose_axes(visit, index) if is_data and (roles or not index) else set()
            if op and op.needs is not_stated:
                loose |= _namesakes(visit, index)
                visit.later(_doubt_namesakes, index)
            visit.loosen(index, loose)
            visit.pin(index, set(range(len(visit.axes(index)))) - loose)
    for lane in roles.lanes if roles else ():
        if lane.role is Role.BATCH or visit.node.op_type not in (*_JOINS, *_PICKS):
            _line_up(visit, lane)
    return _computed(visit)


def _loose_axes(visit: Visit, index: int) -> set[int]:
    """The axes of a constant input that are no axes of weights."""
    op_type, loose = visit.node.op_type, set()
    if visit.roles is None or op_type in _JOINS or (op_type in _PICKS and index):
        return set(range(len(visit.axes(index))))
    for lane in visit.roles.lanes:
        if (at := lane.inputs[index]) is not None:
            passes = lane.role is Role.BATCH or (visit.is_constant and lane.outputs[0] is not None)
            is_own = len(visit.on_lane(lane)) == 1 and not any(n in op_type for n in _WEIGHTED)
            if (
                passes
                or is_own
                or (
                    any(map(visit.sizes.symbols_in, visit.on_lane(lane)))
                    and visit.walk.constants.is_uniform(visit.input(index))
                )
            ):
                loose.add(at)
    return loose


def _namesakes(visit: Visit, index: int) -> set[int]:
    """A constant's axes that are as long as one that changes, in an op whose needs are unknown."""
    known = (visit.sizes.known(axis) for axes in visit.inputs for axis in axes or ())
    lengths = {axis.was for axis in known if axis.changes}
    return {at for at, a in enumerate(visit.axes(index)) if a.was in lengths and not a.changes}


def _doubt_namesakes(visit: Visit, index: int) -> None:
    for at in sorted(_namesakes(visit, index))[:1]:
        visit.doubt(f"axis {at} of its input {index} is as long as an axis that changes", index)


def _line_up(visit: Visit, lane: Lane) -> None:
    """Axes that meet, and were equal, stay equal. All take the parts of the first that has data."""
    members = [(index, at) for index, at in enumerate(lane.inputs) if at is not None]
    members.sort(key=lambda member: visit.node.inputs[member[0]] in visit.walk.constants)
    first: dict[Dim, Axis] = {}
    for index, at in members if members[1:] else ():
        axes = visit.axes(index)
        if axes[at].size != 1:
            agreed = first.setdefault(axes[at].was, axes[at])
            is_weight = visit.node.inputs[index] in visit.walk.constants
            visit.sizes.equate(agreed, axes[at], WEIGHTS if is_weight else AGREE)
            visit.inputs[index] = (*axes[:at], agreed, *axes[at + 1 :])


def _computed(visit: Visit) -> list[SizedAxes | None]:
    node, walk = visit.node, visit.walk
    reads_sizes = any(value in walk.elements for value in node.inputs)
    inputs = [axis for i, axes in enumerate(visit.inputs) if axes for axis in visit.axes(i)]
    if not reads_sizes and not any(axis.changes for axis in inputs):
        return []
    if (op := op_of(visit.old)) is None:
        raise NotKnown
    call = visit.new_call()
    results = op.shape(call)
    facts = [results] if isinstance(results, Fact) else list(results)
    call.scope.facts.update(zip(node.outputs, facts))
    with contextlib.suppress(NotKnown, LookupError):
        # What is needed of indices is read from the constants as they are, and those may change.
        for need in () if node.op_type.startswith(("Gather", "Scatter")) else op.needs(call):
            visit.sizes.require(need)
    if not all(map(graphs.is_idle, node.outputs[len(facts) :])):
        raise NotKnown
    outputs = [_result(visit, i, fact) for i, fact in enumerate(facts[: len(node.outputs)])]
    if reads_sizes or node.op_type in ("Shape", "Size"):
        for value, fact, axes in zip(node.outputs, facts, outputs):
            if not any(axis.changes for axis in axes):
                _note_elements(visit, value, fact)
    return [*outputs]


def _result(visit: Visit, index: int, fact: Fact) -> SizedAxes:
    if graphs.is_idle(visit.node.outputs[index]):
        return ()
    old, axes = visit.old.output_dims(index), []
    given = {axis.was for axes in visit.inputs for axis in axes or ()}
    if fact.dims is None or visit.sizes.origin(set(old) - given) & UNEXPLAINED:
        raise NotKnown
    for at, (size, was) in enumerate(zip(fact.dims, old, strict=True)):
        lanes = visit.roles.lanes if visit.roles else ()
        met = (axis for lane in lanes if lane.outputs[index] == at for axis in visit.on_lane(lane))
        same = next((axis for axis in met if axis.size == size), None)
        axes.append(
            (same or visit.walk.axis_of(size, was)) if visit.sizes.roots(size) else fixed(was)
        )
    return tuple(axes)


def _note_elements(visit: Visit, value: ir.Value, fact: Fact) -> None:
    walk, old = visit.walk, visit.walk.analysis.fact(value).elements
    if old is None or old == fact.elements:
        return
    if fact.elements is not None:
        walk.elements[value] = fact.elements
    else:  # They depend on sizes, by a formula that is not known.
        read = [e for v in visit.node.inputs if v for e in walk.elements.get(v, ())]
        sizes = [element for element in read if isinstance(element, Poly)]
        walk.elements[value] = tuple(
            visit.sizes.opaque("element", value, at, *sizes) for at in range(len(old))
        )
