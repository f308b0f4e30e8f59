"""The rules that only `optimize` runs: where each fires, and where it must not."""

import numpy as np
import pytest

from onnx_reshape_rules import optimize
from tests.rules.layouts.models import build, real_feeds
from tests.support import assert_contract, feeds_at, op_types, parse

IMAGE = "float[N,2,8,8] x"
POSITIVE = np.array([0.5, 4], "f")
NORMALISED = "y = BatchNormalization(c, g, g, g, g)"


def ops_left(model, feeds=None, tolerance=1e-4):
    result = optimize(model)
    assert_contract(model, result, feeds or real_feeds(model, (1, 2)), tolerance)
    return " ".join(op_types(result))


@pytest.mark.parametrize(("rows", "ops"), [("N", "ScatterND"), (1, "Identity")])
def test_a_scatter_into_a_dynamic_dim_stays(rows, ops):
    model = parse(f"""(float[{rows},2] x, float[{rows},2] u) => (float[?,2] y)
        <int64[1,1] i = {{0}}> {{ y = ScatterND(x, i, u) }}""")
    assert ops_left(model) == ops


@pytest.mark.parametrize(
    ("pad", "opset", "ops"),
    [
        ("Pad<pads=[0,0,1,2,0,0,2,1]>(x)", 10, "Pad Conv"),
        ("Pad(x, #[0,0,1,2,0,0,2,1])", 11, "Conv"),
    ],
)
def test_a_pad_with_attributes_stays_before_a_conv(pad, opset, ops):
    assert ops_left(build(IMAGE, f"p = {pad} y = Conv(p, w)", opset, w=(2, 2, 3, 3))) == ops


@pytest.mark.parametrize(("zero", "ops"), [(", z", "Pad ConvInteger"), ("", "ConvInteger")])
def test_a_pad_of_zeros_is_no_padding_with_the_zero_point(zero, ops):
    body = f"p = Pad(x, #[0,0,1,1,0,0,1,1]) y = ConvInteger(p, w{zero})"
    weights = {"w": np.arange(4, dtype="u1").reshape(1, 1, 2, 2), "z": np.uint8(7)}
    assert ops_left(build("uint8[N,1,4,4] x", body, **weights)) == ops


@pytest.mark.parametrize(
    ("pad", "conv", "is_fused"),
    [
        ("Pad(x, #[1,2], , #[-1])", "Conv<pads=[1,0,0,2]>", True),
        ("Pad(x, #[0,0,1,1,0,0,1,1])", 'Conv<auto_pad="VALID">', True),
        ("Pad(x, #[0,0,1,1,0,0,1,1])", 'Conv<auto_pad="SAME_UPPER", strides=[4,4]>', False),
        ("Pad(x, #[0,0,1,1,0,0,1,1], #f2)", "Conv", False),
        ('Pad<mode="edge">(x, #[0,0,1,1,0,0,1,1])', "Conv", False),
        ("Pad(x, #[0,0,-1,1,0,0,1,1])", "Conv", False),
        ("Pad(x, #[1,0,1,1,0,0,1,1])", "Conv", False),
    ],
)
def test_only_zeros_around_the_image_become_padding(pad, conv, is_fused):
    model = build(IMAGE, f"p = {pad} y = {conv}(p, w)", w=(2, 2, 3, 3))
    assert (ops_left(model) == "Conv") == is_fused


