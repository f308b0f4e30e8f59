"""Which ops of a region should take their new frames, so that the layout nodes cost least.

Each op either stays or moves to its new frame. A tensor then needs layout nodes wherever its
producer and a reader disagree, so the best choice is a minimum cut. The costs here are estimates
that take no drafting. `gain.py` judges the nodes that are really drafted.

`add_cost(cost, these, those)` is paid if any of `these` ops moves while any of `those` stays.
`ALWAYS` stands for an op that moves in any case, and `NEVER` for one that stays.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dims, Poly, product
from onnx_reshape_rules._dims.remembering import remembered_with_bounds
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._layouts.frames import Slot, layout_of
from onnx_reshape_rules._layouts.layout import Layout
from onnx_reshape_rules._layouts.min_cut import ALWAYS, NEVER, Choice
from onnx_reshape_rules._layouts.transposes import fewest_nodes
from onnx_reshape_rules.rules._layouts.converter import is_foldable
from onnx_reshape_rules.rules._layouts.crossings import is_op, turns_inward
from onnx_reshape_rules.rules._layouts.links import MAX_RUN, Link, Surroundings, is_shape, users_of
from onnx_reshape_rules.rules._layouts.quantised import is_quantised
from onnx_reshape_rules.rules._layouts.region import Region, value_at

# A Transpose also costs 1 for each element that it copies, which only breaks ties.
_MAX_ELEMENTS = 2**40
_UNIT = _MAX_ELEMENTS * 2**20
_NODE, _TRANSPOSE, _COMPUTED_TARGET = 8 * _UNIT, 3 * _UNIT, 2 * _UNIT
_INNER_SOFTMAX = 16 * _UNIT
"""More than one Transpose and less than two, as runtimes put two around such a Softmax."""
_FORBIDDEN = 2**20 * _UNIT
_TYPICAL_SIZE = 64


def cheapest_parts(around: Surroundings, region: Region) -> list[Region]:
    """The ops that should move, in groups that share no tensor."""
    costs = _Costs(around, region)
    chosen = costs.choice.cheapest()
    parts, seen = [], set()
    for start in region:
        if start in chosen and start not in seen:
            seen.add(start)
            nodes = [start]
            for node in nodes:
                for origin in costs.origins[node]:
                    fresh = [n for n in costs.ops.pop(origin, ()) if n in chosen and n not in seen]
                    seen.update(fresh)
                    nodes += fresh
            parts.append({node: region[node] for node in nodes})
    return parts


class _Reader(NamedTuple):
    """One use of a tensor, behind any layout nodes."""

    node: ir.Node | None
    """None for a graph output."""
    run: tuple[Link, ...]
    slot: Slot | None
    """Set if the reader is in the region, and would take the tensor in another frame."""


class _Costs:
    def __init__(self, around: Surroundings, region: Region) -> None:
        self._around, self._region, self.choice = around, region, Choice()
        self.origins: defaultdict[ir.Node, list[ir.Value]] = defaultdict(list)
        """For each op, the tensors that it makes or reads, as they are before any layout nodes."""
        self.ops: defaultdict[ir.Value, dict[ir.Node, None]] = defaultdict(dict)
        entering: defaultdict[ir.Value, list[_Reader]] = defaultdict(list)
        for node, member in region.items():
            self.choice.add_cost(_INNER_SOFTMAX * turns_inward(node, *member), [node], [NEVER])
            for slot in member.crossing.dims:
                value = value_at(node, slot)
                run = () if slot.is_output else tuple(around.run_to(value))
                origin = run[0].data if run else value
                if slot.is_output:
                    self._add_made_inside(node, slot, value)
                elif origin.producer() not in region:
                    entering[origin].append(_Reader(node, run, slot))
                if run or origin.producer() in region:
                    self.origins[node].append(origin)
                    self.ops[origin][node] = None
        for origin, readers in entering.items():
            self._add_made_outside(origin, readers)

    def _add_made_outside(self, origin: ir.Value, readers: Sequence[_Reader]) -> None:
        """An old layout node goes if all its readers move, and those that move need new ones."""
        links = {link.node: link for reader in readers for link in reader.run}
        for link in links.values():
            below = list(self._readers(link.node.outputs[0], (link,)))
            staying = [r.node if r.slot else NEVER for r in below if not is_shape(r.node)]
            shapes = _NODE * (len(below) - len(staying))
            self.choice.add_cost(self._old(link) - shapes, [ALWAYS], staying)
        is_constant = is_foldable(self._around.site, origin)
        moving = [r for r in readers if not is_constant or is_op(r.node, "MatMul")]
        for cost, group in self._shared(origin, [(r, self._wanted(r)) for r in moving]):
            self.choice.add_cost(cost, [reader.node for reader in group], [NEVER])

    def _add_made_inside(self, node: ir.Node, slot: Slot, value: ir.Value) -> None:
        """If the op moves, all layout nodes behind it go, and each reader gets new ones."""
        around, member, add_cost = self._around, self._region[node], self.choice.add_cost
        dims = member.crossing.dims[slot]
        back = layout_of(member.frame(slot), dims).inverse()
        readers = list(self._readers(value, ()))
        for link in {link.node: link for reader in readers for link in reader.run}.values():
            add_cost(self._old(link), [ALWAYS], [node])
        staying = []
        moving: defaultdict[Layout, list[_Reader]] = defaultdict(list)
        for reader in readers:
            end = reader.run[-1].layout.result if reader.run else dims
            layout = back.then(around.composed(reader.run, Layout(end, end)), around.solver)
            if is_shape(reader.node) and layout.as_perm(around.solver):
                add_cost(_NODE * (not layout.is_identity), [node], [NEVER])
            else:
                staying.append((reader, layout))
            if reader.slot:
                moving[self._wanted(reader)].append(reader)
        for cost, group in self._shared(value, staying):
            add_cost(cost, [node], [reader.node if reader.slot else NEVER for reader in group])
        for layout, group in moving.items():
            movers = [reader.node for reader in group]
            together = sum(self._new(value, back.then(layout, around.solver), group))
            add_cost(together, movers, [NEVER])
            add_cost(sum(self._new(value, layout, group)) - together, movers, [node])

    def _shared(
        self, origin: ir.Value, needs: Sequence[tuple[_Reader, Layout]]
    ) -> Iterator[tuple[int, list[_Reader]]]:
        """The cost of each new node, and the readers that share it."""
        by_layout: defaultdict[Layout, list[_Reader]] = defaultdict(list)
        for reader, layout in needs:
            by_layout[layout].append(reader)
        by_move: defaultdict[tuple[Hashable, int], list[_Reader]] = defaultdict(list)
        for layout, group in by_layout.items():
            move, rest = self._new(origin, layout, group)
            by_move[layout.shuffles, move] += group
            yield rest, group
        for (_, move), group in by_move.items():
            yield move, group

    def _readers(self, value: ir.Value, run: tuple[Link, ...]) -> Iterator[_Reader]:
        if value.is_graph_output():
            yield _Reader(None, run, None)
        for user in users_of(value):
            link = self._around.link(user) if len(run) < MAX_RUN - 1 else None
            if link is not None and link.data is value:
                yield from self._readers(user.outputs[0], (*run, link))
            elif user not in self._region:
                yield _Reader(user, run, None)
            else:
                for slot in (Slot(False, i) for i, v in enumerate(user.inputs) if v is value):
                    is_data = slot in self._region[user].crossing.dims
                    yield _Reader(user, run, slot if is_data else None)

    def _wanted(self, reader: _Reader) -> Layout:
        """From the tensor before the run, to the frame in which the reader would take it."""
        assert reader.node is not None and reader.slot is not None
        member = self._region[reader.node]
        own = layout_of(member.frame(reader.slot), member.crossing.dims[reader.slot])
        return self._around.composed(reader.run, own)

    def _old(self, link: Link) -> int:
        if link.step.op_type == "Transpose":
            return _NODE + _TRANSPOSE + _elements(link.layout.source)
        return _NODE + _COMPUTED_TARGET * (link.step.entries is None)

    def _new(self, origin: ir.Value, layout: Layout, readers: Sequence[_Reader]) -> tuple[int, int]:
        """The cost of a layout up to its last Transpose, and from there on."""
        if layout.is_identity or (
            layout.adds_only_leading_ones and all(map(self._broadcasts, readers))
        ):
            return 0, 0
        count, move, rest = _fewest(self._around.solver, layout)
        # Readers that would get one more node between them and the tensor's producer.
        parted = [reader.node for reader in readers if count > len(reader.run)]
        return move, _FORBIDDEN if parted and is_quantised(origin.producer(), parted) else rest

    def _broadcasts(self, reader: _Reader) -> bool:
        node, slot = reader.node, reader.slot
        return bool(node and slot and self._region[node].crossing.may_lack_leading_ones(slot))


@remembered_with_bounds
def _fewest(solver: Solver, layout: Layout) -> tuple[int, int, int]:
    """How many nodes a layout takes at best, and the two parts of their cost."""
    count, moves = fewest_nodes(solver, layout), len(layout.shuffles)
    # The nodes up to the last Transpose: each of those, and perhaps a Reshape before the first.
    head = moves and moves + (layout.shuffles[0].perm_at(layout.source, solver) is None)
    copying = moves * (_TRANSPOSE + _elements(layout.source))
    # A constant target can copy dynamic dims by 0, and give only one more by -1.
    is_computed = sum(isinstance(d, Poly) and d not in layout.source for d in layout.result) > 1
    return count, head * _NODE + copying, (count - head) * _NODE + is_computed * _COMPUTED_TARGET


def _elements(dims: Dims) -> int:
    count = product(dims)
    if isinstance(count, Poly):
        count = count.at(dict.fromkeys(count.unknowns, _TYPICAL_SIZE))
    return max(0, min(count, _MAX_ELEMENTS))
