"""The sizes that the user wants, and what is assumed of them."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnx_reshape_rules._dims.arithmetic import floor_divide
from onnx_reshape_rules._dims.conditions import equal
from onnx_reshape_rules._dims.naming import dim_text
from onnx_reshape_rules._dims.poly import Dim
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._passes.resize.axes import Axis
from onnx_reshape_rules._passes.resize.equations import Equations
from onnx_reshape_rules._requirements.grid import Grid
from onnx_reshape_rules._requirements.one_dim import sizes_to_try


class WantedSizes(Equations):
    def __init__(self, parent: Solver) -> None:
        super().__init__(parent)
        self.wanted: dict[int, int] = {}
        """For each symbol that is to be a number, that number."""
        self.steps: list[tuple[int, int, ir.Node, str]] = []
        """A symbol, the step by which it may differ from its exported value, where, and why."""
        self.caches: list[tuple[Axis, Axis]] = []
        """Each input's axis that a Concat puts in front of another, with that other."""

    def want_the_exported_sizes(self) -> None:
        self.wanted = {index: self._exported[index] for index in self.wanted}

    def final(self, axis: Axis) -> Axis:
        """The axis at the wanted sizes."""
        axis = self.known(axis)
        size = self.replaced(axis.size, dict[int, Dim](self.wanted))
        return Axis(size, axis.was, tuple(map(self.final, axis.parts)), axis.is_joined)

    def divided(self, axis: Axis, divisor: int) -> Axis:
        size = floor_divide(self, self.known(axis).size, divisor)
        return Axis(size, floor_divide(self, axis.was, divisor))

    def name_of(self, symbol: int) -> str:
        return str(self.unknowns[symbol].args[0])

    def text(self, axis: Axis) -> str:
        return dim_text(self, self.known(axis).size)

    def readings(self, axes: Iterable[Axis]) -> dict[str, Axis]:
        """The axes that change, by their text. Those that come to the same size count once."""
        distinct: dict[Dim, Axis] = {}
        for axis in map(self.known, axes):
            roots = self.roots(axis.size)
            if roots and roots <= self.symbols.keys():
                distinct.setdefault(self.final(axis).size, axis)
        return {self.text(axis): axis for axis in distinct.values()}

    def assume_equal(self, one: Axis, other: Axis, node: ir.Node, reason: str) -> bool:
        """Allows only sizes at which two readings agree, as `H` and `4*(H//4)` do at every fourth.

        False if no step makes them agree.
        """
        gap = self.known(one).size - self.known(other).size
        if not self.roots(gap) <= self.symbols.keys() or self.as_exported(gap) != 0:
            return False
        steps = {index: self._step(gap, index) for index in sorted(self.roots(gap))}
        if not all(steps.values()):
            return False
        self.steps += [(index, step, node, reason) for index, step in steps.items() if step > 1]
        return True

    def _step(self, gap: Dim, symbol: int) -> int:
        """The least step from a symbol's exported value at which a gap stays 0. Or else 0."""
        gap = self.replaced(gap, {i: self._exported[i] for i in self.roots(gap) - {symbol}})
        is_closed = equal(gap, 0)
        if (tried := sizes_to_try(self, symbol, [is_closed])) is None:
            return 0
        sizes, period = tried
        apart = sizes[~Grid(self, {symbol: sizes}).holds([is_closed])] - self._exported[symbol]
        return next((n for n in range(1, period + 1) if period % n == 0 and all(apart % n)), 0)
