from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.batch_size import has_unpinned_static_batch
from onnx_reshape_rules._layouts.frames import Frame, frame_of
from onnx_reshape_rules._layouts.steps import Declined, Step
from onnx_reshape_rules._model.limits import MIN_RANK_LIMIT
from onnx_reshape_rules._ops.roles import Role
from onnx_reshape_rules._runtimes.onnxruntime_fusion_patterns import (
    follows_a_normalised_gemm,
    splits_a_gelu,
)
from onnx_reshape_rules.rules._layouts import crossings
from onnx_reshape_rules.rules._layouts.converter import Converter
from onnx_reshape_rules.rules._layouts.edges import takes_more_nodes, without_dead_ends
from onnx_reshape_rules.rules._layouts.gain import (
    require_gain,
    require_less_clutter,
    require_no_more_copying,
    require_settled_targets,
)
from onnx_reshape_rules.rules._layouts.links import LAYOUT_OPS, Surroundings, is_layout
from onnx_reshape_rules.rules._layouts.outline import Outline
from onnx_reshape_rules.rules._layouts.redraft import Redraft
from onnx_reshape_rules.rules._layouts.region import MAX_REGION, Admits, Member, Region, grow

_LARGE_REGION = 20
"""Operands and results of the ops in a region."""
_MAX_MISSES = 2


class _Misses(defaultdict[bool, Counter[ir.Node]]):
    """How often an op was in a large region that was no gain, with rounding and without.

    Each layout at the edge of such a region would grow it again, which takes quadratic time.
    """

    def __init__(self, analysis: Analysis) -> None:
        super().__init__(Counter)


class CancelLayouts(Rule):
    """A Reshape or Transpose and its inverse can cancel across the ops between them.

    - The ops are elementwise, or work along axes that the layout keeps whole.
    - The change is collected over all the ops that it reaches, and made only if it is a gain.
    - An op is crossed only where its results stay the same to the bit.
    """

    op_types = LAYOUT_OPS
    rounds = False
    """Whether the last bits of a float may change."""

    def propose(self, site: Site) -> Patch:
        around, reason = Surroundings(site), "no ops that it can cross lead to another layout"
        for seed in self.seeds(around):
            region: Region = {}
            grow(around, region, [seed], *self._tests(around))
            for chosen in _variants(region):
                try:
                    return _gainful_patch(around, chosen, self.rounds)
                except Declined as cause:
                    reason = str(cause)
            if sum(len(member.crossing.dims) for member in region.values()) >= _LARGE_REGION:
                self._misses(site).update(region.keys())
        raise Declined(reason)

    def seeds(self, around: Surroundings) -> Iterator[tuple[ir.Value, Frame]]:
        """The node's result, as it was before the whole run, or before the run's end."""
        value = around.site.node.outputs[0]
        run = around.run_to(value) if self._meets_another_layout(around.site, value) else []
        for part in (run, run[-1:])[: len(run)]:
            layout = around.composed(part[:-1], part[-1].layout)
            if (frame := frame_of(around.solver, layout.inverse())) is not None:
                yield value, frame

    def _misses(self, site: Site) -> Counter[ir.Node]:
        return site.analysis.derived(_Misses)[self.rounds]

    def _meets_another_layout(self, site: Site, start: ir.Value) -> bool:
        """A quick look at the graph alone, which settles most nodes."""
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
        while pending and len(seen) < MAX_REGION:
            node = pending.pop()
            for other in (*node.successors(), *node.predecessors()):
                if other not in seen:
                    if is_layout(other):
                        return fact(start).elements is None
                    seen.add(other)
                    if crossings.may_cross(other, products=self.rounds):
                        pending.append(other)
        return False

    def _tests(self, around: Surroundings) -> tuple[Callable[[ir.Node], bool], Admits]:
        misses = self._misses(around.site)

        def is_candidate(node: ir.Node) -> bool:
            return (
                misses[node] < _MAX_MISSES
                and crossings.may_cross(node, products=self.rounds)
                and around.site.analysis.current_fact(node.outputs[0]).elements is None
                and not crossings.is_skip_connection(around, node)
                and (self.rounds or not follows_a_normalised_gemm(around.site, node))
            )

        def admits(node: ir.Node, member: Member) -> bool:
            crossing, lane_frame = member
            limit = max(MIN_RANK_LIMIT, *map(len, crossing.dims.values()))
            return crossing.rank_under(lane_frame) <= limit and (
                self.rounds or crossings.is_exact(around, node, crossing, lane_frame)
            )

        return is_candidate, admits


def _variants(region: Region) -> Iterator[Region]:
    if core := without_dead_ends(region):
        yield core
    if len(core) < len(region):
        yield region
    rest = {node: member for node, member in core.items() if _turns_inward(node, member) <= 0}
    if 0 < len(rest) < len(core):
        yield rest


def _gainful_patch(around: Surroundings, region: Region, rounds: bool) -> Patch:
    site = around.site
    if takes_more_nodes(region, site.analysis.model):
        raise Declined("it would take more nodes")
    old, fewest = _old_and_new(Outline(around, region), region)
    require_less_clutter(site.backend, old, fewest)
    if splits_a_gelu(region):
        raise Declined("a layout node would land inside a Gelu, which is then not fused")
    redraft = Redraft(around, region, converter := Converter(site))
    old, new = _old_and_new(redraft, region)
    require_gain(site.backend, old, new)
    if not has_unpinned_static_batch(site.analysis):  # under which a target may stay computed
        require_settled_targets(old)
        if rounds:  # its regions are large, and would move for a target that is constant anyway
            require_less_clutter(site.backend, list(map(converter.respelled, old)), new)
    inward = sum(itertools.starmap(_turns_inward, region.items()))
    require_no_more_copying(around.solver, old, new, hidden=2 * inward)
    return redraft.patch()


def _old_and_new(redraft: Redraft, region: Region) -> tuple[list[Step], list[Step]]:
    """Drafts the region, and gives the layout nodes that would go and those that would come."""
    for node in region:
        for value in node.outputs:
            redraft.replace_exits(value)
    return redraft.freed_steps(), redraft.converter.steps


def _turns_inward(node: ir.Node, member: Member) -> int:
    """1 for a Softmax that leaves the last axis, and -1 for one that gets there."""
    if node.op_type not in ("Softmax", "LogSoftmax", "Hardmax"):
        return 0
    along = [lane.role is Role.ALONG for lane in member.crossing.roles.lanes]
    return along[-1] - any(along[piece.axis] for piece in member.lane_frame[-1])
