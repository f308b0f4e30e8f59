"""Evaluating dims at many sizes at once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from onnx_reshape_rules._dims import operations
from onnx_reshape_rules._dims.conditions import Comparison
from onnx_reshape_rules._dims.operations import Operation
from onnx_reshape_rules._dims.poly import Dim
from onnx_reshape_rules._dims.solver import Solver


def _broadcast(*sizes: Any) -> Any:
    return functools.reduce(lambda one, other: np.where(one == 1, other, one), sizes)


_ON_ARRAYS: dict[Operation, Callable[..., Any]] = {
    operations.FLOOR: np.floor_divide,
    operations.QUOTIENT: np.floor_divide,
    operations.DIVIDE: lambda a, b: np.abs(a) // np.abs(b) * np.sign(a) * np.sign(b),
    operations.MODULO: np.mod,
    operations.RELU: lambda a: np.maximum(a, 0),
    operations.BROADCAST: _broadcast,
    operations.OR_COPY: lambda entry, copied: np.where(entry == 0, copied, entry),
    operations.IS_ZERO: lambda a: np.int64(a == 0),
    operations.IS_POSITIVE: lambda a: np.int64(a > 0),
    operations.SELECT: np.where,
}


class Grid:
    """`sizes` has an array for each unknown that is an input's dim. All have one shape."""

    def __init__(self, solver: Solver, sizes: Mapping[int, np.ndarray]) -> None:
        self._solver, self._unknowns = solver, dict[int, Any](sizes)
        self._shape = next(iter(sizes.values())).shape

    def value(self, dim: Dim) -> Any:
        if isinstance(dim, int):
            return dim
        if not dim.unknowns <= self._unknowns.keys():
            self._compute(self._solver.unknowns_under([dim]) - self._unknowns.keys())
        values = self._unknowns
        return sum(math.prod((values[u] for u in term), start=c) for term, c in dim.terms.items())

    def _compute(self, missing: set[int]) -> None:
        with np.errstate(all="ignore"):  # another condition rules out a division by 0
            for index in sorted(missing):  # operands are older than their results
                operation, args, *_ = self._solver.unknowns[index]
                self._unknowns[index] = _ON_ARRAYS[operation](*map(self.value, args))

    def holds(self, any_of: Iterable[Comparison]) -> np.ndarray:
        result = np.zeros(self._shape, bool)
        for gap, is_equality, modulus in any_of:
            value = self.value(gap) % modulus if modulus else self.value(gap)
            result |= value == 0 if is_equality else value >= 0
        return result
