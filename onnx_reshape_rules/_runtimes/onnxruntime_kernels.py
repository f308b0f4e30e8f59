"""The element types that onnxruntime's CPU kernels take, and the weights that they pack.

Seen in 1.23 to 1.32.
"""

from __future__ import annotations

import functools

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._emit.builder import Draft
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model.opsets import schema_of
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._ops.facts import UNKNOWN
from onnx_reshape_rules._ops.types import INDEX_TYPES

_T = ir.DataType
_FLOAT = frozenset({_T.FLOAT, _T.FLOAT16})  # onnxruntime computes float16 in float32
_REAL = _FLOAT | {_T.DOUBLE}
_INDEX = frozenset(INDEX_TYPES)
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
_PACKED = {"ConvTranspose": (1,), "Gemm": (1,), "MatMul": (1,), "GRU": (1, 2), "LSTM": (1, 2)}
"""The inputs that a kernel packs if they are constant. It then sums in another order."""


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


def require_kernels(analysis: Analysis, node: ir.Node, opset: int, patch: Patch) -> None:
    """A new node may lack a kernel only if the one that it replaces lacks it too."""
    types: dict[ir.Value, ir.DataType | None] = {}

    def data_type(reader: ir.Node | Draft) -> ir.DataType | None:
        data = reader.inputs[data_index(reader.op_type)]
        if not isinstance(data, ir.Value):
            return None
        return types.get(data) if data.graph is None else analysis.current_fact(data).dtype

    for draft in patch.drafts:
        if draft.domain or schema_of(draft.op_type, opset) is None:
            continue
        held = (getattr(attr.value, "dtype", None) for attr in draft.attributes)
        dtype = data_type(draft) if draft.inputs else next(held, None)
        if draft.op_type == "Constant" or _keeps_type(draft.op_type, opset):
            types.update(dict.fromkeys(draft.outputs, dtype))
        elif draft.like:
            types.update(zip(draft.outputs, (analysis.fact(v).dtype for v in draft.like.outputs)))
        if not has_kernel(draft.op_type, dtype, opset) and not any(
            old and old.op_type == draft.op_type and not old.domain and data_type(old) == dtype
            for old in (node, draft.like, *(value.producer() for value in patch.replacements))
        ):
            name = dtype.name.lower() if dtype else "any"
            raise Declined(f"onnxruntime has no {draft.op_type} for {name} data at opset {opset}")


@functools.lru_cache(maxsize=1024)
def _keeps_type(op_type: str, opset: int) -> bool:
    schema = schema_of(op_type, opset) if op_type in KERNELS else None
    return bool(
        schema and schema.outputs[0].type_str == schema.inputs[data_index(op_type)].type_str
    )


def require_same_packing(analysis: Analysis, patch: Patch) -> None:
    """Weights that are computed, even by an Identity, must not become a constant."""
    swaps = [
        (user, old, new)
        for old, new in patch.replacements.items()
        for user, index in old.uses()
        if index in _PACKED.get(user.op_type, ())
    ]
    swaps += [
        (draft.like, weights, restated)
        for draft in patch.drafts
        if draft.like
        for index in _PACKED.get(draft.op_type, ())
        if (weights := draft.like.inputs[index]) and (restated := draft.inputs[index])
    ]
    for user, old, new in () if patch.rounds else swaps:
        dtype, model = analysis.current_fact(old).dtype, analysis.model
        is_drafted = any(d.op_type == "Constant" and new in d.outputs for d in patch.drafts)
        is_packed = (is_drafted or is_constant(new, model)) and not is_constant(old, model)
        if is_packed and (dtype is None or dtype.is_floating_point()):
            raise Declined(f"{user.op_type} would get constant weights, and so round differently")


def may_hide_a_zero_divisor(expand: Call, reader: ir.Node) -> bool:
    """The kernel refuses an integer divisor with a 0, unless an Expand has made that empty."""
    output, data = expand.node.outputs[0], expand.fact()
    if reader.op_type not in ("Div", "Mod") or reader.inputs[1] is not output:
        return False
    if data.dtype is not None and data.dtype.is_floating_point():
        return False
    return not any(
        numbers is not None and all(map(expand.solver.nonzero, numbers))
        for numbers in (expand.scope.facts.get(output, UNKNOWN).dims, data.elements or None)
    )
