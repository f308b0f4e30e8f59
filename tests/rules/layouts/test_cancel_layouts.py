import re

import numpy as np
import pytest

from onnx_reshape_rules import cleanup, optimize
from onnx_reshape_rules.rules import CancelLayouts
from tests.rules.layouts.models import after, build, ops_after, real_feeds
from tests.support import DATA, ENTRY_POINTS, assert_contract, load, nodes, op_types, parse, refusal

IMAGE = "float[N,3,4,5] x"
TO_LAST, BACK = "a = Transpose<perm=[0,2,3,1]>(x)", "y = Transpose<perm=[0,3,1,2]>(z)"
ROWS, UNROWS = "a = Reshape(x, #[-1,5])", "y = Reshape(z, #[-1,3,4,5])"
SCALES = {"scale": np.float32(0.05), "zero": np.int8(1)}
PER_AXIS = {"scale": np.array([0.01, 0.1, 0.5], "f"), "zero": np.array([0, 1, -2], "b")}
PAIR = "q = QuantizeLinear{0}(a, scale, zero) z = DequantizeLinear{0}(q, scale, zero)"


@pytest.mark.parametrize(
    ("middle", "weights", "ops"),
    [
        ("z = Relu(a)", {}, "Relu"),
        ("z = Add(a, bias)", {"bias": (3,)}, "Add"),
        ("z = Mul(w, a)", {"w": (5, 3)}, "Mul"),
        ("p = Relu(a) n = Neg(a) z = Sub(p, n)", {}, "Relu Neg Sub"),
        ("m = Less(a, #f0) z = Where(m, #f2, a)", {}, "Less Where"),
        ("z = Concat<axis=3>(a, a)", {}, "Concat"),
        ("p, q = Split<axis=1>(a, #[2,2]) z = Add(p, q)", {}, "Split Add"),
        ("z = Slice(a, #[1], #[3], #[2])", {}, "Slice"),
        ("z = Gather<axis=3>(a, #[2,0])", {}, "Gather"),
        ("z = Pad(a, #[0,1,0,2,0,0,3,0])", {}, "Pad"),
        ("z = Softmax<axis=3>(a)", {}, "Softmax"),
        (PAIR.format(""), SCALES, "QuantizeLinear DequantizeLinear"),
        (PAIR.format("<axis=3>"), PER_AXIS, "QuantizeLinear DequantizeLinear"),
    ],
)
def test_transposes_cancel(middle, weights, ops):
    model = build(IMAGE, f"{TO_LAST} {middle} {BACK}", **weights)
    assert sorted(ops_after(CancelLayouts, model).split()) == sorted(ops.split())


@pytest.mark.parametrize(
    ("middle", "weights", "ops"),
    [
        ("z = Exp(a)", {}, "Exp"),
        ("z = Add(a, bias)", {"bias": (5,)}, "Add"),
        ("z = Softmax(a)", {}, "Softmax"),
        ("z = LayerNormalization(a, w)", {"w": (5,)}, "LayerNormalization"),
        ("m = ReduceMean(a, #[1]) z = Sub(a, m)", {}, "ReduceMean Sub"),
        (PAIR.format(""), SCALES, "QuantizeLinear DequantizeLinear"),
    ],
)
@pytest.mark.parametrize("entry_point", ENTRY_POINTS.values())
def test_reshapes_cancel(middle, weights, ops, entry_point):
    model = build(IMAGE, f"{ROWS} {middle} {UNROWS}", **weights)
    assert op_types(after(entry_point, model)) == ops.split()


def test_two_layouts_before_an_op_become_one_after_it():
    body = "a = Transpose(x) b = Transpose(w) y = Add(a, b)"
    assert ops_after(CancelLayouts, build("float[A,B] x, float[A,B] w", body)) == "Add Transpose"


