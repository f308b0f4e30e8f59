import onnx
import pytest

from onnx_reshape_rules import cleanup
from onnx_reshape_rules.rules import (
    BroadcastScalar,
    FoldShapeArithmetic,
    GatherToSlice,
    ReuseShapeArithmetic,
)
from tests.ops.op_models import build
from tests.support import (
    ENTRY_POINTS,
    applied,
    assert_contract,
    needs_recent_onnxruntime,
    op_types,
    parse,
    refusal,
)


def arithmetic(body, inputs="float[N,M,6] x", rank=1):
    model = build(inputs, body, 18)
    info = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.INT64, [None] * rank)
    model.graph.output[0].CopyFrom(info)
    return model


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("s = Shape<start=2>(x) y = Div(s, #[2])", []),
        ("s = Shape(x) y = Sub(s, s)", []),
        (
            "s = Shape(x) a, b = Split(s, #[2,1]) c = Neg(b) y = Concat<axis=0>(a, c)",
            ["Shape", "Split", "Concat"],
        ),
    ],
)
def test_constant_parts_are_folded(body, left):
    assert op_types(applied(FoldShapeArithmetic, arithmetic(body))) == left


@pytest.mark.parametrize(
    "body",
    [
        "s = Shape<end=1>(x) y = Min(s, #[4])",
        f"y = Add(#[{2**63 - 1}], #[1])",
        "y = Range(#0, #1000, #1)",
    ],
)
def test_the_rest_is_not(body):
    assert "constant elements" in refusal(FoldShapeArithmetic, arithmetic(body))


@needs_recent_onnxruntime
def test_a_zero_beside_a_minus_one_stays_computed():
    body = (
        "n = Shape<end=1>(x) y = Concat<axis=0>(n, #[-1]) r = Reshape<allowzero=1>(x, y) z = Neg(r)"
    )
    model = arithmetic(body, "float[0,M] x")
    model.graph.output.append(onnx.helper.make_tensor_value_info("z", 1, [None, None]))
    # Were the piece folded, onnxruntime would fold the rest, and then refuse to load the target.
    assert "wrong shape for Reshape" in refusal(FoldShapeArithmetic, model)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Shape<end=1>(x) r = Relu(x) b = Shape<end=1>(r) y = Add(a, b)", ["Shape", "Add"]),
        (
            """s = Shape(x) n = Gather(s, #0) v = Gather(s, #[0]) w = Concat<axis=0>(v, v)
            y = Add(w, n)""",
            ["Shape", "Gather", "Unsqueeze", "Concat", "Add"],
        ),
    ],
)
def test_a_dim_read_twice_is_read_once(body, left):
    assert op_types(applied(ReuseShapeArithmetic, arithmetic(body))) == left


@pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
def test_also_when_its_first_reading_goes_with_a_target(entry_point):
    model = arithmetic(
        """a = Shape<end=1>(x) t = Concat<axis=0>(a, #[2,3]) r = Reshape(x, t) z = Relu(r)
        b = Shape<end=1>(z) c = Shape<end=1>(r) y = Max(b, c, #[2])""",
        "float[N,6] x",
    )
    model.graph.output.append(onnx.helper.make_tensor_value_info("z", 1, [None] * 3))
    rewritten = entry_point(model)
    assert op_types(rewritten).count("Shape") == 1
    assert_contract(model, rewritten)


def test_a_subclass_is_offered_nodes_that_give_no_sizes():
    class AlsoDropsCasts(FoldShapeArithmetic):
        def propose(self, site):
            if site.node.op_type != "Cast":
                return super().propose(site)
            return site.replace(lambda builder: site.node.inputs[0])

    model = parse("(float[N] x) => (float[N] y) { r = Relu(x) c = Cast<to=1>(r) y = Neg(c) }")
    rewritten = cleanup(model, extra_rules=[AlsoDropsCasts])
    assert op_types(cleanup(model)) == ["Relu", "Cast", "Neg"]
    assert op_types(rewritten) == ["Relu", "Neg"]
    assert_contract(model, rewritten)


@pytest.mark.parametrize(
    "body",
    [
        "a = Shape<end=1>(x) b = Shape<start=1,end=2>(x) y = Add(a, b)",
        "a = Shape<end=1>(x) b = Squeeze(a) y = Add(a, b)",
        "a = Shape<end=1>(x) b = Cast<to=6>(a) c = Neg(b) y = Cast<to=7>(c)",
    ],
)
def test_another_dim_shape_or_type_is_another_value(body):
    assert "no earlier value" in refusal(ReuseShapeArithmetic, arithmetic(body))


def test_a_gather_for_a_target_becomes_a_slice():
    body = "s = Shape(x) g = Gather(s, #[{}]) y = {}"
    joined = "Concat<axis=0>(g, #[2])"
    assert "Slice" in op_types(applied(GatherToSlice, arithmetic(body.format("-3,1", joined))))
    assert "consecutive" in refusal(GatherToSlice, arithmetic(body.format("1,0", joined)))
    assert "piece of a target" in refusal(GatherToSlice, arithmetic(body.format("0", "Neg(g)")))


@pytest.mark.parametrize(
    ("shape", "picks", "opset", "reason"),
    [
        ("N,M", "g = Gather(s, #[0])", 9, "piece of a target"),
        ("2,3", "g = Gather(s, #[0])", 18, "no sizes"),
        ("N,M", "g = Gather(s, i)", 18, "not constant"),
        ("N,M", "m = Unsqueeze(s, #[0]) g = Gather(m, #[0])", 18, "no vector"),
    ],
)
def test_any_other_gather_stays(shape, picks, opset, reason):
    body = f"s = Shape(x) {picks} y = Concat<axis=0>(g, g)"
    assert reason in refusal(GatherToSlice, build(f"float[{shape}] x, int64[1] i", body, opset))


def test_a_size_is_broadcast_as_a_scalar():
    body = "s = Shape(x) n = Gather(s, #0) v = Unsqueeze(n, #[0]) y = Sub(v, {})"
    rewritten = applied(BroadcastScalar, arithmetic(body.format("x"), "int64[N,M] x", rank=2))
    assert op_types(rewritten) == ["Shape", "Gather", "Sub"]
    assert "larger tensor" in refusal(BroadcastScalar, arithmetic(body.format("#3")))
