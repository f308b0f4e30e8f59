"""A tiny model for each bug that `_runtimes` works around. A test fails once its bug is gone.

Then the guard can go, as soon as no supported version has the bug.
"""

import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_ir.passes.common import InlinePass
from onnxscript import rewriter

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._runtimes.onnx_wrong_shapes import SUSPECTS, wrongly_inferred
from tests.judge import optimised_runs, passes_checker
from tests.ops.op_models import build
from tests.runtimes.test_wrong_shapes import inference_goes_wrong, with_inputs
from tests.support import (
    DATA,
    IS_RECENT,
    feeds_at,
    load,
    needs_recent_onnxruntime,
    op_types,
    parse,
    runs,
    session,
)

WRONG_SHAPES = {
    "MaxPool": (
        "float[1,1,5] x",
        "y = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)",
        18,
    ),
    "ConvTranspose": (
        "float[1,1,3] x, float[1,1,3] w",
        'y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2], output_padding=[1]>(x, w)',
    ),
    "Resize": ("float[1,1,10] x", "y = Resize(x, , #f[1,1,0.7])"),
    "Range": ("float[1] x", "y = Range(#f0.1, #f0.6, #f0.1)"),
    "Slice": ("float[3] x", f"y = Slice(x, #[2], #[{2**63 - 1}], #[0], #[-1])"),
    "Concat": ("float[0,3] x, float[2,2] v", "y = Concat<axis=0>(x, v)"),
    "Einsum": ("float[1] x, float[3] v", 'y = Einsum<equation="i,i->i">(x, v)'),
    "PRelu": ("float[1] x, float[3] v", "y = PRelu(x, v)"),
    "Mul": ("float[2,3] x", "s = Shape(x) u = Unsqueeze(s, #[1]) y = Mul(u, s)"),
    "DFT": ("float[1,4,2] x", "y = DFT<onesided=1>(x)"),
    "SplitToSequence": (
        "float[2,3] x",
        "s = SplitToSequence<keepdims=0>(x, #1) y = SequenceAt(s, #0)",
    ),
    "NonZero": ("float x", "y = NonZero(x)"),
    "Squeeze": ("float[1,2] x", "y = Squeeze(x, #[])"),
    "TopK": ("float[3] x", "y, i = TopK(x, #[0])"),
    "HannWindow": ("float[1] x", "y = HannWindow(#0)"),
    "Reshape": ("float[0,2] x", "y = Reshape<allowzero=1>(x, #[0,-1])"),
    "Attention": (
        "float[1,2,4] x, float[4,12] w, float[2,6] v",
        "b = Reshape(v, #[-1]) y = com.microsoft.Attention<num_heads=2>(x, w, b)",
    ),
}
NEW_BUGS = (
    *("Mul", "DFT", "Range", "Reshape", "TopK"),
    *("a target gets a -1", "an int8 pair does not load"),
    *("two views take a stale output for their target", "nor does one before a Gemm of its own"),
    *("a Transpose does not part the views", "a target copies another tensor's dim"),
    *("a Cast and a normalisation", "a Pad of nothing and a pool"),
    *("an Add is fused with a normalisation of two axes", "or with one that has a single scale"),
)
"""onnx 1.22 and onnxruntime 1.23 do not have these, or do not run the model at all."""
OLD_BUGS = ("an epsilon that comes first",)
"""onnxruntime 1.32 no longer has these."""


def each(name, bugs):
    marks = dict.fromkeys(NEW_BUGS, needs_recent_onnxruntime)
    marks |= dict.fromkeys(OLD_BUGS, pytest.mark.skipif(IS_RECENT, reason="the bug is gone"))
    return pytest.mark.parametrize(name, [pytest.param(b, marks=marks.get(b, ())) for b in bugs])


def test_each_suspect_has_a_model():
    assert {SUSPECTS[op_type] for op_type in WRONG_SHAPES} == set(SUSPECTS.values())


def hidden(model, feed):
    """The model with its constants as inputs and no sizes declared, so that inference is blind."""
    model = with_inputs(model, feed, is_known=False)
    for tensor in model.graph.initializer:
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, None)
        )
        feed = {**feed, tensor.name: onnx.numpy_helper.to_array(tensor)}
    del model.graph.initializer[:]
    return model, feed


