"""Choosing the set of items that costs least, as a minimum cut of a flow network."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Final

ALWAYS: Final = "always chosen"
NEVER: Final = "never chosen"
_SOURCE, _SINK = 0, 1


class Choice:
    """Items that are each chosen or not, and what each outcome costs."""

    def __init__(self) -> None:
        self._new_vertex = itertools.count(_SINK + 1).__next__
        self._vertices = defaultdict[Hashable, int](self._new_vertex)
        self._vertices.update({ALWAYS: _SOURCE, NEVER: _SINK})
        self._room = defaultdict[int, dict[int, float]](dict)
        """For each vertex, how much more can flow to each neighbour."""

    def add_cost(self, cost: int, chosen: Iterable[Hashable], left: Iterable[Hashable]) -> None:
        """The cost is paid once if any item of `chosen` is chosen, and any of `left` is not."""
        if cost <= 0:
            return
        tails = set(map(self._vertices.__getitem__, chosen)) - {_SINK}
        heads = set(map(self._vertices.__getitem__, left)) - {_SOURCE}
        if not tails or not heads or (_SOURCE in tails and _SINK in heads):
            return
        tail = _SOURCE if _SOURCE in tails else self._joint(tails, leads_in=True)
        head = _SINK if _SINK in heads else self._joint(heads, leads_in=False)
        self._connect(tail, head, cost)

    def cheapest(self) -> set[Hashable]:
        """Of the sets that cost least, the smallest. This is Dinic's algorithm."""
        while _SINK in (levels := self._levels()):
            self._saturate(levels)
        return {item for item, vertex in self._vertices.items() if vertex in levels} - {ALWAYS}

    def _joint(self, vertices: set[int], *, leads_in: bool) -> int:
        """One vertex that stands for "any of these"."""
        if len(vertices) == 1:
            return min(vertices)
        joint = self._new_vertex()
        for vertex in vertices:
            self._connect(*((vertex, joint) if leads_in else (joint, vertex)), math.inf)
        return joint

    def _connect(self, tail: int, head: int, capacity: float) -> None:
        self._room[tail][head] = self._room[tail].get(head, 0) + capacity
        self._room[head].setdefault(tail, 0)

    def _levels(self) -> dict[int, int]:
        """The distance from the source of each vertex that more flow can reach."""
        levels, queue = {_SOURCE: 0}, [_SOURCE]
        for vertex in queue:
            for other, room in self._room[vertex].items():
                if room and other not in levels:
                    levels[other] = levels[vertex] + 1
                    if other != _SINK:
                        queue.append(other)
        return levels

    def _saturate(self, levels: dict[int, int]) -> None:
        """Fills each path that leads one level further at each step, and then into the sink."""
        room, path = self._room, [_SOURCE]
        untried = {
            vertex: [v for v in room[vertex] if v == _SINK or levels.get(v) == level + 1]
            for vertex, level in levels.items()
        }
        while path:
            vertex = path[-1]
            if vertex == _SINK:
                edges = list(itertools.pairwise(path))
                flow = min(room[tail][head] for tail, head in edges)
                for tail, head in edges:
                    room[tail][head] -= flow
                    room[head][tail] += flow
                del path[next(i for i, (a, b) in enumerate(edges, 1) if not room[a][b]) :]
            elif not untried[vertex]:
                path.pop()
                if path:
                    untried[path[-1]].pop()
            elif room[vertex][untried[vertex][-1]]:
                path.append(untried[vertex][-1])
            else:
                untried[vertex].pop()
