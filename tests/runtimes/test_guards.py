"""Rewrites that are right on paper, and would still cost a model its runtime or its checker."""

import numpy as np
import onnx.reference
import pytest
from onnxscript import rewriter

from onnx_reshape_rules import cleanup, infer_shapes, optimize, rules
from tests.judge import assert_unharmed
from tests.support import (
    DATA,
    ENTRY_POINTS,
    applied,
    feeds_at,
    load,
    needs_recent_onnxruntime,
    op_types,
    parse,
    refusal,
    session,
    stored_feeds,
    targets,
)

pytestmark = needs_recent_onnxruntime
each_entry_point = pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)


def fault(name):
    path = DATA / "faults" / f"{name}.onnxtxt"
    return load(path), stored_feeds(path)


@each_entry_point
@pytest.mark.parametrize(
    "name",
    [
        "stale-output-feeds-reshape",
        "stale-output-behind-identity",
        "maxpool-ceil-inference",
        "negative-dim-fails-checker",
        "float8-unsqueeze",
        "folded-shape-at-opset11",
        "target-with-one-dynamic-piece",
        "output-quantised-after-dead-reader",
        "omitted-outputs-named",
        "greedy-search-body",
    ],
)
def test_stored_faults(name, entry_point):
    model, feeds = fault(name)
    assert_unharmed(model, entry_point(model), feeds)


VARIANTS = {
    "a stale output that merging would put to use": """(float[N,4] x)
        => (float[1,4] y, float[1] count) {
        y = Relu(x) twin = Relu(x) n = Shape<end=1>(twin) count = Cast<to=1>(n) }""",
    "a stale output that a fusion would put to use": """(float[N,4] x)
        => (float[1,4] y, int64[2] s) <int64[3] k = {-1,2,2}, int64[2] j = {-1,4}> {
        t = Relu(x) a = Reshape(t, k) y = Reshape(a, j) e = Neg(t) s = Shape(e) }""",
    "a stale output that onnxruntime would take for a target": """(float[N,6] x, int64[3] t)
        => (float[1,6] y) { r = Reshape(x, t) y = Flatten<axis=0>(r) }""",
    "an output with the name of another dim": """(float[N,4] x, float[M,4] z)
        => (float[M,4] y, float[?,?] w) {
        t = Relu(x) y = Identity(t) a = Neg(z) b = Exp(a) c = Neg(t) d = Abs(c)
        w = Concat<axis=0>(b, d) }""",
    "a piece that onnxscript would fold": """(float[N,4,M] x) => (float[?,?,?] y)
        <int64[1] i = {1}, int64[1] j = {2}, int64[1] z = {0}, int64[1] two = {2}> {
        s = Shape(x) c = Gather<axis=0>(s, i) h = Div(c, two) m = Gather<axis=0>(s, j)
        w = Mul(m, two) t = Concat<axis=0>(z, h, w) y = Reshape(x, t) }""",
    "a piece that the caller gives": """(float[N,6] x, int64[1] given) => (float[?,?,?] y)
        <int64 first = {0}, int64[1] flat = {-1}, int64[1] three = {3}> {
        s = Shape(x) g = Gather(s, first) n = Reshape(g, flat)
        t = Concat<axis=0>(n, given, three) y = Reshape(x, t) }""",
    "a piece that is multiplied by a size of 1": """(float[3,N,1] x) => (float[?,?] y)
        <int64 one = {1}, int64 two = {2}, int64[1] z = {0}> {
        s = Shape(x) g = Gather(s, one) n = Unsqueeze(g, z) h = Gather(s, two) u = Unsqueeze(h, z)
        m = Mul(n, u) t = Concat<axis=0>(n, m) y = Reshape(x, t) }""",
    **{
        f"a target that a fusion moves to other data, {flag}": f"""(float[B,A,6] x)
        => (float[?,?] y) <int64 first = {{0}}, int64 one = {{1}}, int64[1] z = {{0}},
        int64[1] rest = {{-1}}, int64[2] cut = {{2,3}}, int64[1] six = {{6}},
        int64[2] rows = {{0,-1}}> {{
        s = Shape(x) g = Gather(s, one) a = Unsqueeze(g, z) k = Concat<axis=0>(rest, a, cut)
        r = Reshape<allowzero=1>(x, k) e = Shape(r) h = Gather(e, first) n = Unsqueeze(h, z)
        t = Concat<axis=0>(n, a, six) v = Reshape<{flag}>(r, t)
        w = Softmax<axis=1>(v) y = Reshape(w, rows) }}"""
        for flag in ("allowzero=0", "allowzero=1")
    },
    **{
        f"a size that only an empty part has, in {joining}": f"""(float[N,3] x, float[K,L] z)
        => (int64[1] y) {{ {joining} n = Neg(c) y = Shape<start=-1>(n) }}"""
        for joining in (
            "c = Concat<axis=0>(x, z)",
            "s = SequenceConstruct(x, z) c = ConcatFromSequence<axis=-2>(s)",
            "s = SequenceConstruct(x, z) c = ConcatFromSequence<axis=-3,new_axis=1>(s)",
        )
    },
    "a layout that crosses a Cast to float8": """(float[2,2] x) => (float[?,?,?] y)
        <int64[3] t = {2,2,1}> {
        a = Transpose(x) c = Cast<to=17>(a) b = Transpose(c) r = Reshape(b, t)
        y = Cast<to=1>(r) }""",
    "an output whose number is false on every input": """(float[N,6] x) => (float[?,3,3] y)
        <int64[2] k = {2,3}> {
        n = Shape<end=1>(x) t = Concat<axis=0>(n, k) r = Reshape(x, t) y = Neg(r) }""",
}


