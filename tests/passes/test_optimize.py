import inspect
import subprocess
import sys

import numpy as np
import onnx
import onnxscript.optimizer
import pytest
from onnxscript.rewriter import RewriteRule

from onnx_reshape_rules import optimize
from tests.judge import assert_unharmed
from tests.ops.op_models import build
from tests.rules.models import flat_lines
from tests.support import (
    DATA,
    assert_contract,
    feeds_at,
    load,
    needs_recent_onnxruntime,
    op_types,
    parse,
    stored_feeds,
)


def optimized(text, opset=18, feeds=None, **options):
    model = parse(text, opset)
    rewritten = optimize(model, **options)
    assert_contract(model, rewritten, feeds)
    return op_types(rewritten)


def test_the_arguments_are_onnxscripts():
    ours = inspect.signature(optimize).parameters
    for name, theirs in inspect.signature(onnxscript.optimizer.optimize).parameters.items():
        assert (ours[name].kind, ours[name].default) == (theirs.kind, theirs.default)


def test_the_general_optimisations_still_happen():
    ops = optimized("""(float[N,2] x) => (float[?,?] y) <float one = {1}, float two = {2}> {
        k = Add(one, two) a = Mul(x, one) b = Transpose<perm=[1,0]>(a) c = Transpose<perm=[1,0]>(b)
        y = Mul(c, k) }""")
    assert ops == ["Mul"]


def test_extra_rules_run():
    rule = RewriteRule(lambda op, x: op.Abs(op.Neg(x)), lambda op, x: op.Abs(x))
    text = "(float[N] x) => (float[N] y) { m = Neg(x) y = Abs(m) }"
    assert optimized(text, extra_rules=[rule]) == ["Abs"]
    with pytest.raises(TypeError, match="extra_rules"):
        optimize(parse(text), extra_rules=[object()])


def matmul(a, b, inner_a, inner_b, result):
    def vector(name, values):
        return f"int64[{len(values)}] {name} = {{{','.join(map(str, values))}}}"

    return f"""(float{a} a, float{b} b) => (float{["?"] * len(result)} y)
        <{vector("p", inner_a)}, {vector("q", inner_b)}, {vector("r", result)}> {{
        u = Reshape(a, p) v = Reshape(b, q) m = MatMul(u, v) y = Reshape(m, r) }}""".replace(
        "'", ""
    )


@pytest.mark.parametrize(
    ("shapes", "dropped"),
    [
        (([2, 3, 4], [4, 5], [6, 4], [4, 5], [2, 3, 5]), True),
        (([2, 3, 2, 4], [2, 3, 4, 5], [6, 2, 4], [6, 4, 5], [2, 3, 2, 5]), True),
        (([4], [3, 4, 5], [1, 1, 4], [3, 4, 5], [3, 5]), True),
        (([2, 3, 4], [4], [6, 4], [4, 1], [2, 3]), True),
        (([2, 3, 4], [4, 4], [4, 3, 2], [4, 2, 2], [2, 3, 4]), False),
        (([2, 1, 3, 4], [1, 2, 4, 5], [1, 2, 3, 4], [2, 1, 4, 5], [2, 2, 3, 5]), False),
        (([2, 3, 4], [4, 5], [6, 4], [4, 5], [3, 2, 5]), False),
        (([], [1, 5], [1, 1], [1, 5], [5]), False),
        (([5, 1], [], [5, 1], [1, 1], [5]), False),
        (([2, 4], [3, 0], [2, 4], [4, -1], [2, -1]), False),
        (([2, 0, 4], [3, 4, 5], [-1, 4], [3, 4, 5], [3, -1, 5]), False),
    ],
)
def test_reshapes_around_a_matmul_go_only_if_they_change_nothing(shapes, dropped):
    assert (optimized(matmul(*shapes).replace("float[] ", "float ")) == ["MatMul"]) == dropped


