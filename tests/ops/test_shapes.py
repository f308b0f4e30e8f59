"""Each op's claims about ranks, dims and elements, against onnxruntime at sizes 0, 1 and odd."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._dims.naming import shape_text
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._model.protos import transformed
from onnx_reshape_rules._ops import OPS
from tests.analysis.claims import assert_claims_hold
from tests.ops.op_models import FAMILIES, IMAGE, SIZES, X1, X2, X3, build, sizes_for
from tests.support import (
    EXPORTS,
    feeds_at,
    load,
    needs_recent_onnxruntime,
    parse,
    session,
    stored_feeds,
)


@needs_recent_onnxruntime
@pytest.mark.parametrize("family", FAMILIES)
def test_claims_hold(family):
    for row in FAMILIES[family]:
        model = build(*row)
        try:
            analysis = assert_claims_hold(model, feeds_at(model, sizes_for(row[1])))
            assert analysis.fact(analysis.model.graph.outputs[0]).dims is not None
        except AssertionError as error:
            raise AssertionError(f"{row}: {error}") from error


IN_NODE_TESTS = """DequantizePacked Expm1 GeGLU GroupedMatMul ImageDecoder Log1p LogCumSumExp Pack
    SwiGLU TreeEnsemble Unpack"""
# Read from their schemas: they need a GPU, or inputs and outputs that share a buffer.
NOT_RUN = """BiasAdd BiasSoftmax BiasSplitGelu FusedMatMulActivation GemmFastGelu GroupNorm NhwcConv
    NhwcFusedConv SkipGroupNorm SparseAttention"""
TESTED_BELOW = ("CastMap", "DictVectorizer")


def test_every_supported_op_has_a_model():
    models = [build(*row) for rows in FAMILIES.values() for row in rows]
    covered = {f"{n.domain}.{n.op_type}".lstrip(".") for m in models for n in m.graph.node}
    missing = {op.split(".")[-1] for op in OPS if op not in covered and ".nchwc." not in op}
    assert missing <= {*IN_NODE_TESTS.split(), *NOT_RUN.split(), *TESTED_BELOW}


def test_claims_hold_on_a_model_saved_at_the_highest_optimisation_level(tmp_path):
    model = parse("""(float[N,16,H,W] x) => (float[?,?,?,?] y, float[?,?,?,?] z)
        <float[4] scales = {1,1,2,2}> {
        a = Conv<pads=[1,1,1,1]>(x, w) b = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
        c = AveragePool<kernel_shape=[2,1]>(b)
        d = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(c, , scales)
        y = GlobalAveragePool(d) z = GlobalMaxPool(d) }""")
    weights = np.ones((20, 16, 3, 3), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    analysis = assert_claims_hold(load(tmp_path / "saved.onnx"), feeds_at(model, (1, 4, 7)))
    assert [analysis.fact(y).dims[1:] for y in analysis.model.graph.outputs] == [(20, 1, 1)] * 2


@needs_recent_onnxruntime
@pytest.mark.parametrize(
    ("inputs", "body", "feed"),
    [
        (
            "map(int64, float) x",
            "y = ai.onnx.ml.DictVectorizer<int64_vocabulary=[4,5]>(x)",
            {4: 1.0},
        ),
        (
            "map(int64, float) x",
            'y = ai.onnx.ml.CastMap<map_form="SPARSE", max_map=5>(x)',
            {3: 1.0},
        ),
        (
            "float[3,16] x",
            """w = Cast<to=22>(x) s = ReduceMax(x, #[1])
            y = com.microsoft.GatherBlockQuantized<block_size=16>(w, #[0,2], s)""",
            np.ones((3, 16), np.float32),
        ),
    ],
)
def test_claims_hold_on_data_that_numpy_cannot_hold(inputs, body, feed):
    model = build(inputs, body)
    (result,) = session(model).run(None, {"x": feed})

    def judge(editable):
        fact = Analysis(editable, Assumptions()).fact(editable.graph.outputs[0])
        assert fact.dims == result.shape
        assert fact.dtype in (None, ir.DataType.from_numpy(result.dtype))

    transformed(model, judge)


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_claims_hold_on_exports(path):
    model, feeds = load(path), stored_feeds(path)
    for small in feeds_at(model, (0, 1, 4, 7)):
        feeds.append({name: abs(array) for name, array in small.items()})
    assert_claims_hold(model, feeds)


def test_a_bug_in_the_function_for_an_op_fails_the_tests(monkeypatch):
    monkeypatch.setitem(OPS, "Relu", replace(OPS["Relu"], shape=lambda call: call.dims() + 1))
    with pytest.raises(RuntimeWarning, match=r"Relu y have unknown shapes.*TypeError"):
        Analysis(ir.from_proto(build(X1, "y = Relu(x)")), Assumptions())


