"""Operations on dims that polynomials cannot express. Each simplifies, or makes an unknown."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_reshape_rules._dims import operations
from onnx_reshape_rules._dims.conditions import BROADCASTS
from onnx_reshape_rules._dims.namesakes import are_namesakes
from onnx_reshape_rules._dims.poly import Dim, Dims, Poly, divide_exactly, from_terms, variable
from onnx_reshape_rules._dims.remembering import remembered
from onnx_reshape_rules._dims.solver import Impossible, Solver
from onnx_reshape_rules._dims.unknowns import FROM_DATA

_MAX_BROADCAST_OPERANDS = 8


def relu(solver: Solver, dim: Dim) -> Dim:
    """`max(dim, 0)`. Min and max reduce to it, so `x[:k]` and `x[k:]` add up to `x`."""
    if solver.lower(dim) >= 0:
        return dim
    if solver.upper(dim) <= 0:
        return 0
    assert isinstance(dim, Poly)
    if dim.leading[1] < 0:
        return dim + relu(solver, -dim)
    return solver.unknown(operations.RELU, dim)


def minimum(solver: Solver, left: Dim, right: Dim) -> Dim:
    return left - relu(solver, left - right)


def maximum(solver: Solver, left: Dim, right: Dim) -> Dim:
    return right + relu(solver, left - right)


def floor_divide(solver: Solver, dim: Dim, divisor: int) -> Dim:
    """Division by a positive constant, in a normal form so that equal sizes look equal."""
    if isinstance(dim, int):
        return dim // divisor
    parts = _divided(dim, divisor)
    if parts is None:
        return -floor_divide(solver, divisor - 1 - dim, divisor)
    whole, rest, divisor = parts
    return whole if rest is None else whole + _floor(solver, rest, divisor)


@remembered
def _divided(dim: Poly, divisor: int) -> tuple[Dim, Poly | None, int] | None:
    """The exact part of a quotient, and what is left to divide by what. None if it is negative."""
    inexact = from_terms({m: c for m, c in dim.terms.items() if m and c % divisor})
    if isinstance(inexact, Poly) and inexact.leading[1] < 0:
        return None
    offset = dim.constant % divisor
    whole = divide_exactly(dim - inexact - offset, divisor)
    assert whole is not None
    if isinstance(inexact, int):
        return whole, None, divisor
    common = math.gcd(divisor, *inexact.terms.values())
    rest = from_terms({m: c // common for m, c in inexact.terms.items()}) + offset // common
    assert isinstance(rest, Poly)
    return whole, rest, divisor // common


def _floor(solver: Solver, operand: Poly, divisor: int) -> Dim:
    newest = max(operand.unknowns)
    operation, args, *_ = solver.unknowns[newest]
    is_nested = operation is operations.FLOOR and operand.linear_factor(newest) == 1
    if is_nested and args[1] * divisor < 2**31:
        merged = args[0] + (operand - variable(newest)) * args[1]
        return floor_divide(solver, solver.resolve(merged), args[1] * divisor)
    return solver.unknown(operations.FLOOR, operand, divisor)


def ceil_divide(solver: Solver, dim: Dim, divisor: int) -> Dim:
    return floor_divide(solver, dim + (divisor - 1), divisor)


def _require_divisor(solver: Solver, divisor: Dim) -> None:
    if divisor == 0:
        raise Impossible("an integer is divided by 0")
    if solver.lower(divisor) >= 0:
        solver.require_at_least(divisor, 1, "it cannot divide by 0")


def truncating_divide(solver: Solver, dividend: Dim, divisor: Dim) -> Dim:
    """Integer Div, which rounds toward 0."""
    _require_divisor(solver, divisor)
    if (exact := divide_exactly(dividend, divisor)) is not None:
        return exact
    if isinstance(divisor, int):
        if divisor < 0:
            return -truncating_divide(solver, dividend, -divisor)
        if solver.lower(dividend) > -divisor:
            return floor_divide(solver, relu(solver, dividend), divisor)
        if solver.upper(dividend) <= 0:
            return -floor_divide(solver, -dividend, divisor)
    return solver.unknown(operations.DIVIDE, dividend, divisor)


def modulo(solver: Solver, dividend: Dim, divisor: Dim) -> Dim:
    """Mod with `fmod=0`, which takes the divisor's sign."""
    _require_divisor(solver, divisor)
    if isinstance(divisor, int):
        if divisor < 0:
            return -modulo(solver, -dividend, -divisor)
        return dividend - floor_divide(solver, dividend, divisor) * divisor
    if divide_exactly(dividend, divisor) is not None:
        return 0
    return solver.unknown(operations.MODULO, dividend, divisor)


