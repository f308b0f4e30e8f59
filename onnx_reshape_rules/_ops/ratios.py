"""Floats that are made of sizes, and that a promised bound keeps small enough to be exact."""

from __future__ import annotations

from typing import Any, NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._dims.arithmetic import ceil_divide, floor_divide
from onnx_reshape_rules._dims.operations import RATIO
from onnx_reshape_rules._dims.poly import Dim, Poly
from onnx_reshape_rules._dims.solver import Solver

_EXACT_BELOW = 2**24


class Ratio(NamedTuple):
    """The float nearest to a fraction that is not negative, and with the same floor."""

    numerator: Dim
    denominator: int = 1

    @property
    def is_exact(self) -> bool:
        return self.denominator.bit_count() == 1


def ratio_of(solver: Solver, element: Any) -> Ratio | None:
    if isinstance(element, float):
        return Ratio(*element.as_integer_ratio()) if 0 <= element < _EXACT_BELOW else None
    unknown = solver.definition(element)
    if unknown is None or unknown.operation is not RATIO:
        return None
    return Ratio(solver.resolve(unknown.args[0]), unknown.args[1])


def element_of(solver: Solver, ratio: Ratio | None, dtype: ir.DataType) -> Dim | None:
    if ratio is None or not isinstance(ratio.numerator, Poly) or solver.lower(ratio.numerator) < 0:
        return None
    is_small = max(solver.upper(ratio.numerator), ratio.denominator) < _EXACT_BELOW
    return solver.unknown(RATIO, *ratio, dtype) if is_small else None


def computed(solver: Solver, op: str, elements: tuple[Any, ...]) -> Ratio | None:
    ratios = [ratio for element in elements if (ratio := ratio_of(solver, element))]
    if len(ratios) < len(elements):
        return None
    if op in ("Floor", "Ceil"):
        return Ratio((floor_divide if op == "Floor" else ceil_divide)(solver, *ratios[0]))
    if len(ratios) != 2 or not all(r.is_exact and r.denominator < _EXACT_BELOW for r in ratios):
        return None
    (a, b), (c, d) = ratios
    if op in ("Add", "Sub"):
        return Ratio(a * d + c * (b if op == "Add" else -b), b * d)
    if op == "Div" and isinstance(c, int) and c:
        return Ratio(a * d, b * c)
    return Ratio(a * c, b * d) if op == "Mul" else None
