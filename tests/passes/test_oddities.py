"""Valid models that are unusual in their names, imports, interface or annotations."""

import numpy as np
import onnx
import pytest

from onnx_reshape_rules import check, cleanup, optimize, verify
from tests.ops.op_models import build
from tests.support import (
    ENTRY_POINTS,
    assert_contract,
    feeds_at,
    needs_recent_onnxruntime,
    op_types,
    parse,
    runs,
    session,
    targets,
)

each_entry_point = pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)

MODELS = {
    "a body's input shadows an outer name": """(float[2] x, float[2] z) => (float[2] y)
        <int64 n = {2}> { a = Identity(x)
        y = Loop(n, , z) <body = b (int64 i, bool c, float[2] x) => (bool d, float[2] o) {
            d = Identity(c) o = Add(x, a) }> }""",
    "a branch's weights shadow an outer name": """(float[2] x, bool[1] c) => (float[2] y) {
        a = Identity(x)
        y = If(c) <then_branch = b () => (float[2] o) <float[2] x = {10,20}> { o = Add(x, a) },
                   else_branch = e () => (float[2] p) { p = Neg(a) }> }""",
    "an inlined If is named like a value inside it": """(float[2] x, bool[1] k)
        => (float[2] y, float[2] z) <bool yes = {1}> {
        y, z = If(yes) <then_branch = b () => (float[2] o, float[2] q) { o = Relu(x)
                q = If(k) <then_branch = i () => (float[2] y) { y = Neg(o) },
                           else_branch = j () => (float[2] y) { y = Abs(o) }> },
            else_branch = e () => (float[2] p, float[2] r) { p = Neg(x) r = Abs(x) }> }""",
    "an input is an output, and an output is listed twice": """(float[N,3,4] x)
        => (float[N,12] y, float[N,3,4] x, float[N,12] y) { y = Flatten(x) }""",
    "a carried value outgrows its declared shape": """(float[1,2] x) => (float[?,?] y, int64[?,?] z)
        <int64 n = {2}> {
        y, z = Loop(n, , x) <body = b (int64 i, bool c, float[1,2] a)
            => (bool d, float[?,2] o, int64[2] s) {
            d = Identity(c) o = Concat<axis=0>(a, x) s = Shape(a) }> }""",
    "zeros of two signs": """(float[N] x) => (float[1] y, float[1] z)
        <float[1] plus = {0.0}, float[1] minus = {-0.0}> { s = Shape(x) c = Cast<to=1>(s)
        a = Mul(c, plus) b = Mul(c, minus) y = Reciprocal(a) z = Reciprocal(b) }""",
}


@each_entry_point
@pytest.mark.parametrize("oddity", MODELS)
def test_the_contract_holds(entry_point, oddity):
    model = parse(MODELS[oddity])
    switches = {value.name: [True] for value in model.graph.input if value.name in "ck"}
    rewritten = entry_point(model)
    assert_contract(model, rewritten, feeds_at(model, **switches))
    assert entry_point is not cleanup or model == parse(MODELS[oddity])


@each_entry_point
@pytest.mark.parametrize(
    ("imports", "own"),
    [('"": 18', '"": 13'), ('"ai.onnx": 18', '"": 18'), ('"other": 1', '"": 18')],
)
def test_imports_that_differ(entry_point, imports, own):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: [{imports}, "local": 1]>
        g (float[N,3,4] x) => (float[1,?] y) {{ y = local.f(x) }}
        <domain: "local", opset_import: [{own}]> f (a) => (b) {{
        m = Flatten<axis=2>(a) b = Flatten<axis=0>(m) }}""")
    rewritten = entry_point(model)
    assert targets(rewritten) == [[1, -1]]
    assert_contract(model, rewritten)


@each_entry_point
def test_a_function_that_needs_its_own_opset_keeps_it(entry_point):
    model = parse("""(float[N,3,4] x) => (float[?,?,?] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 11]> f (a) => (b) {
        m = Flatten(a) b = Unsqueeze<axes=[0]>(m) }""")
    assert entry_point(model).functions[0].opset_import[0].version == 11


@each_entry_point
def test_a_name_for_two_sizes_is_not_passed_on(entry_point):
    model = parse("""(float[A,B,4] x) => (float y)
        <int64[2] rest = {2,2}, int64[1] zero = {0}, int64[1] one = {1}> {
        s = Shape<end=2>(x) t = Concat<axis=0>(s, rest) r = Reshape(x, t)
        a = ReduceSum<keepdims=0>(r, zero) total = ReduceSum<keepdims=0>(a) m = Add(r, total)
        b = ReduceSum<keepdims=0>(m, one) y = ReduceSum<keepdims=0>(b) }""")
    feeds = feeds_at(model)
    for dim in model.graph.input[0].type.tensor_type.shape.dim[:2]:
        dim.dim_param = "?"
    assert_contract(model, entry_point(model), feeds)


def test_a_placeholder_that_stays_alone_is_copied():
    model = parse("""(float[A,4,B] x) => (float[?,?,?] y) <int64[2] rest = {2,-1}> {
        m = GlobalMaxPool(x) s = Shape<end=1>(m) t = Concat<axis=0>(s, rest) r = Reshape(m, t)
        y = Neg(r) }""")
    for dim in model.graph.input[0].type.tensor_type.shape.dim[::2]:
        dim.dim_param = "?"
    assert targets(cleanup(model)) == [[-1, 2, 2]]


@pytest.mark.parametrize("entry_point", [cleanup, optimize])
def test_a_classifier_that_returns_maps(entry_point):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18, "ai.onnx.ml": 3]>
        g (float[N,2,1] x) => (seq(map(int64, float)) y) {
        f = Flatten<axis=3>(x) t = Constant<value = int64[2] {-1, 2}>() m = Reshape(f, t)
        y = ai.onnx.ml.ZipMap<classlabels_int64s=[1,2]>(m) }""")
    rewritten = entry_point(model)
    assert rewritten.graph.output == model.graph.output
    assert [n.op_type for n in rewritten.graph.node if n.input] == ["Reshape", "ZipMap"]
    assert verify(model, rewritten)


