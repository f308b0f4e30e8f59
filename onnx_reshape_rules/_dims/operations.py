"""What an unknown can stand for. Each class bounds, evaluates and prints one operation on dims."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias

from onnx_reshape_rules._dims.poly import Dim, Poly, substitute, variable

Bound: TypeAlias = int | float
"""An int, or an infinity."""
Range: TypeAlias = tuple[Bound, Bound]


class Bounds(Protocol):
    def lower(self, dim: Dim) -> Bound: ...

    def upper(self, dim: Dim) -> Bound: ...


class Words(Protocol):
    """Prints operands."""

    def text(self, dim: Dim) -> str: ...

    def factor(self, dim: Dim) -> str:
        """As `text`, in brackets unless it is a single name, number or call."""

    def dividend(self, dim: Dim) -> str:
        """As `text`, in brackets if it is a sum."""


class Operation:
    """An unknown that is only ever equal to itself. Its arguments are its identity."""

    def bounds(self, known: Bounds, /, *args: Any) -> Range:
        return 0, math.inf

    def implied_minimums(self, minimum: int, /, *args: Any) -> Iterable[tuple[Dim, int]]:
        """What follows for the operands when the result is at least `minimum`."""
        return ()

    def relaxed_lower(
        self, lower: Callable[[Dim], Bound], poly: Poly, index: int, /, *args: Any
    ) -> Bound | None:
        """A lower bound of `poly`, with the unknown `index` put in terms of its operands."""
        return None


class Input(Operation):
    """A dim of a model input. The first argument is what the user calls it."""


class Count(Operation):
    """How many elements the data selects."""


class FloatRatio(Operation):
    """A float element: the first argument over the second, in the type that the third names."""


class Formula(Operation):
    """An operation whose arguments are dims, and decide its result."""

    varies_with_first = False
    """Whether the result takes several values if the first operand is free to."""

    def evaluate(self, /, *operands: Any) -> int:
        raise NotImplementedError

    def python(self, words: Words, known: Bounds, /, *args: Any) -> str:
        """In Python's integer arithmetic, with `min` and `max` as the only functions."""
        raise NotImplementedError

    def plain(self, words: Words, known: Bounds, /, *args: Any) -> str:
        """For a message, where brevity counts."""
        return self.python(words, known, *args)