@pytest.mark.parametrize(
    ("inputs", "layer", "shape"),
    [
        (IMAGE, "ConvTranspose<group=2>(x, w)", (2, 2, 3, 3)),
        (IMAGE, "Conv<group=2>(x, w)", (4, 1, 3, 3)),
        ("float[N,4] x", "Gemm<alpha=2.0, beta=3.0>(x, w, b)", (4, 4)),
        ("float[N,4] x", "Gemm<transB=1>(x, w, #f2)", (4, 4)),
    ],
)
def test_each_channel_gets_its_own_factor(inputs, layer, shape):
    body = f"c = {layer} y = BatchNormalization(c, g, b, m, v)"
    model = build(inputs, body, w=shape, g=(4,), b=(4,), m=(4,), v=np.float32([1, 2, 3, 4]))
    assert ops_left(model) == layer.partition("<")[0]


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("t = Mul(#f1, x)", ""),
        ("t = Div(#f1, x)", "Div"),
        ("t = Sub(x, #f0)", ""),
        ("t = Sub(#f0, x)", "Sub"),
        ("t = Add(x, #f0)", "Add"),
        ("t = Cast<to=1>(x)", ""),
        ("t = CastLike(x, #f1)", ""),
        ("t = Concat<axis=0>(x)", ""),
        ("t, mask = Dropout(x)", ""),
        ("s = Shape(x) t = Expand(x, s)", ""),
        ("t = Expand(x, #[1,1,1])", "Expand"),
        ("t = Slice(x, #[0], #[9], #[1])", ""),
        ("t = Slice(x, #[-1], #[-9], #[1], #[-1])", "Slice"),
        ("e = Slice(x, #[0], #[0], #[1]) t = Concat<axis=1>(e, x)", ""),
        (
            """s = Shape(x) n = Gather(s, #0) r = Range(#0, n, #1) i = Unsqueeze(r, #[-1])
            z = Neg(x) t = ScatterND(z, i, x)""",
            "",
        ),
        ("t, mean, spread = LayerNormalization(x, #f[1,2,3])", "LayerNormalization"),
        ("s = SplitToSequence<axis=1, keepdims=0>(x) t = SequenceAt(s, #-1)", "Split Squeeze"),
        ("s = SplitToSequence<axis=1>(x, #2) t = SequenceAt(s, #1)", "Split"),
        ("s = SequenceConstruct(x, x) t = ConcatFromSequence<axis=-1>(s)", "Concat"),
        (
            "s = SequenceConstruct(x, x) t = ConcatFromSequence<axis=-1, new_axis=1>(s)",
            "Unsqueeze Concat",
        ),
    ],
)
def test_what_changes_nothing_goes(body, left):
    """The Reciprocal tells -0 from 0."""
    model = build("float[N,3] x", f"{body} y = Reciprocal(t)")
    feeds = [*real_feeds(model), {"x": np.float32([[0.0, -0.0, 2]])}]
    assert ops_left(model, feeds) == f"{left} Reciprocal".strip()
    assert all(len(n.output) == 1 or n.op_type == "Split" for n in optimize(model).graph.node)


@pytest.mark.parametrize(("bias", "inputs"), [("#f[0,0]", 2), ("#f[0,1]", 3)])
def test_a_bias_of_zeros_goes(bias, inputs):
    model = build(IMAGE, f"y = Conv(x, w, {bias})", w=(2, 2, 3, 3))
    assert ops_left(model) == "Conv"
    assert len(optimize(model).graph.node[0].input) == inputs


@pytest.mark.parametrize(("kind", "left"), [("float16", "Neg"), ("double", "Cast Cast Neg")])
def test_casts_join_only_if_the_first_loses_nothing(kind, left):
    model = build(f"{kind}[N] x", "a = Cast<to=1>(x) b = Cast<to=10>(a) y = Neg(b)")
    assert ops_left(model) == left


