"""Values and sizes worth trying, from the constants that a model compares, clips or slices at."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.poly import Poly, static
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import MAX_TRACKED_ELEMENTS
from onnx_reshape_rules._ops import ops_that
from onnx_reshape_rules._ops.effects import COPYING
from onnx_reshape_rules._ops.scalars import COMPARISONS

_CLIPS = frozenset({"Clip", "Max", "Min"})
MOVES = ops_that(*COPYING) | {"Cast", "CastLike"}
"""Ops whose output holds values of their first input."""
# If their input is one number throughout, these give that number or one close to it.
_KEEPS = MOVES | frozenset(
    """Abs AveragePool Ceil Clip Concat Floor Max MaxPool Min Pad ReduceL1 ReduceL2 ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum Relu Resize Round Upsample""".split()  # noqa: SIM905
)
_Inverse = Callable[[Any, Any], Any]
_INVERSES: dict[str, tuple[_Inverse, _Inverse]] = {
    "Add": (np.subtract, np.subtract),
    "Sub": (np.add, lambda result, known: known - result),
    "Mul": (np.divide, np.divide),
    "Div": (np.multiply, lambda result, known: known / result),
    "Mod": (lambda result, known: result + known, lambda result, known: known - result),
    "Pow": (lambda result, known: result ** (1 / known), lambda result, known: result),
}
"""For each op, its first and its second operand from the result and the other operand."""
_UNARY_INVERSES: dict[str, Callable[[Any], Any]] = {
    "Exp": np.log,
    "Log": np.exp,
    "Neg": np.negative,
    "Sqrt": np.square,
}
_Constant = Callable[[ir.Value | None], Any]
_MAX_STEPS = 64
_ENDLESS = 2**22
"""Exporters write a bound such as the largest int32 or float for none at all."""


@dataclass(frozen=True)
class Hint:
    """Values for one input. They are repeated to fill it."""

    name: str
    values: tuple[Any, ...]
    side: int = 0
    """1 for just above the values, and -1 for just below."""


class Hints:
    """The input values at which the models' comparisons and Clips switch.

    For `Equal(rate / 1000, 16)`, they are `rate` at 16000, and just above and below that.
    """

    def __init__(self, analyses: Iterable[Analysis]) -> None:
        compared: list[Hint] = []
        clipped: list[Hint] = []
        self.largest_bound = 0.0
        """The largest constant that a value is compared with or clipped at."""
        for analysis in analyses:
            constant = functools.partial(_constant, analysis)
            for node in graphs.all_nodes(analysis.model):
                sides = _sides(node, constant)
                bounds = [bound for _, bound in sides]
                for value, wanted in _traced(sides, analysis.model.graph, constant):
                    hint = Hint(str(value.name), tuple(wanted.tolist()))
                    if node.op_type not in _CLIPS:
                        compared.append(hint)
                    elif value.dtype and value.dtype.is_floating_point():
                        bounds.append(wanted)
                    else:
                        clipped.append(hint)
                for sizes in (np.abs(bound) for bound in bounds if bound.dtype.kind in "fi"):
                    self.largest_bound = sizes[sizes < _ENDLESS].max(initial=self.largest_bound)
        numbers = [hint for hint in (*compared, *clipped) if not isinstance(hint.values[0], str)]
        beside = [Hint(hint.name, hint.values, side) for hint in numbers for side in (1, -1)]
        self.values = list(dict.fromkeys([*compared, *beside]))
        """The constants themselves first, then their neighbours."""


def slice_bounds(analysis: Analysis) -> Iterator[tuple[Poly | None, int]]:
    """Each dynamic dim that a Slice cuts (None if unknown), with its constant start or end."""

    def operand(node: ir.Node, index: int, name: str) -> list[int]:
        if name in node.attributes:  # before opset 10
            return list(node.attributes[name].value or ())
        found = _constant(analysis, node.inputs[index]) if node.inputs[index:] else None
        return [] if found is None else found.tolist()

    for node in graphs.all_nodes(analysis.model):
        if graphs.qualified_op(node) == "Slice" and node.inputs and node.inputs[0]:
            dims = analysis.fact(node.inputs[0]).dims or ()
            for bounds in (operand(node, 1, "starts"), operand(node, 2, "ends")):
                for axis, bound in zip(operand(node, 3, "axes") or range(len(bounds)), bounds):
                    dim = dims[axis] if -len(dims) <= axis < len(dims) else None
                    if not isinstance(dim, int) and 1 < abs(bound) < _ENDLESS:
                        yield dim, abs(bound)


def _sides(node: ir.Node, constant: _Constant) -> list[tuple[ir.Value | None, Any]]:
    """Each value that a node compares with a constant or clips at one, and that constant."""
    if (
        node.op_type == "Cast"
        and getattr(node.attributes.get("to"), "value", 0) == ir.DataType.BOOL
    ):
        return [(node.inputs[0], np.zeros(1, np.int64))]
    if node.op_type not in COMPARISONS | _CLIPS or node.domain:
        return []
    known = [constant(value) for value in node.inputs]
    if node.op_type == "Clip":  # before opset 11 its bounds are attributes
        known += [np.array([attr.value]) for attr in node.attributes.values() if not attr.is_ref()]
    free = [value for value, wanted in zip(node.inputs, known) if wanted is None]
    return [(value, wanted) for value in free for wanted in known if wanted is not None]


def _traced(
    sides: list[tuple[ir.Value | None, Any]], main: ir.Graph, constant: _Constant
) -> Iterator[tuple[ir.Value, Any]]:
    """Follows each side back to the model's inputs, and undoes simple arithmetic on the way."""
    pending = list(sides)
    for _ in range(_MAX_STEPS):
        if not pending:
            return
        value, wanted = pending.pop()
        if value is None or (wanted.dtype.kind == "f" and not np.isfinite(wanted).all()):
            continue
        if (producer := value.producer()) is not None:
            with np.errstate(all="ignore"):
                pending += _operands(producer, wanted, constant)
        elif value.graph is main and not value.is_initializer():
            yield value, wanted


def _operands(node: ir.Node, wanted: Any, constant: _Constant) -> list[tuple[ir.Value | None, Any]]:
    if node.op_type in _KEEPS:
        is_variadic = node.op_type in ("Concat", "Max", "Min")
        return [(value, wanted) for value in node.inputs[: None if is_variadic else 1]]
    if node.op_type in _UNARY_INVERSES:
        return [(node.inputs[0], _UNARY_INVERSES[node.op_type](wanted))]
    others = map(constant, reversed(node.inputs))
    return [
        (value, inverse(wanted, other[0]))
        for value, inverse, other in zip(node.inputs, _INVERSES.get(node.op_type, ()), others)
        if other is not None
    ]


def _constant(analysis: Analysis, value: ir.Value | None) -> Any:
    """A small constant as a flat array, seen through casts, views and integer arithmetic."""
    if value is not None and (known := static(analysis.fact(value).elements)):
        return np.array(known)
    for _ in range(_MAX_STEPS):
        node = value.producer() if value else None
        if node is None or node.op_type not in MOVES or not node.inputs:
            break
        value = node.inputs[0]
    try:
        tensor = graphs.constant_tensor(value) if value else None
        if tensor is None or not 0 < tensor.size <= MAX_TRACKED_ELEMENTS:
            return None
        array = tensor.numpy().ravel()
    except (OSError, TypeError, ValueError):  # out of reach on disk, or a function's attribute
        return None
    if tensor.dtype == ir.DataType.STRING:
        return np.array([bytes(text).decode(errors="replace") for text in array])
    return array.astype(np.float64 if tensor.dtype.is_floating_point() else np.int64)