def test_a_malformed_node_is_no_bug():
    analysis = Analysis(ir.from_proto(build(X2, "y = DepthToSpace<blocksize=2>(x)")), Assumptions())
    assert ["malformed" in cause for cause in analysis.failures.values()] == [True]


CROP = 'coordinate_transformation_mode="tf_crop_and_resize"'


@needs_recent_onnxruntime
@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[1,1,3] x, int64[1] a", "y = Squeeze(x, a)"),
        (f"{X2}, int64[1] a", "y = ReduceSum(x, a)"),
        (X1, 's = Constant<value_string="a">() y = Shape(s)'),
        ("float[N,2] x, float[M,2] z", 'y = Einsum<equation="...i,...i->...">(x, z)'),
        (X1, "n = Shape(x) y = Pow(#[2], n)"),
        (X1, "y = Pow(#[2], #[-1])"),
        (X1, "y = Pow(#[1000003], #[3])"),
        (X1, "y = Cast<to=1>(#[1152921573326323713])"),
        ("float[4,N] x", "s = SplitToSequence<keepdims=0>(x, #[2,2]) y = SequenceAt(s, #0)"),
        (
            "float[2,3] x, float[2,3] z, int64[1] a",
            """u = Unsqueeze(z, a) v = Squeeze(u, a) s = SequenceConstruct(x, v)
            y = ConcatFromSequence<axis=0>(s)""",
        ),
        ("float[N,5,2] x", "y = DFT<onesided=1, inverse=1>(x)"),
    ],
)
def test_nothing_false_is_claimed_where_the_answer_is_out_of_reach(inputs, body):
    model = build(inputs, body)
    assert_claims_hold(model, feeds_at(model, (1, 2, 3)))


@pytest.mark.parametrize(
    ("inputs", "body", "opset"),
    [
        (X1, "y = Pow(#f[3], #f[0.3])", 18),
        (X1, "y = Div(#f[1], #f[0])", 18),
        ("float[2,3] x, float[2] z", "y = Add<broadcast=1, axis=0>(x, z)", 6),
        ("float[4] x", f"y = Resize<{CROP}>(x, #f[0,0.5], #f[2])", 18),
    ],
)
def test_no_number_is_claimed_where_runtimes_can_differ(inputs, body, opset):
    analysis = Analysis(ir.from_proto(build(inputs, body, opset)), Assumptions())
    fact = analysis.fact(analysis.model.graph.outputs[0])
    assert not analysis.failures
    assert static(fact.dims) in (None, (1,))
    assert not any(isinstance(element, float) for element in fact.elements or ())


@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        ("float[N] x, float[M] z", "y = Add(x, z)", "[broadcast(N,M)]"),
        (X1, "h = Slice(x, #[0], #[4]) y = Add(x, h)", "[N]"),
        (X1, "y = Slice(x, #[1], #[9223372036854775807])", "[max(N-1,0)]"),
        (
            X1,
            "a = Slice(x, #[0], #[2]) b = Slice(x, #[2], #[2147483647]) y = Concat<axis=0>(b, a)",
            "[N]",
        ),
        (f"{IMAGE}, float[4,2,3,3] w", "y = Conv<pads=[1,1,1,1]>(x, w)", "[N, 4, H, W]"),
        (f"{IMAGE}, float[4,2,4,4] w", "y = Conv<strides=[4,4]>(x, w)", "[N, 4, H//4, W//4]"),
        (IMAGE, "y = Resize(x, , #f[1,1,2,2])", "[N, 2, 2*H, 2*W]"),
        (X3, "y = Reshape(x, #[0,-1])", "[N, K*M]"),
        (X2, "y = NonZero(x)", "[2, <count>]"),
        (X2, f"{SIZES} t = Concat<axis=0>(b, a) y = Reshape(x, t)", "[(M or N), (N or M)]"),
        (X2, f"{SIZES} t = Concat<axis=0>(b, a) y = Reshape<allowzero=1>(x, t)", "[M, N]"),
        (
            "float[1,1,3] x, float[N] z",
            """n = Shape(z) t = Concat<axis=0>(n, #[-1,-1]) r = Shape(t)
            ones = ConstantOfShape<value=int64[1]{1}>(r) marks = Mul(ones, #-1)
            kept = Equal(t, marks) sizes = Where(kept, ones, t) y = Expand(x, sizes)""",
            "[N, 1, 3]",
        ),
    ],
)
def test_claims_are_sharp(inputs, body, expected):
    model = build(inputs, body)
    analysis = assert_claims_hold(model, feeds_at(model, (0, 1, 4, 5)))
    graph = analysis.model.graph
    text = shape_text(analysis.scope(graph).solver, analysis.fact(graph.outputs[0]).dims)
    assert text in (expected, expected.replace("(N,M)", "(M,N)"))