@each("op_type", WRONG_SHAPES)
def test_the_inference_disagrees_with_the_kernel(op_type):
    model = build(*WRONG_SHAPES[op_type])
    (feed,) = feeds_at(model)
    blind, whole_feed = hidden(model, feed)
    outputs = session(blind).run(None, whole_feed)
    assert wrongly_inferred(Analysis(ir.from_proto(model), Assumptions()))
    known = with_inputs(model, feed, is_known=op_type != "Attention")
    if not inference_goes_wrong(known, outputs):
        with pytest.raises(onnx.shape_inference.InferenceError):
            onnx.shape_inference.infer_shapes(known, strict_mode=True)


def test_onnx_computes_with_a_size_of_minus_one():
    model = parse("(float[-1] x) => (float[-1] y) { y = Concat<axis=0>(x, x) }")
    assert not passes_checker(model)
    assert runs(model, [{"x": np.ones(2, "f")}])


def test_onnx_reports_nothing_after_an_op_that_it_does_not_know():
    text = "(float[2] x, float[3] v) => (float[?] y, float[?] z) { %s y = Add(x, v) }"
    assert not passes_checker(parse(text % "z = Neg(x)"))
    assert passes_checker(parse(text % "z = local.Mystery(x)"))


def propagated(text):
    graph = onnx.shape_inference.infer_shapes(parse(text), True, True, data_prop=True).graph
    return ir.from_proto(graph).outputs[0].shape


def test_onnx_slices_a_shape_as_if_an_unknown_bound_were_0():
    text = """(float[2,3] x, int64[1] given) => (float[] y) <int64[1] two = {2}> {
        s = Shape(x) t = Slice(s, given, two) y = ConstantOfShape(t) }"""
    assert propagated(text) == [2, 3]


def test_onnx_trips_over_a_name_that_two_branches_use():
    branch = "() => (float[?] p) { s = Shape(x) p = ConstantOfShape(s) }"
    with pytest.raises(onnx.shape_inference.InferenceError, match="already exists"):
        propagated(f"""(float[2] x, bool c) => (float[] y) {{
            y = If(c) <then_branch = a {branch}, else_branch = b {branch}> }}""")


def test_onnxruntime_shares_a_buffer_by_dim_name():
    chain = "{0}1 = Softmax({0}) {0}2 = Softmax({0}1) {0}3 = ReduceSum<keepdims=0>({0}2)"
    model = parse(f"""(float[N] a, float[N] b) => (float y) {{
        {chain.format("a")} {chain.format("b")} y = Add(a3, b3) }}""")
    feeds = [{"a": np.ones(n, "f"), "b": np.ones(6 - n, "f")} for n in (1, 3, 5)]
    assert 0 < len(runs(model, feeds)) < 3


def test_onnxruntime_makes_up_the_dims_of_an_empty_scan_output():
    text = """(float[N] x) => (float[?,?] y) <int64 none = {0}, bool yes = {1}> {
        y = Loop(none, yes) <body = b (int64 i, bool c) => (bool go, float[?] each) {
            go = Identity(c) each = Neg(x) }> }"""
    models = parse(text), parse(text.replace("N]", "3]"))
    shapes = [session(m).run(None, {"x": np.ones(3, "f")})[0].shape for m in models]
    assert shapes == [(0, 0), (0, 3)]


INT8 = "<float s = {0.1}, int8 z = {3}, float[4,2] w = {1,2,3,4,5,6,7,8}, float[2] b = {1,2}>"
PAIR = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)"
DENSE = """(float[N,2,K,2] x) => (float[?,?] y) <float[2,2] w = {1,2,3,4}, float[2] b = {1,2},
    int64 first = {0}, int64 third = {2}, int64[1] zero = {0}, int64[1] two = {2},
    int64[1] rest = {-1}> { m = MatMul(x, w) a = Add(m, b)
    e = Shape(a) h = Gather(e, third) k = Unsqueeze(h, zero) p = Concat<axis=0>(rest, k, two)
    r = Reshape(a, p) s = Shape(r) g = Gather(s, first) n = Unsqueeze(g, zero)
    t = Concat<axis=0>(n, rest) y = Reshape(%s, t) }"""
NORM = """(float[N,4] x) => (float[?,?] y) <float two = {2}, float four = {4}, float small = {0.1},
    float[4] w = {1,2,3,4}, int64[1] last = {-1}> { m = ReduceMean(x, last) d = Sub(x, m)
    a = Pow(d, two) %s v = ReduceMean(b, last) e = Add(v, small) q = Sqrt(e) o = Div(d, q)
    k = Mul(o, w) y = Add(k, w) }"""
