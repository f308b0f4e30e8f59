"""Reductions, running totals and losses."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._ops import scalars
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.elementwise import same_shape
from onnx_reshape_rules._ops.facts import INTEGER_RANGES, Fact
from onnx_reshape_rules._ops.op import NoRoles, Op, each, not_stated
from onnx_reshape_rules._ops.roles import Moves, Restated, Roles, aligned, batch_on, one_axis

ELEMENT_REDUCTIONS = {
    "ReduceMax": "Max",
    "ReduceMin": "Min",
    "ReduceProd": "Mul",
    "ReduceSum": "Add",
}


def _reduced(call: Call, axes: set[int]) -> Dims:
    if call.flag("keepdims", 1):
        return tuple(1 if axis in axes else dim for axis, dim in enumerate(call.dims()))
    return tuple(dim for axis, dim in enumerate(call.dims()) if axis not in axes)


def reduce(call: Call) -> Fact:
    source, axes = call.dims(), call.axes()
    if not axes and call.flag("noop_with_empty_axes", 0):
        return Fact(source)
    dims = _reduced(call, {normalized(a, len(source)) for a in axes or range(len(source))})
    op, dtype = ELEMENT_REDUCTIONS.get(call.node.op_type), call.fact().dtype
    if op and dtype in INTEGER_RANGES and set(dims) <= {1} and (elements := call.elements()):
        result = functools.reduce(functools.partial(scalars.INTEGER_OPS[op], call.solver), elements)
        if scalars.fits(result, dtype) and _is_exact_in_float64(op, elements):
            return Fact(dims, (result,), dtype)
    return Fact(dims)


def takes_axes_as_input(op_type: str, opset: int) -> bool:
    return opset >= (13 if op_type == "ReduceSum" else 18)


def _is_exact_in_float64(op: str, elements: tuple[object, ...]) -> bool:
    """Runtimes sum and multiply int64 in float64, so no partial result may pass 2^53."""
    numbers = [abs(element) for element in elements if isinstance(element, int) and element]
    return (math.prod(numbers) if op == "Mul" else sum(numbers) if op == "Add" else 0) <= 2**53


def reduction_roles(call: Call) -> Roles:
    rank, listed = len(call.dims()), call.axes()
    if not listed and call.flag("noop_with_empty_axes", 0):
        return Roles(aligned(call, (0,)))
    axes = [normalized(axis, rank) for axis in listed or range(rank)]
    if not axes:
        raise NotKnown  # A scalar: no list of axes says "none" in every opset.

    def restate(moves: Moves, rank: int) -> Restated:
        moved = tuple(dict.fromkeys(moves[axis] for axis in axes))
        if takes_axes_as_input(call.node.op_type, call.opset):
            return Restated(inputs={1: moved})
        return Restated({"axes": moved})

    lanes = aligned(call, (0,), axes, () if call.flag("keepdims", 1) else axes)
    return Roles(lanes, (0,), restate, along_as_one=True)


def arg_reduce(call: Call) -> Fact:
    return Fact(_reduced(call, {normalized(call.attr("axis", 0), len(call.dims()))}))


def arg_extreme_roles(call: Call) -> Roles:
    return one_axis(call, 0, drops=not call.flag("keepdims", 1))


def cumulative_roles(call: Call) -> Roles:
    axis = normalized(call.ints(1)[0], len(call.dims()))
    return Roles(aligned(call, (0,), {axis}), (0,), lambda moves, _: Restated({}, {1: moves[axis]}))


def loss(call: Call) -> list[Fact]:
    is_reduced = call.attr("reduction", "mean") != "none"
    return [Fact(() if is_reduced else call.maybe_dims(1)), Fact(call.maybe_dims())]


def loss_roles(call: Call) -> Roles:
    if call.attr("reduction", "mean") != "none":
        raise NotKnown
    return batch_on(call, {0: 0, 1: 0})


_REDUCTION = Op(reduce, reduction_roles, axes=1, effect=Effect.SURVEYS)
_RUNNING = Op(same_shape, cumulative_roles, axes=1, effect=Effect.SURVEYS)
OPS = {
    **each("ReduceMax ReduceMin ReduceProd", replace(_REDUCTION, computes=True)),
    "ReduceSum": replace(_REDUCTION, effect=Effect.SUMS, computes=True),
    **each("ReduceL1 ReduceSumSquare", replace(_REDUCTION, effect=Effect.SUMS)),
    **each("ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean", _REDUCTION),
    **each(
        "ArgMax ArgMin", Op(arg_reduce, arg_extreme_roles, effect=Effect.SURVEYS, any_order=True)
    ),
    "CumProd": _RUNNING,
    "CumSum": replace(_RUNNING, any_order=True),
    "LogCumSumExp": replace(_RUNNING, roles=NoRoles.UNTESTED),
    **each(
        "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
        Op(loss, loss_roles, needs=not_stated, effect=Effect.SURVEYS),
    ),
}
