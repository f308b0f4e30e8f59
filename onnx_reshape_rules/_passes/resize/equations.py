"""Filling in blanks, from the axes that must agree.

A *blank* stands for a number in the file that may be a size. If a Resize to 16 meets a map of
`H//2` in a Concat, the blank for that 16 is `H//2`. If it meets weights, the blank is 16.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._dims import operations
from onnx_reshape_rules._dims.arithmetic import floor_divide, relu
from onnx_reshape_rules._dims.conditions import Condition, at_least, condition, equal
from onnx_reshape_rules._dims.poly import Dim, Poly, divide_exactly, substitute, terms_of, variable
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._passes.resize.axes import (
    Axis,
    exported,
    fixed,
    joined,
    merged,
    regrouped,
)

Guess = Callable[[], Axis]
"""Gives a blank that no equation has filled in. It may raise a doubt."""


class BlankKind(enum.IntEnum):
    """Where two blanks agree, the later kind takes the earlier one's value."""

    TELLING = enum.auto()
    """Its op gives a hint, as a Resize does by its ratio. These are guessed first."""
    SILENT = enum.auto()
    """It stays as it is unless it meets a size, as the dims of a constant do."""


class _Blank(NamedTuple):
    was: int
    kind: BlankKind
    guess: Guess


class _Equation(NamedTuple):
    left: Axis
    right: Axis
    node: ir.Node
    reason: str