NEIGHBOURS = {
    "a fourth power for a square": NORM.replace("d, two", "d, four"),
    "an epsilon that comes first": NORM.replace("v, small", "small, v"),
    "a mean less the data": NORM.replace("Sub(x, m)", "Sub(m, x)"),
    "an epsilon that adds an axis": NORM.replace("float small", "float[1,1,1] small").replace(
        "?,?", "?,?,?"
    ),
    "a Pad of nothing and a pool": """(float[1,2,N,4] x) => (float[?,?,?,?] y)
        <int64[8] pads = {0,0,1,1,0,0,1,1}> { a = Pad(x, pads) %s
        y = AveragePool<kernel_shape=[2,2]>(b) }""",
    "two quantised pairs": """(float[N,4] x) => (float[?,?] y) <float fine = {0.05},
        float coarse = {0.3}, uint8 z = {100}> { p = QuantizeLinear(x, fine, z)
        a = DequantizeLinear(p, fine, z) %s q = QuantizeLinear(b, coarse, z)
        y = DequantizeLinear(q, coarse, z) }""",
    "a Range and a Gather": """(float[N,4] x) => (float[?,?] y)
        <int64 first = {0}, int64 back = {-1}> { s = Shape(x) n = Gather(s, first)
        last = Add(n, back) a = Range(last, back, back) %s y = Gather(x, b) }""",
    "a Div and a Mul": """(float[N,4] x) => (float[?,?,?] y) <float[1,1,1] one = {1}> {
        e = Exp(x) a = Div(one, e) %s y = Mul(b, x) }""",
    "a Cast and a normalisation": """(int32[N,4] x) => (float[?,?] y) <float two = {2},
        float small = {0.1}, float[4] w = {1,2,3,4}, int64[1] last = {-1}> { a = Cast<to=1>(x) %s
        m = ReduceMean(b, last) d = Sub(b, m) p = Pow(d, two) v = ReduceMean(p, last)
        e = Add(v, small) q = Sqrt(e) o = Div(d, q) k = Mul(o, w) y = Add(k, w) }""",
}
"""Each has a place for the nodes that lead from `a` to `b`."""
ONLY_WRONG_WHEN_OPTIMISED = {
    **{pair: text % "b = Identity(a)" for pair, text in NEIGHBOURS.items()},
    "a stale annotation spreads": """(float[N,4] x) => (int64[2] s) <float[1,4] r> {
        r = Relu(x) s = Shape(r) }""",
    "a stale output spreads": """(float[N,4] x) => (float[1,4] y, int64[2] s) {
        y = Relu(x) s = Shape(y) }""",
    "two views take a stale output for their target": """(float[N,6] x) => (float[1,6,1] y)
        <int64[2] t = {-1,6}, int64[1] last = {2}> { r = Reshape(x, t) y = Unsqueeze(r, last) }""",
    "it spreads to an equal node": """(float[N,4] x) => (float[1,4] y, int64[2] s) {
        r = Relu(x) s = Shape(r) y = Relu(x) }""",
    "and past an Identity behind a Transpose": """(float[N,4] x) => (float[4,1] y, int64[3] s)
        <int64[1] last = {2}> { t = Transpose<perm=[1,0]>(x) y = Identity(t)
        u = Unsqueeze(t, last) s = Shape(u) }""",
    "a Transpose does not part the views": """(float[N,3,4] x) => (float[2,3,2,1,1] y)
        <int64[4] cut = {0,0,2,2}, int64[1] last = {4}> { r = Reshape(x, cut)
        t = Transpose<perm=[3,1,2,0]>(r) y = Unsqueeze(t, last) }""",
    "a target copies another tensor's dim": DENSE % "a",
    "an Expand to nothing is dropped": """(float[1,4] x) => (float[?,?] y)
        <int64[2] none = {0,4}> { a = Abs(x) e = Expand(a, none) y = Neg(e) }""",
    "an output is quantised": """(float[2,4] x) => (float[2,4] y, float[4,2] o)
        <float s = {0.5}, uint8 z = {3}> { y = Sigmoid(x) t = Transpose(y)
        q = QuantizeLinear(t, s, z) o = DequantizeLinear(q, s, z) }""",
    "a target gets a -1": """(float[N,4,M] x) => (float[?,?,?] y)
        <int64[2] head = {0,2}, int64 two = {2}, int64[1] zero = {0}> { s = Shape(x)
        m = Gather(s, two) w = Mul(m, two) u = Unsqueeze(w, zero)
        t = Concat<axis=0>(head, u) y = Reshape(x, t) }""",
    "an int8 pair does not load": f"""(float[2,4] x) => (float[4,2] y) {INT8} {{
        {PAIR} y = Transpose(d) }}""",
    "nor does one before a Gemm of its own": f"""(float[2,3,4] x) => (float[2,3,2] y) {INT8} {{
        {PAIR} m = MatMul(d, w) y = Add(m, b) }}""",
    "nested Ifs lose a value": """(float[2] x) => (float[?] y) <int64[1] two = {2}> {
        s = Shape(x) c = Equal(s, two)
        y = If(c) <else_branch = a () => (float[?] p) { p = Neg(x) },
            then_branch = b () => (float[?] q) { t = Shape(x) d = Equal(t, two)
            i = If(d) <then_branch = b () => (float[?] u) { u = Abs(x) },
                else_branch = a () => (float[?] v) { v = Neg(x) }>
            k = Shape(i) e = Equal(k, two)
            q = If(e) <then_branch = b () => (float[?] w) { w = Exp(i) },
                else_branch = a () => (float[?] z) { z = Neg(x) }> }> }""",
    "an Add is fused with a normalisation of two axes": """(float[2,3,2] x, float[2,3,2] z)
        => (float[2,3,2] y) <float[2] row = {1,2}> {
        s = Add(x, z) y = LayerNormalization<axis=1>(s, row) }""",
    "or with one that has a single scale": """(float[2,3,2] x, float[2,3,2] z) => (float[2,3,2] y)
        <float[1] one = {2}> { s = Add(x, z) y = LayerNormalization(s, one) }""",
}
NESTED_IFS = ONLY_WRONG_WHEN_OPTIMISED["nested Ifs lose a value"]