def test_a_restated_op_keeps_its_name_to_itself():
    model = build("float[A,B] x, float[A,B] w", "a = Transpose(x) b = Transpose(w) y = Add(a, b)")
    model.graph.node[-1].name = "sum"
    assert [node.name for node in nodes(cleanup(model))] == ["sum", "node_y_transpose_v1"]


def test_a_value_inside_that_is_an_output_keeps_its_shape():
    model = build(IMAGE, f"{TO_LAST} z = Relu(a) {BACK}", outputs="y z")
    assert ops_after(CancelLayouts, model) == "Relu Transpose"


@pytest.mark.parametrize(
    ("middle", "weights"), [("Gather<axis=1>(a, #1)", {}), ("MatMul(a, v)", {"v": (3,)})]
)
def test_an_axis_of_1_is_not_added_to_an_index_or_a_vector(middle, weights):
    body = f"a = Squeeze(x, #[1]) z = {middle} y = Unsqueeze(z, #[1])"
    result = after(optimize, build("float[N,1,3] x", body, **weights), 1e-6)
    assert op_types(result) == [middle[:6]]


def test_a_per_axis_scale_follows_its_axis():
    model = build(IMAGE, f"{TO_LAST} {PAIR.format('<axis=3>')} {BACK}", **PER_AXIS)
    assert [node.attributes["axis"].value for node in nodes(after(cleanup, model))] == [1, 1]


@pytest.mark.parametrize(
    ("body", "weights", "outputs"),
    [
        (f"{TO_LAST} z = Exp(a) {BACK}", {}, "y"),
        (f"{TO_LAST} z = ReduceSum(a, #[1,2]) {BACK}", {}, "y"),
        (f"{TO_LAST} z = Relu(a) {BACK}", {}, "y z a"),
        (f"a = Reshape(x, #[-1,10,2]) z = Softmax(a) {UNROWS}", {}, "y"),
        (f"a = Reshape(x, #[-1,6,10]) z = Add(a, w) {UNROWS}", {"w": (10,)}, "y"),
        (f"{ROWS} z = MatMul(a, w) {UNROWS}", {"w": (5, 5)}, "y"),
        (f"a = Reshape(x, #[-1,3,4]) {PAIR.format('<axis=1>')} {UNROWS}", PER_AXIS, "y"),
    ],
)
def test_it_declines(body, weights, outputs):
    assert refusal(CancelLayouts, build(IMAGE, body, outputs=outputs, **weights))


def test_a_transpose_does_not_move_to_a_larger_tensor():
    body = "a = Transpose(x) b = Transpose(w) y = Concat<axis=0>(a, b, a)"
    assert "larger" in refusal(CancelLayouts, build("float[4,5] x, float[4,6] w", body))


def test_a_softmax_leaves_the_last_axis_only_for_two_transposes():
    body = "a = Transpose(x) b = Transpose(w) s = Add(a, b) z = Softmax(s) y = Flatten<axis=0>(z)"
    result = after(cleanup, build("float[3,4] x, float[3,4] w", body))
    assert op_types(result) == ["Add", "Transpose", "Softmax", "Flatten"]


def test_a_quantised_op_keeps_its_pair():
    body = """i = DequantizeLinear(x, scale, zero) m = MatMul(i, w)
        p = QuantizeLinear(m, scale, zero) d = DequantizeLinear(p, scale, zero)
        a = Reshape(d, #[-1,4]) q = QuantizeLinear(a, scale, zero)
        z = DequantizeLinear(q, scale, zero) b = Reshape(z, #[-1,3,4])
        r = QuantizeLinear(b, scale, zero) e = DequantizeLinear(r, scale, zero)
        n = MatMul(e, w) y = QuantizeLinear(n, scale, zero)"""
    model = build("int8[N,3,4] x", body, w=(4, 4), **SCALES)
    for entry_point in ENTRY_POINTS.values():
        result = nodes(after(entry_point, model))
        assert "Reshape" not in [node.op_type for node in result]
        for node in (node for node in result if node.op_type == "MatMul"):
            assert node.inputs[0].producer().op_type == "DequantizeLinear"
            assert [user.op_type for user in node.successors()] == ["QuantizeLinear"]


