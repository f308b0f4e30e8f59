"""What the analysis may believe, and where: names, annotations, bodies, calls and dead nodes."""

import numpy as np
import onnx
import pytest

from onnx_reshape_rules import cleanup
from tests.support import ENTRY_POINTS, assert_contract, feeds_at, op_types, parse, targets


def cleaned(text, feeds=None, **options):
    model = parse(text) if isinstance(text, str) else text
    for entry_point in reversed(ENTRY_POINTS.values()):
        rewritten = entry_point(model, **options)
        assert_contract(model, rewritten, feeds)
    return rewritten


def like_other(x, r):
    return parse(
        f"""(float[{x}] x, float[{r}] r) => (float[?,?,2] y) <int64[1] two = {{2}}> {{
        s = Shape(r) t = Concat<axis=0>(s, two) y = Reshape<allowzero=1>(x, t) }}"""
    )


@pytest.mark.parametrize("name", ["?", "None", "*", "unk", "-1", ""])
def test_a_placeholder_is_no_size(name):
    model = like_other("A,B,2", "A,B")
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = name
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = "B"
    feeds = [{"x": np.ones((a, 0, 2), "f"), "r": np.ones((b, 0), "f")} for a, b in ((2, 3), (1, 1))]
    assert "Reshape" in op_types(cleaned(model, feeds))


def test_nor_is_a_name_that_repeats_within_an_input():
    feeds = [{"x": np.ones((2, 6, 2), "f"), "r": np.ones((3, 4), "f")}]
    assert targets(cleaned(like_other("S,S,2", "S,S"), feeds)) == [None]


RUNTIME_TARGET = "(float[N,6] x, int64[2] s) => (float[{}] y{}) {} {{ y = Reshape(x, s) {} }}"
TWO_BY_THREE = [{"x": np.ones((2, 6), "f"), "s": np.array([4, 3])}]


@pytest.mark.parametrize(
    ("declared", "target"),
    [("4,3", [4, 3]), ("K,3", [-1, 3]), ("P,Q", None), ('"2*N","N+1"', None)],
)
def test_annotations_fill_gaps_only_when_trusted(declared, target):
    model = parse(RUNTIME_TARGET.format(declared, "", "", ""))
    assert targets(cleaned(model, TWO_BY_THREE, trust_annotations=True)) == [target]
    assert targets(cleanup(model)) == [None]


def test_one_stale_annotation_discredits_all_even_on_a_second_run():
    model = parse(
        RUNTIME_TARGET.format("2,3", ", float[N,6] z", "<float[1,6] m>", "m = Neg(x) z = Neg(m)")
    )
    once = cleanup(model, trust_annotations=True)
    assert targets(once) == [None]
    assert cleanup(once, trust_annotations=True) == once


def test_annotations_that_contradict_each_other_are_not_trusted():
    model = parse(RUNTIME_TARGET.format("4,3", ", float[3,4] z", "", "z = Neg(y)"))
    assert targets(cleanup(model, trust_annotations=True)) == [None]


def test_a_stale_annotation_is_dropped_before_it_becomes_an_error():
    model = parse("""(float[2,6] x) => (float[?,?] y) <int64[1] a = {3}, float[6,2] m> {
        n = Shape<end=1>(x) d = Mul(n, n) t = Concat<axis=0>(a, d) m = Reshape(x, t)
        y = Neg(m) }""")
    assert targets(cleaned(model)) == [[3, -1]]


def test_annotations_inferred_from_a_default_are_not_trusted():
    model = parse(
        """(float[12] x, int64[2] s) => (float[?,?] y) <int64[2] s = {3,4}> {
        m = Reshape(x, s) y = Neg(m) }"""
    )
    model = onnx.shape_inference.infer_shapes(model)
    feeds = feeds_at(model, s=[6, 2])
    assert targets(cleaned(model, feeds, trust_annotations=True)) == [None]


def test_what_a_branch_demands_holds_only_there():
    rewritten = cleaned("""(float[N,3] x, bool c) => (float[?] y, int64[2] s)
        <int64[1] zero = {0}, int64[1] flat = {-1}> {
        y = If(c) <then_branch = a () => (float[?] p) { p = Squeeze(x, zero) },
                   else_branch = b () => (float[?] q) { q = Reshape(x, flat) }>
        s = Shape(x) }""")
    assert "Shape" in op_types(rewritten)


def test_what_a_dead_node_demands_is_not_believed():
    model = parse(
        "(float[N,3] x) => (int64[2] s) <int64[1] zero = {0}> { p = Squeeze(x, zero) s = Shape(x) }"
    )
    for entry_point in ENTRY_POINTS.values():
        assert op_types(entry_point(model)) == ["Shape"]


def test_a_later_node_can_prove_an_earlier_one():
    rewritten = cleaned("""(float[B,H,W] x) => (float[?,?] y, float[?,?] z) <int64[2] s = {0,-1}> {
        b = Shape<end=1>(x) h = Shape<start=1,end=2>(x) w = Shape<start=2>(x) n = Mul(h, w)
        t = Concat<axis=0>(b, n) y = Reshape<allowzero=1>(x, t) z = Reshape(x, s) }""")
    assert targets(rewritten) == [[0, -1], [0, -1]]


def test_a_count_of_detections_may_always_be_zero():
    model = parse("""(float[N,M,4] x, bool[N] c) => (float[?,?] y, float[?,?] z)
        <int64[2] s = {0,-1}> {
        k = Compress<axis=0>(x, c) y = Flatten(k) z = Reshape(k, s) }""")
    assert "Flatten" in op_types(cleaned(model, feeds_at(model, (1, 2, 3)), assume_nonempty=True))