@pytest.mark.parametrize(
    ("body", "outputs", "is_fused"),
    [
        (f"c = Conv(x, w) {NORMALISED}", "y", True),
        (f'c = Conv(x, w, "") {NORMALISED}', "y", True),
        (f"c = Conv(x, w) {NORMALISED}", "y w", False),
        (f"c = Conv(x, w) {NORMALISED} z = Add(x, w_bias)", "y z", True),
        (f"c = Conv(x, w, g) {NORMALISED}", "y", True),
        (f"c = ConvTranspose(x, w, g) {NORMALISED}", "y", True),
        (f"c = Conv(x, w) {NORMALISED} z = Conv(c, w)", "y z", False),
        ("c = Conv(x, w) y, m, v = BatchNormalization<training_mode=1>(c, g, g, g, g)", "y", False),
    ],
)
def test_a_normalisation_is_fused_only_where_that_is_right(body, outputs, is_fused):
    weights = {"w": (2, 2, 3, 3), "g": POSITIVE} | ({"w_bias": (8,)} if "w_bias" in body else {})
    model = build(IMAGE, body, **weights)
    for name in outputs.split()[1:]:
        model.graph.output.extend(parse(f"() => (float[?,?,?,?] {name}) {{}}").graph.output)
    assert ("BatchNormalization" not in ops_left(model)) == is_fused


def test_a_gemm_whose_weights_are_its_bias_keeps_its_normalisation():
    model = build("float[N,1] x", f"c = Gemm(x, w, w) {NORMALISED}", w=(1, 2), g=POSITIVE)
    assert ops_left(model) == "Gemm BatchNormalization"


def test_half_weights_are_fused_with_float_statistics():
    weights = {"w": np.ones((2, 2, 1, 1), "f2"), "g": POSITIVE}
    model = build("float16[N,2,3,3] x", f"c = Conv(x, w) {NORMALISED}", **weights)
    assert ops_left(model, tolerance=1e-2) == "Conv"


@pytest.mark.parametrize(
    ("filler", "kind", "to", "stays"),
    [("3", "int64", 7, False), ("-inf", "int64", 7, True), ("3", "string", 8, True)],
)
def test_a_cast_of_a_filler_stays_unless_the_filler_takes_the_type(filler, kind, to, stays):
    model = parse(f"""(float[N] x) => ({kind}[N] y) {{ s = Shape(x)
        c = ConstantOfShape<value=float[1]{{{filler}}}>(s) y = Cast<to={to}>(c) }}""")
    assert ("Cast" in ops_left(model)) == stays


@pytest.mark.parametrize("saturate", [0, 1])
def test_a_cast_like_keeps_its_saturation(saturate):
    model = parse(
        f"""(float[N] x) => (float[N] y) <float k = {{1000}}> {{ a = Mul(x, k) l = Cast<to=17>(k)
        c = CastLike<saturate={saturate}>(a, l) y = Cast<to=1>(c) }}""",
        19,
    )
    assert ops_left(model, feeds_at(model, (5,))) == "Mul Cast Cast"


@pytest.mark.parametrize(
    ("width", "length", "stays"), [(4, "two", False), (4, "n", True), (0, "two", True)]
)
def test_a_sequence_of_an_unknown_length_or_of_none_stays(width, length, stays):
    model = parse(f"""(float[N,{width}] x) => (int64 y) <int64 two = {{2}}, int64 zero = {{0}}> {{
        d = Shape(x) n = Gather(d, zero) s = SplitToSequence<axis=1>(x, {length})
        y = SequenceLength(s) }}""")
    assert ("SplitToSequence" in ops_left(model)) == stays


