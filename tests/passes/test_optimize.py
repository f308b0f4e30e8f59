import inspect

import numpy as np
import onnx
import onnxscript.optimizer
import pytest
from onnxscript.rewriter import RewriteRule

from onnx_reshape_rules import optimize
from tests.rules.models import flat_lines
from tests.shapes.op_models import build
from tests.support import assert_contract, feeds_at, op_types, parse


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
def test_halves_become_a_split_of_the_right_sizes(opset, width, cut, is_split, order):
    halves = ["a = Slice(x, zero, cut, last) y = Neg(a)", "z = Slice(x, cut, end, last)"]
    ops = optimized(
        f"""(float[N,{width}] x) => (float[?,?] y, float[?,?] z)
        <int64[1] zero = {{0}}, int64[1] cut = {{{cut}}}, int64[1] end = {{{width}}},
        int64[1] last = {{-1}}> {{
        {" ".join(halves[::order])} }}""",
        opset,
    )
    assert ("Split" in ops) == is_split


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


def test_a_stale_output_shape_does_not_reach_the_folder():
    assert optimized(
        "(float[N,6] x) => (float[1,6] m, int64[2] y) { m = Relu(x) y = Shape(m) }"
    ) == ["Relu", "Identity", "Shape"]


def test_sound_annotations_are_used_by_default():
    model = parse(
        f"""(float[N,6] x) => (float[?,?] y) <float[N,2,3] m> {{
        m = local.Mystery(x) {flat_lines("m", "y")} }}"""
    )
    assert op_types(optimize(model)) == ["Mystery", "Reshape"]
    assert "Shape" in op_types(optimize(model, trust_annotations=False))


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
        ("m = Clip(x, one, two) y = Clip(m, five)", 18, 2),
        ("k = Neg(one) m = Clip(x, , k) y = Relu(m)", 18, 2),
        ("m = Clip<max=1.0>(x) y = Relu(m)", 9, 2),
        ("m = Max(x, two) y = Min(m, five)", 18, 1),
        ("m = Max(x, two) y = Min(m, five)", 9, 2),
        ("m = Max(x, wide) n = Min(m, five) y = ReduceMax<keepdims=0>(n)", 18, 3),
        ("m = Max(x, one) a = Min(m, two) n = Max(x, two) b = Min(n, five) y = Add(a, b)", 18, 4),
    ],
)
def test_clamps_are_fused_only_where_that_is_right(body, opset, left):
    rank = "" if "Reduce" in body else "[N]"
    assert len(optimized(f"(float[N] x) => (float{rank} y) {BOUNDS} {{ {body} }}", opset)) == left


def test_clamps_of_an_unknown_type_stay():
    model = parse(f"""(float[N] x) => (float[N] y) {BOUNDS} {{
        u = local.Mystery(x) m = Clip(u, one, five) y = Clip(m, two, five) }}""")
    assert op_types(optimize(model)) == ["Mystery", "Clip", "Clip"]


def test_a_scatter_that_adds_stays():
    assert optimized("""(float[3,2] x, float[3,2] u) => (float[3,2] y) <int64[3,1] i = {0,1,2}> {
        y = ScatterND<reduction="add">(x, i, u) }""") == ["ScatterND"]


def test_an_old_softmax_is_not_folded_as_a_new_one():
    text = """(float[1] x) => (float[1,2,2] y) <float[1,2,2] k = {1,2,3,4}> {
        s = Softmax(k) y = Mul(s, x) }"""
    assert "Softmax" in optimized(text, 11)


@pytest.mark.parametrize(("opset", "attribute"), [(13, ""), (18, ", keepdims=0")])
def test_sequences_that_the_folder_would_miswrite(opset, attribute):
    text = f"""(float[N,4] x) => (float[?,?] y) <int64 size = {{2}}, int64 first = {{0}}> {{
        s = SplitToSequence<axis=1{attribute}>(x, size) y = SequenceAt(s, first) }}"""
    assert "SplitToSequence" in optimized(text, opset)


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