@each_entry_point
@pytest.mark.parametrize("name", VARIANTS)
def test_other_faults_of_the_same_kinds(name, entry_point):
    model = parse(VARIANTS[name], opset=21)
    names = {value.name for value in model.graph.input}
    given = {name: v for name, v in {"t": [-1, 2, 3], "given": [2]}.items() if name in names}
    assert_unharmed(model, entry_point(model), feeds_at(model, **given))


@pytest.mark.parametrize("idle", ["Cast<to=1>(f)", "Dropout(f)"])
def test_an_idle_node_does_not_part_two_views_before_a_stale_output(idle):
    model = parse(f"""(float[N,2,3] x) => (float[1,6,1] y) <int64[1] last = {{2}}> {{
        f = Flatten(x) c = {idle} y = Unsqueeze(c, last) }}""")
    rewritten = rewriter.rewrite(model, [rules.Flatten2Reshape.rule()])
    assert_unharmed(model, rewritten, feeds_at(model))
    assert "take it for a target" in refusal(rules.Flatten2Reshape, model)


OWN_DIMS = """(float[B,S,4] x) => (float[?,?,?,?] y) <int64 first = {0}, int64[1] zero = {0},
    int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3}, int64[1] flat = {-1}> {
    s = Shape(x) g = Gather(s, first) seq = Slice(s, one, two) %s
    t = Concat<axis=0>(batch, seq, half, two) y = Reshape(x, t) }"""


@pytest.mark.parametrize(
    ("rule", "pieces"),
    [
        (
            rules.FoldShapeArithmetic,
            "batch = Unsqueeze(g, zero) w = Slice(s, two, three) half = Div(w, two)",
        ),
        (rules.UnsqueezeScalar, "batch = Reshape(g, flat) half = Constant<value_ints=[2]>()"),
        (
            rules.UnsqueezeScalar,
            "r = Reshape(g, flat) batch = Div(r, one) half = Constant<value_ints=[2]>()",
        ),
    ],
)
def test_a_sliced_dim_of_the_input_is_not_left_as_the_one_unread_piece(rule, pieces):
    model = parse(OWN_DIMS % pieces)
    assert_unharmed(model, applied(rule, model), feeds_at(model))
    assert_unharmed(model, cleanup(model, backend="ggmlr"), feeds_at(model))
    assert targets(cleanup(model)) == [[0, 0, 2, 2]]


QUANTISED = """(float[N,3,4] x) => (float[?] y) <float s = {0.1}, %s z = {3}, int64[1] flat = {-1}>
    { q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) f = Flatten(d) %s }"""
LOOSE = "y = Reshape(f, flat)"
TIED = "r = Reshape(f, flat) p = QuantizeLinear(r, s, z) y = DequantizeLinear(p, s, z)"


@each_entry_point
@pytest.mark.parametrize("backend", ["default", "constant"])
def test_no_layout_node_comes_to_follow_an_int8_pair_alone(entry_point, backend):
    model = parse(QUANTISED % ("int8", LOOSE), opset=21)
    assert_unharmed(model, entry_point(model, backend=backend), feeds_at(model))
    result = cleanup(model)
    assert op_types(result)[2:] == ["Reshape", "QuantizeLinear", "DequantizeLinear"]
    assert cleanup(result) == result


