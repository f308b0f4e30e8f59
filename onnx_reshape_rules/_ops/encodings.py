"""Ops on text and on encoded images."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._dims.unknowns import FROM_DATA
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._ops.elementwise import same_shape, unary_roles
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.op import NoRoles, Op, not_stated
from onnx_reshape_rules._ops.roles import row_roles
from onnx_reshape_rules._ops.types import like


def string_split(call: Call) -> list[Fact]:
    return [Fact((*call.dims(), call.fresh("count", FROM_DATA))), Fact(call.dims())]


def string_normalizer(call: Call) -> Fact:
    return Fact((*call.dims()[:-1], call.fresh("count", FROM_DATA)))


def tf_idf(call: Call) -> Fact:
    return Fact((*call.dims()[:-1], max(call.attr("ngram_indexes")) + 1))


def image_decoder(call: Call) -> Fact:
    channels = 1 if call.attr("pixel_format", "RGB") == "Grayscale" else 3
    return Fact((call.fresh("height", FROM_DATA), call.fresh("width", FROM_DATA), channels))


OPS = {
    "ImageDecoder": Op(image_decoder, NoRoles.SIZED_BY_DATA),
    "StringNormalizer": Op(string_normalizer, NoRoles.SIZED_BY_DATA),
    "StringSplit": Op(string_split, NoRoles.SIZED_BY_DATA),
    "TfIdfVectorizer": Op(tf_idf, row_roles),
    "com.microsoft.MurmurHash3": Op(
        same_shape,
        unary_roles,
        (lambda call: ir.DataType.UINT32 if call.flag("positive", 1) else ir.DataType.INT32,),
    ),
    "com.microsoft.NGramRepeatBlock": Op(
        lambda call: Fact(call.dims(1)), NoRoles.UNTESTED, (like(1),), not_stated
    ),
}