@pytest.mark.parametrize(("output", "extra"), [("m", ""), ("n", "n = Neg(m)")])
def test_a_product_with_other_users_is_not_computed_twice(output, extra):
    text = matmul([2, 3, 4], [4, 5], [6, 4], [4, 5], [2, 3, 5])
    text = text.replace(" y)", f" y, float[?,?] {output})").replace("y = ", f"{extra} y = ")
    assert optimized(text).count("MatMul") == 1


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize(("width", "cut", "is_split"), [(4, 2, True), (5, 2, True), (5, 3, False)])
@pytest.mark.parametrize("order", [1, -1])
def test_halves_become_a_split_that_mobile_backends_take(opset, width, cut, is_split, order):
    halves = ["a = Slice(x, zero, cut, last) y = Neg(a)", "z = Slice(x, cut, end, last)"]
    ops = optimized(
        f"""(float[N,{width}] x) => (float[?,?] y, float[?,?] z)
        <int64[1] zero = {{0}}, int64[1] cut = {{{cut}}}, int64[1] end = {{{width}}},
        int64[1] last = {{-1}}> {{
        {" ".join(halves[::order])} }}""",
        opset,
    )
    assert ("Split" in ops) == (is_split and opset == 13 and width == 4)


@pytest.mark.parametrize(
    ("shape", "second"),
    [
        ("4,4", "z = Slice(x, #[2], #[4], #[0])"),
        ("4,4", "z = Slice(x, #[2,0], #[4,1], #[1,0])"),
        ("4,4", "z = Slice(x, #[1], #[0], #[1], #[-1])"),
        ("4,2", "z = Slice(x, #[1], #[0], #[1], #[-1])"),
        ("4,1", "z = Slice(x, #[0], #[1], #[1])"),
        (
            "4,4",
            """z = If(c) <then_branch = a () => (float[?,?] p) { p = Slice(x, #[2], #[4], #[1]) },
                          else_branch = b () => (float[?,?] q) { q = Neg(x) }>""",
        ),
        ("4,4", "z = Slice(x, #[2], #[4], #[5])"),
        ("4,4", "z = local.Slice(x, #[2], #[4], #[1])"),
    ],
)
def test_other_pairs_of_slices_stay(shape, second):
    body = f"y = Slice(x, #[0], #[{int(shape[-1]) // 2}], #[1]) {second}"
    model = build(f"float[{shape}] x, bool c", body, 18)
    model.graph.output.add(name="z")
    assert "Split" not in op_types(optimize(model))


def test_a_difference_of_sizes_keeps_its_abs():
    assert "Abs" in optimized("""(float[N] x) => (int64[1] y) <int64[1] minus = {-3}> {
        n = Shape(x) d = Add(n, minus) y = Abs(d) }""")


def test_a_reshaped_shape_is_not_taken_for_a_vector():
    assert optimized("""(float[3,N] x) => (int64[?,?] y)
        <int64[2] row = {1,2}, int64[1] zero = {0}> {
        s = Shape(x) r = Reshape(s, row) y = Gather<axis=0>(r, zero) }""")


def test_a_tiny_addend_stays():
    assert optimized("(float[N] x) => (float[N] y) <float e = {1e-9}> { y = Add(x, e) }") == ["Add"]


def test_a_default_is_not_folded_and_not_lost():
    model = parse("""(float[N] x, float k, float unused) => (float[N] y)
        <float k = {1}, float unused = {5}> { y = Mul(x, k) }""")
    rewritten = optimize(model)
    assert {tensor.name for tensor in rewritten.graph.initializer} == {"k", "unused"}
    assert_contract(model, rewritten, feeds_at(model, k=np.float32(3)))


def test_a_stale_output_shape_is_not_folded():
    text = "(float[N,6] x) => (float[1,6] m, int64[2] y) { m = Relu(x) y = Shape(m) }"
    assert optimized(text) == ["Relu", "Shape"]


def test_annotations_are_used_only_on_request():
    model = parse(
        f"""(float[N,6] x) => (float[?,?] y) <float[N,2,3] m> {{
        m = local.Mystery(x) {flat_lines("m", "y")} }}"""
    )
    assert op_types(optimize(model, trust_annotations=True)) == ["Mystery", "Reshape"]
    assert "Shape" in op_types(optimize(model))


def test_functions_can_stay():
    model = parse("""(float[3,4] x) => (int64[?] y) { y = local.f<from = 1>(x) }
        <domain: "local", opset_import: ["": 18]> f <from> (v) => (w) {
        w = Shape<start: int = @from>(v) }""")
    rewritten = optimize(model, inline=False)
    assert len(rewritten.functions) == 1
    assert_contract(model, rewritten)


