import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnx_reshape_rules import check, relayout
from tests.rules.layouts.models import build, real_feeds
from tests.support import assert_outputs, nodes, op_types, parse, runs

TO_FIRST = ("NHWC", "NCHW")
IMAGE, IN, OUT = "float[N,4,5,3] x", "Transpose<perm=[0,3,1,2]>", "Transpose<perm=[0,2,3,1]>"


def relaid(model, layouts, feeds=None, tolerance=1e-5):
    """The result, which gives the original's outputs between numpy's transposes."""

    def turned(name, array):
        return np.einsum("->".join(layouts[name]), array).copy() if name in layouts else array

    before, result = model.SerializeToString(), relayout(model, layouts)
    assert model.SerializeToString() == before
    onnx.checker.check_model(result, full_check=True)
    names = [value.name for value in model.graph.output]
    assert [value.name for value in result.graph.output] == names
    expected = [
        ({name: turned(name, x) for name, x in feed.items()}, list(map(turned, names, outputs)))
        for feed, outputs in runs(model, feeds or real_feeds(model, (1, 2, 3)))
    ]
    assert expected
    assert_outputs(result, expected, tolerance)
    assert_outputs(result, expected, tolerance, optimised=True)
    return result


def test_the_change_passes_constants_on_its_way_to_a_transpose():
    body = f"""c = Sub(x, mean) s = Mul(c, k) t = {IN}(s) f = Conv(t, w) e = Exp(f)
        o = {OUT}(e) y = Tanh(o)"""
    model = build(IMAGE, body, mean=(4, 5, 3), k=(3,), w=(2, 3, 1, 1))
    result = relaid(model, {"x": TO_FIRST, "y": TO_FIRST})
    assert op_types(result) == ["Sub", "Mul", "Conv", "Exp", "Tanh"]
    assert str(ir.from_proto(result).graph.inputs[0].shape) == "[N,3,4,5]"


@pytest.mark.parametrize(
    ("body", "weights", "ops"),
    [
        ("y = ReduceMax<keepdims=0>(x, #[1,2])", {}, "ReduceMax"),
        (
            "s = Slice(x, #[0], #[2], #[1]) y = Conv(s, w)",
            {"w": (2, 2, 1, 1)},
            "Slice Transpose Conv",
        ),
        ("f = Flatten(x) y = MatMul(f, w)", {"w": (60, 2)}, "Flatten MatMul"),
        ("y = Shape(x)", {}, "Shape Gather"),
        ("y = Conv(x, w)", {"w": (2, 4, 1, 1)}, "Transpose Conv"),
    ],
)
def test_a_transpose_that_does_not_cancel_goes_where_it_costs_least(body, weights, ops):
    assert op_types(relaid(build(IMAGE, body, **weights), {"x": TO_FIRST})) == ops.split()


PAIR = """{1}q = QuantizeLinear<axis={2}>({0}, scale, zero)
    {1} = DequantizeLinear<axis={2}>({1}q, scale, zero)"""
PER_TENSOR = {"scale": np.float32(0.05), "zero": np.int8(1)}
PER_AXIS = {"scale": np.array([0.01, 0.1, 0.5], "f"), "zero": np.array([0, 1, -2], "b")}


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("scales", [PER_TENSOR, PER_AXIS], ids=["per tensor", "per axis"])
def test_the_change_passes_quantised_pairs(scales, opset):
    body = f"{PAIR.format('x', 'a', 3)} t = {IN}(a) {PAIR.format('t', 'y', 1)}"
    model = build(IMAGE, body, opset, **scales)
    assert "Transpose" not in op_types(relaid(model, {"x": TO_FIRST}))
    assert "Transpose" not in op_types(relaid(model, {"y": TO_FIRST[::-1]}))


