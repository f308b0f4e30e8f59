"""Following the sizes that change, from the inputs to the outputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.poly import Dim, Dims, TooLarge
from onnx_reshape_rules._dims.solver import Impossible
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import roles_of
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.roles import Lane, Roles
from onnx_reshape_rules._passes.resize.axes import (
    Axis,
    SizedAxes,
    fixed,
    merged,
    scaled,
    shifted,
    sizes_of,
)
from onnx_reshape_rules._passes.resize.constants import Constants
from onnx_reshape_rules._passes.resize.doubts import Doubts, Spot
from onnx_reshape_rules._passes.resize.equations import BlankKind
from onnx_reshape_rules._passes.resize.sizes import WantedSizes

if TYPE_CHECKING:
    from onnx_reshape_rules._passes.resize.writer import NodeWriter

AGREE = "its inputs' sizes must agree"
WEIGHTS = "its weights were made for one size"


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
        self.is_constant = old.node.outputs[0] in walk.constants
        self.position = len(walk.visits)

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
        self.walk.doubts.settle(self.spot(index), reason, True, {})

    def spot(self, index: int | None = None, entry: int | None = None) -> Spot:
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

    def silent_blank(self, was: int, spot: Spot, what: str) -> Axis:
        """A number that stays unless it meets a size. If it only equals one, that is a doubt."""
        walk, stays = self.walk, fixed(was)

        def guess() -> Axis:
            readings = walk.near_readings(was) if walk.is_in_use(blank) else {}
            if readings:
                doubt = f"{what} is {was}, which may be {' or '.join(readings)}"
                walk.doubts.settle(spot, doubt, stays, readings)
            return walk.doubts.answer(spot, stays, readings) or stays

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
                new[at] = self.silent_blank(was, self.spot(index, at), what)
        self.inputs[index] = self.walk.tables[self.node, index] = tuple(new)

    def pin(self, index: int, axes: Iterable[int] | None = None) -> None:
        """Notes that an input is used as weights, so that its blanks stay as they are."""
        if self.node.inputs[index] in self.walk.constants and self.inputs[index]:
            known = self.axes(index)
            for axis in known if axes is None else (known[at] for at in axes):
                if not self.sizes.symbols_in(axis):
                    self.sizes.equate(axis, fixed(axis.was), WEIGHTS)
                    if axis in self.walk.ranges:
                        self.later(Visit._doubt_range, axis.was, index)

    def _doubt_range(self, length: Dim, index: int) -> None:
        if readings := self.walk.readings(length):
            self.doubt(f"it reads a Range of {length}, which may be {' or '.join(readings)}", index)


Holder = Callable[[Visit], Sequence[SizedAxes | None]]
"""Gives the axes of a node's outputs, and notes the edits that the node may need."""


class Walk:
    def __init__(
        self, analysis: Analysis, sizes: WantedSizes, doubts: Doubts, holder: Holder
    ) -> None:
        self.analysis, self.sizes, self.doubts, self._holder = analysis, sizes, doubts, holder
        self.constants = Constants(analysis)
        self.graphs: list[ir.Graph] = []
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
        """The axes that a Pad has given one more behind than in front, or has left as they were."""
        self.ranges: set[Axis] = set()
        """The lengths of constant Ranges. Unlike a stored constant's, no weights explain them."""
        self._maps: dict[SizedAxes, None] = {}
        """The axes that change together, in any tensor that has several."""
        self._axes: dict[ir.Value, SizedAxes] = {}
        self._seen: dict[Dim, Axis] = {}
        self._in_use: dict[Axis, int] = {}
        """The axes of more than constants, each with the number of visits made when it came."""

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
                self._use(changing)
                if len(changing) > 1:
                    self._maps[tuple(changing)] = None

    def _use(self, axes: Iterable[Axis]) -> None:
        for axis in axes:
            if axis.changes:
                self._in_use.setdefault(axis, len(self.visits))

    def axis_of(self, size: Dim, was: Dim) -> Axis:
        """With the parts that an axis of this size has had."""
        return self.sizes.known(self._seen.get(size) or Axis(size, was))

    def is_in_use(self, blank: Axis) -> bool:
        """Whether a blank decides a size of more than other constants."""
        index = self.sizes.roots(blank.size)
        return any(index <= self.sizes.roots(self.sizes.known(a).size) for a in self._in_use)

    def sizes_that_were(self, was: Dim, before: Visit | None = None) -> list[Axis]:
        """The sizes in the model that follow from the inputs', and had this value."""
        sizes, last = self.sizes, before.position if before else len(self.visits)
        axes = (axis for axis, position in self._in_use.items() if position <= last)
        pieces = (piece for axis in axes for piece in sizes.known(axis).pieces())
        found = {piece.size: piece for piece in pieces if piece.was == was}
        return [axis for axis in found.values() if sizes.roots(axis.size) <= sizes.symbols.keys()]

    def readings(self, was: Dim) -> dict[str, Axis]:
        return self.sizes.readings(self.sizes_that_were(was))

    def near_readings(self, was: int) -> dict[str, Axis]:
        """As `readings`, or else a map's area, or an input's size: 1 off, halved or doubled."""
        near = [merged(map(self.sizes.known, sides)) for sides in self._maps]
        for size in self.sizes.symbols.values():
            near += (
                shifted(size, -1),
                shifted(size, 1),
                self.sizes.divided(size, 2),
                scaled(size, 2),
            )
        return self.readings(was) or self.sizes.readings(a for a in near if a.was == was > 3)

    def run(self, graph: ir.Graph) -> None:
        self.graphs.append(graph)
        for node in graph:
            if node.op_type != "Constant" and (old := self.analysis.call(node)):
                self._visit(Visit(self, old))

    def _visit(self, visit: Visit) -> None:
        node = self.sizes.source = visit.node
        self.visits.append(visit)
        try:
            for value, axes in zip(node.outputs, self._holder(visit)):
                self.note(value, axes or ())
            if visit.is_constant and visit.old.effect in (Effect.SUMS, Effect.SURVEYS):
                self._use(visit.inputs[0] or ())  # `ones(T).sum()` holds T, and has no such axis
        except (NotKnown, Impossible, TooLarge):
            visit.later(self._lose)
            for index in range(len(node.inputs)):
                visit.pin(index)

    def _lose(self, visit: Visit) -> None:
        """For a node that could not be followed, which matters if a size reaches it or is in it."""
        for value in graphs.read_by(visit.node):
            sizes = (*sizes_of(self.changing(value)), *self.elements.get(value, ()))
            if any(self.sizes.roots(self.sizes.known_dim(size)) for size in sizes):
                reason = "it reads a size that changes, and it is not known what comes of that"
                return self.doubts.refuse(visit.spot(), reason)
        for index in filter(visit.old.has, range(len(visit.node.inputs))):
            fact = visit.old.fact(index)
            if fact.dtype is ir.DataType.INT64 and visit.input(index) in self.constants:
                for number in dict.fromkeys(fact.elements or ()):
                    if number != 1 and (readings := self.readings(number)):
                        visit.doubt(f"its {number} may be {' or '.join(readings)}", index)
