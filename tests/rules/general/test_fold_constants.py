"""Each op and element type that is folded, beside what onnxruntime computes."""

import re

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnx_reshape_rules import optimize
from onnx_reshape_rules._analysis.constants import stored_tensor
from onnx_reshape_rules._runtimes.onnx_evaluator import FOLDED, Kind, is_folded
from onnx_reshape_rules.rules._general import fold_constants
from tests.ops.op_models import build as untyped
from tests.rules.layouts.models import build
from tests.support import assert_contract, needs_recent_onnxruntime, op_types, session

pytestmark = needs_recent_onnxruntime


def each(operands, ops):
    return {op: [op + operands] for op in ops.split()}


# `a` and `b` are 3 by 4 and of both signs, `p` is positive, and `lo`, `hi` and `one` are scalars.
CALLS = {
    **each("(a)", "Abs Ceil Cos Erf Exp Floor Identity Neg Not Relu Round Sign Sin Tanh"),
    **each("(p)", "Log Reciprocal Sigmoid Sqrt"),
    **each("(a, b)", "Add And Equal Greater GreaterOrEqual Less LessOrEqual Mul Or Sub Xor"),
    **{op: [f"{op}(a, b)", f"{op}(a, b, one)"] for op in ("Max", "Min")},
    **{op: [f"{op}(a)", f"{op}<axis=1, select_last_index=1>(a)"] for op in ("ArgMax", "ArgMin")},
    **{
        f"Reduce{name}": [f"Reduce{name}(a, #[-1])", f"Reduce{name}<keepdims=0>(a, #[0])"]
        for name in ["L2", "Max", "Mean", "Min", "Prod", "Sum"]
    },
    "Cast": [f"Cast<to={to}>(p)" for to in (1, 2, 3, 6, 7, 9, 10, 11)] + ["Cast<to=7>(a)"],
    "Clip": ["Clip(a, lo, hi)", "Clip(a, , hi)", "Clip(a, hi, lo)"],
    "Concat": ["Concat<axis=-1>(a, b)"],
    "ConstantOfShape": ["ConstantOfShape(#[2,3])", "ConstantOfShape<value=int32[1]{7}>(#[2])"],
    "CumSum": ["CumSum(a, #1)", "CumSum<exclusive=1, reverse=1>(a, #0)"],
    "Div": ["Div(a, p)", "Div(a, lo)"],
    "Expand": ["Expand(a, #[2,1,4])"],
    "Flatten": ["Flatten<axis=0>(a)"],
    "Gather": ["Gather<axis=1>(a, #[-1,0,2])", "Gather(a, #1)"],
    "GatherElements": ["GatherElements<axis=1>(a, places)"],
    "GatherND": ["GatherND(a, places)", "GatherND<batch_dims=1>(a, column)"],
    "Gemm": ["Gemm<transB=1, alpha=2.0, beta=0.5>(a, b, one)", "Gemm<transA=1>(a, b)"],
    "MatMul": ["MatMul(a, tall)"],
    "Mod": ["Mod(a, p)", "Mod<fmod=1>(a, p)"],
    "Pad": [
        "Pad(a, #[1,0,0,2], hi)",
        *(f'Pad<mode="{m}">(a, #[1,2,0,1])' for m in ("edge", "reflect")),
    ],
    "Pow": ["Pow(p, lo)", "Pow(a, #2)"],
    "Range": ["Range(lo, hi, one)", "Range(hi, lo, lo)"],
    "Reshape": ["Reshape(a, #[0,2,-1])"],
    "Resize": [
        f'Resize<mode="{mode}", coordinate_transformation_mode="{mapping}">(a, , {sizes})'
        for mode in ("linear", "cubic")
        for mapping in ("half_pixel", "align_corners")
        for sizes in (", #[5,3]", "#f[2,1]")
    ],
    "ScatterND": ["ScatterND(a, column, b)"],
    "Slice": ["Slice(a, #[1], #[99], #[1])", "Slice(a, #[-1,0], #[-9,3], #[1,0], #[-2,2])"],
    "Softmax": ["Softmax(a)", "Softmax<axis=0>(a)"],
    "Split": ["Split<axis=1>(a, #[3,1])", "Split<num_outputs=2>(a)"],
    "Squeeze": ["Squeeze(a)"],
    "Tile": ["Tile(a, #[2,3])"],
    "Transpose": ["Transpose(a)"],
    "Trilu": ["Trilu(a)", "Trilu<upper=0>(a, #-1)"],
    "Unsqueeze": ["Unsqueeze(a, #[-1,0])"],
    "Where": ["Where(mask, a, b)"],
}


def operands(dtype):
    a = np.array([[-2.5, 0, 1.5, 7], [7, -7.3, 0.5, 7], [2.5, -1, 9.9, -0.4]])
    if dtype in (ir.DataType.UINT8, ir.DataType.BOOL):
        a = abs(a)
    numbers = {"a": a, "b": a[::-1], "p": abs(a) + 1, "tall": a.T, "lo": -2, "hi": 5, "one": 1}
    return {
        **{name: np.asarray(array).astype(dtype.numpy()) for name, array in numbers.items()},
        "places": np.array([[0, -1], [2, 1], [1, 1]]),
        "column": np.array([[2], [0], [-2]]),
        "mask": a > 1,
    }


