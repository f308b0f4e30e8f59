"""Computing one node on constants, only where the result is the one that onnxruntime gives.

onnx's reference evaluator does the work. A test compares it with onnxruntime for each op and
element type in `FOLDED`, so a new entry needs a model there.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from onnx_reshape_rules._analysis.view import VIEW_OPS
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._ops.types import INDEX_TYPES
from onnx_reshape_rules._runtimes.onnxruntime_kernels import data_index, has_kernel

Arrays = Sequence[np.ndarray | None]


class Kind(enum.Enum):
    MOVES = "copies elements, whatever they are"
    STEPS = "is exact, but a last bit of its input can change its result by a whole step"
    EXACT = "has one right result, which IEEE 754 defines"
    ROUNDS = "may differ between runtimes in the last bits"


class Folding(NamedTuple):
    kind: Kind
    types: frozenset[ir.DataType]
    """Of the op's data, where onnxruntime has a kernel for them."""
    since: int = 0
    """The first opset in which the op means what the reference evaluator computes."""


_T = ir.DataType
_BOOL, _FLOAT = frozenset({_T.BOOL}), frozenset({_T.FLOAT})
_REAL = _FLOAT | {_T.FLOAT16, _T.DOUBLE}
_INDEX = frozenset(INDEX_TYPES)
_PLAIN = _REAL | _INDEX | _BOOL | {_T.INT8, _T.UINT8}
_SUMMED = _FLOAT | _INDEX | {_T.DOUBLE}  # numpy would sum float16 in float16

_ROWS = {
    "Concat Flatten Gather Identity Reshape Slice Split Squeeze Transpose Unsqueeze": Folding(
        Kind.MOVES, _PLAIN | {_T.BFLOAT16}
    ),
    "Expand GatherElements GatherND Tile Where": Folding(Kind.MOVES, _PLAIN),
    "Pad ScatterND Trilu": Folding(Kind.MOVES, _FLOAT | {_T.INT64}, since=11),
    "ConstantOfShape": Folding(Kind.MOVES, frozenset({_T.INT64})),
    "Cast": Folding(Kind.STEPS, _PLAIN),
    "Equal Greater GreaterOrEqual Less LessOrEqual": Folding(Kind.STEPS, _REAL | _INDEX | _BOOL),
    "Ceil Floor Round": Folding(Kind.STEPS, _FLOAT),
    "Mod Range": Folding(Kind.STEPS, _INDEX),
    "ArgMax ArgMin Sign": Folding(Kind.STEPS, _FLOAT),
    "And Not Or Xor": Folding(Kind.EXACT, _BOOL),
    "Abs Add Div Max Min Mul Neg Sub": Folding(Kind.EXACT, _REAL | _INDEX),
    "Clip ReduceMax ReduceMin": Folding(Kind.EXACT, _FLOAT | _INDEX, since=12),
    "Relu": Folding(Kind.EXACT, _FLOAT),
    "CumSum MatMul ReduceProd ReduceSum": Folding(Kind.ROUNDS, _SUMMED),
    "Exp Log Pow Reciprocal Sin Sqrt": Folding(Kind.ROUNDS, _REAL),
    "Cos Erf Gemm ReduceL2 ReduceMean Sigmoid Tanh": Folding(Kind.ROUNDS, _FLOAT),
    "Resize Softmax": Folding(Kind.ROUNDS, _FLOAT, since=13),
}
FOLDED = {op: folding for ops, folding in _ROWS.items() for op in ops.split()}


def is_folded(op_type: str, dtype: ir.DataType | None, opset: int) -> bool:
    folding = FOLDED[op_type]
    return dtype in folding.types and opset >= folding.since and has_kernel(op_type, dtype, opset)


def evaluate(
    node: ir.Node,
    inputs: Arrays,
    opset: int,
    outputs: Sequence[tuple[ir.DataType, tuple[int, ...]]],
) -> list[np.ndarray]:
    """The node's results. `outputs` holds the type and shape that the analysis proves for each."""
    data = inputs[data_index(node.op_type)]
    if data is None or not is_folded(node.op_type, _T.from_numpy(data.dtype), opset):
        raise Declined(f"no test shows that {node.op_type} folds right for this type and opset")
    if node.op_type in VIEW_OPS:
        return [data.reshape(outputs[0][1])]
    if node.op_type == "ScatterND" and not _writes_each_place_once(node, inputs):
        raise Declined("the result may depend on the order of the updates")
    if node.op_type == "Resize" and not _interpolates_plainly(node, inputs):
        raise Declined("runtimes differ on this kind of Resize")
    if not data.size and FOLDED[node.op_type].kind is not Kind.MOVES and all(outputs[0][1]):
        raise Declined("runtimes differ on a reduction of nothing")
    results = _run(node, inputs, opset)
    if [(r.dtype, r.shape) for r in results] != [(t.numpy(), shape) for t, shape in outputs]:
        raise Declined("onnx's reference evaluator gives another type or shape than is proven")
    if FOLDED[node.op_type].kind is not Kind.MOVES:
        _require_ordinary(node, inputs, opset, results[0])
    return results


