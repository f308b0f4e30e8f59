"""Fourier transforms."""

from __future__ import annotations

from collections.abc import Iterator

from onnx_reshape_rules._dims.arithmetic import floor_divide
from onnx_reshape_rules._dims.conditions import Condition, at_least, condition
from onnx_reshape_rules._dims.poly import Dim
from onnx_reshape_rules._ops.call import Call, NotKnown, normalized, replaced
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.op import NoRoles, Op
from onnx_reshape_rules._ops.roles import Roles, batch_on, first_axis_of
from onnx_reshape_rules._ops.types import FLOAT, named_by


def _bins(call: Call, length: Dim, onesided: bool) -> Dim:
    return floor_divide(call.solver, length, 2) + 1 if onesided else length


def dft(call: Call) -> Fact:
    dims, onesided = call.dims(), call.flag("onesided", 0)
    axis = call.ints(2)[0] if call.has(2) else call.attr("axis", 1 if call.opset < 20 else -2)
    axis = normalized(axis, len(dims))
    if onesided and call.flag("inverse", 0):  # runtimes differ on the length, and on the parts
        return Fact((*replaced(dims, axis, call.fresh(axis))[:-1], call.fresh("parts")))
    length = call.scalar(1) if call.has(1) else dims[axis]
    return Fact((*replaced(dims, axis, _bins(call, length, onesided))[:-1], 2))


def fourier_roles(call: Call) -> Roles:
    axis = call.ints(2)[0] if call.has(2) else call.attr("axis", -2 if call.opset >= 20 else 1)
    if normalized(axis, len(call.dims())) == 0:
        raise NotKnown
    return batch_on(call, {0: 0})


def stft(call: Call) -> Fact:
    batch, samples, *_ = call.dims()
    length, step = call.scalar(3) if call.has(3) else call.dims(2)[0], call.scalar(1)
    if isinstance(step, int) and step > 0 and call.solver.lower(samples - length) >= 0:
        frames = floor_divide(call.solver, samples - length, step) + 1
    else:  # runtimes differ on a signal that is shorter than a frame
        frames = call.solver.opaque("frames", samples, length, step)
    return Fact((batch, frames, _bins(call, length, call.flag("onesided", 1)), 2))


def stft_needs(call: Call) -> Iterator[Condition]:
    length = call.scalar(3) if call.has(3) else call.dims(2)[0]
    yield condition("its signal must fill a frame", at_least(call.dims()[1], length))


def mel_weight_matrix(call: Call) -> Fact:
    return Fact((_bins(call, call.scalar(1), onesided=True), call.scalar(0)))


OPS = {
    "DFT": Op(dft, fourier_roles, sizes=(1,), axes=2, effect=Effect.SURVEYS),
    "MelWeightMatrix": Op(mel_weight_matrix, NoRoles.SOURCE, (named_by("output_datatype", FLOAT),)),
    "STFT": Op(stft, first_axis_of(0), needs=stft_needs),
}
