from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.frames import Frame, frame_of
from onnx_reshape_rules._layouts.layout import Layout, permuted
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._layouts.transposes import coarser_cuts, plan_cost
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import HAS_ROLES
from onnx_reshape_rules._runtimes.ncnn_batch import takes_the_batch_axis
from onnx_reshape_rules.rules._layouts import crossings
from onnx_reshape_rules.rules._layouts.converter import Converter
from onnx_reshape_rules.rules._layouts.links import LAYOUT_OPS, Link, Surroundings, users_of
from onnx_reshape_rules.rules._layouts.redraft import Redraft
from onnx_reshape_rules.rules._layouts.region import Member, Region, frames_around, grow

_MAX_AREA = 96
"""Nodes that one patch lowers. Each node of an area that cannot be lowered looks at all of it."""


class LowerRank(Rule):
    """Tensors above the rank limit can be done without.

    Axes that stay neighbours are merged, in the layouts and in the ops between them. A permutation
    that is still too high is done in several Transposes.
    """

    op_types = (*LAYOUT_OPS, *HAS_ROLES, "Constant")

    def propose(self, site: Site) -> Patch:
        around = Surroundings(site)
        starts = [v for v in site.node.outputs if around.is_high(v) and not v.is_graph_output()]
        if not starts:
            raise Declined("no output is above the rank limit, except one of the model's own")
        backend = site.backend
        rank = max(backend.rank_of(site.shape(value)) for value in starts)
        if backend.tracks_batch_axis and rank <= (backend.tolerated_rank or 0):
            raise Declined("the backend holds this rank, with the batch on an axis of its own")
        area = _HighArea(around, starts)
        attempts, reasons = [], []
        # Which neighbours merge decides which targets can be constant, so both ends are tried.
        for end in (0, -1):
            try:
                attempts.append(area.lowered(end))
            except Declined as cause:
                reasons.append(str(cause))
        if not attempts:
            raise Declined(reasons[0])
        return min(attempts, key=lambda redraft: plan_cost(redraft.converter.steps)).patch()


class _HighArea:
    """High tensors that hang together, with the nodes that make and use them."""

    def __init__(self, around: Surroundings, starts: list[ir.Value]) -> None:
        assert around.site.backend.max_rank is not None
        self._around, self._limit = around, around.site.backend.max_rank
        self._links: dict[ir.Node, Link] = {}
        self._choices: dict[ir.Node, list[Member]] = {}
        self._constants: list[ir.Value] = []
        self._obstacles: list[ir.Node] = []
        pending, seen = list(starts), set()
        while pending and len(self._links) + len(self._choices) < _MAX_AREA:
            value = pending.pop()
            for node in (value.producer(), *users_of(value)):
                if node is not None and node not in seen:
                    seen.add(node)
                    pending += self._take(node)
        self._choices = {
            n: lane_frames for n, lane_frames in self._choices.items() if self._gains_from(n)
        }

    def _take(self, node: ir.Node) -> list[ir.Value]:
        """Sorts a node in, and returns the high tensors that lie beyond it."""
        around = self._around
        if link := around.link(node):
            self._links[node] = link
        elif members := self._members(node):
            self._choices[node] = members
        elif graphs.qualified_op(node) == "Constant":
            self._constants.append(node.outputs[0])
        else:
            self._obstacles += [node] * (node.op_type != "Shape")
            return []
        values = (value for value in (*node.inputs, *node.outputs) if value is not None)
        return [value for value in values if around.is_high(value) and value.producer()]

    def _members(self, node: ir.Node) -> list[Member]:
        crossing = crossings.crossing_of(self._around, node)
        members = (
            [Member(crossing, p) for p in crossing.merged_lane_frames(self._limit)]
            if crossing
            else []
        )
        members = [member for member in members if self._admits(node, member)]
        return [
            member for member in members if len(member.lane_frame) == len(members[0].lane_frame)
        ]

    def _admits(self, node: ir.Node, member: Member) -> bool:
        if self._around.site.backend.tracks_batch_axis and takes_the_batch_axis(*member):
            return False
        is_low = member.crossing.rank_under(member.lane_frame) <= self._limit
        return is_low and crossings.can_take(self._around, node, *member, rounds=False)

    def _gains_from(self, node: ir.Node) -> bool:
        """Not if each of its high tensors has to be there anyway."""
        values = [
            value
            for value in (*node.inputs, *node.outputs)
            if value and self._around.is_high(value)
        ]
        return any(
            not value.is_graph_output()
            and value.producer() is not None
            and not any(end in self._obstacles for end in (value.producer(), *users_of(value)))
            for value in values
        )

    def lowered(self, end: int) -> Redraft:
        if self._obstacles and not self._links:
            raise Declined(self._reason())
        around, region = self._around, self._region(end)
        redraft = Redraft(around, region, Converter(around.site, lowers=True))
        starts = []
        for node, link in self._links.items():
            is_reached = link.data.producer() in self._links or link.data.producer() in region
            if not (is_reached and around.is_high(link.data)):
                redraft.links[node] = link
                starts.append(node.outputs[0])
        redraft.draft_region()
        for value in starts:
            redraft.replace_exits(value)
        kept = set(redraft.patch().existing_values())
        freed = [value for node in region for value in node.outputs if value.name]
        freed += [
            value
            for value in self._constants
            if value not in kept and all(u in region or u in redraft.links for u in users_of(value))
        ]
        before = sum(map(around.is_high, freed))
        before += sum(len(step.result or ()) > self._limit for step in redraft.freed_steps())
        if redraft.converter.count_above(self._limit) >= before:
            raise Declined(self._reason())
        return redraft

    def _reason(self) -> str:
        for node in self._obstacles:
            return f"{node.op_type} {graphs.label(node)!r} has no form at rank {self._limit}"
        return f"no form at rank {self._limit} is known"

    def _region(self, end: int) -> Region:
        """Ops take their frames from the layouts beside them, so that few Reshapes are left."""
        region: Region = {}
        tests = self._choices.__contains__, self._admits
        links = sorted(self._links.values(), key=lambda link: not link.layout.shuffles)
        for link in links if self._choices else ():
            grow(self._around, region, self._seeds(link, end), *tests)
        for node, members in self._choices.items():
            if node not in region:
                region[node] = members[end]
                grow(self._around, region, frames_around(node, members[end]), *tests)
        return region

    def _seeds(self, link: Link, end: int) -> Iterator[tuple[ir.Value, Frame]]:
        solver, layout = self._around.solver, link.layout
        before, after = layout.result, layout.source
        for shuffle in layout.shuffles:
            with contextlib.suppress(IndexError):
                before = list(coarser_cuts(solver, layout.source, shuffle, self._limit))[end]
                after = permuted(before, shuffle.perm_at(before, solver) or ())
        ends = (link.data, layout.source, before), (link.node.outputs[0], layout.result, after)
        for value, dims, lower in ends:
            if len(lower) <= self._limit < len(dims) and (
                frame := frame_of(solver, Layout(dims, lower))
            ):
                yield value, frame
