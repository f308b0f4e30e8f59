"""Ops whose output size depends on the data."""

from __future__ import annotations

from onnx_reshape_rules._dims.unknowns import FROM_DATA
from onnx_reshape_rules._ops.call import Call, Transfer, normalized, replaced
from onnx_reshape_rules._ops.facts import Fact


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


def non_max_suppression(call: Call) -> Fact:
    return Fact((call.fresh("count", FROM_DATA), 3))


def top_k(call: Call) -> list[Fact]:
    dims = call.dims()
    count = call.scalar(1) if call.opset >= 10 else call.attr("k")
    return [Fact(replaced(dims, normalized(call.attr("axis", -1), len(dims)), count))] * 2


TRANSFERS: dict[str, Transfer] = {
    "Compress": _selected,
    "NonMaxSuppression": non_max_suppression,
    "NonZero": non_zero,
    "TopK": top_k,
    "Unique": unique,
}