@each("bug", ONLY_WRONG_WHEN_OPTIMISED)
def test_the_optimiser_of_onnxruntime(bug):
    model = parse(ONLY_WRONG_WHEN_OPTIMISED[bug], opset=21)
    expected = runs(model, feeds_at(model, (0, 2)))
    assert len(optimised_runs(model, expected)) < len(expected)


CLIPPED = """(float[N] x) => (float[?] y) { a = Relu(x) %s y = Clip<min=-2.0, max=-1.0>(b) }"""


@needs_recent_onnxruntime
def test_onnxruntime_fuses_a_relu_into_a_clip_that_ends_below_it():
    with pytest.raises(Exception, match="min_ <= max_"):
        session(parse(CLIPPED % "b = Identity(a)", opset=10), optimised=True)


HALVES = """(float16[N,3,2] x) => (float16[?,?,?] y) <float16[2,2] w = {15360,16384,0,16896}> {
    a = Transpose<perm=[1,0,2]>(x) %s y = MatMul(b, w) }"""


def loads_when_optimised(model):
    """In a process of its own, which may crash."""
    code = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.stdin.buffer.read())"
    command = [sys.executable, "-c", code]
    return not subprocess.run(command, input=model.SerializeToString(), check=False).returncode


def test_onnxruntime_crashes_on_a_transposed_batch_before_a_float16_matmul():
    assert not loads_when_optimised(parse(HALVES % "b = Identity(a)"))


RESIZED = """(float[N,4,6,8] x) => (float[?,?,?,?] y)
    <int64[2] sizes = {7,5}, float[2] scales = {2,3}, float[4] half = {1,1,0.5,0.5}> { %s }"""


UNMOVABLE = (
    'Resize<mode="cubic">(t, , half)',
    'Resize<axes=[2,3], keep_aspect_ratio_policy="not_larger">(t, , , sizes)',
)


@pytest.mark.parametrize("resize", ["Resize<axes=[2,3]>(t, , , sizes)", *UNMOVABLE])
def test_onnxruntime_moves_a_resize_to_channels_last_where_it_fails(resize):
    nodes = f"t = Transpose<perm=[0,3,1,2]>(x) r = {resize} y = Transpose<perm=[0,2,3,1]>(r)"
    model = parse(RESIZED % nodes)
    expected = runs(model, feeds_at(model, (1,)))
    assert expected
    assert not optimised_runs(model, expected)


def test_onnxruntime_has_no_unsqueeze_for_float8():
    model = build("float[2] x", "q = Cast<to=17>(x) u = Unsqueeze(q, #[0]) y = Cast<to=1>(u)", 21)
    with pytest.raises(Exception, match="NOT_IMPLEMENTED"):
        session(model)


@needs_recent_onnxruntime
def test_onnxruntime_refuses_a_divisor_of_0_with_nothing_to_divide():
    model = build("int64[0] x, int64[1] z", "y = Div(x, z)")
    assert [len(runs(model, feeds_at(model, z=[divisor]))) for divisor in (0, 1)] == [0, 1]