def test_a_random_op_stays_random():
    model = parse("() => (float[2] y) <float[2] p = {0.5, 0.5}> { y = Bernoulli(p) }")
    onnx.checker.check_model(optimize(model))
    assert op_types(optimize(model)) == ["Bernoulli"]


BOUNDS = "<float one = {1}, float two = {2}, float five = {5}, float[1,1] wide = {2}>"


@pytest.mark.parametrize(
    ("body", "opset", "left"),
    [
        ("m = Clip(x, one, five) y = Clip(m, two, five)", 18, 1),
        ("m = Clip(x, one, two) y = Clip(m, five)", 18, 1),
        ("k = Neg(one) m = Clip(x, , k) y = Relu(m)", 18, 1),
        ("m = Clip(x, five, one) y = Relu(m)", 18, 2),
        ("m = Min(x, two) y = Min(m, one)", 18, 1),
        ("m = Relu(x) y = Max(m, one)", 18, 1),
        ("m = Relu(x) y = Clip(m, one)", 18, 1),
        ("m = Relu(x) y = Relu(m)", 9, 1),
        ("m = Clip<max=1.0>(x) y = Relu(m)", 9, 2),
        ("m = Max(x, two) y = Min(m, five)", 18, 1),
        ("m = Max(x, two) y = Min(m, five)", 9, 2),
        ("m = Max(x, wide) n = Min(m, five) y = ReduceMax<keepdims=0>(n)", 18, 3),
        ("m = Max(x, one) a = Min(m, two) n = Max(x, two) b = Min(n, five) y = Add(a, b)", 18, 3),
    ],
)
def test_clamps_are_fused_only_where_that_is_right(body, opset, left):
    rank = "" if "Reduce" in body else "[N]"
    text = f"(float[N] x) => (float{rank} y) {BOUNDS} {{ {body} }}"
    edges = [np.nan, -np.inf, np.inf] if rank else []
    feeds = [{"x": np.float32([-3, 0, 0.5, 1.5, 3, 9, *edges])}]
    assert len(optimized(text, opset, feeds)) == left


def test_a_scatter_that_adds_stays():
    assert optimized("""(float[3,2] x, float[3,2] u) => (float[3,2] y) <int64[3,1] i = {0,1,2}> {
        y = ScatterND<reduction="add">(x, i, u) }""") == ["ScatterND"]


def test_an_old_softmax_is_not_folded_as_a_new_one():
    text = """(float[1] x) => (float[1,2,2] y) <float[1,2,2] k = {1,2,3,4}> {
        s = Softmax(k) y = Mul(s, x) }"""
    assert "Softmax" in optimized(text, 11)


def test_a_loop_keeps_its_omitted_condition():
    assert "Loop" in optimized("""(float[N] x) => (float[?,?] y) <int64 n = {2}> {
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[N] o) {
            d = Identity(c) o = Relu(x) }> }""")


@pytest.mark.parametrize("draw", ["Bernoulli", "local.f"])
def test_two_draws_are_not_merged(draw):
    model = parse(f"""(float[2] x) => (float[2] y) {{ a = {draw}(x) b = {draw}(x) y = Sub(a, b) }}
        <domain: "local", opset_import: ["": 18]> f (v) => (w) {{ w = RandomUniformLike(v) }}""")
    rewritten = optimize(model, inline=False)
    assert [len(node.attribute) for node in rewritten.graph.node] == [0, 0, 0]


def test_what_merged_nodes_reveal_is_cleaned_too():
    assert optimized("""(float[N] x) => (int64[1,?] y) {
        a = NonZero(x) b = NonZero(x) s = Shape(b) y = Reshape<allowzero=1>(a, s) }""") == [
        "NonZero"
    ]


@needs_recent_onnxruntime
@pytest.mark.parametrize(
    "name",
    [
        "squeeze-annotation-believed",
        "runtime-axes-frozen",
        "float16-mean-folded",
        "nan-folded",
        "int64-constant-at-opset8",
        "omitted-outputs-named",
    ],
)
def test_stored_faults(name):
    path = DATA / "faults" / f"{name}.onnxtxt"
    assert_unharmed(load(path), optimize(load(path)), stored_feeds(path))


def test_an_lstm_keeps_its_unread_outputs():
    model = load(DATA / "faults" / "mnn-lstm-outputs.onnxtxt")
    assert optimize(model).graph.node[0].output == model.graph.node[0].output