def test_a_baked_size_does_not_spread():
    rewritten = cleaned("""(float[N,6] x) => (float[?,?] y, int64[2] z) <int64[2] s = {3,2}> {
        y = Reshape(x, s) z = Shape(x) }""")
    assert "Shape" in op_types(rewritten)


HEADS = "n = Shape<end=2>({0}) t = Concat<axis=0>(n, heads) {1} = Reshape({0}, t)"


def test_rules_work_in_an_if():
    rewritten = cleaned(f"""(float[B,S,6] x, bool c) => (float[?,?,?,?] y)
        <int64[1] one = {{1}}, int64[2] heads = {{2,3}}> {{
        y = If(c) <then_branch = a () => (float[?,?,?,?] p) {{ p = Unsqueeze(x, one) }},
                   else_branch = b () => (float[?,?,?,?] q) {{ {HEADS.format("x", "q")} }}> }}""")
    assert targets(rewritten) == [[0, 0, 2, 3]]


LOOP = """(float[B,6] x) => (float[?,?] y) <int64 trips = {{3}}, int64[1] two = {{2}}> {{
    y = Loop(trips, , x) <body = b (int64 i, bool c, float[?,?] v) => (bool d, float[?,?] w) {{
        d = Identity(c) s = Shape(v) t = Concat<axis=0>(s, two)
        both = Concat<axis=1>(v, v) r = Reshape(both, t) {} }}> }}"""


def test_a_loop_keeps_the_dims_that_its_body_keeps():
    assert targets(cleaned(LOOP.format("w = ReduceSum<keepdims=0>(r, two)"))) == [[-1, 6, 2]]


def test_and_gives_up_those_that_grow():
    grows = LOOP.format("m = ReduceSum<keepdims=0>(r, two) w = Concat<axis=1>(m, m)")
    assert targets(cleaned(grows)) in ([None], [[0, -1, 2]])


def test_rules_work_in_a_scan_and_after_it():
    rewritten = cleaned(f"""(float[4,B,S,6] x) => (float[?,?] y) <int64[2] heads = {{2,3}}> {{
        z = Scan(x) <num_scan_inputs = 1, body = b (float[?,?,?] v) => (float[?,?,?,?] w) {{
        {HEADS.format("v", "w")} }}>
        y = Flatten<axis=4>(z) }}""")
    assert targets(rewritten) == [[0, 0, 2, 3], [-1, 3]]


SPLIT_HEADS = f"""<domain: "local", opset_import: ["": 18]> split (v) => (w) {{
    heads = Constant<value = int64[2] {{-1,3}}>() {HEADS.format("v", "w")} }}"""


@pytest.mark.parametrize(("width", "target"), [(6, [0, 0, 2, 3]), (9, [0, 0, -1, 3])])
def test_a_function_is_rewritten_for_all_its_calls(width, target):
    model = parse(f"""(float[B,S,6] x, float[B,T,{width}] z)
        => (float[?,?,?,?] y, float[?,?,?,?] u) {{
        y = local.split(x) u = local.split(z) }} {SPLIT_HEADS}""")
    assert targets(cleaned(model)) == [target]


def test_shapes_are_followed_through_a_call_and_its_attributes():
    rewritten = cleaned("""(float[N,3,4] x) => (float[?,?] y) {
        m = local.turn<order = [0,2,1]>(x) r = Constant<value_ints=[-1]>()
        k = Shape<start=2>(m) t = Concat<axis=0>(r, k) y = Reshape(m, t) }
        <domain: "local", opset_import: ["": 18]> turn <order> (v) => (w) {
        w = Transpose<perm: ints = @order>(v) }""")
    assert targets(rewritten) == [[-1, 3]]


def test_an_unknown_op_is_no_error():
    model = parse("""(float[N,6] x) => (float[?,?] y, float[?,?] z)
        <int64[1] six = {6}, int64[1] first = {0}> {
        m = local.Mystery(x) s = Shape(m) n = Gather(s, first) t = Concat<axis=0>(n, six)
        y = Reshape(m, t) z = Flatten(m) }""")
    for entry_point in ENTRY_POINTS.values():
        rewritten = entry_point(model)
        assert (op_types(rewritten), targets(rewritten)) == (
            ["Mystery", "Reshape", "Flatten"],
            [[-1, 6]],
        )


def test_nothing_is_rewritten_while_a_body_always_fails():
    model = parse("""(float[3] x, bool c) => (float[?] y)
        <int64[2] pairs = {2,-1}, int64[1] zero = {0}> {
        s = Shape(x) t = Add(s, zero) v = Reshape(x, t)
        y = If(c) <then_branch = a () => (float[?] p) {
        r = Reshape(v, pairs) p = ReduceSum<keepdims=0>(r, zero) },
                   else_branch = b () => (float[?] q) { q = Neg(v) }> }""")
    assert op_types(cleaned(model, feeds_at(model, c=False))) == op_types(model)


def test_an_attribute_that_is_passed_on_stays_unknown_in_the_caller():
    text = """(float[2,3,4] x) => (int64[2] y, int64[2] z) {
        y = local.f<at = 1>(x) z = local.f<at = 2>(x) }
        <domain: "local", opset_import: ["": 18, "local": 1]> f <at> (v) => (w) {
        m = local.g<at: int = @at>(v) w = Shape(m) }
        <domain: "local", opset_import: ["": 18]> g <at> (v) => (w) {
        w = Flatten<axis: int = @at>(v) }"""
    assert "Shape" in op_types(cleaned(text))