class Equations(Solver):
    """A solver that learns nothing from the ops' shape functions, and notes what they require.

    Sizes are taken to be at least as large as in the export, which keeps formulas short. What a
    smaller size could break is among the `conditions`.
    """

    def __init__(self, parent: Solver) -> None:
        super().__init__(parent)
        self.spells_corners, self.learns = True, False
        self.symbols: dict[int, Axis] = {}
        """The inputs' dims that change, by their unknown."""
        self.conditions: list[tuple[ir.Node, Condition]] = []
        self._ties: list[tuple[ir.Node, Condition]] = []
        self._exported: dict[int, int] = {}
        self._blanks: dict[int, _Blank] = {}
        self._filled: dict[int, Axis] = {}
        self._pending: list[_Equation] = []
        self._under: dict[Dim, frozenset[int]] = {}

    def symbol(self, name: str, was: int) -> Axis:
        size = self.input(name, "resized", low=max(was, 1), high=max(2**20, 2**8 * was))
        self.symbols[_index(size)], self._exported[_index(size)] = Axis(size, was), was
        return Axis(size, was)

    def blank(self, was: int, kind: BlankKind, guess: Guess) -> Axis:
        size = self.opaque("blank", len(self._blanks), low=was, high=max(2**20, 2**8 * was))
        self._blanks[_index(size)], self._exported[_index(size)] = _Blank(was, kind, guess), was
        return Axis(size, was)

    def roots(self, dim: Any) -> frozenset[int]:
        """The symbols and blanks that a dim is computed from."""
        if not isinstance(dim, Poly):
            return frozenset()
        if dim not in self._under:
            self._under[dim] = frozenset(self.unknowns_under([dim]) & self._exported.keys())
        return self._under[dim]

    def symbols_in(self, axis: Axis) -> list[Axis]:
        roots = sorted(self.roots(self.known(axis).size))
        return [self.symbols[index] for index in roots if index in self.symbols]

    def as_exported(self, dim: Dim) -> int | None:
        return self.evaluate(dim, {index: self._exported[index] for index in self.roots(dim)})

    def known(self, axis: Axis) -> Axis:
        """The axis with the blanks that are filled in by now."""
        if self._filled.keys().isdisjoint(self.roots(axis.size)):
            return axis
        if axis.parts:
            return (joined if axis.is_joined else merged)(map(self.known, axis.parts))
        assert isinstance(axis.size, Poly)
        if (index := axis.size.sole_unknown) in self._filled:
            self._filled[index] = self.known(self._filled[index])
            return self._filled[index]
        size = self.known_dim(axis.size)
        return Axis(size, axis.was) if self.roots(size) else fixed(axis.was)

    def known_dim(self, dim: Dim) -> Dim:
        filled = self.roots(dim) & self._filled.keys()
        return self.replaced(dim, {i: self.known(self._filled[i]).size for i in filled})

    def replaced(self, dim: Any, values: dict[int, Dim]) -> Any:
        """The dim with other values for some symbols or blanks, also inside its divisions."""
        if values.keys().isdisjoint(self.roots(dim)):
            return dim
        for index in sorted(dim.unknowns - values.keys()):
            if not values.keys().isdisjoint(self.roots(variable(index))):
                operation, args, origin, *_ = self.unknowns[index]
                args = tuple(self.replaced(arg, values) for arg in args)
                values[index] = self._applied(operation, args, origin)
        return substitute(dim, values)

    def _applied(self, operation: operations.Operation, args: tuple[Any, ...], origin: int) -> Dim:
        if isinstance(operation, operations.Floor):
            return floor_divide(self, *args)
        if operation is operations.RELU:
            return relu(self, *args)
        if isinstance(operation, operations.Formula) and Poly not in map(type, args):
            return operation.evaluate(*args)
        return self.unknown(operation, *args, origin=origin)

    def require_equal(self, left: Dim, right: Dim, reason: str) -> Dim:
        if left != right and (was := self.as_exported(left)) is not None:
            self.equate(Axis(left, was), Axis(right, was), reason)
        return left

    def require_at_least(self, dim: Dim, minimum: int, reason: str) -> None:
        if self.roots(dim):
            self.conditions.append((self.source, condition(reason, at_least(dim, minimum))))

    def require(self, need: Condition) -> None:
        """Of several ways to meet a need, the export's own must go on holding."""
        if not any(self.roots(case.gap) for case in need.any_of):
            return
        for gap, is_equality, modulus in need.any_of:
            if is_equality and not modulus and self.as_exported(gap) == 0:
                return self.equate(Axis(gap, 0), fixed(0), need.reason)
        self.conditions.append((self.source, need))

    def equate(self, left: Axis, right: Axis, reason: str) -> None:
        """Notes that the current node needs two axes to agree, as they did in the export."""
        if left != right:
            self._take(_Equation(left, right, self.source, reason))

    def solve(self) -> None:
        """Fills in every blank. The equations that are left become `conditions`."""
        self._retry()
        for index, blank in sorted(self._blanks.items(), key=lambda item: item[1].kind):
            if index not in self._filled:
                guess = self.known(blank.guess())
                is_circular = index in self.roots(guess.size)
                self._filled[index] = fixed(blank.was) if is_circular else guess
                self._retry(index)
        left_over = [_stated(e.node, e.reason, e.left.size, e.right.size) for e in self._pending]
        self.conditions = self._ties + [
            (node, self._known_condition(need)) for node, need in left_over + self.conditions
        ]

    def _known_condition(self, need: Condition) -> Condition:
        any_of = (case._replace(gap=self.known_dim(case.gap)) for case in need.any_of)
        return Condition(need.reason, tuple(any_of), tuple(map(self.known_dim, need.about)))

    def _retry(self, just_filled: int | None = None) -> None:
        while self._pending:
            count, pending, self._pending = len(self._filled), self._pending, []
            for equation in pending:
                left, right = equation.left.size, equation.right.size
                if just_filled is None or just_filled in self.roots(left) | self.roots(right):
                    self._take(equation)
                else:
                    self._pending.append(equation)
            if len(self._filled) == count:
                return
            just_filled = None

    def _take(self, equation: _Equation) -> None:
        left, right = self.known(equation.left), self.known(equation.right)
        if left.size == right.size:
            return
        if pairs := list(self._part_by_part(left, right)):
            for one, other in pairs:
                self._take(equation._replace(left=one, right=other))
        elif self._takes_apart(left, right) or self._takes_apart(right, left):
            self._ties.append(_stated(equation.node, equation.reason, left.size, right.size))
        elif not self._fill(left, right):
            self._pending.append(equation._replace(left=left, right=right))

    def _part_by_part(self, left: Axis, right: Axis) -> Iterator[tuple[Axis, Axis]]:
        if not self._open(left.size - right.size):
            return
        if left.is_joined and right.is_joined and exported(left.parts) == exported(right.parts):
            yield from zip(left.parts, right.parts)
            return
        for one, other in ((left, right), (right, left)):
            if one.factors[1:] and (other.factors[1:] or not other.changes):
                cut = regrouped(self, [other], exported(one.factors))
                if cut is not None:
                    yield from zip(one.factors, cut)
                    return

    def _open(self, dim: Dim) -> list[int]:
        """The blanks in a dim, in the order in which to solve for them."""
        blanks = self.roots(dim) & self._blanks.keys()
        return sorted(blanks, key=lambda index: (self._blanks[index].kind, index), reverse=True)

    def _fill(self, left: Axis, right: Axis) -> bool:
        """Solves for one blank, if it can. Says whether that settles the equation."""
        gap = left.size - right.size
        blanks = self._open(gap)
        for one, other in ((left, right), (right, left)):
            for index in blanks[:1] if isinstance(other.size, Poly) and not other.parts else blanks:
                if one.size == variable(index) and self._may_follow(index, other):
                    self._filled[index] = other
                    return True
        for index in blanks:
            assert isinstance(gap, Poly)
            rest = substitute(gap, {index: 0})
            factor = divide_exactly(gap - rest, variable(index))
            if not factor or index in self.roots(rest) | self.roots(factor):
                continue
            # A blank with a hint of its own is not given up for others that are still open.
            if blanks[1:] and self._blanks[index].kind is BlankKind.TELLING:
                continue
            size = exact = divide_exactly(-rest, factor)
            if size is None and isinstance(factor, int) and len(blanks) == 1:
                size = floor_divide(self, -rest if factor > 0 else rest, abs(factor))
            if size is not None and not self._shrinks(size, self._blanks[index].was):
                self._filled[index] = Axis(size, self._blanks[index].was)
                return exact is not None
        # Sizes that only grow together cannot keep a product or a sum that weights have fixed.
        signs = {factor > 0 for term, factor in terms_of(gap).items() if term}
        if blanks and self.roots(gap) == {*blanks} and (len(blanks) == 1 or len(signs) == 1):
            self._filled.update({index: fixed(self._blanks[index].was) for index in blanks})
            return True
        return False

    def _may_follow(self, index: int, axis: Axis) -> bool:
        """A blank with a hint is not made of later blanks, which would stay for want of one."""
        inside = self.roots(axis.size)
        is_telling = self._blanks[index].kind is BlankKind.TELLING
        return index not in inside and not (
            is_telling and any(other > index for other in inside & self._blanks.keys())
        )

    def _shrinks(self, size: Dim, was: int) -> bool:
        """No export holds a size such as `34 - H`, which only makes up for one that is baked."""
        larger = {index: 8 * self._exported[index] for index in self.roots(size)}
        return (value := self.evaluate(size, larger)) is not None and value < was

    def _takes_apart(self, axis: Axis, whole: Axis) -> bool:
        """A mask's length that must be `past + seq` is that from now on, segments and all."""
        index = axis.size.sole_unknown if isinstance(axis.size, Poly) else None
        if index is None or index not in self.symbols or not whole.is_joined:
            return False
        if self.roots(whole.size) <= self.symbols.keys() - {index}:
            self._filled[index] = whole
        return index in self._filled


def _stated(node: ir.Node, reason: str, left: Dim, right: Dim) -> tuple[ir.Node, Condition]:
    return node, condition(reason, equal(left, right), about=(left, right) if right != 0 else ())


def _index(dim: Dim) -> int:
    assert isinstance(dim, Poly) and dim.sole_unknown is not None
    return dim.sole_unknown
