"""Spelling a layout as the cheapest nodes, with no Transpose above a given rank."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from onnx_reshape_rules._dims.poly import Dims, divide_exactly, product
from onnx_reshape_rules._dims.remembering import remembered_with_bounds
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._layouts.factors import overlaps
from onnx_reshape_rules._layouts.layout import Layout, Perm, Shuffle, inverted, permuted
from onnx_reshape_rules._layouts.steps import Plan, Step

SpellView = Callable[[Dims, Dims], "Plan | None"]
"""The nodes that change a shape and move no data."""

DCR, CRD = 0, 1
"""The second entry of a DepthToSpace step, after its block size."""

_MAX_FACTORS = 12
_MAX_CUTS = 6


def plan_cost(plan: Plan) -> tuple[int, int]:
    return [step.entries for step in plan].count(None), len(plan)


@remembered_with_bounds
def fewest_nodes(solver: Solver, layout: Layout) -> int:
    """A lower bound on the nodes that a layout takes. It is much quicker than a plan."""
    source, result, shuffles = layout
    if not shuffles:
        return int(source != result)
    before = shuffles[0].perm_at(source, solver) is None
    after = shuffles[-1].inverse().perm_at(result, solver) is None
    return len(shuffles) + max(before + after, len(shuffles) - 1, len(source) != len(result))


def spell_layout(solver: Solver, layout: Layout, rank: int, view: SpellView) -> Plan | None:
    """None if `view` spells none of the Reshapes that it would take."""
    parts = [part for shuffle in layout.shuffles for part in within_rank(shuffle, rank)]
    if any(len(part.factors) > rank for part in parts):
        return None
    best, least = None, (0, fewest_nodes(solver, layout))
    for dims, plan in _through_shuffles(solver, layout, parts, rank, view):
        if (end := [] if dims == layout.result else view(dims, layout.result)) is not None:
            best = [*plan, *end] if best is None else min(best, [*plan, *end], key=plan_cost)
            if plan_cost(best) == least:
                break
    return best


def _through_shuffles(
    solver: Solver, layout: Layout, parts: Sequence[Shuffle], rank: int, view: SpellView
) -> Iterator[tuple[Dims, Plan]]:
    """Plans that end in the last shuffle, each with the dims at which it ends."""
    if not parts:
        yield layout.source, []
        return
    cheapest: dict[Dims, Plan] = {}
    for dims, plan in _through_shuffles(solver, layout, parts[:-1], rank, view):
        cheapest[dims] = min(cheapest.get(dims, plan), plan, key=plan_cost)
    for dims, plan in cheapest.items():
        for step in _transposes(solver, parts[-1], dims, layout.result, rank):
            assert step.source is not None and step.result is not None
            if (before := [] if dims == step.source else view(dims, step.source)) is not None:
                yield step.result, [*plan, *before, step]


@remembered_with_bounds
def _transposes(
    solver: Solver, shuffle: Shuffle, before: Dims, after: Dims, rank: int
) -> Sequence[Step]:
    """Transposes that do a shuffle, at cuts that may save a Reshape before or after them."""
    back = shuffle.inverse()
    sources = [before]
    if (perm := back.perm_at(after, solver, before)) is not None:
        sources.append(permuted(after, perm))
    cuts = [*coarser_cuts(solver, before, shuffle, rank)]
    for dims in coarser_cuts(solver, after, back, rank):
        cuts.append(permuted(dims, back.perm_at(dims, solver) or ()))
    cuts.append(shuffle.factors)
    # A batch of 1 keeps its axis where there is room, as some backends take axis 0 for the batch.
    sources += [(1, *cut) for cut in cuts if before[:1] == (1,)]
    return [
        Step("Transpose", perm, dims, permuted(dims, perm))
        for dims in dict.fromkeys((*sources, *cuts))
        if len(dims) <= rank and (perm := shuffle.perm_at(dims, solver, after)) is not None
    ]


def coarser_cuts(solver: Solver, dims: Dims, shuffle: Shuffle, rank: int) -> Iterator[Dims]:
    """The shapes within `rank` that are nearest to `dims`, and on which a Transpose can shuffle."""
    pieces = overlaps(solver, dims, shuffle.factors) or []
    joints = [i for i in range(1, len(pieces)) if pieces[i].right == pieces[i - 1].right]
    choices = itertools.combinations(joints, max(len(pieces) - rank, 0))
    for merged in itertools.islice(choices if pieces else (), _MAX_CUTS):
        starts = [index for index in range(len(pieces) + 1) if index not in merged]
        yield tuple(product(p.size for p in pieces[a:b]) for a, b in itertools.pairwise(starts))


def within_rank(shuffle: Shuffle, rank: int) -> list[Shuffle]:
    """A shuffle as several of at most `rank` factors. Each brings two factors together."""
    if not rank < len(shuffle.factors) <= _MAX_FACTORS:
        return [shuffle]
    place = inverted(shuffle.perm)

    def breaks(order: Perm) -> list[int]:
        return [i for i in range(1, len(order)) if place[order[i]] != place[order[i - 1]] + 1]

    order, parts = tuple(range(len(place))), []
    while True:
        if len(breaks(order)) < rank:
            new = shuffle.perm
        else:
            new = min(_block_moves(order, breaks(order)), key=lambda moved: len(breaks(moved)))
        parts.append(Shuffle.of(permuted(shuffle.factors, order), tuple(map(order.index, new))))
        if new == shuffle.perm:
            return parts
        order = new


def _block_moves(order: Perm, joints: list[int]) -> Iterator[Perm]:
    for cuts in itertools.combinations(joints, 3):
        blocks = [order[start:end] for start, end in itertools.pairwise((0, *cuts, len(order)))]
        for turned in itertools.permutations(blocks):
            yield sum(turned, ())


def block_step(layout: Layout) -> Step | None:
    """The DepthToSpace or SpaceToDepth that is the whole layout, if one is."""
    if len(layout.source) != 4 or len(layout.result) != 4:
        return None
    for op_type, to_space in (("DepthToSpace", layout), ("SpaceToDepth", layout.inverse())):
        (batch, channels, height, width), (_, depth, tall, _) = to_space.source, to_space.result
        block = divide_exactly(tall, height)
        if not isinstance(block, int) or block < 2 or channels != product((depth, block, block)):
            continue
        if to_space.result != (batch, depth, height * block, width * block):
            continue
        modes = {
            DCR: Shuffle.of((batch, block, block, depth, height, width), (0, 3, 4, 1, 5, 2)),
            CRD: Shuffle.of((batch, depth, block, block, height, width), (0, 1, 4, 2, 5, 3)),
        }
        for mode, shuffle in modes.items():
            if to_space.shuffles == (shuffle,) and (mode == DCR or op_type == "DepthToSpace"):
                return Step(op_type, (block, mode), layout.source, layout.result)
    return None
