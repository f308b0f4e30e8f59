"""Ops whose definition says which axis is the batch. Their weights count as parameters."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from onnx_reshape_rules._model.graphs import is_idle
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized
from onnx_reshape_rules._ops.facts import UNKNOWN
from onnx_reshape_rules._ops.roles.lanes import Describe, Lane, Role, Roles, aligned, lane, present


def _batch_on(
    call: Call,
    inputs: Mapping[int, int],
    outputs: Sequence[int] = (),
    broadcasts: Sequence[int] = (),
) -> Roles:
    """One BATCH lane, by default on the outputs' first axes. Each other axis is its own lane."""
    data, count = present(call, list(inputs)), len(call.node.outputs)
    places = tuple(outputs[:count]) or (0,) * count
    lanes = [Lane(lane(call, {i: inputs[i] for i in data}, None).inputs, places, Role.BATCH)]
    for index in data:
        axes = (axis for axis in range(len(call.dims(index))) if axis != inputs[index])
        lanes += [lane(call, {index: axis}, None, along=True) for axis in axes]
    for index, value in enumerate(call.node.outputs):
        for axis in range(len(call.scope.facts.get(value, UNKNOWN).dims or ())):
            if axis != places[index]:
                only = tuple(axis if other == index else None for other in range(count))
                lanes.append(Lane((None,) * len(call.facts), only, Role.ALONG))
    return Roles(tuple(lanes), data, broadcasts=present(call, broadcasts), any_rank=False)


def images(call: Call) -> Roles:
    """Statistics in training span the batch."""
    if any(value.name for value in call.node.outputs[1:]) or call.attr("training_mode", 0):
        raise NotKnown
    return _batch_on(call, {0: 0})


def pooling(call: Call) -> Roles:
    """MaxPool's indices span the batch."""
    if not all(map(is_idle, call.node.outputs[1:])):
        raise NotKnown
    return _alike_along(call, (0, 1))


def _alike_along(call: Call, axes: Sequence[int]) -> Roles:
    lanes = aligned(call, (0,), set(range(len(call.dims()))).difference(axes))
    return Roles(lanes, any_rank=False)


def recurrent(call: Call) -> Roles:
    if call.attr("layout", 0):
        return _batch_on(call, dict.fromkeys((0, 4, 5, 6), 0))
    return _batch_on(call, {0: 1, 4: 0, 5: 1, 6: 1}, (2, 1, 1))


def resize(call: Call) -> Roles:
    """Each of the first two axes is a batch if it is provably left as it is."""
    dims, mode = call.dims(), call.attr("coordinate_transformation_mode", "")
    rounds_down = call.attr("mode", "nearest") == "nearest" and "floor" in call.attr(
        "nearest_mode", "round_prefer_floor"
    )
    if mode == "tf_crop_and_resize" or (mode == "tf_half_pixel_for_nn" and not rounds_down):
        raise NotKnown
    kept = [axis for axis in range(len(dims))[:2] if _is_left_as_it_is(call, axis)]
    if not kept:
        raise NotKnown
    return _alike_along(call, kept)


def _is_left_as_it_is(call: Call, axis: int) -> bool:
    dims = call.dims()
    axes = [normalized(listed, len(dims)) for listed in call.attr("axes", range(len(dims)))]
    if axis not in axes:
        return True
    if call.has(3) and (sizes := call.vector(3)):
        stretches = call.attr("keep_aspect_ratio_policy", "stretch") == "stretch"
        return stretches and sizes[axes.index(axis)] == dims[axis]
    position = 2 if call.node.op_type == "Resize" and call.opset >= 11 else 1
    scales = call.elements(position) if call.has(position) else call.attr("scales")
    return bool(scales) and (scales or ())[axes.index(axis)] == 1


def attention(call: Call, stacked: Sequence[int], masks: Sequence[int]) -> Roles:
    """A mask has a batch axis only at rank 4."""
    full = [index for index in present(call, masks) if len(call.dims(index)) == 4]
    return _batch_on(call, dict.fromkeys((*stacked, *full), 0), broadcasts=full)


def fused_attention(call: Call, stacked: Sequence[int], padding: int, bias: int) -> Roles:
    """A padding mask of rank 1 packs several lists, and Attention stacks its two caches."""
    has_cache = call.node.op_type == "Attention" and (call.has(4) or len(call.node.outputs) > 1)
    if has_cache or len(call.facts) > 8 or (call.has(padding) and len(call.dims(padding)) < 2):
        raise NotKnown
    return attention(call, (*stacked, padding), (bias,))


def rotary_embedding(call: Call) -> Roles:
    return _batch_on(call, dict.fromkeys((0, 3) if call.has(3) else (0, 1, 2), 0))


def skip_normalization(call: Call) -> Roles:
    is_stacked = len(call.dims(1)) == len(call.dims(0))
    return _batch_on(call, dict.fromkeys((0, 1) if is_stacked else (0,), 0))


def reverse_sequence(call: Call) -> Roles:
    axis = call.attr("batch_axis", 1)
    return _batch_on(call, {0: axis, 1: 0}, (axis,))


def fourier(call: Call) -> Roles:
    axis = call.ints(2)[0] if call.has(2) else call.attr("axis", -2 if call.opset >= 20 else 1)
    if normalized(axis, len(call.dims())) == 0:
        raise NotKnown
    return _batch_on(call, {0: 0})


def determinant(call: Call) -> Roles:
    if len(call.dims()) < 3:
        raise NotKnown
    return _batch_on(call, {0: 0})


def mean_variance(call: Call) -> Roles:
    if 0 in (normalized(axis, len(call.dims())) for axis in call.attr("axes", (0, 2, 3))):
        raise NotKnown
    return _batch_on(call, {0: 0})


def _first_axis_of(*data: int) -> Describe:
    return lambda call: _batch_on(call, dict.fromkeys(data, 0))


_IMAGES = """BatchNormalization Col2Im Conv ConvInteger ConvTranspose DepthToSpace
    GroupNormalization InstanceNormalization LRN QLinearConv SpaceToDepth STFT
    com.microsoft.QLinearAveragePool com.microsoft.QLinearGlobalAveragePool"""
_POOLING = "AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool"

TABLE: dict[str, Describe] = {
    **dict.fromkeys(_IMAGES.split(), images),
    **dict.fromkeys(_POOLING.split(), pooling),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), recurrent),
    **dict.fromkeys(("Resize", "Upsample"), resize),
    "AffineGrid": _first_axis_of(0),
    "Attention": functools.partial(attention, stacked=(0, 1, 2, 4, 5, 6), masks=(3,)),
    "DFT": fourier,
    "Det": determinant,
    "DeformConv": _first_axis_of(0, 2, 4),
    "GridSample": _first_axis_of(0, 1),
    "MeanVarianceNormalization": mean_variance,
    "ReverseSequence": reverse_sequence,
    "RotaryEmbedding": rotary_embedding,
    "TensorScatter": _first_axis_of(0, 1, 2),
    "com.microsoft.Attention": functools.partial(fused_attention, stacked=(0,), padding=3, bias=5),
    "com.microsoft.EmbedLayerNormalization": _first_axis_of(0, 1, 7, 8),
    "com.microsoft.FusedConv": _first_axis_of(0, 3),
    "com.microsoft.MultiHeadAttention": functools.partial(
        fused_attention, stacked=(0, 1, 2, 6, 7), padding=4, bias=5
    ),
    "com.microsoft.SkipLayerNormalization": skip_normalization,
    "com.microsoft.SkipSimplifiedLayerNormalization": skip_normalization,
}
