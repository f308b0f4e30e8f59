from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.batch_size import has_unpinned_static_batch
from onnx_reshape_rules._layouts.frames import Frame, frame_of
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import MIN_RANK_LIMIT
from onnx_reshape_rules._runtimes.ncnn_batch import takes_the_batch_axis
from onnx_reshape_rules._runtimes.onnxruntime_fusion_patterns import (
    follows_a_normalised_gemm,
    is_skip_connection,
    splits_a_gelu,
)
from onnx_reshape_rules.rules._layouts import crossings
from onnx_reshape_rules.rules._layouts.cheapest import cheapest_parts
from onnx_reshape_rules.rules._layouts.converter import Converter
from onnx_reshape_rules.rules._layouts.gain import (
    copies_less,
    require_gain,
    require_less_clutter,
    require_no_more_copying,
    require_settled_targets,
)
from onnx_reshape_rules.rules._layouts.links import LAYOUT_OPS, Surroundings, is_layout
from onnx_reshape_rules.rules._layouts.redraft import Redraft
from onnx_reshape_rules.rules._layouts.region import Member, Region, grow

_LARGE_REGION = 20
"""Operands and results of the ops in a region. A smaller one costs little to search again."""
_MAX_SEARCHES = 8
"""Large regions, each with another frame, that one op is tried in during a sweep."""
_QUICK_LOOK = 64
_CLOSE_CALL = 2
"""Two savings that differ by no more nodes count as equal, since later rewrites can undo that."""


class _Gain(NamedTuple):
    patch: Patch
    saved: int
    """Layout nodes."""


class _Searched:
    """What one sweep found out about large regions, so that its time stays linear.

    Each layout at the edge of such a region would otherwise search all of it again.
    """

    def __init__(self) -> None:
        self.parts: defaultdict[ir.Node, dict[Frame, Region]] = defaultdict(dict)
        """By op and lane frame, the ops that should move with it. Empty if it should stay."""
        self.moved: set[ir.Value] = set()
        """What the ops that were restated give. They stay as they are until the next sweep."""


class _SearchedByRule(defaultdict[str, _Searched]):
    def __init__(self, analysis: Analysis) -> None:
        super().__init__(_Searched)


