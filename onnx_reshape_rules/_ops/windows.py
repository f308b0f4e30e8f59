"""Ops that slide a window: convolution and pooling."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnx_reshape_rules._dims.arithmetic import (
    ceil_divide,
    floor_divide,
    is_less,
    maximum,
    minimum,
    relu,
)
from onnx_reshape_rules._dims.conditions import Condition, at_least, condition, equal
from onnx_reshape_rules._dims.poly import Dim, Dims, product, static
from onnx_reshape_rules._model.graphs import is_idle
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized, replaced
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.needs import agree
from onnx_reshape_rules._ops.op import NoRoles, Op, blocked, each, having, microsoft, not_stated
from onnx_reshape_rules._ops.roles import Roles, alike_along, first_axis_of
from onnx_reshape_rules._ops.types import FIRST, like


def windows_of(call: Call, kernel: Sequence[int]) -> Iterator[tuple[int, int, int, int]]:
    """For each spatial axis: the dilated kernel's extent, the stride, and the two pads."""
    rank = len(kernel)
    explicit = call.attr("auto_pad", "NOTSET") in ("NOTSET", "")
    pads = (explicit and call.attr("pads", None)) or [0] * (2 * rank)
    strides = call.attr("strides", None) or [1] * rank
    dilations = call.attr("dilations", None) or [1] * rank
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]
    return zip(extents, strides, pads[:rank], pads[rank:], strict=True)


def is_same_padded(call: Call) -> bool:
    return bool(call.attr("auto_pad", "NOTSET").startswith("SAME"))


def is_channels_last(call: Call) -> bool:
    return bool(call.node.domain) and (
        call.node.op_type.startswith("Nhwc") or bool(call.attr("channels_last", 0))
    )


def channels_first(call: Call, dims: Dims) -> Dims:
    return (dims[0], dims[-1], *dims[1:-1]) if is_channels_last(call) else dims


def laid_out(call: Call, dims: Dims) -> Dims:
    """The inverse of `channels_first`."""
    return (dims[0], *dims[2:], dims[1]) if is_channels_last(call) else dims


def _image(call: Call, rank: int) -> Dims:
    return channels_first(call, call.maybe_dims() or call.fresh_dims(rank, output=-1))


def _image_and_kernel(call: Call, weights: Dims) -> tuple[Dims, Sequence[int]]:
    kernel = static(weights[2:]) or call.attr("kernel_shape")
    return _image(call, len(weights)), kernel


def conv(call: Call, weights_at: int = 1) -> Fact:
    return convolved(call, call.dims(weights_at))


def convolved(call: Call, weights: Dims) -> Fact:
    solver = call.solver
    (batch, _, *area), kernel = _image_and_kernel(call, weights)
    sizes = []
    for size, (extent, stride, before, after) in zip(area, windows_of(call, kernel), strict=True):
        room = size - 1 if is_same_padded(call) else size + (before + after - extent)
        solver.require_at_least(room, 0, _FITS)
        sizes.append(floor_divide(solver, room, stride) + 1)
    return Fact(laid_out(call, (batch, weights[0], *sizes)))


def nhwc_conv(call: Call) -> Fact:
    """Unlike NhwcFusedConv, it has its weights' channels last too."""
    return convolved(call, channels_first(call, call.dims(1)))


def conv_needs(call: Call, weights_at: int = 1) -> Iterator[Condition]:
    wanted = call.dims(weights_at)[1] * call.attr("group", 1)
    channels = channels_first(call, call.dims())[1]
    yield condition(_CHANNELS, equal(channels, wanted), about=(channels, wanted))


def conv_transpose(call: Call) -> Fact:
    weights = call.dims(1)
    (batch, _, *area), kernel = _image_and_kernel(call, weights)
    channels = weights[1] * call.attr("group", 1)
    if output_shape := call.attr("output_shape", None):
        return Fact((batch, channels, *output_shape[-len(area) :]))
    extras = call.attr("output_padding", None) or [0] * len(area)
    sizes = []
    for size, extra, window in zip(area, extras, windows_of(call, kernel), strict=True):
        extent, stride, before, after = window
        if not is_same_padded(call):
            sizes.append((size - 1) * stride + (extra + extent - before - after))
        elif extent >= stride and not extra:
            sizes.append(size * stride)
        else:
            sizes.append(call.solver.opaque("conv_transpose", size, extra, window))
    return Fact((batch, channels, *sizes))


def conv_transpose_needs(call: Call) -> Iterator[Condition]:
    yield from agree(_CHANNELS, (0, 1), (1, 0))(call)
    for size in call.output_dims()[2:]:
        yield condition("its pads must leave something", at_least(size, 1)).unless_empty(
            call.dims()
        )


def pool(call: Call) -> list[Fact]:
    kernel = call.attr("kernel_shape")
    batch, channels, *area = _image(call, len(kernel) + 2)
    windows = windows_of(call, kernel)
    sizes = [_pooled(call, size, *window) for size, window in zip(area, windows, strict=True)]
    return [Fact(laid_out(call, (batch, channels, *sizes)))] * 2