@pytest.mark.parametrize("scales", [PER_TENSOR, PER_AXIS], ids=["per tensor", "per axis"])
def test_a_quantised_op_keeps_its_pair_and_the_model_loads(scales):
    body = f"p = MaxPool<kernel_shape=[1,2]>(x) {PAIR.format('p', 'y', 1)}"
    result = relaid(build("float[N,3,4,5] x", body, 21, **scales), {"y": TO_FIRST[::-1]})
    assert op_types(result) == ["MaxPool", "QuantizeLinear", "Transpose", "DequantizeLinear"]


def test_defaults_subgraphs_and_other_readers_keep_their_meaning():
    model = parse("""(float[2,3] x, float[2,3] d, bool c)
        => (float[2,3] x, float[2,3] y, float[2,3] z)
        <float[2,3] d = {1,2,3,4,5,6}> { y = Add(x, d) z = If(c) <
        then_branch = a () => (float[2,3] p) { p = Mul(x, y) },
        else_branch = b () => (float[2,3] q) { q = Neg(d) }> }""")
    x = np.arange(6, dtype="f").reshape(2, 3)
    feeds = [{"x": x, "c": np.array(c), **d} for c in (True, False) for d in ({}, {"d": -x})]
    relaid(model, dict.fromkeys("xdy", ("rc", "cr")), feeds)


def test_denotations_and_descriptions_follow():
    model = parse("(float[2,3] x) => (float[2,3] y) { y = Neg(x) }")
    for value in (*model.graph.input, *model.graph.output):
        value.doc_string, value.type.tensor_type.shape.dim[0].denotation = "kept", "DATA_BATCH"
    result = relayout(model, dict.fromkeys("xy", ("NC", "CN")))
    for value in (*result.graph.input, *result.graph.output):
        dims = [(dim.dim_value, dim.denotation) for dim in value.type.tensor_type.shape.dim]
        assert (value.doc_string, dims) == ("kept", [(3, ""), (2, "DATA_BATCH")])


@pytest.mark.parametrize(
    ("layouts", "error", "words"),
    [
        ({"z": TO_FIRST}, ValueError, "no input or output 'z'; it has x, y"),
        ({"x": TO_FIRST, "y": ("HWC", "CHW")}, ValueError, "'y' has 4 axes, not 3"),
        ({"x": ("NHWC", "NCHD")}, ValueError, "same letters"),
        ({"x": ("NHHC", "NCHH")}, ValueError, "each once"),
        ({"x": "NCHW"}, TypeError, "as in"),
        ([("x", TO_FIRST)], TypeError, "as in"),
    ],
)
def test_a_wrong_request_leaves_the_model_alone(layouts, error, words):
    model = ir.from_proto(build(IMAGE, "y = Relu(x)"))
    before = ir.to_proto(model)
    with pytest.raises(error, match=words):
        relayout(model, layouts)
    assert ir.to_proto(model) == before


def test_the_command_follows_the_advice_of_check(command, tmp_path):
    model = build(IMAGE, f"t = {IN}(x) f = Conv(t, w) y = {OUT}(f)", w=(2, 3, 1, 1))
    model.graph.input[0].name = model.graph.node[0].input[0] = "image:0"
    flags = [f.advice.split("relayout ")[1] for f in check(model)]
    assert flags == ["--layout image:0:NHWC:NCHW", "--layout y:NHWC:NCHW"]
    onnx.save(model, path := tmp_path / "model.onnx")
    code, printed, _ = command("relayout", path, "-o", path, *" ".join(flags).split(), "--verify")
    assert code == 0
    assert "same outputs" in printed
    assert "image:0 [N, 3, 4, 5]" in printed
    assert [node.op_type for node in nodes(onnx.load(path))] == ["Conv"]
    assert check(onnx.load(path)) == []


def test_check_notes_no_transpose_that_the_model_needs_anyway():
    model = parse("(float[3,3] x) => (float[3,3] y) { t = Transpose(x) y = MatMul(t, x) }")
    assert check(model) == []
