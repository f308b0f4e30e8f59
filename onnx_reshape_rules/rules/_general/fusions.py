"""Two nodes in a row that can be one."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules.rules._general.constants import (
    array_of,
    has_one_reader,
    optional_input,
    sole_producer,
)

_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE)


class FuseBatchNormalization(Rule):
    """A BatchNormalization can move into the weights of a Conv, a ConvTranspose or a Gemm."""

    op_types = ("BatchNormalization",)

    def propose(self, site: Site) -> Patch:
        node, layer = site.node, sole_producer(site, "Conv", "ConvTranspose", "Gemm")
        if len(node.outputs) > 1 or node.attributes.get_int("training_mode"):
            raise Declined("the BatchNormalization trains")
        data, weights, bias = (optional_input(layer, index) for index in range(3))
        dtype = site.dtype(node.outputs[0])
        if weights is None or not has_one_reader(weights) or dtype not in _FLOATS:
            raise Declined("the weights have other readers, or are of a type that is not fused")
        scale, shift, mean, variance = (array_of(site, v).astype(float) for v in node.inputs[1:])
        offset = np.zeros(1) if bias is None else array_of(site, bias).astype(float)
        try:
            with np.errstate(all="ignore"):
                factor = scale / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
                offset = (offset * layer.attributes.get_float("beta", 1) - mean) * factor + shift
                scaled = _scaled(layer, array_of(site, weights), factor)
                arrays = [_narrowed(array, dtype) for array in (scaled, offset)]
        except ValueError:
            raise Declined("the statistics do not have one entry for each channel") from None

        def build(builder: Builder) -> ir.Value:
            constants = [builder.node("Constant", value=ir.Tensor(array)) for array in arrays]
            return builder.restated(layer, [data, *constants], beta=None)[0]

        return site.replace(build, rounds=True)


def _scaled(layer: ir.Node, weights: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """The weights, with those of each output channel multiplied by its factor."""
    if layer.op_type == "ConvTranspose":  # [groups * inputs, outputs of a group, kernel...]
        groups = layer.attributes.get_int("group", 1)
        grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
        return (grouped * factor.reshape(groups, 1, weights.shape[1], 1)).reshape(weights.shape)
    axis = int(layer.op_type == "Gemm" and not layer.attributes.get_int("transB"))
    return weights * factor.reshape(weights.shape[axis], *[1] * (weights.ndim - 1 - axis))


def _narrowed(array: np.ndarray, dtype: ir.DataType) -> np.ndarray:
    narrow = array.astype(dtype.numpy())
    limits, largest = np.finfo(narrow.dtype), np.abs(array).max(initial=0)
    if largest and not limits.tiny <= largest <= limits.max:
        raise Declined(f"the fused weights would leave the range of {dtype.name.lower()}")
    return narrow


class FusePadIntoConv(Rule):
    """A Pad with zeros on the spatial axes can be the padding of the Conv that reads it."""

    op_types = ("Conv", "ConvInteger")

    def propose(self, site: Site) -> Patch:
        conv, pad = site.node, sole_producer(site, "Pad")
        data, sizes, filler, axes = (optional_input(pad, index) for index in range(4))
        if conv.attributes.get_string("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
            raise Declined("the Conv's own padding depends on the size of its input")
        if (
            pad.attributes.get_string("mode", "constant") != "constant"
            or (filler is not None and array_of(site, filler).any())
            or (conv.op_type == "ConvInteger" and optional_input(conv, 2))  # its zero point
        ):
            raise Declined("the Conv would pad with another value")
        rank = len(site.shape(pad.outputs[0]))
        pads = np.zeros((2, rank), int)
        padded = slice(None) if axes is None else array_of(site, axes)
        pads[:, padded] = array_of(site, sizes).reshape(2, -1)
        if pads[:, :2].any() or pads.min() < 0:
            raise Declined("the Pad crops, or pads the batch or the channels")
        own = conv.attributes.get_ints("pads", [0] * 2 * (rank - 2))
        total = [int(a + b) for a, b in zip(pads[:, 2:].flat, own)]
        inputs = [data, *conv.inputs[1:]]
        return site.replace(lambda b: b.restated(conv, inputs, pads=total, auto_pad=None)[0])


_CLAMPS = ("Clip", "Max", "Min", "Relu")


class FuseClamps(Rule):
    """Two of Clip, Max, Min and Relu in a row, with constant scalar bounds, can be one."""

    op_types = _CLAMPS

    def propose(self, site: Site) -> Patch:
        outer, inner = site.node, sole_producer(site, *_CLAMPS)
        data, dtype = inner.inputs[0], site.dtype(outer.outputs[0])
        if inner.op_type == outer.op_type == "Relu":
            return site.replace(lambda builder: builder.restated(outer, [data])[0])
        if site.opset < 12 or dtype not in _FLOATS:
            raise Declined("only floats are fused, and only from opset 12 on")
        floor, ceiling = _bounds(site, outer)
        low, high = (min(max(bound, floor), ceiling) for bound in _bounds(site, inner))

        def build(builder: Builder) -> ir.Value:
            lower, upper = (
                None if math.isinf(bound) else builder.constant(bound, (), dtype)
                for bound in (low, high)
            )
            if (lower and upper) or "Clip" in (inner.op_type, outer.op_type):
                return builder.node("Clip", data, lower, *filter(None, [upper]))
            return builder.node("Max" if lower else "Min", data, lower or upper)

        return site.replace(build)


def _bounds(site: Site, clamp: ir.Node) -> tuple[float, float]:
    if clamp.op_type == "Relu":
        return 0, math.inf
    given = [None if value is None else array_of(site, value) for value in clamp.inputs[1:]]
    if any(array is not None and array.ndim for array in given):
        raise Declined("a bound is no scalar")
    if clamp.op_type != "Clip" and len(given) != 1:
        raise Declined(f"the {clamp.op_type} does not have two inputs")
    lower, upper = [None, *given] if clamp.op_type == "Min" else [*given, None, None][:2]
    low = -math.inf if lower is None else lower.item()
    high = math.inf if upper is None else upper.item()
    if low > high or not all(array is None or np.isfinite(array) for array in given):
        raise Declined("the bounds are crossed, or one is not finite")
    return low, high
