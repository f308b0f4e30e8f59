"""The element type of each output of a node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import onnx
import onnx_ir as ir

from onnx_reshape_rules._ops.call import Call, NotKnown

_T = ir.DataType
Source: TypeAlias = Callable[[Call], "ir.DataType | None"]
"""Where one output gets its type from."""


def derived_type(source: Source | None, call: Call) -> ir.DataType | None:
    """None for a type that is unknown, or that is not a tensor's."""
    try:
        return None if source is None else source(call)
    except NotKnown:
        return None


def _fixed(dtype: ir.DataType | None) -> Source:
    return lambda call: dtype


def _like(*indices: int, otherwise: Source | None = None) -> Source:
    """The type that these inputs share. `otherwise` is for a node that has none of them."""

    def source(call: Call) -> ir.DataType | None:
        facts = call.facts
        for index in indices:
            if index < len(facts) and (fact := facts[index]) and fact.dtype is not None:
                return fact.dtype
        return otherwise(call) if otherwise and not any(map(call.has, indices)) else None

    return source


_UNKNOWN, _FLOAT, _INT32, _INT64 = map(_fixed, (None, _T.FLOAT, _T.INT32, _T.INT64))
_STRING, _UINT8, _FIRST = _fixed(_T.STRING), _fixed(_T.UINT8), _like(0)
_BY_NUMBER = {dtype.value: dtype for dtype in _T if dtype != _T.UNDEFINED}


def _named_by(name: str, otherwise: Source = _UNKNOWN) -> Source:
    def source(call: Call) -> ir.DataType | None:
        number = call.attr(name, 0)
        if not number:
            return otherwise(call)
        return _BY_NUMBER.get(number) if isinstance(number, int) else None

    return source


def _held_by(otherwise: Source = _UNKNOWN, **attributes: ir.DataType | None) -> Source:
    """The type that goes with the attribute that is present. None stands for a tensor's own."""

    def source(call: Call) -> ir.DataType | None:
        for name, dtype in attributes.items():
            if name in call.node.attributes and (attr := call.attribute(name)) is not None:
                return dtype or getattr(attr.value, "dtype", None)
        return otherwise(call)

    return source


def _of_items(call: Call) -> ir.DataType | None:
    items = call.fact().items if call.has(0) else None
    return items[0].dtype if items else None


def _opposite_category(call: Call) -> ir.DataType | None:
    given = _FIRST(call)
    return given and (_T.INT64 if given == _T.STRING else _T.STRING)


def _cast_map(call: Call) -> ir.DataType | None:
    return _T.__members__.get(str(call.attr("cast_to", "TO_FLOAT")).removeprefix("TO_"))


def _table(rows: dict[str, tuple[Source, ...]]) -> dict[str, tuple[Source, ...]]:
    return {op: sources for ops, sources in rows.items() for op in ops.split()}