def test_gemm_keeps_its_bits_in_cleanup_and_loses_its_reshapes_in_optimize():
    model = load(DATA / "wanted" / "reshapes-around-gemm-relu-gemm.onnxtxt")
    assert op_types(after(cleanup, model)) == ["Reshape", "Gemm", "Relu", "Gemm", "Reshape"]
    assert op_types(after(optimize, model, 1e-5)) == ["MatMul", "Add", "Relu", "MatMul", "Add"]


@pytest.mark.parametrize(
    ("middle", "weights", "ops"),
    [
        ("z = Gemm<transB=1>(a, w, b)", {"w": (5, 5), "b": (5,)}, "MatMul Add"),
        ("z = Gemm(a, w)", {"w": (5, 5)}, "MatMul"),
        ("z = Gemm<alpha=2.0>(a, w)", {"w": (5, 5)}, "Reshape Gemm Reshape"),
    ],
)
def test_optimize_crosses_products(middle, weights, ops):
    model = build(IMAGE, f"{ROWS} {middle} {UNROWS}", **weights)
    assert op_types(after(optimize, model, 1e-5)) == ops.split()


def test_optimize_takes_the_rows_of_a_gemm_from_the_reshape_after_it():
    body = "a = Reshape(x, #[-1,20]) z = Gemm(a, w) y = Reshape(z, #[-1,3,2])"
    assert op_types(after(optimize, build(IMAGE, body, w=(20, 2)), 1e-5)) == ["Reshape", "MatMul"]


def test_optimize_moves_a_transpose_across_exp():
    model = build(IMAGE, f"{TO_LAST} z = Exp(a) {BACK}")
    assert op_types(after(optimize, model, 1e-6)) == ["Exp"]


def test_a_region_waits_for_the_targets_that_a_pin_makes_constant():
    body = """n = Shape<end=1>(x) t = Concat<axis=0>(n, #[2,3]) a = Reshape(x, t) z = Neg(a)
        y = Reshape(z, #[-1,6])"""
    model, pin = build("float[2,6] x", body), {"input_shapes": {"x": [2, 6]}}
    assert "made constant first" in refusal(CancelLayouts, model, **pin)
    assert op_types(after(cleanup, model, **pin)) == ["Neg"]


GELU = "d = Div(a, #f1.4142135) e = Erf(d) s = Add(e, #f1) m = Mul(a, s) h = Mul(m, #f0.5)"
PROJECTED = "p = MatMul(h, w) y = Unsqueeze(p, #[0])"


def test_optimize_moves_nothing_for_a_target_that_is_constant_anyway():
    body = f"""n = Shape<end=2>(x) t = Concat<axis=0>(n, #[-1]) r = Reshape(x, t)
        a = Transpose<perm=[0,2,1]>(r) {GELU} {PROJECTED} beyond_ggmlr = Tan(y)"""
    model = build("float[N,3,H,W] x", body, outputs="beyond_ggmlr", w=(3, 5))
    assert op_types(after(optimize, model, 1e-5))[:3] == ["Reshape", "Transpose", "Div"]


def test_no_layout_node_lands_inside_a_gelu():
    body = f"r = Reshape(x, #[-1,5]) a = Relu(r) y = Reshape(a, #[-1,3,4,5]) {GELU}"
    result = after(cleanup, build(IMAGE, body, outputs="y h"))
    assert "Div Erf Add Mul Mul" in " ".join(op_types(result))
    assert op_types(result).count("Reshape") == 1