def test_onnxruntime_gathers_only_the_first_string_of_a_row():
    model = parse("(string[2,2] x, int64[1] i) => (string[1,2] y) { y = Gather(x, i) }")
    feed = {"x": np.array([["a", "b"], ["c", "d"]], object), "i": np.array([1])}
    assert session(model).run(None, feed)[0].tolist() != [["c", "d"]]


@needs_recent_onnxruntime
def test_onnxruntime_sums_int64_in_float64():
    model = build("int64[2] x", "y = ReduceSum(x)")
    assert session(model).run(None, {"x": np.array([2**53, 1])})[0] == 2**53


@needs_recent_onnxruntime
def test_onnxruntime_rounds_differently_once_it_fuses_a_sum_and_a_normalisation():
    model = parse("""(float[2,3,64] x, float[2,3,64] z, float[64] g) => (float[2,3,64] y) {
        s = Add(x, z) y = LayerNormalization(s, g) }""")
    x, z = np.random.default_rng(0).normal(size=(2, 2, 3, 64)).astype("f")
    feed = {"x": x, "z": z, "g": x[0, 0]}
    assert not np.array_equal(*(session(model, is_on).run(None, feed) for is_on in (False, True)))


def test_onnxruntime_rounds_differently_with_constant_weights():
    x, w = np.split(np.random.default_rng(0).normal(size=180).astype("f"), [20])
    results = []
    for nodes in ("y = MatMul(x, w)", "v = Identity(w) y = MatMul(x, v)"):
        model = parse(f"(float[1,20] x) => (float[1,8] y) {{ {nodes} }}")
        model.graph.initializer.append(onnx.numpy_helper.from_array(w.reshape(20, 8), "w"))
        results += session(model).run(None, {"x": x[None]})
    assert not np.array_equal(*results)


def fused_ops(model, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "fused.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return op_types(onnx.load(folder / "fused.onnx"))


@pytest.mark.parametrize("shape", ["6,4", "2,3,4"])
def test_onnxruntime_finds_a_skip_connection_only_at_rank_3(shape, tmp_path):
    inputs = f"float[{shape}] x, float[{shape}] z, float[4] g"
    model = build(inputs, "s = Add(x, z) y = LayerNormalization(s, g)", 17)
    assert ("Add" in fused_ops(model, tmp_path)) == (shape == "6,4")


@pytest.mark.parametrize("between", ["Identity(p)", "Transpose(p)"])
def test_onnxruntime_finds_no_gelu_across_a_layout_node(between, tmp_path):
    nodes = f"d = Div(x, #f1.4142135) e = Erf(d) a = Add(e, #f1) p = Mul(x, a) t = {between}"
    model = build("float[2,3] x", f"{nodes} h = Mul(t, #f0.5) y = Flatten<axis=0>(h)")
    assert ("Erf" in fused_ops(model, tmp_path)) == ("Transpose" in between)


def test_onnxscript_renames_after_a_rewrite():
    model = parse("""(float[2] x) => (float[2] y, float[2] z) {
        n = Neg(x) y, "", z = local.Search(n)
            <body = b (float[2] x) => (float[2] o) { o = Abs(x) }> }""")
    rule = rewriter.RewriteRule(lambda op, x: op.Neg(x), lambda op, x: op.Abs(x))
    node = rewriter.rewrite(model, [rule]).graph.node[-1]
    assert "" not in node.output
    assert node.attribute[0].g.input[0].name != "x"


def test_onnx_ir_names_an_omitted_output_when_it_inlines():
    model = parse("""(float[2,4] x, float[4] s) => (float[2,4] y) { y = local.f(x, s) }
        <domain: "local", opset_import: ["": 18]> f (a, s) => (b) {
        n, "", d = LayerNormalization(a, s) b = Mul(n, d) }""")
    inlined = InlinePass()(ir.from_proto(model)).model
    assert all(value.name for value in inlined.graph[0].outputs)


def test_onnx_ir_renames_an_input_that_a_function_returns():
    model = parse("""(float[2] x) => (float[2] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 18]> f (a) => (a) { unused = Neg(a) }""")
    assert InlinePass()(ir.from_proto(model)).model.graph.inputs[0].name != "x"


@needs_recent_onnxruntime
@pytest.mark.parametrize("name", ["nan-folded", "float16-mean-folded"])
def test_the_reference_evaluator_of_onnx_differs_from_onnxruntime(name):
    model = load(DATA / "faults" / f"{name}.onnxtxt")
    ((feed, expected),) = runs(model, feeds_at(model))
    assert not np.allclose(ReferenceEvaluator(model).run(None, feed), expected, atol=0.1)
