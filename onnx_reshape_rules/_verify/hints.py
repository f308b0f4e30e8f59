"""Values for an input, from the constants that the model compares it with."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import MAX_TRACKED_ELEMENTS
from onnx_reshape_rules._model.protos import private_copy

_COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
MOVES = frozenset(
    """Cast CastLike Expand Flatten Gather GatherElements GatherND Identity Reshape Slice Split
    Squeeze Tile Transpose Unsqueeze""".split()  # noqa: SIM905
)
"""Ops whose output holds values of their first input."""
# Given one value throughout, these give that value, or one on the same side of it.
_KEEPS = MOVES | frozenset(
    """Abs Ceil Clip Concat Floor Max Min ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum Relu Round""".split()  # noqa: SIM905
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


@dataclass(frozen=True)
class Hint:
    """Values for one input. They are repeated to fill it."""

    name: str
    values: tuple[Any, ...]
    side: int = 0
    """1 for just above the values, and -1 for just below."""


def hints_in(*models: ir.Model) -> list[Hint]:
    """The constants themselves first, then their neighbours."""
    exact, beside = [], []
    for model in map(_inlined, models):
        constant = functools.partial(_constant, Analysis(model, Assumptions()))
        for node in graphs.all_nodes(model):
            for name, values in _compared(node, model.graph, constant):
                exact.append(Hint(name, values))
                if not isinstance(values[0], str):
                    beside += [Hint(name, values, 1), Hint(name, values, -1)]
    return list(dict.fromkeys([*exact, *beside]))


def _inlined(model: ir.Model) -> ir.Model:
    if not model.functions:
        return model
    try:
        return InlinePass()(private_copy(model)).model
    except (ValueError, ir.passes.PassError):  # a function has an opset of its own
        return model


def _sides(node: ir.Node, constant: _Constant) -> list[tuple[ir.Value | None, Any]]:
    """Each value that a node compares with a constant, and that constant."""
    if (
        node.op_type == "Cast"
        and getattr(node.attributes.get("to"), "value", 0) == ir.DataType.BOOL
    ):
        return [(node.inputs[0], np.zeros(1, np.int64))]
    if node.op_type not in _COMPARISONS or node.domain:
        return []
    sides = zip(node.inputs, map(constant, reversed(node.inputs)))
    return [(value, wanted) for value, wanted in sides if wanted is not None]


def _compared(
    node: ir.Node, main: ir.Graph, constant: _Constant
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Follows each side back to the model's inputs, and undoes simple arithmetic on the way."""
    pending = _sides(node, constant)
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
            yield str(value.name), tuple(wanted.tolist())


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
