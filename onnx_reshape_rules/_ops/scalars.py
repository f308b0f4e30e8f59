"""The arithmetic of single elements, for each op and element type."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims import arithmetic
from onnx_reshape_rules._dims.poly import Dim, Poly, product
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._model.limits import MAX_DEGREE
from onnx_reshape_rules._ops import ratios
from onnx_reshape_rules._ops.call import NotKnown
from onnx_reshape_rules._ops.facts import FLOAT_TYPES, INTEGER_RANGES
from onnx_reshape_rules._ops.types import INDEX_TYPES


def _integer_power(solver: Solver, base: Dim, exponent: Any) -> Dim:
    if isinstance(exponent, Poly) or exponent not in range(MAX_DEGREE):
        raise NotKnown
    power = product([base] * int(exponent))
    if isinstance(power, int) and abs(power) > 2**53:  # runtimes go through a double
        raise NotKnown
    return power


INTEGER_OPS: dict[str, Callable[..., Dim]] = {
    "Abs": lambda s, a: arithmetic.relu(s, a) + arithmetic.relu(s, -a),
    "Add": lambda s, a, b: a + b,
    "And": lambda s, a, b: a * b,
    "Div": arithmetic.truncating_divide,
    "Equal": arithmetic.is_equal,
    "Greater": lambda s, a, b: arithmetic.is_less(s, b, a),
    "GreaterOrEqual": lambda s, a, b: 1 - arithmetic.is_less(s, a, b),
    "Less": arithmetic.is_less,
    "LessOrEqual": lambda s, a, b: 1 - arithmetic.is_less(s, b, a),
    "Max": arithmetic.maximum,
    "Min": arithmetic.minimum,
    "Mod": arithmetic.modulo,
    "Mul": lambda s, a, b: a * b,
    "Neg": lambda s, a: -a,
    "Not": lambda s, a: 1 - a,
    "Or": lambda s, a, b: arithmetic.maximum(s, a, b),
    "Pow": _integer_power,
    "Relu": arithmetic.relu,
    "Sign": lambda s, a: arithmetic.is_less(s, 0, a) - arithmetic.is_less(s, a, 0),
    "Sub": lambda s, a, b: a - b,
    "Where": arithmetic.select,
    "Xor": lambda s, a, b: 1 - arithmetic.is_equal(s, a, b),
    "fmod": lambda s, a, b: a - arithmetic.truncating_divide(s, a, b) * b,
}


def _exact_power(base: Any, exponent: Any) -> Any:
    """Libraries round powers differently, but all give a small whole result exactly."""
    result = np.float64(base) ** np.float64(exponent)
    if not (exponent in (0.5, 1, 2) and float(base).is_integer() and result.is_integer()):
        raise NotKnown
    return type(base)(result)


# IEEE 754 fixes each of these results to the bit.
FLOAT_OPS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "Ceil": np.ceil,
    "Div": np.divide,
    "Equal": operator.eq,
    "Floor": np.floor,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Pow": _exact_power,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
}
COMPUTED = frozenset({*INTEGER_OPS, *FLOAT_OPS})
COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
_KEEPS_SIGN = frozenset({"Add", "Ceil", "Floor", "Max", "Min", "Mul", "Round", "Sqrt"})


def float_op(solver: Solver, op: str, dtype: ir.DataType, *args: Any) -> Any:
    """Of most floats that depend on sizes, only the sign and the identity are followed."""
    if not any(isinstance(arg, Poly) for arg in args):
        with np.errstate(all="ignore"):
            result = FLOAT_OPS[op](*map(dtype.numpy().type, args))
        if not np.isfinite(result):
            raise NotKnown
        return int(result) if op in COMPARISONS else float(result)
    if (exact := ratios.element_of(solver, ratios.computed(solver, op, args), dtype)) is not None:
        return exact
    keys = [arg.hex() if isinstance(arg, float) else arg for arg in args]  # -0.0 is not 0.0
    if op in COMPARISONS:
        return solver.opaque(op, dtype, *keys, high=1)
    keeps_sign = op in _KEEPS_SIGN or (op == "Div" and isinstance(args[1], float) and args[1] > 0)
    natural = keeps_sign and all(_not_negative(solver, arg) for arg in args)
    return solver.opaque(op, dtype, *keys, low=0 if natural else -math.inf)


def _not_negative(solver: Solver, element: Any) -> bool:
    return bool((solver.lower(element) if isinstance(element, Poly) else element) >= 0)


def cast(solver: Solver, element: Any, source: ir.DataType, to: ir.DataType) -> Any:
    if source == to:
        return element
    if source not in FLOAT_TYPES and to not in FLOAT_TYPES:
        return 1 - arithmetic.is_equal(solver, element, 0) if to == ir.DataType.BOOL else element
    if isinstance(element, Poly):
        if source not in FLOAT_TYPES:
            if (exact := ratios.element_of(solver, ratios.Ratio(element), to)) is not None:
                return exact
        elif to in INDEX_TYPES and (ratio := ratios.ratio_of(solver, element)):
            return arithmetic.floor_divide(solver, *ratio)
        natural = to == ir.DataType.BOOL or solver.lower(element) >= 0
        high = 1 if to == ir.DataType.BOOL else math.inf
        return solver.opaque("Cast", to, element, low=0 if natural else -math.inf, high=high)
    if not abs(element) < 2**53:
        raise NotKnown
    if to in FLOAT_TYPES:
        return float(to.numpy().type(element))
    return int(bool(element) if to == ir.DataType.BOOL else element)


def fits(element: Any, dtype: ir.DataType) -> bool:
    """Whether an integer is safe from wrapping around, for sizes that tensors really have."""
    if dtype not in INTEGER_RANGES:
        return True
    low, high = INTEGER_RANGES[dtype]
    if isinstance(element, Poly):
        # Half of the bits are left for the sizes themselves.
        limit = math.isqrt(high) * 2
        return dtype == ir.DataType.BOOL or all(abs(c) <= limit for c in element.terms.values())
    return bool(low <= element <= high)