@pytest.mark.parametrize(
    ("dtype", "end", "opset"), [("uint8", LOOSE, 21), ("int8", LOOSE, 19), ("int8", TIED, 21)]
)
def test_other_pairs_stop_no_fusion(dtype, end, opset):
    model = parse(QUANTISED % (dtype, end), opset=opset)
    assert "Flatten" not in op_types(cleanup(model))
    assert_unharmed(model, cleanup(model), feeds_at(model))


TAPPED = """(float[N,3,4] x) => (float[N,3,4] y, float[?,?] z)
    <float s = {0.1}, uint8 o = {100}, int64[1] one = {1}, int64[2] k = {-1,12}> {
    y = %s u = Unsqueeze(y, one) t = Transpose<perm=[0,1,3,2]>(u)
    r = Reshape(t, k) q = QuantizeLinear(r, s, o) d = DequantizeLinear(q, s, o) z = Erf(d) }"""


@each_entry_point
def test_an_output_that_is_read_on_the_way_to_a_pair_stays_unquantised(entry_point):
    model = parse(TAPPED % "Exp(x)")
    result = entry_point(model)
    assert "Unsqueeze" not in op_types(result)
    assert_unharmed(model, result, feeds_at(model))
    assert op_types(entry_point(result)) == op_types(result)
    assert "would quantise the output 'y'" in refusal(rules.FuseReshapes, result)


@each_entry_point
@pytest.mark.parametrize(
    "output", ["y = Dropout(e)", "y = Sin(x)", "u = Unsqueeze(e, two) y = Reshape(u, back)"]
)
def test_an_output_does_not_merge_into_the_way_to_a_pair(entry_point, output):
    model = parse(f"""(float[N,3,4] x) => (float[N,3,4] y, float[N,4,3] z)
        <float s = {{0.1}}, uint8 o = {{100}}, int64[1] two = {{2}}, int64[3] back = {{-1,3,4}}> {{
        e = Sin(x) {output} t = Transpose<perm=[0,2,1]>(e)
        q = QuantizeLinear(t, s, o) z = DequantizeLinear(q, s, o) }}""")
    result = entry_point(model)
    assert_unharmed(model, result, feeds_at(model))
    assert op_types(entry_point(result)) == op_types(result)


def test_an_idle_cast_does_not_hide_the_way_to_a_pair():
    model = parse("""(float[N,3] x) => (float[N,3] y, float[3,N] z)
        <float s = {0.1}, uint8 o = {100}> {
        y = Sin(x) c = Cast<to=1>(y) i = Transpose<perm=[0,1]>(c) t = Transpose<perm=[1,0]>(i)
        q = QuantizeLinear(t, s, o) z = DequantizeLinear(q, s, o) }""")
    assert op_types(cleanup(model))[:2] == ["Sin", "Identity"]
    assert_unharmed(model, cleanup(model), feeds_at(model))


def test_identities_alone_are_no_way_to_a_pair():
    model = parse("""(float[N] x) => (float[N] e, float[N] y, float[N] z)
        <float s = {0.1}, uint8 o = {100}> {
        e = Sin(x) y = Identity(e) q = QuantizeLinear(y, s, o) z = DequantizeLinear(q, s, o) }""")
    assert op_types(optimize(model)).count("Identity") == 1


def test_an_output_that_is_quantised_already_needs_no_identity():
    model = parse(TAPPED % "DequantizeLinear(e, s, o)")
    model.graph.node.insert(0, onnx.helper.make_node("QuantizeLinear", ["x", "s", "o"], ["e"]))
    assert "Identity" not in op_types(cleanup(model))
    assert_unharmed(model, cleanup(model), feeds_at(model))


def test_optimize_still_folds_a_sequence_whose_sizes_are_proven():
    model = parse("""(float[N,3] x, float[K,3] z) => (float[?,?] y) {
        s = SequenceConstruct(x, z) y = ConcatFromSequence<axis=0>(s) }""")
    assert op_types(optimize(model)) == ["Concat"]
    assert_unharmed(model, optimize(model), feeds_at(model))


def test_a_layout_does_not_take_an_axis_of_0_for_one_of_1():
    model = parse("""(float[4] x) => (float[?,?,?] y)
        <float[0,4] none = {}, int64[1] one = {1}, int64[2] row = {1,-1}> {
        r = Reshape(x, row) n = Neg(r) a = Add(n, none) u = Unsqueeze(a, one) y = Mul(u, n) }""")
    rewritten = rewriter.rewrite(model, [rules.CancelLayouts.rule()])
    assert_unharmed(model, rewritten, feeds_at(model))