@pytest.mark.parametrize(
    ("op", "opset", "shape"),
    [
        ("MaxPool<pads=[0,1], kernel_shape=[2]>(k)", 18, (1, 1, 3)),
        ("AveragePool<pads=[2,0], strides=[3], kernel_shape=[3], ceil_mode=1>(k)", 19, (1, 1, 5)),
        ("LpPool<pads=[2,0], strides=[3], kernel_shape=[3], ceil_mode=1>(k)", 18, (1, 1, 5)),
        ("ConvTranspose<group=2>(k, w, g)", 18, (2, 2, 3)),
        ('Conv<auto_pad="SAME_UPPER", strides=[4]>(k, one)', 18, (1, 1, 8)),
        ("BatchNormalization(k, g, g, g, g)", 13, (3, 2)),
        ("OneHot(k, #f2.7, #f[0,1])", 18, (5,)),
        ("Resize(k, , #f[1,1,1,0.7])", 18, (1, 1, 2, 15)),
        ("Slice(k, #[-7], #[-7], #[0], #[-1])", 18, (3,)),
        ("RoiAlign(k, box, #[0])", 11, (1, 1, 2, 2)),
        ('Resize<mode="linear">(whole, , #f[1,2])', 18, ()),
        ("Clip(k, #f[0], #f[1])", 18, ()),
        ("ReduceMean(k)", 18, (2, 0)),
        ("ReduceSumSquare(whole)", 18, ()),
    ],
)
def test_what_the_reference_computes_otherwise_is_not_folded(op, opset, shape):
    weights = {"k": shape, "g": POSITIVE, "one": (1, 1, 1), "w": (2, 1, 2)}
    weights |= {"whole": np.int32([[0, 3]]), "box": np.float32([[0, 0, 1, 1]])}
    model = build("float[N] x", f"y = {op}", opset, **weights)
    assert ops_left(model) == op.replace("<", "(").partition("(")[0]


@pytest.mark.parametrize(
    "op",
    [
        "Slice(k, #[-1], #[-99], #[3], #[-1])",
        'Resize<mode="linear">(k, , #f[1,1,2,2])',
        "ReduceMean(k)",
        "Unsqueeze(k, #[2,0])",
    ],
)
def test_their_plain_forms_are_folded(op):
    assert ops_left(build("float[N] x", f"y = {op}", k=(1, 2, 3, 4), g=POSITIVE)) == ""


@pytest.mark.parametrize("table", ["Concat<axis=0>(words, words)", "Cast<to=8>(numbers)"])
def test_constant_strings_are_not_folded(table):
    model = parse(f"""(int64[N] x) => (string[N] y)
        <string[2] words = {{"a", "b"}}, int64[2] numbers = {{1, 2}}> {{
        t = {table} y = Gather(t, x) }}""")
    assert len(ops_left(model).split()) == 2


def test_a_dropout_that_trains_is_not_drawn_once_for_good():
    model = parse("""() => (float[4] y) <float[4] k = {1,2,3,4}, float r = {0.5}, bool t = {1}> {
        y = Dropout(k, r, t) }""")
    assert op_types(optimize(model)) == ["Dropout"]


@pytest.mark.parametrize("attribute", ['value_string="é"', 'value_strings=["é", ""]'])
def test_a_constant_may_hold_any_text(attribute):
    text = f"(string[2] x) => (bool[2] y) {{ c = Constant<{attribute}>() y = Equal(x, c) }}"
    assert ops_left(parse(text, 19), [{"x": np.array(["é", ""], object)}]) == "Equal"


@pytest.mark.parametrize(("version", "left"), [(1, 0), (2, 2)])
def test_functions_that_import_another_version_are_not_inlined(version, left):
    model = parse(f"""(float[N] x) => (float[N] y) {{ y = local.f(x) }}
        <domain: "local", opset_import: ["": 18, "local": {version}]> f (a) => (b) {{
        b = local.h(a) }}
        <domain: "local", opset_import: ["": 18]> h (a) => (b) {{ b = Neg(a) }}""")
    assert "Neg" in ops_left(model)
    assert len(optimize(model).functions) == left


@pytest.mark.parametrize("text", [b"\xff\xfe", b"a\0"])
def test_a_constant_may_hold_any_bytes(text):
    model = parse(
        """(string[1] x) => (bool[1] y) {
        c = Constant<value_string="a">() y = Equal(x, c) }""",
        19,
    )
    model.graph.node[0].attribute[0].s = text
    assert ops_left(model, [{"x": np.array(["a"], object)}]) == "Equal"


def test_an_old_dropout_of_a_constant_is_folded():
    assert ops_left(build("float[N] x", "d = Dropout(k) y = Add(x, d)", 11, k=(1,))) == "Add"