_STATISTICS = _named_by("stash_type", _FLOAT)
_CONSTANT = _held_by(
    value=None,
    value_int=_T.INT64,
    value_ints=_T.INT64,
    value_float=_T.FLOAT,
    value_floats=_T.FLOAT,
    value_string=_T.STRING,
    value_strings=_T.STRING,
)
_STANDARD = {
    "Affine ImageScaler ParametricSoftplus Scale ScaledTanh": (_FIRST,),
    "Bernoulli EyeLike RandomNormalLike RandomUniformLike": (_named_by("dtype", _FIRST),),
    "BitCast Cast": (_named_by("to"),),
    "BlackmanWindow HammingWindow HannWindow MelWeightMatrix": (
        _named_by("output_datatype", _FLOAT),
    ),
    "ConcatFromSequence SequenceAt": (_of_items,),
    "Constant": (_CONSTANT,),
    "ConstantOfShape": (_held_by(_FLOAT, value=None),),
    "DequantizeLinear": (_named_by("output_dtype", _like(1)),),
    "DequantizePacked": (_named_by("output_dtype"),),
    "LayerNormalization": (_FIRST, _STATISTICS, _STATISTICS),
    "Multinomial": (_named_by("dtype", _INT32),),
    "Pack": (_named_by("output_type", _UINT8),),
    "QuantizeLinear": (_named_by("output_dtype", _like(2, otherwise=_UINT8)),),
    "RandomNormal RandomUniform": (_named_by("dtype", _FLOAT),),
    "SimplifiedLayerNormalization": (_like(1), _STATISTICS),
}
_LABELS = _held_by(
    classlabels_strings=_T.STRING, classlabels_ints=_T.INT64, classlabels_int64s=_T.INT64
)
_ML = {
    "ArrayFeatureExtractor Binarizer Imputer TreeEnsemble": (_FIRST,),
    "CastMap": (_cast_map,),
    "CategoryMapper": (_opposite_category,),
    "FeatureVectorizer LinearRegressor Normalizer OneHotEncoder SVMRegressor Scaler": (_FLOAT,),
    "LabelEncoder": (
        _held_by(
            values_tensor=None,
            values_int64s=_T.INT64,
            values_floats=_T.FLOAT,
            values_strings=_T.STRING,
        ),
    ),
    "LinearClassifier SVMClassifier TreeEnsembleClassifier": (_LABELS, _FLOAT),
    "TreeEnsembleRegressor": (_FLOAT,),
}
_MICROSOFT = {
    """BiasAdd BiasGelu BiasSoftmax BiasSplitGelu BranchwiseRMSNorm CDist CropAndResize
    DynamicQuantizeMatMul ExpandDims FastGelu FusedConv FusedGemm FusedMatMul FusedMatMulActivation
    GatedAdd GatedRMSNorm GatherND Gelu GemmFastGelu GridSample GroupNorm Inverse
    LinearAttention MRotaryEmbedding MatMulBnb4 MatMulNBits MoE NhwcConv NhwcFusedConv NhwcMaxPool
    QLinearAdd QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul
    QLinearSigmoid QLinearSoftmax QMoE QuickGelu RotaryEmbedding ScaledSiLU TransposeMatMul Trilu
    UnfoldTensor""": (_FIRST,),
    """Attention CausalConvWithState DecoderMaskedMultiHeadAttention DynamicQuantizeLSTM
    LinearAttentionGate MultiHeadAttention SkipGroupNorm SparseAttention""": (_FIRST,) * 3,
    "DequantizeLinear NGramRepeatBlock QLinearConcat QLinearWhere": (_like(1),),
    "EmbedLayerNormalization": (_like(2), _INT32, _like(2)),
    "GatedDeltaNet": (_FIRST, _FLOAT),
    "GatherBlockQuantized MatMulIntegerToFloat": (_like(2),),
    "GroupQueryAttention": (_FIRST, _like(3), _like(4), _FIRST),
    "MurmurHash3": (lambda call: _T.UINT32 if call.flag("positive", 1) else _T.INT32,),
    "QAttention": (_like(2), _like(2)),
    "QEmbedLayerNormalization": (_FLOAT, _INT32),
    "QGemm": (_like(8, otherwise=_FLOAT),),
    "QLinearConv": (_like(7),),
    "QuantizeLinear": (_like(2, otherwise=_UINT8),),
    "SkipLayerNormalization SkipSimplifiedLayerNormalization": (_FIRST, _FLOAT, _FLOAT, _FIRST),
    "Unique": (_FIRST, _INT64, _INT64),
}
_BLOCKED = """AveragePool Conv GlobalAveragePool GlobalMaxPool MaxPool ReorderInput ReorderOutput
    Upsample"""
_LISTED = {
    "": _table(_STANDARD),
    "ai.onnx.ml": _table(_ML),
    "com.microsoft": _table(_MICROSOFT),
    "com.microsoft.nchwc": _table({_BLOCKED: (_FIRST,)}),
}
"""The ops whose types onnx's schemas do not settle."""


def type_sources(domain: str, op_type: str, opset: int, count: int) -> Sequence[Source]:
    """One for each of an op's outputs."""
    sources = _LISTED.get(domain, {}).get(op_type, ())
    if not sources and not domain:
        sources = _from_schema(op_type, opset, count)
    return (*sources, *[_UNKNOWN] * count)[:count]


def _from_schema(op_type: str, opset: int, count: int) -> tuple[Source, ...]:
    try:
        schema = onnx.defs.get_schema(op_type, opset)
    except (onnx.defs.SchemaError, TypeError):
        return ()
    sources = [_from_constraint(schema, output) for output in schema.outputs]
    if sources and schema.outputs[-1].option == schema.FormalParameterOption.Variadic:
        sources += sources[-1:] * count
    return tuple(sources)


def _from_constraint(
    schema: onnx.defs.OpSchema, output: onnx.defs.OpSchema.FormalParameter
) -> Source:
    if not output.is_homogeneous:
        return _UNKNOWN
    if len(output.types) == 1:
        (only,) = output.types
        return _fixed(_T.__members__.get(only.removeprefix("tensor(")[:-1].upper()))
    return _like(*(i for i, given in enumerate(schema.inputs) if given.type_str == output.type_str))