def test_a_rule_does_not_restate_an_op_that_onnx_gets_wrong():
    model = parse(f"""(float[2] x) => (float[1] y) <int64[1] one = {{1}}, int64[1] zero = {{0}},
        int64[1] end = {{{2**63 - 1}}}, int64[1] back = {{-2}}> {{
        s = Shape(x) t = Concat<axis=0>(s) r = Reshape(x, t) c = Slice(r, zero, end, zero, back)
        n = Neg(c) u = Unsqueeze(n, one) y = Reshape(u, one) }}""")
    assert_unharmed(model, cleanup(model), feeds_at(model))


def test_the_checker_is_asked_about_a_new_node_that_follows_from_another():
    text = """(float[4,2,4] x) => (float[-1,-1,?] y) { u = Unsqueeze<axes=[0]>(x)
        v = Squeeze<axes=[0]>(u) c = Cos(v) s = Shape(c) r = Reshape(c, s)
        t = Transpose<perm=[0,2,1]>(r) m = MatMul(v, t) p = Softmax<axis=1>(m) y = MatMul(p, v) }"""
    model = parse(text, opset=12)
    assert_unharmed(model, optimize(model), feeds_at(model), 1e-5)


def test_the_checker_is_asked_although_dead_nodes_are_gone():
    model = parse("""(float[2,-1] x) => (float[-1,-1] y) {
        s = Shape(x) t = Concat<axis=0>(s) r = Reshape(x, t) y = Transpose(r) dead = Neg(r) }""")
    assert_unharmed(model, cleanup(model), [{"x": np.ones((2, 3), np.float32)}])


@pytest.mark.parametrize("way", ["Identity(w)", "Reshape(w, same)"])
@pytest.mark.parametrize("op", ["MatMul", "Gemm"])
def test_computed_weights_do_not_become_constant(op, way):
    model = parse(f"""(float[1,20] x) => (float[1,8] y) <int64[2] same = {{20,8}}> {{
        v = {way} y = {op}(x, v) }}""")
    x, w = np.split(np.random.default_rng(0).normal(size=180).astype(np.float32), [20])
    model.graph.initializer.append(onnx.numpy_helper.from_array(w.reshape(20, 8), "w"))
    assert_unharmed(model, cleanup(model), [{"x": x[None]}])
    assert op_types(optimize(model)) == [op]


def test_optimize_keeps_the_cache_outputs_that_attention_needs():
    model = parse(
        """(float[1,2,3,2] q, float[1,2,4,2] past) => (float[?,?,?,?] y) {
        y, keys, values = Attention(q, q, q, , past, past) }""",
        opset=23,
    )
    assert_unharmed(model, optimize(model), feeds_at(model))


def test_a_pin_is_not_refused_for_arithmetic_in_the_branch_that_it_takes():
    model = parse("""(float[N] x) => (float[?] y) <int64[1] one = {1}, int64[1] zero = {0}> {
        s = Shape(x) single = Equal(s, one)
        y = If(single) <then_branch = a () => (float[?] p) { p = Neg(x) },
            else_branch = b () => (float[?] q) {
            e = Squeeze(x) n = Shape(e) i = Gather(n, zero) a = Abs(x) q = Reshape(a, i) }> }""")
    assert op_types(cleanup(model, dims={"N": 3})) == ["Abs"]


def test_a_stale_output_does_not_stop_the_rules():
    model, _ = fault("stale-output-feeds-reshape")
    assert None not in targets(cleanup(model))


def test_a_cache_that_is_declared_as_long_as_the_mask_is_not_copied():
    model = parse("""(float[N,P] past, float[N,S] x, float[N,T] mask)
        => (float[N,T] present, float[?] y) <int64[1] flat = {-1}> {
        present = Concat<axis=1>(past, x) a = Add(present, mask) b = Flatten(a)
        y = Reshape(b, flat) }""")
    assert op_types(cleanup(model)) == ["Concat", "Add", "Reshape"]


@each_entry_point
def test_negative_dims_stop_only_the_rewrites_that_the_checker_would_trip_over(entry_point):
    model = parse("""(float[-1,6] x) => (float[?,?,?] y) <int64[2] k = {2,3}> {
        n = Shape<end=1>(x) t = Concat<axis=0>(n, k) r = Reshape(x, t) y = Relu(r) }""")
    rewritten = entry_point(model)
    assert None not in targets(rewritten)
    assert_unharmed(model, rewritten, [{"x": np.ones((n, 6), np.float32)} for n in (0, 1, 2)])