@pytest.mark.parametrize("entry_point", [cleanup, optimize])
def test_scales_that_only_an_annotation_names_stay(entry_point):
    model = parse("""(float[N,3,4] x) => (float[N,12] y) <float scale = {0.5}, float spare = {3}> {
        i = Identity(x) m = Flatten(i) y = Relu(m) }""")
    annotation = model.graph.quantization_annotation.add(tensor_name="m")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    graph = entry_point(model).graph
    assert list(graph.quantization_annotation) == [annotation]
    assert {"scale", "spare"} & {tensor.name for tensor in graph.initializer} == {"scale"}


def test_a_branch_that_returns_one_sequence_twice():
    text = """(float[2] x) => (seq(float[2]) y, seq(float[2]) z) <bool yes = {1}> {
        y, z = If(yes) <
            then_branch = b () => (seq(float[2]) o, seq(float[2]) o) { o = SequenceConstruct(x) },
            else_branch = e () => (seq(float[2]) p, seq(float[2]) q) {
                p = SequenceConstruct(x) q = SequenceConstruct(x, x) }> }"""
    onnx.checker.check_model(cleanup(parse(text, 13)), full_check=True)


@needs_recent_onnxruntime
def test_a_loop_without_trips_keeps_the_declared_sizes_of_its_scan():
    model = parse("""(float[N,4] x) => (float[?,?,?] y)
        <int64 n = {0}, bool c = {1}, float[1,4] m> {
        m = Relu(x) y = Loop(n, c) <body = b (int64 i, bool c) => (bool d, float[?,4] o) {
            d = Identity(c) s = Shape(m) o = Reshape<allowzero=1>(x, s) }> }""")
    assert cleanup(model).graph.node[-1].attribute[0].g.output[1].type.tensor_type.shape.dim
    assert session(cleanup(model)).run(None, {"x": np.ones((2, 4), "f")})[0].shape == (0, 0, 4)


def test_a_guarded_reshape_is_no_alarm():
    body = """z = NonZero(x) t = Transpose(z) n = Size(z) c = Greater(n, #0) w = Shape(x)
        y = If(c) <else_branch = e () => (int64[?,?] p) { p = Identity(t) },
            then_branch = b () => (int64[?,?] o) {
            u = Unsqueeze(t, #[2]) j = Expand(u, w) o = Reshape(j, #[0,-1]) }>"""
    skip = ["CancelLayouts"]  # it would do without the Reshape
    findings = check(cleanup(build("float[N] x", body), skip=skip), skip=skip)
    assert [(f.code, f.severity) for f in findings] == [("empty-tensor", "note")]
    assert "If" in op_types(cleanup(build("float[N] x", body)))


@each_entry_point
def test_a_baked_batch_that_fails_through_shape_arithmetic_still_fails(entry_point):
    model = parse("""(float[B,4] x) => (float[1,3] y) <int64[2] row = {1,-1}, int64[1] zero = {0},
        int64[1] one = {1}, int64[1] two = {2}, float[2,3] w = {1,2,3,4,5,6}> {
        r = Reshape(x, row) n = Shape<start=1>(r) half = Div(n, two)
        first = Slice(r, zero, half, one) y = MatMul(first, w) }""")
    result, feeds = entry_point(model), feeds_at(model, (1, 2))
    assert [len(feed["x"]) for feed, _ in runs(result, feeds)] == [1]
    assert_contract(model, result, feeds, tolerance=1e-6)
