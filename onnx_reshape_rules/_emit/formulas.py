"""The nodes for each operation on dims, in int64, at any opset from 7."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

import onnx_ir as ir

from onnx_reshape_rules._dims import operations
from onnx_reshape_rules._emit.builder import Builder


def _relu(b: Builder, x: ir.Value) -> ir.Value:
    if b.opset >= 12:  # before that, Max takes only floats
        return b.node("Max", x, b.constant(0, ()))
    return b.node("Div", b.node("Add", x, b.node("Abs", x)), b.constant(2, ()))


def _equals(b: Builder, x: ir.Value, number: int = 0) -> ir.Value:
    return b.node("Cast", b.node("Equal", x, b.constant(number, ())), to=ir.DataType.INT64)


def _is_positive(b: Builder, x: ir.Value) -> ir.Value:
    return _equals(b, _equals(b, _relu(b, x)))


def _select(b: Builder, condition: ir.Value, chosen: ir.Value, other: ir.Value) -> ir.Value:
    return b.node("Add", other, b.node("Mul", condition, b.node("Sub", chosen, other)))


def _broadcast(b: Builder, *sizes: ir.Value) -> ir.Value:
    return functools.reduce(lambda x, y: _select(b, _equals(b, x, 1), y, x), sizes)


def _modulo(b: Builder, x: ir.Value, divisor: ir.Value) -> ir.Value:
    if b.opset >= 10:
        return b.node("Mod", x, divisor)

    def remainder(x: ir.Value) -> ir.Value:
        return b.node("Sub", x, b.node("Mul", b.node("Div", x, divisor), divisor))

    return remainder(b.node("Add", remainder(x), divisor))


def _floor(b: Builder, x: ir.Value, divisor: ir.Value) -> ir.Value:
    return b.node("Div", b.node("Sub", x, _modulo(b, x, divisor)), divisor)


FORMULAS: Mapping[operations.Operation, Callable[..., ir.Value]] = {
    operations.FLOOR: _floor,
    operations.QUOTIENT: _floor,
    operations.DIVIDE: lambda b, x, divisor: b.node("Div", x, divisor),
    operations.MODULO: _modulo,
    operations.RELU: _relu,
    operations.BROADCAST: _broadcast,
    operations.OR_COPY: lambda b, entry, copied: _select(b, _equals(b, entry), copied, entry),
    operations.IS_ZERO: _equals,
    operations.IS_POSITIVE: _is_positive,
    operations.SELECT: _select,
}
"""Each takes a builder and the operation's operands. Min and max are written with RELU."""
