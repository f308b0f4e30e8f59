"""Users' own ops: a shape function, and perhaps what the op does to each axis."""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from onnx_reshape_rules._dims.arithmetic import floor_divide, modulo, truncating_divide
from onnx_reshape_rules._dims.naming import dim_text
from onnx_reshape_rules._dims.poly import Dim, TooLarge
from onnx_reshape_rules._dims.solver import Impossible, Solver
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.elementwise import broadcast_of, broadcasting_roles, same_shape
from onnx_reshape_rules._ops.facts import UNKNOWN, Fact
from onnx_reshape_rules._ops.needs import inputs_broadcast
from onnx_reshape_rules._ops.op import NoRoles, Op, not_stated
from onnx_reshape_rules._ops.roles import Roles, aligned, first_axis_of, leading_batch


class ShapeFunctionError(ValueError):
    """A user's function raised, or returned nonsense."""


def _floor_divide(solver: Solver, dividend: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, int) and divisor > 0:
        return floor_divide(solver, dividend, divisor)
    return truncating_divide(solver, dividend - modulo(solver, dividend, divisor), divisor)


def _operators(compute: Callable[[Solver, Dim, Dim], Dim]) -> tuple[Callable[..., Any], ...]:
    def forward(size: Size, other: object) -> Any:
        dim = _dim(other)
        return NotImplemented if dim is None else size.like(compute(size.solver, size.dim, dim))

    def reflected(size: Size, other: object) -> Any:
        dim = _dim(other)
        return NotImplemented if dim is None else size.like(compute(size.solver, dim, size.dim))

    return forward, reflected


class Size:
    """A dynamic dim, as a shape function gets it."""

    def __init__(self, solver: Solver, dim: Dim) -> None:
        self.solver, self.dim = solver, dim

    def like(self, dim: Dim) -> Size | int:
        return dim if isinstance(dim, int) else Size(self.solver, dim)

    __add__, __radd__ = _operators(lambda solver, a, b: a + b)
    __sub__, __rsub__ = _operators(lambda solver, a, b: a - b)
    __mul__, __rmul__ = _operators(lambda solver, a, b: a * b)
    __floordiv__, __rfloordiv__ = _operators(_floor_divide)
    __mod__, __rmod__ = _operators(modulo)

    def __neg__(self) -> Size | int:
        return self.like(-self.dim)

    def __eq__(self, other: object) -> bool:
        dim = _dim(other)
        if dim is None or self.solver.nonzero(self.dim - dim):
            return False
        if dim != self.dim:  # either answer would be wrong for some inputs
            raise TypeError(f"whether {self} equals {other} depends on the input")
        return True

    def __bool__(self) -> bool:
        return self != 0

    def __repr__(self) -> str:
        return dim_text(self.solver, self.dim)


def _dim(size: object) -> Dim | None:
    if isinstance(size, Size):
        return size.dim
    return int(size) if isinstance(size, numbers.Integral) and not isinstance(size, bool) else None


elementwise = Op(broadcast_of(), broadcasting_roles, needs=inputs_broadcast(), any_order=True)
"""For an op whose inputs broadcast, and whose every element depends on one element of each.

For example, `shape_functions={"my.Swish": elementwise}`.
"""


def batched(function: Callable[..., Any] | None = None, *, last: int | None = None) -> Op:
    """For an op that treats leading axes of its first input as a batch.

    Each output starts with the same axes, and any further input serves the whole batch. For
    example, `shape_functions={"my.Norm": batched(last=1), "my.Patches": batched(patches)}`.

    Args:
        function: The op's shape function. By default the output has the first input's shape.
        last: The op works on so many last axes, and takes any number of axes before them. By
            default it takes one rank only, and its first axis alone is a batch.
    """
    if function is not None and not callable(function):
        raise TypeError(f"batched takes a shape function, not {function!r}")
    if last is not None and (type(last) is not int or last < 1):
        raise ValueError(f"last must be a number of axes from 1 up, not {last!r}")
    shape = same_shape if function is None else functools.partial(_custom_facts, function)
    roles = first_axis_of(0) if last is None else functools.partial(_leading_batch, last=last)
    return Op(shape, roles, needs=not_stated, any_order=True)


def _leading_batch(call: Call, last: int) -> Roles:
    rank = len(call.dims())
    if rank < last or any(len(call.output_dims(i)) != rank for i in range(len(call.node.outputs))):
        return leading_batch(call, last)
    lanes = aligned(call, (0,), range(rank - last, rank))
    return Roles(lanes, last=lanes[-last:])


def custom_op(given: Callable[..., Any] | Op) -> Op:
    """The record for one entry of `shape_functions`."""
    if isinstance(given, Op):
        return given
    return Op(functools.partial(_custom_facts, given), NoRoles.UNTESTED, needs=not_stated)


def _custom_facts(function: Callable[..., Any], call: Call) -> list[Fact]:
    """Calls `function(*input shapes, **the attributes that it asks for)`."""
    like = Size(call.solver, 0).like
    shapes = [tuple(map(like, call.dims(i))) if fact else None for i, fact in enumerate(call.facts)]
    try:
        result = function(*shapes, **_attributes(function, call))
        outputs = result if _lists_outputs(result) else [result]
        return [_fact(call, index, output) for index, output in enumerate(outputs)]
    except (Impossible, NotKnown, TooLarge):
        raise
    except Exception as error:
        raise ShapeFunctionError(
            f"shape_functions[{graphs.qualified_op(call.node)!r}] fails on node "
            f"{graphs.label(call.node)}, whose inputs are {shapes}: {error}"
        ) from error


def _attributes(function: Callable[..., Any], call: Call) -> dict[str, Any]:
    parameters = list(inspect.signature(function).parameters.values())
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
    wanted = {p.name for i, p in enumerate(parameters) if i >= len(call.facts) or _is_keyword(p)}
    given = {
        name: call.attribute(name) for name in call.node.attributes if takes_all or name in wanted
    }
    return {name: attr.value for name, attr in given.items() if attr is not None}


def _is_keyword(parameter: inspect.Parameter) -> bool:
    return parameter.kind is parameter.KEYWORD_ONLY


def _is_typed(output: Any) -> bool:
    return isinstance(output, tuple) and len(output) == 2 and isinstance(output[0], ir.DataType)


def _lists_outputs(result: Any) -> bool:
    if not isinstance(result, tuple | list) or _is_typed(result):
        return False
    if any(isinstance(item, tuple | list) for item in result):
        return True
    return isinstance(result, list) and all(item is None for item in result)


def _fact(call: Call, index: int, output: Any) -> Fact:
    dtype, shape = output if _is_typed(output) else (None, output)
    if shape is None:
        return UNKNOWN.with_type(dtype)
    if not isinstance(shape, tuple | list):
        raise TypeError(f"it must return a tuple of dims, or a list of those, not {shape!r}")
    dims = []
    for axis, size in enumerate(shape):
        dim = call.fresh((index, axis)) if size is None else _dim(size)
        if dim is None or (isinstance(size, Size) and not call.solver.shares(size.solver, dim)):
            raise TypeError(f"a dim must be an int, None or made of the inputs' dims, not {size!r}")
        if call.solver.upper(dim) < 0:
            raise ValueError(f"the size {size} is negative; None stands for an unknown one")
        dims.append(dim)
    return Fact(tuple(dims), dtype=dtype)
