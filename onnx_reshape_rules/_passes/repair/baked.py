"""Finding the dynamic dims at whose one value a model runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._requirements.grid import Grid
from onnx_reshape_rules._requirements.solved import Solutions, Solved
from onnx_reshape_rules._requirements.stated import Stated, Statements

_LONGEST = 2**12


class Baked(NamedTuple):
    """One dim, or several that are known only by their product."""

    condition: str
    """As in "seq is 7"."""
    runs_at: list[dict[str, int]]
    """By dim name. There are several behind a stride, and the likeliest export comes first."""


def baked_sizes(solved: Solved) -> list[Baked]:
    if solved.dead_end:
        return []
    found = {baked.condition: baked for baked in (*_single(solved), *_in_every_branch(solved))}
    taken = {name for baked in found.values() for name in baked.runs_at[0]}
    for requirement, stated in solved.found:
        if len(requirement.dims) > 1 and solved.is_one_size(stated):
            free = [name for name in requirement.dims if name not in taken]
            if len(free) == len(requirement.dims):
                pairs = _pairs(solved, stated) if len(free) == 2 else []
                found[requirement.formula] = Baked(requirement.formula, pairs)
                taken.update(free)
    return list(found.values())


def _single(solved: Solutions) -> Iterator[Baked]:
    for index, solution in solved.solutions.items():
        if solution.is_one_size:
            # A size of 1 may pass besides, by broadcasting.
            sizes, name = (
                [n for n in solution.runs_at.tolist() if n > 1] or [1],
                solved.names[index],
            )
            words = f"{name} is {sizes[0]}" + f" to {sizes[-1]}" * (len(sizes) > 1)
            roundest = sorted(sizes, key=lambda size: -(size & -size))
            yield Baked(words, [{name: size} for size in roundest])


def _in_every_branch(solved: Solved) -> Iterator[Baked]:
    analysis = solved.analysis
    for node in analysis.model.graph:
        if graphs.qualified_op(node) == "If":
            bodies = (body for _, body in graphs.subgraphs(node) if analysis.scope(body))
            stated = (Statements(analysis, body) for body in bodies)
            found = [[*_single(Solutions(s.solver, s.conditions, solved.names))] for s in stated]
            yield from (baked for own in found[:1] for baked in own if baked in found[-1])


def _pairs(solved: Solved, stated: Stated) -> list[dict[str, int]]:
    """For each size of the first dim, the least of the second that meets `H*W == 196`."""
    gap = stated.any_of[0].gap
    one, other = solved.solver.inputs_under(case.gap for case in stated.any_of)
    firsts, seconds = np.arange(1, _LONGEST), np.zeros(_LONGEST - 1, np.int64)

    def gap_at(sizes: np.ndarray) -> np.ndarray:
        return np.asarray(Grid(solved.solver, {one: firsts, other: sizes}).value(gap))

    sign = np.sign(gap_at(seconds + 2**20)[-1])
    for step in 2 ** np.arange(20)[::-1]:
        seconds += step * (sign * gap_at(seconds + step) < 0)
    is_root = gap_at(seconds + 1) == 0
    pairs = zip(firsts[is_root].tolist(), (seconds[is_root] + 1).tolist())
    squarest = sorted(pairs, key=lambda pair: -min(pair))
    return [{solved.names[one]: first, solved.names[other]: second} for first, second in squarest]