@pytest.mark.parametrize(
    ("weight", "variance", "epsilon", "is_fused"),
    [(2, 1, 1e-5, True), (0, 0, 1e-8, True), (3000, 1e-3, 1e-5, False)],
)
def test_half_weights_are_fused_only_within_their_range(weight, variance, epsilon, is_fused):
    body = f"c = Conv(x, w) y = BatchNormalization<epsilon={epsilon:.9f}>(c, g, z, z, v)"
    weights = {"w": [[[weight]]], "g": [1], "z": [0], "v": [variance]}
    model = build("float16[N,1,2] x", body, **{k: np.float16(v) for k, v in weights.items()})
    left = ops_left(model, [{"x": np.float16([[[0, 0.01]]])}], 1e-2)
    assert (left == "Conv") == is_fused


def test_clips_whose_bounds_are_vectors_stay():
    model = build("float[N] x", "t = Clip(x, #f[0], #f[1]) y = Clip(t, #f[2], #f[3])")
    assert ops_left(model) == "Clip Clip"


def test_parts_given_as_int32_make_a_split_of_int64():
    body = "s = SplitToSequence<axis=1>(x, parts) y = SequenceAt(s, #1)"
    assert ops_left(build("float[N,4] x", body, parts=np.int32([1, 3]))) == "Split"


def test_a_branch_of_an_old_model_gets_no_initializer():
    text = """(bool k) => (float y) { a = Constant<value=float{1}>()
        y = If(k) <then_branch = t () => (float p) { p = Sin(a) },
                   else_branch = e () => (float q) { q = Cos(a) }> }"""
    assert ops_left(parse(text, 9, ir_version=3)) == "If"


@pytest.mark.parametrize(
    ("call", "function"),
    [
        ('y = local.Conv<auto_pad="SAME">(x)', "Conv <auto_pad> (a) => (b) { b = Neg(a) }"),
        ("y = local.Resize<mode=1>(k)", "Resize <mode> (a) => (b) { b = Neg(a) }"),
        (
            'y = local.Constant<value_string="a">(x)',
            "Constant <value_string> (a) => (b) { b = Neg(a) }",
        ),
        (
            'y = local.f<how="add">(x)',
            """f <how> (a) => (b) { i = Constant<value=int64[1,1]{0}>()
            b = ScatterND<reduction: string = @how>(a, i, a) }""",
        ),
        (
            "y = local.f(x)",
            """f (a) => (b) { two = Constant<value_float=2.0>() s = Sin(two) c = Less(s, two)
            b = If(c) <then_branch = t () => (float[1] p) <float w = {3}> { p = Add(a, w) },
                       else_branch = e () => (float[1] q) { q = Neg(a) }> }""",
        ),
    ],
)
def test_functions_that_stay_are_not_taken_for_standard_ops_or_graphs(call, function):
    model = parse(f"""(float[1] x) => (float[1] y) <float[1] k = {{2}}> {{ {call} }}
        <domain: "local", opset_import: ["": 18]> {function}""")
    assert_contract(model, optimize(model, inline=False))


def test_a_max_pool_keeps_its_kernel():
    model = build(IMAGE, "y, unread = MaxPool<kernel_shape=[2,2], pads=[1,1,1,1]>(x)")
    masked = [{"x": np.full((1, 2, 8, 8), filler, "f")} for filler in (-np.inf, np.nan)]
    assert ops_left(model, masked) == "MaxPool"


def test_a_shared_constant_is_not_caught_by_an_inner_name():
    model = parse("""(float[2] x) => (float[2] y)
        <float[2] a = {1,2}, float[2] b = {1,2}, int64 n = {2}> {
            r = Loop(n, , x) <body = g (int64 i, bool c, float[2] a) => (bool d, float[2] o) {
                d = Identity(c) o = Add(a, b) }>
            y = Add(r, a) }""")
    assert ops_left(model) == "Loop Identity Add Add"