def model_of(calls, dtype, opset):
    """Each result is cast to double, since numpy has no bfloat16 for onnxruntime to return."""
    lines = [
        f"t{i}{f', rest{i}' * call.startswith('Split')} = {call} y{i} = Cast<to=11>(t{i})"
        for i, call in enumerate(calls)
    ]
    model = untyped("", " ".join(lines), opset)
    for name, array in operands(dtype).items():
        if re.search(rf"\b{name}\b", " ".join(calls)):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=f"y{i}") for i in range(len(calls)))
    return model


def stored_array(analysis, value):
    """Without the analysis's own arithmetic, which knows small integer tensors first."""
    tensor = stored_tensor(value, analysis.model)
    return None if tensor is None else tensor.numpy()


@pytest.mark.parametrize("op", FOLDED)
def test_each_folded_op_and_type_gives_what_onnxruntime_does(op, monkeypatch):
    monkeypatch.setattr(fold_constants, "known_array", stored_array)
    types = [dtype for dtype in FOLDED[op].types if is_folded(op, dtype, 18)]
    assert types
    for dtype in types:
        model = model_of(CALLS[op], dtype, 18)
        folded = optimize(model, skip=["FoldShapeArithmetic", "SimplifyCast"])
        assert set(op_types(folded)) <= ({"Cast"} if dtype == ir.DataType.BFLOAT16 else set())
        for wanted, actual in zip(session(model).run(None, {}), session(folded).run(None, {})):
            rounds = FOLDED[op].kind is Kind.ROUNDS or dtype == ir.DataType.FLOAT16
            if rounds and dtype.is_floating_point():
                tolerance = np.finfo(dtype.numpy()).eps * (1 if dtype.itemsize == 2 else 32)
                np.testing.assert_allclose(actual, wanted, tolerance, tolerance, err_msg=dtype.name)
            else:
                np.testing.assert_array_equal(actual, wanted, dtype.name, strict=True)


@pytest.mark.parametrize(
    "call",
    [
        "ReduceSum<axes=[1]>(a)",
        "ReduceMean<axes=[-1], keepdims=0>(a)",
        "Slice<starts=[1], ends=[9], axes=[1]>(a)",
        "Split<axis=1, split=[3,1]>(a)",
        "Unsqueeze<axes=[3,0]>(a)",
    ],
)
def test_older_spellings_fold_alike(call):
    model = model_of([call], ir.DataType.FLOAT, 9)
    folded = optimize(model)
    assert op_types(folded) == []
    np.testing.assert_allclose(session(folded).run(None, {}), session(model).run(None, {}), 1e-6)


@pytest.mark.parametrize(
    ("body", "k"),
    [
        ("y = ArgMax(k)", np.float32([1, np.nan, 2])),
        ("y = ReduceMax(k)", np.float32([1, np.nan, 2])),
        ("y = ReduceSum(k)", np.int32([2**31 - 1, 5])),
        ("y = Cast<to=2>(k)", np.float32([-3, 300])),
        ("y = Cast<to=6>(k)", np.float32([1e20])),
        ("y = Mul(k, k)", np.float16([300])),
        ("s = Sigmoid(k) y = Log(s)", np.float32([-30, -17])),
        ("y = ReduceMean(k)", np.float32([])),
        ("y = Mul(k, k)", np.float16([1e-5])),
        ("y = ScatterND(#f[1,2], k, #f[3,4])", np.int64([[0], [-2]])),
        ("l = Log(k) d = Div(l, #f2.0794415) y = Floor(d)", np.float32([8, 64, 512])),
    ],
)
def test_what_runtimes_may_differ_on_is_left_to_them(body, k):
    model = build("float[N] x", body, k=k)
    assert op_types(optimize(model)) == op_types(model)


def test_a_floor_far_from_its_steps_is_folded():
    model = build("float[N] x", "l = Log(k) y = Floor(l)", k=np.float32([1, 5, 500]))
    assert op_types(optimize(model)) == []
    assert_contract(model, optimize(model))


@pytest.mark.parametrize(
    ("body", "limits", "left"),
    [
        ("y = Neg(k)", {"input_size_limit": 11}, ["Neg"]),
        ("y = Tile(k, #[2,2])", {"output_size_limit": 47}, ["Tile"]),
        ("y = Neg(k)", {"num_iterations": 0}, ["Neg"]),
        ("t = Transpose(k) y = MatMul(x, t)", {"input_size_limit": 1}, ["MatMul"]),
        ("t = Transpose(k) y = MatMul(k, t)", {"input_size_limit": 1}, ["Transpose", "MatMul"]),
        ("y = ConstantOfShape(#[9,9])", {}, ["ConstantOfShape"]),
    ],
)
def test_the_size_limits(body, limits, left):
    model = build("float[N,4] x", body, k=(3, 4))
    result = optimize(model, **limits)
    assert op_types(result) == left
    assert_contract(model, result, tolerance=1e-5)
