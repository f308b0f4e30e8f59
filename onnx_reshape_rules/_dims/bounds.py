"""Lower bounds of polynomials, from the ranges of their unknowns."""

from __future__ import annotations

import math
from collections.abc import Mapping

from onnx_reshape_rules._dims.operations import Bound, Range
from onnx_reshape_rules._dims.poly import Dim, Poly, substitute, variable

UNBOUNDED: Range = (-math.inf, math.inf)


def interval_lower(poly: Poly, ranges: Mapping[int, Range]) -> Bound:
    bound: Bound = 0
    for monomial, factor in poly.terms.items():
        low: Bound = factor
        high: Bound = factor
        for index in monomial:
            least, most = ranges.get(index, UNBOUNDED)
            if low >= 0 and least >= 0:
                low, high = low and least and low * least, high and most and high * most
            else:
                ends = [a * b if a and b else 0 for a in (low, high) for b in (least, most)]
                low, high = min(ends), max(ends)
        bound += low
    return bound


def shifted_lower(poly: Poly, ranges: Mapping[int, Range]) -> Bound:
    """Counts each unknown from its minimum, which proves `(H - 2) * (W - 2) >= 1`."""
    shifts: dict[int, Dim] = {}
    for index in poly.unknowns:
        low = ranges.get(index, UNBOUNDED)[0]
        if not isinstance(low, int):
            return -math.inf
        if low:
            shifts[index] = variable(index) + low
    shifted = substitute(poly, shifts) if shifts else poly
    assert isinstance(shifted, Poly)
    grows = all(factor > 0 for monomial, factor in shifted.terms.items() if monomial)
    return shifted.constant if grows else -math.inf
