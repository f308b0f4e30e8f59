"""Ops that select elements by their values."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from onnx_reshape_rules._dims.conditions import Condition, at_least, condition
from onnx_reshape_rules._dims.unknowns import FROM_DATA
from onnx_reshape_rules._ops.call import Call, normalized, replaced
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.elementwise import same_shape
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.needs import agree, all_of
from onnx_reshape_rules._ops.op import NoRoles, Op
from onnx_reshape_rules._ops.roles import one_axis
from onnx_reshape_rules._ops.types import FIRST, INT64


def non_zero(call: Call) -> Fact:
    # For a scalar, the spec gives 0 rows and onnxruntime gives 1.
    rows = len(call.maybe_dims() or ()) or call.fresh("rows")
    return Fact((rows, call.fresh("count", FROM_DATA)))


def _selected(call: Call) -> Fact:
    count, axis = call.fresh("count", FROM_DATA), call.attr("axis", None)
    if axis is None:
        return Fact((count,))
    return Fact(replaced(call.dims(), normalized(axis, len(call.dims())), count))


def unique(call: Call) -> list[Fact]:
    per_value = Fact((call.fresh("count", FROM_DATA),))
    return [_selected(call), per_value, Fact((call.fresh("inverse"),)), per_value]


def unique_in_order(call: Call) -> list[Fact]:
    per_value = Fact((call.fresh("count", FROM_DATA),))
    return [per_value, same_shape(call), per_value]


def non_max_suppression(call: Call) -> Fact:
    return Fact((call.fresh("count", FROM_DATA), 3))


def top_k(call: Call) -> list[Fact]:
    dims = call.dims()
    count = call.scalar(1) if call.opset >= 10 else call.attr("k")
    return [Fact(replaced(dims, normalized(call.attr("axis", -1), len(dims)), count))] * 2


def top_k_needs(call: Call) -> Iterator[Condition]:
    axis = normalized(call.attr("axis", -1), len(call.dims()))
    yield condition("it needs k elements", at_least(call.dims()[axis], call.output_dims()[axis]))


_BOXES = all_of(
    agree("its boxes and scores must have one batch", (0, 0), (1, 0)),
    agree("it needs a score for each box", (0, 1), (1, 2)),
)

OPS = {
    "Compress": Op(_selected, NoRoles.SIZED_BY_DATA),
    "NonMaxSuppression": Op(non_max_suppression, NoRoles.SIZED_BY_DATA, needs=_BOXES),
    "NonZero": Op(non_zero, NoRoles.SIZED_BY_DATA, effect=Effect.SURVEYS),
    "TopK": Op(
        top_k,
        functools.partial(one_axis, default=-1),
        needs=top_k_needs,
        sizes=(1, "k"),
        effect=Effect.SURVEYS,
        any_order=True,
    ),
    "Unique": Op(unique, NoRoles.SIZED_BY_DATA),
    "com.microsoft.Unique": Op(unique_in_order, NoRoles.SIZED_BY_DATA, (FIRST, INT64, INT64)),
}