def is_near_a_step(node: ir.Node, inputs: Arrays, opset: int, index: int) -> bool:
    """Whether other last bits in one input would change the result, as for Floor(2.0000001)."""
    array = inputs[index]
    assert array is not None
    noise = 16 * np.finfo(array.dtype).eps * (-1) ** np.arange(array.size).reshape(array.shape)
    results = [
        _run(node, [*inputs[:index], np.asarray(shaken, array.dtype), *inputs[index + 1 :]], opset)
        for shaken in (array * (1 + noise), array * (1 - noise))
    ]
    return not np.array_equal(results[0][0], results[1][0])


def _run(node: ir.Node, inputs: Arrays, opset: int) -> list[np.ndarray]:
    proto = ir.serde.serialize_node(node)
    proto.input[:] = ["" if array is None else f"x{i}" for i, array in enumerate(inputs)]
    proto.output[:] = [f"y{i}" for i in range(len(node.outputs))]
    feeds = {name: array for name, array in zip(proto.input, inputs) if name}
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(proto, opsets={"": opset}).run(None, feeds)
    except Exception as error:  # it raises errors of every kind, on valid nodes too
        raise Declined(f"onnx's reference evaluator fails: {error}") from None
    return list(map(np.asarray, results))


def _writes_each_place_once(node: ir.Node, inputs: Arrays) -> bool:
    data, indices, _ = inputs
    if data is None or indices is None or not data.size or not indices.size:
        return False
    places = indices.reshape(-1, indices.shape[-1]) % data.shape[: indices.shape[-1]]
    is_plain = node.attributes.get_string("reduction", "none") == "none"
    return is_plain and len(np.unique(places, axis=0)) == len(places)


def _interpolates_plainly(node: ir.Node, inputs: Arrays) -> bool:
    """Whether a Resize is as PyTorch writes it for a table of positions: smooth, to given sizes."""
    given = {name: attr.value for name, attr in node.attributes.items()}
    scales = inputs[2] if len(inputs) > 2 else None
    return (
        given.pop("mode", "nearest") in ("linear", "cubic")
        and given.pop("coordinate_transformation_mode", "half_pixel")
        in ("half_pixel", "align_corners")
        and given.pop("keep_aspect_ratio_policy", "stretch") == "stretch"
        and not any(given[name] for name in given.keys() - {"cubic_coeff_a", "nearest_mode"})
        and (scales is None or np.array_equal(scales, scales.round()))
    )


def _require_ordinary(node: ir.Node, inputs: Arrays, opset: int, result: np.ndarray) -> None:
    """Runtimes differ on NaN, on infinity and on overflow."""
    given = [array for array in inputs if array is not None]
    is_in_range: bool | np.bool_
    if node.op_type == "Cast":
        if _T.from_numpy(result.dtype) not in _PLAIN or np.isnan(given[0]).any():
            raise Declined("the Cast is of a NaN, or to a type that is not folded")
        is_in_range = result.dtype.kind not in "iu" or np.all(abs(given[0] - 1.0 * result) < 1)
    elif node.op_type == "Sigmoid":  # onnxruntime's tail is coarse, and ends in 0
        is_in_range = np.all(result > 1e-3)
    elif result.dtype.kind == "i" and node.op_type in _MAY_OVERFLOW:
        count = _MAY_OVERFLOW[node.op_type]
        wide = [*(array.astype(float) for array in given[:count]), *inputs[count:]]
        exact = _run(node, wide, opset)[0]
        is_in_range = np.all(abs(exact - result) < 1) and np.all(abs(exact) < 2**53)
    elif node.op_type == "Mod":
        is_in_range = np.all(given[1] > 0)
    else:
        is_in_range = all(np.isfinite(array).all() for array in (*given, result))
        if result.dtype == np.float16:  # onnxruntime computes in float32, and may not underflow
            wide = [None if array is None else array.astype(np.float32) for array in inputs]
            is_in_range &= np.allclose(result, _run(node, wide, opset)[0], 1e-3, 0)
    if not is_in_range:
        raise Declined("a number is not finite, or leaves the range of its type")


_MAY_OVERFLOW = {
    **dict.fromkeys(("Abs", "CumSum", "Neg", "ReduceProd", "ReduceSum"), 1),
    **dict.fromkeys(("Add", "Div", "MatMul", "Mul", "Sub"), 2),
}
"""For each op, how many of its inputs are operands."""