class CancelLayouts(Rule):
    """A Reshape or Transpose and its inverse can cancel across the ops between them.

    - The ops are elementwise, or work along axes that the layout keeps whole.
    - The change is collected over all the ops that it reaches, and made only if it is a gain.
    - An op is crossed only where its results stay the same to the bit.
    """

    op_types: Sequence[str] = LAYOUT_OPS
    rounds = False
    """Whether the last bits of a float may change."""
    counts_copies = False
    """Whether it is a gain that the same number of nodes copy fewer elements."""

    def propose(self, site: Site) -> Patch:
        return self._search(site, site.analysis.derived(_SearchedByRule)[self.name]).patch

    def _search(self, site: Site, searched: _Searched) -> _Gain:
        around = Surroundings(site)
        reason = "moving it across the ops that it can cross would save no node"
        for seed in self.seeds(around):
            for part in self._parts_at(around, seed, searched):
                try:
                    gain = self._gain(around, dict(part))
                except Declined as cause:
                    reason = str(cause)
                    continue
                finally:
                    is_large = _is_large(part)
                    part.clear()  # each part is tried once
                if is_large:
                    searched.moved.update(d.outputs[0] for d in gain.patch.drafts if d.like)
                return gain
        raise Declined(reason)

    def _parts_at(
        self, around: Surroundings, seed: tuple[ir.Value, Frame], searched: _Searched
    ) -> list[Region]:
        """The groups of ops that should move: those that this seed finds, or that one found."""
        known: dict[int, Region] = {}

        def is_candidate(node: ir.Node) -> bool:
            return (
                len(searched.parts.get(node, ())) < _MAX_SEARCHES
                and node.outputs[0] not in searched.moved
                and self._may_cross(around, node)
            )

        def admits(node: ir.Node, member: Member) -> bool:
            part = searched.parts.get(node, {}).get(member.lane_frame)
            if part is None:
                return self._may_take(around, node, member)
            if part and not any(map(graphs.is_unused, part)):
                known[id(part)] = part
            return False

        region: Region = {}
        grow(around, region, [seed], is_candidate, admits)
        parts = cheapest_parts(around, region) if region else []
        if _is_large(region):
            owners = {node: part for part in parts for node in part}
            for node, member in region.items():
                searched.parts[node][member.lane_frame] = owners.get(node, {})
        return [*known.values(), *parts]

    def seeds(self, around: Surroundings) -> Iterator[tuple[ir.Value, Frame]]:
        """The node's result, as it was before the whole run, or before the run's end."""
        value = around.site.node.outputs[0]
        run = around.run_to(value) if self.may_gain(around.site, value) else []
        for part in (run, run[-1:])[: len(run)]:
            layout = around.composed(part[:-1], part[-1].layout)
            if (frame := frame_of(around.solver, layout.inverse())) is not None:
                yield value, frame

    def may_gain(self, site: Site, start: ir.Value) -> bool:
        """Whether crossable ops lead to another layout node. This quick look settles most nodes."""
        fact = site.analysis.current_fact
        dims = fact(start).dims
        # An operand that is only broadcast does not set the frame of the op that takes it.
        pending = [
            user
            for user in start.consumers()
            if crossings.may_cross(user, products=self.rounds)
            and not crossings.is_broadcast(user, dims, fact)
        ]
        seen = {site.node, *pending}
        while pending and len(seen) < _QUICK_LOOK:
            node = pending.pop()
            for other in (*node.successors(), *node.predecessors()):
                if other not in seen:
                    if is_layout(other):
                        return fact(start).elements is None
                    seen.add(other)
                    if crossings.may_cross(other, products=self.rounds):
                        pending.append(other)
        return bool(pending) and fact(start).elements is None

    def _may_cross(self, around: Surroundings, node: ir.Node) -> bool:
        return (
            crossings.may_cross(node, products=self.rounds)
            and around.site.analysis.current_fact(node.outputs[0]).elements is None
            and not is_skip_connection(around.site, node)
            and (self.rounds or not follows_a_normalised_gemm(around.site, node))
        )

    def _may_take(self, around: Surroundings, node: ir.Node, member: Member) -> bool:
        crossing, lane_frame = member
        limit = max(MIN_RANK_LIMIT, *map(len, crossing.dims.values()))
        if crossing.rank_under(lane_frame) > limit or takes_the_batch_axis(*member):
            return False
        return crossings.can_take(around, node, *member, rounds=self.rounds)

    def _gain(self, around: Surroundings, region: Region) -> _Gain:
        site = around.site
        if splits_a_gelu(region):
            raise Declined("a layout node would land inside a Gelu, which is then not fused")
        redraft = Redraft(around, region, converter := Converter(site))
        redraft.draft_region()
        redraft.release_shapes()
        old, new = redraft.freed_steps(), converter.steps
        is_cheaper = self.counts_copies and copies_less(around.solver, old, new)
        require_gain(site.backend, old, new, is_cheaper=is_cheaper)
        if not has_unpinned_static_batch(site.analysis):  # under which a target may stay computed
            require_settled_targets(old)
            if self.rounds and not is_cheaper:
                # Its regions are large, and would move for a target that is constant anyway.
                require_less_clutter(site.backend, list(map(converter.respelled, old)), new)
        inward = sum(crossings.turns_inward(node, *member) for node, member in region.items())
        require_no_more_copying(around.solver, old, new, hidden=2 * inward)
        saved = len(old) - len(new)
        if self.rounds and len(new) > 1 and _saves_more_later(site, region, saved + _CLOSE_CALL):
            raise Declined("CancelLayouts saves more nodes from another side of these ops")
        return _Gain(redraft.patch(), saved)


def _saves_more_later(site: Site, region: Region, saved: int) -> bool:
    """Asks `CancelLayouts` at the layouts that enter a region, which a sweep has yet to reach."""
    makers = dict.fromkeys(maker for node in region for maker in node.predecessors())
    searched = _Searched()
    for maker in makers:
        if is_layout(maker) and maker.graph is site.node.graph:
            with contextlib.suppress(Declined):
                there = Site(site.analysis, maker, site.backend)
                if CancelLayouts()._search(there, searched).saved > saved:
                    return True
    return False


def _is_large(region: Region) -> bool:
    return sum(len(member.crossing.dims) for member in region.values()) >= _LARGE_REGION