def _pooled(call: Call, size: Dim, extent: int, stride: int, before: int, after: int) -> Dim:
    """Unknown wherever runtimes disagree, as when the window overhangs the padded input."""
    solver, ceil, same = call.solver, call.flag("ceil_mode", 0), is_same_padded(call)
    room, corners = size + (before + after - extent), solver.spells_corners
    if same:
        plain = not ceil and set(call.attr("dilations", None) or [1]) == {1}
        if plain and extent >= stride and (stride == 1 or solver.nonzero(size) or corners):
            return ceil_divide(solver, size, stride)
    elif not ceil:
        if stride == 1 or solver.lower(room) >= 0:
            return floor_divide(solver, room, stride) + 1
        if corners:  # onnxruntime rounds toward 0
            least = minimum(solver, relu(solver, room + stride), 1)
            return maximum(solver, floor_divide(solver, room, stride) + 1, least)
    elif corners or solver.lower(room) >= 0:
        last = ceil_divide(solver, room, stride)
        if solver.lower(size + before - last * stride) >= 1:
            return last + 1
        if corners or isinstance(last, int):  # a window may not start in the right padding
            return last + is_less(solver, last * stride, size + before)
    mode = (call.node.op_type, ceil, same, tuple(call.attr("dilations", None) or ()))
    return solver.opaque("pool", size, extent, stride, before, after, mode)


def global_pool(call: Call) -> Fact:
    dims = channels_first(call, call.dims())
    return Fact(laid_out(call, (*dims[:2], *[1] * (len(dims) - 2))))


def pooling_roles(call: Call) -> Roles:
    """MaxPool's indices span the batch."""
    if not all(map(is_idle, call.node.outputs[1:])):
        raise NotKnown
    return alike_along(call, (0, 1))


def pool_needs(call: Call) -> Iterator[Condition]:
    batch, *others = call.dims()
    for size in others:
        yield condition("only its batch may be empty", at_least(size, 1)).unless_empty([batch])


def max_unpool(call: Call) -> Fact:
    if call.has(2):
        return Fact(call.vector(2))
    kernel = call.attr("kernel_shape")
    batch, channels, *area = _image(call, len(kernel) + 2)
    sizes = [
        (size - 1) * stride + (extent - before - after)
        for size, (extent, stride, before, after) in zip(area, windows_of(call, kernel))
    ]
    return Fact((batch, channels, *sizes))


def col2im(call: Call) -> Fact:
    (batch, columns, _), block = call.dims(), product(call.vector(2))
    if isinstance(block, int) and block > 0:
        return Fact((batch, floor_divide(call.solver, columns, block), *call.vector(1)))
    return Fact((batch, call.fresh(1), *call.vector(1)))


def unfold(call: Call) -> Fact:
    dims, size = call.dims(), call.attr("size")
    axis = normalized(call.attr("dim", -1), len(dims))
    call.solver.require_at_least(dims[axis], size, _FITS)
    count = floor_divide(call.solver, dims[axis] - size, call.attr("step", 1)) + 1
    return Fact((*replaced(dims, axis, count), size))


def reorder_input(call: Call) -> Fact:
    """The channels are padded to a block whose size depends on the processor."""
    return Fact(replaced(channels_first(call, call.dims()), 1, call.fresh("channels")))


def reorder_output(call: Call) -> Fact:
    return Fact(laid_out(call, replaced(call.dims(), 1, call.attr("channels"))))


_FITS = "its window must fit its input"
_CHANNELS = "its channels must match its weights"
_IMAGES = first_axis_of(0)
_QUANTIZED = Op(
    functools.partial(conv, weights_at=3),
    _IMAGES,
    needs=functools.partial(conv_needs, weights_at=3),
)
_POOL = Op(pool, pooling_roles, needs=pool_needs, sizes=("kernel_shape", "strides"))

_CONVOLUTIONS = {
    **each("Conv ConvInteger", Op(conv, _IMAGES, needs=conv_needs)),
    "ConvTranspose": Op(
        conv_transpose, _IMAGES, needs=conv_transpose_needs, sizes=("output_shape",)
    ),
    "DeformConv": Op(conv, first_axis_of(0, 2, 4), needs=not_stated),
    "QLinearConv": _QUANTIZED,
    "com.microsoft.FusedConv": Op(conv, first_axis_of(0, 3), (FIRST,), conv_needs),
    "com.microsoft.NhwcConv": Op(nhwc_conv, NoRoles.UNTESTED, (FIRST,), not_stated),
    "com.microsoft.NhwcFusedConv": Op(conv, NoRoles.UNTESTED, (FIRST,), not_stated),
    "com.microsoft.QLinearConv": replace(_QUANTIZED, types=(like(7),)),
    **blocked("Conv", conv),
}
OPS = {
    **having(Effect.CONVOLVES, _CONVOLUTIONS),
    **each("AveragePool LpPool MaxPool", _POOL),
    **each(
        "GlobalAveragePool GlobalLpPool GlobalMaxPool",
        Op(global_pool, pooling_roles, needs=pool_needs),
    ),
    **microsoft(
        "NhwcMaxPool QLinearAveragePool",
        replace(_POOL, roles=_IMAGES, types=(FIRST,), needs=not_stated),
    ),
    "com.microsoft.QLinearGlobalAveragePool": Op(global_pool, _IMAGES, (FIRST,)),
    **blocked("AveragePool MaxPool", pool),
    **blocked("GlobalAveragePool GlobalMaxPool", global_pool),
    "Col2Im": Op(col2im, _IMAGES, needs=not_stated, sizes=(1,)),
    "MaxUnpool": Op(max_unpool, NoRoles.WHOLE, needs=not_stated, sizes=(2,)),
    "com.microsoft.UnfoldTensor": Op(unfold, NoRoles.UNTESTED, (FIRST,)),
    **blocked("ReorderInput", reorder_input),
    **blocked("ReorderOutput", reorder_output),
}