def test_inlining_keeps_omitted_outputs_apart_from_unread_ones():
    model = parse("""(float[2,4] x, float[4] s) => (float[2,4] y) { "", y = local.f(x, s) }
        <domain: "local", opset_import: ["": 18]> f (a, s) => (n, b) {
        n, "", d = LayerNormalization(a, s) b = Mul(n, d) }""")
    rewritten = optimize(model)
    assert [bool(name) for name in rewritten.graph.node[0].output] == [True, False, True]
    assert_contract(model, rewritten, tolerance=1e-6)


def test_one_odd_node_leaves_the_others_to_be_optimised():
    """onnx infers a size of 6 for this Resize, and onnxruntime gives 7."""
    ops = optimized("""(float[1,10] x, float[N] z) => (float[?,?] y, float[N] w)
        <float[2] s = {1, 0.7}, float one = {1}, float two = {2}> {
        y = Resize(x, , s) k = Add(one, two) m = Mul(z, one) w = Mul(m, k) }""")
    assert ops == ["Resize", "Mul"]


def test_it_prints_nothing(capfd, caplog, recwarn):
    assert optimized("""(int64[1] x) => (int64[1] y) <float[1] zero = {0}> {
        l = Log(zero) c = Cast<to=7>(l) y = Min(x, c) }""") == ["Log", "Cast", "Min"]
    assert (capfd.readouterr(), caplog.text, list(recwarn)) == (("", ""), "", [])


def test_an_old_model_is_left_with_a_notice(caplog):
    optimize(load(DATA / "faults" / "int64-constant-at-opset8.onnxtxt"))
    assert "the rules need 9 or later" in caplog.text


def test_constants_become_initializers_and_the_callers_model_stays():
    model = parse("""(float[N] x) => (float[N] y) { a = Constant<value=float{2}>()
        b = Constant<value_float=2.0>() m = Mul(x, a) n = Mul(x, b) y = Add(m, n) }""")
    before, rewritten = model.SerializeToString(), optimize(model)
    assert [node.op_type for node in rewritten.graph.node] == ["Mul", "Add"]
    assert len(rewritten.graph.initializer) == 1
    assert model.SerializeToString() == before
    assert_contract(model, rewritten)


def test_a_pattern_sees_proven_shapes_on_request():
    rule = RewriteRule(
        lambda op, x: op.Abs(x), lambda op, x: op.Relu(x), lambda _, x: x.shape == [2]
    )
    text = "(float[2] x) => (float[?] y) { e = Exp(x) y = Abs(e) }"
    assert optimized(text, extra_rules=[rule]) == ["Exp", "Relu"]
    assert optimized(text, extra_rules=[rule], onnx_shape_inference=False) == ["Exp", "Abs"]


def test_cleanup_and_optimize_need_no_private_name_of_onnxscript():
    program = """if True:
        import onnx.parser, onnxscript.rewriter as rewriter
        del rewriter._DEFAULT_REWRITE_RULES, rewriter._rewrite_rule.ReplacementSubgraph
        from onnx_reshape_rules import cleanup, optimize
        model = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["": 18]> '
            "g (float[2] x) => (float[2] y) { i = Identity(x) y = Neg(i) }")
        print(len(cleanup(model).graph.node), len(optimize(model).graph.node))"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=DATA.parents[1])
    assert printed.split() == [b"1", b"1"]


def test_a_body_is_not_handed_a_constant_whose_name_it_shadows():
    model = parse("""(float[2] x) => (float[2] y) <float a = {2}, float b = {2}, int64 n = {2}> {
        m = Mul(x, a) y = Loop(n, , m)
        <body = l (int64 i, bool c, float[2] a) => (bool d, float[2] o) {
            d = And(c, c) o = Add(a, b) }> }""")
    assert_contract(model, optimize(model))


def test_inner_annotations_keep_only_the_names_of_inputs():
    model = parse("""(float[N] x) => (int64[1,u0] y) <float[N] a, int64[1,u0] b> {
        a = Neg(x) b = NonZero(a) y = Abs(b) }""")
    rewritten = optimize(model)
    names = [info.type.tensor_type.shape.dim[-1].dim_param for info in rewritten.graph.value_info]
    assert names == ["N", ""]
    assert_contract(model, rewritten)
