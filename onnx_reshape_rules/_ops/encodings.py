"""Ops on text, encoded images and packed bits."""

from __future__ import annotations

from onnx_reshape_rules._dims.arithmetic import ceil_divide
from onnx_reshape_rules._dims.unknowns import FROM_DATA
from onnx_reshape_rules._ops.call import Call, Transfer, normalized, replaced
from onnx_reshape_rules._ops.facts import Fact

_UINT32 = 12


def string_split(call: Call) -> list[Fact]:
    return [Fact((*call.dims(), call.fresh("count", FROM_DATA))), Fact(call.dims())]


def string_normalizer(call: Call) -> Fact:
    return Fact((*call.dims()[:-1], call.fresh("count", FROM_DATA)))


def tf_idf(call: Call) -> Fact:
    return Fact((*call.dims()[:-1], max(call.attr("ngram_indexes")) + 1))


def image_decoder(call: Call) -> Fact:
    channels = 1 if call.attr("pixel_format", "RGB") == "Grayscale" else 3
    return Fact((call.fresh("height", FROM_DATA), call.fresh("width", FROM_DATA), channels))


def pack(call: Call) -> Fact:
    dims, group = call.dims(), call.attr("group_size", 1)
    axis = normalized(call.attr("axis", -1), len(dims))
    bits = call.attr("bits", None) or (call.attr("radix") ** min(group, 64) - 1).bit_length()
    word = 32 if call.attr("output_type", 0) == _UINT32 else 8
    groups = ceil_divide(call.solver, dims[axis], group)
    return Fact(replaced(dims, axis, ceil_divide(call.solver, groups * bits, word)))


def unpack(call: Call) -> Fact:
    dims = call.dims()
    return Fact(replaced(dims, normalized(call.attr("axis", -1), len(dims)), call.scalar(1)))


TRANSFERS: dict[str, Transfer] = {
    "DequantizePacked": lambda call: Fact(tuple(call.attr("shape"))),
    "ImageDecoder": image_decoder,
    "Pack": pack,
    "StringNormalizer": string_normalizer,
    "StringSplit": string_split,
    "TfIdfVectorizer": tf_idf,
    "Unpack": unpack,
}