@pytest.mark.parametrize(
    ("others", "middle", "ops"),
    [
        ("float[5,4,3] u", "z = Add(a, u)", "Transpose Add"),
        ("float[5,4,3] u, float[5,4,3] v", "z = Sum(a, u, v)", None),
        ("float[5,4,3] u, float[5,4,3] v, float[5,4,3] w", "z = Sum(a, u, v, w)", None),
        ("float u, float v, float w", "z = Sum(a, u, v, w)", "Sum"),
    ],
)
def test_each_other_operand_costs_a_node_unless_it_fits_as_it_is(others, middle, ops):
    model = build(f"float[3,4,5] x, {others}", f"a = Transpose(x) {middle} y = Transpose(z)")
    if ops:
        assert ops_after(CancelLayouts, model) == ops
    else:
        assert re.search("more nodes|save no node", refusal(CancelLayouts, model))


def test_an_op_that_leads_only_to_a_dead_end_is_one_too():
    body = """p = Transpose(u) q = Transpose(v) m = Add(p, q) n = Neg(m) y = Transpose(n)
        a = Add(n, i) b = CastLike(m, a)"""
    model = build("float[2,3] u, float[2,3] v, float[3,2] i", body, outputs="y b")
    assert op_types(after(cleanup, model)).count("Transpose") == 2


def long_way(length, link="v$ = Neg(v@)"):
    links = (link.replace("@", str(i)).replace("$", str(i + 1)) for i in range(length))
    return parse(f"""(float[N,3,4] x) => (float[N,3,4] y) {{ v0 = Transpose<perm=[0,2,1]>(x)
        {" ".join(links)} y = Transpose<perm=[0,2,1]>(v{length}) }}""")


@pytest.mark.parametrize("link", ["v$ = Neg(v@)", "n@ = Relu(v@) v$ = Sub(v@, n@)"])
def test_transposes_cancel_at_any_distance(link):
    result = cleanup(model := long_way(1100, link))
    assert "Transpose" not in op_types(result)
    assert_contract(model, result, real_feeds(model, (2,)))


def test_only_the_part_of_a_region_that_gains_moves():
    """Each of u, v and w would cost a Transpose, so the Sum stays as it is."""
    body = """a = Transpose(x) b = Transpose(t) s = Add(a, b) n = Neg(s) y = Transpose(n)
        z = Sum(n, u, v, w)"""
    inputs = "float[2,3] x, float[2,3] t, float[3,2] u, float[3,2] v, float[3,2] w"
    ops = ops_after(CancelLayouts, build(inputs, body, outputs="y z"))
    assert ops == "Add Neg Transpose Sum"


def test_gains_far_apart_in_one_large_region_are_all_taken():
    step = "r@ = Transpose(v@) n@ = Neg(r@) t@ = Transpose(n@) v$ = Max(v@, t@)"
    body = " ".join(step.replace("@", str(i)).replace("$", str(i + 1)) for i in range(30))
    model = build("float[2,3] v0", f"{body} y = Relu(v30)")
    assert "Transpose" not in op_types(after(cleanup, model))


@pytest.mark.parametrize("read", ["a", "z"])
@pytest.mark.parametrize("bounds", ["", "<start=1, end=-1>"])
def test_a_shape_keeps_no_transpose_alive(read, bounds):
    body = f"""a = Transpose<perm=[1,2,0]>(x) z = Neg(a) y = Transpose<perm=[2,0,1]>(z)
        s = Shape{bounds}({read})"""
    model = build("float[A,B,C] x", body, outputs="y s")
    assert sorted(ops_after(CancelLayouts, model).split()) == ["Gather", "Neg", "Shape"]


def test_a_large_constant_is_laid_out_anew_unless_that_would_make_two():
    body = "a = Transpose(x) z = Add(a, w) y = Transpose(z)"
    assert ops_after(CancelLayouts, build("float[70,80] x", body, w=(80, 70))) == "Add"
    shared = build("float[70,80] x", f"{body} o = Neg(w)", outputs="y o", w=(80, 70))
    assert op_types(after(cleanup, shared)).count("Transpose") == 1


