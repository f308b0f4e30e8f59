"""Fused ops, whose records do not say that a mask or a table is as long as their input."""

from __future__ import annotations

import functools

from onnx_reshape_rules._passes.resize.axes import Axis, SizedAxes, joined
from onnx_reshape_rules._passes.resize.holders.general import by_shape_function
from onnx_reshape_rules._passes.resize.walk import AGREE, Holder, Visit


def _tie(visit: Visit, index: int, at: int, length: Axis) -> None:
    axes = visit.axes(index) if visit.old.has(index) else ()
    if len(axes) >= -at and axes[at].was == length.was != 1:
        visit.loosen(index, [at])
        visit.sizes.equate(length, visit.axes(index)[at], AGREE)


def attention(visit: Visit, keys: int, past: int, masks: tuple[int, ...]) -> list[SizedAxes | None]:
    """The last mask is added to the scores. One before it has a row for each sample."""
    queries = visit.axes()[-2]
    length = visit.axes(keys)[-2] if visit.old.has(keys) else queries
    if visit.old.has(past):
        visit.sizes.caches.append((visit.axes(past)[-2], length))
        length = joined([visit.axes(past)[-2], length])
    for mask in masks:
        _tie(visit, mask, -1, length)
    _tie(visit, masks[-1], -2, queries)
    return by_shape_function(visit)


def rotary_embedding(visit: Visit) -> list[SizedAxes | None]:
    tokens = visit.axes()[-2]
    for index, at in ((3, -1),) if visit.old.has(3) else ((1, -2), (2, -2)):
        _tie(visit, index, at, tokens)
    return by_shape_function(visit)


def with_skip(visit: Visit) -> list[SizedAxes | None]:
    for at, axis in enumerate(visit.axes(), -len(visit.axes())):
        _tie(visit, 1, at, axis)
    return by_shape_function(visit)


HOLDERS: dict[str, Holder] = {
    "com.microsoft.SkipLayerNormalization": with_skip,
    "com.microsoft.SkipSimplifiedLayerNormalization": with_skip,
    "Attention": functools.partial(attention, keys=1, past=4, masks=(3,)),
    "RotaryEmbedding": rotary_embedding,
    "com.microsoft.Attention": functools.partial(attention, keys=0, past=4, masks=(3, 5)),
    "com.microsoft.MultiHeadAttention": functools.partial(attention, keys=1, past=6, masks=(4, 5)),
}
