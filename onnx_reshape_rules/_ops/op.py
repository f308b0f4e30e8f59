"""The record that says all that the library knows of one op."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from onnx_reshape_rules._dims.conditions import Condition
from onnx_reshape_rules._ops.call import Call, NotKnown, ShapeFunction
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.roles import RolesFunction
from onnx_reshape_rules._ops.types import FIRST, TypeSource


class NoRoles(enum.Enum):
    """Why an op has no axis along which it could be said to treat each index alone."""

    LAYOUT = "it only moves axes"
    SOURCE = "it makes a tensor from shapes, sizes or attributes"
    RANDOM = "it draws random numbers"
    SIZED_BY_DATA = "the size of its result depends on the data"
    WHOLE = "its result depends on the whole tensor"
    NO_TENSOR = "it works on sequences, optionals or maps"
    UNTESTED = "it is not known what this op does to each axis"


Needs: TypeAlias = Callable[[Call], Iterable[Condition]]


def nothing_more(call: Call) -> Iterable[Condition]:
    return ()


def not_stated(call: Call) -> Iterable[Condition]:
    raise NotKnown


@dataclass(frozen=True)
class Op:
    """For example, `Op(top_k, one_axis_roles, needs=top_k_needs, sizes=(1, "k"))`."""

    shape: ShapeFunction
    """Gives the facts of the outputs. What it passes to `solver.require_*` becomes a fact for
    all other nodes, as MatMul's equal inner sizes do."""
    roles: RolesFunction | NoRoles
    """What the op does to each axis, so that layouts and samples can cross it."""
    types: tuple[TypeSource, ...] = ()
    """One for each output. Empty where onnx's schema settles the types."""
    needs: Needs = nothing_more
    """What else the sizes must satisfy. It is reported and never learned from, so that a size
    which one node has baked in does not spread to the others."""
    sizes: tuple[int | str, ...] = ()
    """The inputs, by position, and the attributes that hold sizes of axes or positions on them."""
    axes: int | None = None
    """The input that lists its axes, in the opsets where no attribute does."""
    scales: tuple[int, ...] = ()
    """The other inputs whose elements decide a shape: scales and steps."""
    numbers: tuple[int | str, ...] | None = None
    """The inputs and attributes that decide no shape, but may have been computed from a size, as
    Gemm's `alpha` may be `1/T`. None stands for the operands of an elementwise op."""
    effect: Effect = Effect.OTHER
    zeros_if_absent: tuple[int, ...] = ()
    """The optional inputs that span the batch, and that stand for zeros when they are left out."""
    any_order: bool = False
    """Whether its floats stay the same to the bit when the elements come in another order. Such
    an op copies, works row by row, or has a result that IEEE 754 fixes. Others may round
    differently in the tail of a vectorised loop."""
    computes: bool = False
    """Whether `shape` also gives the elements of a small result, as shape arithmetic needs."""


def each(names: str, op: Op, domain: str = "") -> dict[str, Op]:
    """One record for several ops, whose names are separated by spaces."""
    return {f"{domain}.{name}" if domain else name: op for name in names.split()}


def microsoft(names: str, op: Op) -> dict[str, Op]:
    return each(names, op, "com.microsoft")


def blocked(names: str, shape: ShapeFunction) -> dict[str, Op]:
    """Ops on channels in blocks (NCHWc), which onnxruntime's highest optimisation level writes."""
    return each(names, Op(shape, NoRoles.UNTESTED, (FIRST,), not_stated), "com.microsoft.nchwc")


def having(effect: Effect, ops: Mapping[str, Op]) -> dict[str, Op]:
    """Several records, all with one effect."""
    return {name: replace(op, effect=effect) for name, op in ops.items()}
