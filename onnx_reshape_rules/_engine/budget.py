"""A bound on the rewrites of one model, so that rules which undo each other end in an error."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

import onnx_ir as ir

from onnx_reshape_rules._model.limits import FREE_REWRITES, MAX_REWRITES_PER_NODE


class Unsettled(ValueError):
    """The rules would go on for ever."""


class Budget:
    def __init__(self, all_graphs: Iterable[ir.Graph]) -> None:
        nodes = sum(map(len, all_graphs))
        self._left = self._whole = FREE_REWRITES + MAX_REWRITES_PER_NODE * nodes
        self._recent: deque[str] = deque(maxlen=FREE_REWRITES // 4)

    def spend(self, rule: str) -> None:
        self._left -= 1
        self._recent.append(rule)
        if self._left < 0:
            *others, last = sorted(set(self._recent))
            if others:
                culprits = f"{', '.join(others)} and {last} undo each other"
            else:
                culprits = f"{last} fires on its own result, or another rule undoes it"
            raise Unsettled(f"the rules do not settle after {self._whole} rewrites: {culprits}")