@pytest.mark.parametrize(
    ("name", "rule", "reason"),
    [
        ("maxpool-ceil-inference", rules.MaterializeReshapeShape, "wrong shape for MaxPool 'p'"),
        ("negative-dim-fails-checker", rules.MaterializeReshapeShape, "onnx's checker"),
        ("float8-unsqueeze", rules.ReshapeToUnitAxes, "no Unsqueeze for float8e4m3fn"),
    ],
)
def test_the_rule_says_why_it_declines(name, rule, reason):
    assert reason in refusal(rule, fault(name)[0])


@each_entry_point
def test_float16_differs_only_where_onnxruntime_skips_a_rounding(entry_point):
    model, feeds = fault("float16-rounding-point")
    rewritten = entry_point(model)
    assert "Reshape" not in op_types(rewritten)
    assert_unharmed(model, rewritten, feeds, tolerance=np.finfo(np.float16).eps)
    # onnx's evaluator rounds the output of every node, as the spec has it.
    before, after = (onnx.reference.ReferenceEvaluator(m) for m in (model, rewritten))
    np.testing.assert_array_equal(after.run(None, feeds[0]), before.run(None, feeds[0]))


def test_no_folding_shows_the_checker_a_node_that_always_fails():
    model = parse(
        """(float[2,3] x) => (float[2,?] y) <int64[2] pads = {1,0}> {
        s = Shape(x) t = Pad(s, pads) u = Concat<axis=0>(t) y = Reshape(x, u) }""",
        opset=12,
    )
    onnx.checker.check_model(model, full_check=True)
    onnx.checker.check_model(optimize(model), full_check=True)


def test_an_if_without_a_condition_is_no_crash():
    branch = "() => (float[2] p) { p = Neg(x) }"
    nodes = f"y = If() <then_branch = a {branch}, else_branch = b {branch}>"
    model = parse(f"(float[2] x) => (float[2] y) {{ {nodes} }}")
    assert op_types(infer_shapes(model)) == op_types(cleanup(model)) == op_types(model)


def test_a_model_without_outputs_still_loads():
    session(cleanup(parse("(float[2] x) => () { y = Neg(x) }")))


def test_one_odd_node_does_not_keep_optimize_from_fusing_before_it():
    model = parse("""(float[1,1,10] x) => (float[1,1,?] y) <float[1,1,1] w = {2}, float[1] k = {3},
        float[3] scales = {1,1,0.7}> {
        c = Conv(x, w) n = BatchNormalization(c, k, k, k, k) y = Resize(n, , scales) }""")
    assert op_types(optimize(model)) == ["Conv", "Resize"]
    assert_unharmed(model, optimize(model), feeds_at(model), tolerance=1e-5)


def test_no_copy_comes_beside_a_minus_one_where_ggmlr_may_run_the_model():
    model = load(DATA / "faults" / "ggmlr-copy-from-leading-one.onnxtxt")
    assert targets(cleanup(model)) == targets(optimize(model)) == [None]
    assert "ggmlR refuses a 0 beside a -1" in refusal(rules.MaterializeReshapeShape, model)
    assert targets(cleanup(model, backend="constant")) == [[0, 6, -1]]
    model.graph.node[-1].attribute[0].i = 1  # a Softmax that it gets wrong anyway
    assert targets(cleanup(model)) == [[0, 6, -1]]


@each_entry_point
def test_multihead_attention_keeps_the_layouts_by_which_pnnx_finds_it(entry_point):
    def perms(model):
        return sorted(a.ints[:] for n in model.graph.node for a in n.attribute if a.name == "perm")

    model = load(path := DATA / "exports" / "mha.ts17.onnx")
    pins = {"x": (1, *stored_feeds(path)[0]["x"].shape[1:])}
    assert perms(entry_point(model, input_shapes=pins)) == perms(model)
    assert perms(entry_point(model, input_shapes=pins, max_rank=4)) != perms(model)


@each_entry_point
@pytest.mark.parametrize(
    ("op", "numbers"), [("ReduceSum", [2**53 + 1, -(2**53)]), ("ReduceProd", [3**17, 3**18])]
)
def test_an_int64_reduction_that_float64_would_round_is_not_folded(entry_point, op, numbers):
    text = "(float[1] x) => (int64[1] y) <int64[2] c = {%d,%d}> { y = %s(c) }"
    model = parse(text % (*numbers, op))
    assert_unharmed(model, entry_point(model), feeds_at(model))
    assert op_types(entry_point(parse(text % (3, 4, op)))) == []