def test_no_op_comes_to_work_along_a_batch_of_1():
    body = """p = Transpose<perm=[0,1,3,2]>(x) q = Transpose<perm=[0,1,3,2]>(w)
        u = Unsqueeze(p, #[2]) v = Unsqueeze(q, #[2]) y = Concat<axis=2>(u, v)"""
    concat, *layouts = nodes(after(cleanup, build("float[1,1,2,6] x, float[1,1,2,6] w", body)))
    assert (concat.attributes["axis"].value, len(layouts)) == (1, 2)
    body = "a = Reshape(x, #[1,2,3,4]) z = Concat<axis=1>(a, a) y = Reshape(z, #[4,3,4])"
    assert refusal(CancelLayouts, build("float[2,3,4] x", body))


def resized(resize, opset=18, inputs="float[N,3,4,5] x", around=(TO_LAST, BACK), **weights):
    scales = {"s": np.array([1, 2, 1.5, 1], "f"), "roi": np.array([], "f")}
    return build(inputs, f"{around[0]} z = {resize} {around[1]}", opset, **scales, **weights)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("resize", "opset"),
    [
        ("Upsample<{}>(a, s)", 9),
        ("Resize<{}>(a, s)", 10),
        ("Resize<{}>(a, roi, s)", 11),
        ('Resize<{}, coordinate_transformation_mode="align_corners">(a, , s)', 13),
        ("Resize<{}, axes=[2,1]>(a, , , #[7,3])", 18),
    ],
)
def test_transposes_cancel_across_a_resize(resize, opset, mode):
    model = resized(resize.format(f'mode="{mode}"'), opset)
    assert ops_after(CancelLayouts, model) == resize.split("<")[0]


def test_a_resize_to_the_size_of_another_tensor_is_crossed():
    body = f"""{TO_LAST} p = GlobalMaxPool(x) b = Transpose<perm=[0,2,3,1]>(p) t = Shape(a)
        r = Resize(b, , , t) z = Add(r, a) {BACK}"""
    result = after(cleanup, build("float[N,3,H,W] x", body))
    assert "Transpose" not in op_types(result)


def test_a_resize_keeps_its_channels_first():
    around = "a = Transpose<perm=[0,3,1,2]>(x)", "y = Transpose<perm=[0,2,3,1]>(z)"
    model = resized("Resize(a, , up)", around=around, up=np.array([1, 1, 2, 2], "f"))
    assert op_types(after(optimize, model)).count("Transpose") == 2


def test_a_resize_that_rounds_otherwise_is_crossed_only_by_optimize():
    model = resized('Resize<mode="linear", antialias=1>(a, , s)', inputs="float[2,3,4,5] x")
    assert refusal(CancelLayouts, model)
    assert op_types(after(optimize, model, 1e-5)) == ["Resize"]


def test_optimize_takes_no_small_gain_that_spoils_a_large_one():
    patches = " ".join(
        f"s{i} = Slice(x, #[{2 * i}], #[{2 * i + 2}], #[2]) t{i} = Transpose<perm=[0,1,3,2]>(s{i}) "
        f"u{i} = Unsqueeze(t{i}, #[2])"
        for i in range(6)
    )
    unfolded = """c = Concat<axis=2>(u0, u1, u2, u3, u4, u5) t = Transpose<perm=[0,1,4,2,3]>(c)
        y = Reshape(t, #[0,2,6,6])"""
    model = build("float[2,1,12,6] x", f"{patches} {unfolded}")
    assert len(nodes(after(optimize, model))) == len(nodes(cleanup(model))) == 8


def test_two_reshapes_do_not_become_one_whose_target_needs_its_own_result():
    body = """u = Unsqueeze(x, #[1]) m = Mul(u, #f2) n = Shape<start=1,end=2>(x)
        k = Shape<end=1>(x) t = Concat<axis=0>(#[2], n, k) r = Reshape<allowzero=1>(m, t)
        s = Shape(r) y = Reshape<allowzero=1>(r, s)"""
    model = build("float[N,M,2] x", body)
    assert "its own result" in refusal(CancelLayouts, model)
    for entry_point in ENTRY_POINTS.values():
        assert_contract(model, entry_point(model), real_feeds(model))
