"""One unknown: what it stands for, and where it comes from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from onnx_reshape_rules._dims.operations import INPUT, QUOTIENT, Formula, Operation
from onnx_reshape_rules._dims.poly import Dim, Poly

# Where an unknown comes from, as bits. With none set, it follows from input sizes alone.
FROM_SIZES = 0
FROM_CONSTANT = 1  # a constant, which may be or become empty whatever `assume_nonempty` says
FROM_DATA = 2  # a count of selected elements, as after NonZero
UNEXPLAINED = 4  # an op that the analysis does not know, or a value given at run time


class Unknown(NamedTuple):
    operation: Operation
    args: tuple[Any, ...]
    origin: int
    has_formula: bool
    """Whether arithmetic on the inputs' dims gives it."""
    precedence: tuple[int, bool, int]
    """An unknown only ever resolves to ones of lower precedence, so resolving ends."""


def new_unknown(
    earlier: Sequence[Unknown], operation: Operation, args: tuple[Any, ...], origin: int
) -> Unknown:
    operands = [earlier[index] for arg in args if isinstance(arg, Poly) for index in arg.unknowns]
    for operand in operands:
        origin |= operand.origin
    has_formula = operation is INPUT or (
        isinstance(operation, Formula) and all(operand.has_formula for operand in operands)
    )
    # The better understood comes first, then the older. But a quotient stands in for its operand.
    age = -len(earlier) if operation is QUOTIENT else len(earlier)
    return Unknown(operation, args, origin, has_formula, (origin, not has_formula, age))


def evaluate(unknowns: Sequence[Unknown], dim: Dim, given: Mapping[int, int]) -> int | None:
    if isinstance(dim, int):
        return dim
    values, pending = dict(given), list(dim.unknowns)
    needed = set(pending)
    while pending:
        operation, args, *_ = unknowns[index := pending.pop()]
        if index not in values:
            if not isinstance(operation, Formula):
                return None
            unseen = {u for arg in args if isinstance(arg, Poly) for u in arg.unknowns} - needed
            needed |= unseen
            pending += unseen
    for index in sorted(needed - values.keys()):  # operands are older than their results
        operation, args, *_ = unknowns[index]
        assert isinstance(operation, Formula)
        try:
            values[index] = operation.evaluate(
                *(arg.at(values) if isinstance(arg, Poly) else arg for arg in args)
            )
        except ZeroDivisionError:
            return None
    return dim.at(values)