def is_equal(solver: Solver, left: Dim, right: Dim) -> Dim:
    """1 or 0, as for every truth value here."""
    difference = left - right
    if difference == 0:
        return 1
    return 0 if solver.nonzero(difference) else solver.unknown(operations.IS_ZERO, difference)


def is_less(solver: Solver, left: Dim, right: Dim) -> Dim:
    gap = right - left
    if solver.lower(gap) >= 1:
        return 1
    return 0 if solver.upper(gap) <= 0 else solver.unknown(operations.IS_POSITIVE, gap)


def select(solver: Solver, condition: Dim, chosen: Dim, other: Dim) -> Dim:
    if isinstance(condition, int) or chosen == other:
        return chosen if condition else other
    return solver.unknown(operations.SELECT, condition, chosen, other)


def broadcast(solver: Solver, left: Dim, right: Dim) -> Dim:
    """The size that results where two sizes meet: they are equal, or one is 1."""
    if left == right or right == 1:
        return left
    if left == 1:
        return right
    if isinstance(left, int) and isinstance(right, int):
        raise Impossible(f"sizes {left} and {right} do not broadcast")
    for size, other in ((left, right), (right, left)):
        if isinstance(size, int):
            solver.require_at_least(other, min(size, 1), BROADCASTS)
            return size
    if are_namesakes(solver, left, right):
        return solver.require_equal(left, right, BROADCASTS)
    for size, other in ((left, right), (right, left)):
        if solver.lower(size) >= 2:
            return size
        # Covers `n` against `min(n, k)`: the smaller one cannot win unless it alone is 0.
        if solver.lower(size - other) >= 0 and solver.zero_implies(other, size):
            return size
    for size, other in ((left, right), (right, left)):
        if (entry := _uncopied(solver, size, other)) is not None:
            return broadcast(solver, entry, other)
    operands = {*_broadcast_operands(solver, left), *_broadcast_operands(solver, right)}
    if len(operands) > _MAX_BROADCAST_OPERANDS:
        operands = {left, right}
    low = min(solver.lower(left), solver.lower(right))
    listed = sorted(operands, key=lambda dim: dim if isinstance(dim, int) else dim.order)
    return solver.unknown(operations.BROADCAST, *listed, low=max(low, 0))


def _uncopied(solver: Solver, size: Dim, other: Dim) -> Dim | None:
    """The entry of a size `(n or 32)` that meets `n`: at 0 they would not broadcast."""
    unknown = solver.definition(size)
    if not unknown or unknown.operation is not operations.OR_COPY or unknown.origin & FROM_DATA:
        return None
    entry, copied = solver.resolve_all(unknown.args)
    if solver.lower(copied) >= 2 and solver.zero_implies(entry, other):
        solver.require_at_least(entry, 1, BROADCASTS)
    return entry if solver.nonzero(entry) else None


def _broadcast_operands(solver: Solver, dim: Dim) -> Dims:
    unknown = solver.definition(dim)
    if unknown and unknown.operation is operations.BROADCAST:
        return solver.resolve_all(unknown.args)
    return (dim,)


def broadcast_shapes(solver: Solver, shapes: Sequence[Dims]) -> Dims:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape != result:
            longer, shorter = (result, shape) if len(result) >= len(shape) else (shape, result)
            lead = len(longer) - len(shorter)
            met = [broadcast(solver, a, b) for a, b in zip(longer[lead:], shorter)]
            result = (*longer[:lead], *met)
    return result
