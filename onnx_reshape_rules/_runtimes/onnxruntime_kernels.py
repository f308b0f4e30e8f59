"""Which ops exist at an opset, and for which element types onnxruntime runs them."""

from __future__ import annotations

import functools

import onnx_ir as ir

from onnx_reshape_rules._model.opsets import schema_of

_T = ir.DataType
_FLOAT = frozenset({_T.FLOAT, _T.FLOAT16})  # onnxruntime computes float16 in float32
_REAL = _FLOAT | {_T.DOUBLE}
_INDEX = frozenset({_T.INT32, _T.INT64})
_WIDE = _REAL | _INDEX | {_T.UINT32, _T.UINT64}
_BYTES = frozenset({_T.INT8, _T.UINT8})
_NUMBERS = _WIDE | _BYTES | {_T.INT16, _T.UINT16, _T.BOOL}
_MOVABLE = _NUMBERS | {_T.STRING, _T.BFLOAT16}
_FLOAT8 = frozenset({_T.FLOAT8E4M3FN, _T.FLOAT8E4M3FNUZ, _T.FLOAT8E5M2, _T.FLOAT8E5M2FNUZ})

_ROWS = {
    """Compress Concat Flatten GatherElements GatherND Identity Reshape Shape Slice Split
    Squeeze Transpose Unsqueeze""": _MOVABLE,
    "Gather": _MOVABLE - {_T.STRING},  # it copies only the first string of each row
    "Expand Size Tile": _NUMBERS | {_T.STRING},
    """Abs Add Ceil Div Equal Exp Floor Greater GreaterOrEqual Less LessOrEqual Log LogSoftmax
    MatMul Mod Mul Neg Pow Range Reciprocal Round Sigmoid Sin Softmax Sqrt Sub Sum
    Tanh""": _NUMBERS,
    "Max Min": _WIDE,
    "Pad": _WIDE | _BYTES | {_T.BOOL},
    "Relu": _REAL | {_T.INT8, _T.INT32},
    "Where": _REAL | _INDEX | {_T.UINT8, _T.STRING},
    "CumSum Einsum ReduceL1 ReduceL2 ReduceMean ReduceProd ReduceSum": _REAL | _INDEX,
    "ArgMax ArgMin ReduceMax ReduceMin": _REAL | _INDEX | _BYTES,
    "DepthToSpace Gemm SpaceToDepth": _REAL,
    """AveragePool Conv ConvTranspose Cos Elu Erf Gelu GlobalAveragePool HardSigmoid LeakyRelu Mean
    PRelu Selu Softplus""": _FLOAT,
}
KERNELS = {op: types for ops, types in _ROWS.items() for op in ops.split()}
"""What the CPU provider has from 1.23 on, at every opset whose schema takes the type."""

_MOVES_FLOAT8 = frozenset({"Identity", "Reshape", "Shape", "Transpose"})
_FLOAT8_OPSET = 21


@functools.lru_cache(maxsize=4096)
def has_kernel(op_type: str, dtype: ir.DataType | None, opset: int) -> bool:
    """Whether a standard op exists at an opset, and onnxruntime runs it on data of that type.

    For an op that is not listed above, the schema decides. An unknown type is taken to run.
    """
    schema = schema_of(op_type, opset)
    if schema is None or schema.deprecated:
        return False
    if dtype is None or not schema.inputs:
        return True
    if f"tensor({dtype.name.lower()})" not in schema.inputs[data_index(op_type)].types:
        return False
    if dtype in _FLOAT8 and op_type in _MOVES_FLOAT8:
        return opset >= _FLOAT8_OPSET or op_type == "Identity"
    return op_type not in KERNELS or dtype in KERNELS[op_type]


def data_index(op_type: str) -> int:
    """The input whose type picks the kernel."""
    return 1 if op_type == "Where" else 0