class Floor(Formula):
    """Division by a positive constant."""

    varies_with_first = True

    def bounds(self, known: Bounds, /, *args: Any) -> Range:
        dim, divisor = args
        low, high = known.lower(dim), known.upper(dim)
        return (
            low // divisor if isinstance(low, int) else low,
            high // divisor if isinstance(high, int) else high,
        )

    def implied_minimums(self, minimum: int, /, *args: Any) -> Iterable[tuple[Dim, int]]:
        dim, divisor = args
        return [(dim, minimum * divisor)]

    def relaxed_lower(
        self, lower: Callable[[Dim], Bound], poly: Poly, index: int, /, *args: Any
    ) -> Bound | None:
        dim, divisor = args
        if not (factor := poly.linear_factor(index)):
            return None
        rest = poly - variable(index) * factor
        slack = divisor - 1 if factor > 0 else 0
        bound = lower(rest * divisor + (dim - slack) * factor)
        return -(-bound // divisor) if isinstance(bound, int) else bound

    def evaluate(self, /, *operands: int) -> int:
        return operands[0] // operands[1]

    def python(self, words: Words, known: Bounds, /, *args: Any) -> str:
        return f"{words.dividend(args[0])}//{args[1]}"


class Quotient(Floor):
    """The `k` of an unknown that is known to be `divisor * k + remainder`, and resolves to that."""

    def implied_minimums(self, minimum: int, /, *args: Any) -> Iterable[tuple[Dim, int]]:
        return ()

    def relaxed_lower(self, /, *args: Any) -> None:
        return None


class Relu(Formula):
    """`max(dim, 0)`."""

    def bounds(self, known: Bounds, /, *args: Dim) -> Range:
        return 0, max(known.upper(args[0]), 0)

    def implied_minimums(self, minimum: int, /, *args: Dim) -> Iterable[tuple[Dim, int]]:
        return [(args[0], minimum)] if minimum >= 1 else ()

    def relaxed_lower(
        self, lower: Callable[[Dim], Bound], poly: Poly, index: int, /, *args: Dim
    ) -> Bound:
        cases = [lower(substitute(poly, {index: case})) for case in (0, args[0])]
        return max(cases) if (poly.linear_factor(index) or 0) > 0 else min(cases)

    def evaluate(self, /, *operands: int) -> int:
        return max(operands[0], 0)

    def python(self, words: Words, known: Bounds, /, *args: Dim) -> str:
        return f"max({words.text(args[0])},0)"


class Broadcast(Formula):
    """The size that results where sizes meet that are equal or 1."""

    def bounds(self, known: Bounds, /, *sizes: Dim) -> Range:
        return max(min(map(known.lower, sizes)), 0), max(map(known.upper, sizes))

    def implied_minimums(self, minimum: int, /, *sizes: Dim) -> Iterable[tuple[Dim, int]]:
        return [(size, 1) for size in sizes if minimum >= 1]

    def evaluate(self, /, *sizes: int) -> int:
        return next((size for size in sizes if size != 1), 1)

    def python(self, words: Words, known: Bounds, /, *sizes: Dim) -> str:
        largest = f"max({','.join(sorted(map(words.text, sizes)))})"
        may_be_zero = sorted(words.text(size) for size in sizes if known.lower(size) < 1)
        return f"{largest}*min({','.join(may_be_zero)},1)" if may_be_zero else largest

    def plain(self, words: Words, known: Bounds, /, *sizes: Dim) -> str:
        return f"broadcast({','.join(sorted(map(words.text, sizes)))})"


class OrCopy(Formula):
    """A Reshape's entry, or the input dim that it copies when it is 0."""

    varies_with_first = True

    def bounds(self, known: Bounds, /, *args: Dim) -> Range:
        return max(0, min(1, known.lower(args[1]))), max(map(known.upper, args))

    def evaluate(self, /, *operands: int) -> int:
        return operands[0] or operands[1]

    def python(self, words: Words, known: Bounds, /, *args: Dim) -> str:
        entry, copied = args
        return f"max({words.text(entry)},{words.dividend(copied)}*{words.factor(1 - entry)})"

    def plain(self, words: Words, known: Bounds, /, *args: Dim) -> str:
        return f"({words.text(args[0])} or {words.text(args[1])})"


class Divide(Formula):
    """Division that rounds toward 0, by a divisor that is not 0."""

    def bounds(self, known: Bounds, /, *args: Dim) -> Range:
        if min(map(known.lower, args)) < 0:
            return -math.inf, math.inf
        return 0, known.upper(args[0])

    def evaluate(self, /, *operands: int) -> int:
        dividend, divisor = operands
        return abs(dividend) // abs(divisor) * (1 if (dividend < 0) == (divisor < 0) else -1)

    def python(self, words: Words, known: Bounds, /, *args: Dim) -> str:
        dividend, divisor = words.dividend(args[0]), words.factor(args[1])
        if min(map(known.lower, args)) >= 0:
            return f"{dividend}//{divisor}"
        return f"max({dividend}//{divisor},0)-max(-({dividend})//{divisor},0)"


class Modulo(Formula):
    """The remainder that takes the divisor's sign."""

    def bounds(self, known: Bounds, /, *args: Dim) -> Range:
        if known.lower(args[1]) < 0:
            return -math.inf, math.inf
        return 0, max(known.upper(args[1]) - 1, 0)

    def evaluate(self, /, *operands: int) -> int:
        return operands[0] % operands[1]

    def python(self, words: Words, known: Bounds, /, *args: Dim) -> str:
        return f"{words.dividend(args[0])}%{words.factor(args[1])}"


class IsZero(Formula):
    def bounds(self, known: Bounds, /, *args: Dim) -> Range:
        return 0, 1

    def evaluate(self, /, *operands: int) -> int:
        return int(operands[0] == 0)

    def python(self, words: Words, known: Bounds, /, *args: Dim) -> str:
        return f"max(min({words.text(1 + args[0])},{words.text(1 - args[0])}),0)"


class IsPositive(Formula):
    def bounds(self, known: Bounds, /, *args: Dim) -> Range:
        return 0, 1

    def evaluate(self, /, *operands: int) -> int:
        return int(operands[0] > 0)

    def python(self, words: Words, known: Bounds, /, *args: Dim) -> str:
        return f"min(max({words.text(args[0])},0),1)"


class Select(Formula):
    """The second operand if the first is 1, and the third if it is 0."""

    def bounds(self, known: Bounds, /, *args: Dim) -> Range:
        return min(map(known.lower, args[1:])), max(map(known.upper, args[1:]))

    def evaluate(self, /, *operands: int) -> int:
        return operands[1] if operands[0] else operands[2]

    def python(self, words: Words, known: Bounds, /, *args: Dim) -> str:
        condition, chosen, other = args
        return f"{words.text(other)}+{words.factor(condition)}*{words.factor(chosen - other)}"


OPAQUE, INPUT, COUNT, RATIO = Operation(), Input(), Count(), FloatRatio()
FLOOR, QUOTIENT, DIVIDE, MODULO = Floor(), Quotient(), Divide(), Modulo()
RELU, BROADCAST, OR_COPY = Relu(), Broadcast(), OrCopy()
IS_ZERO, IS_POSITIVE, SELECT = IsZero(), IsPositive(), Select()
