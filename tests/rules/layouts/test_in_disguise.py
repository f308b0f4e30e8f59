"""Gathers, Expands, Resizes and Shapes that are simpler than they look."""

import numpy as np
import pytest

from onnx_reshape_rules import cleanup, optimize
from onnx_reshape_rules.rules._layouts.drop_expand import DropExpand
from onnx_reshape_rules.rules._layouts.gather_to_reshape import GatherToReshape
from onnx_reshape_rules.rules._layouts.resize_by_scales import ResizeByScales
from onnx_reshape_rules.rules._layouts.shape_of_transpose import ShapeOfTranspose
from tests.rules.layouts.models import after, build, ops_after, real_feeds
from tests.support import applied, needs_recent_onnxruntime, op_types, parse, refusal

GRID = np.indices((2, 3)).reshape(2, -1).T


@pytest.mark.parametrize(
    ("shape", "gather", "indices", "ops"),
    [
        ("N,6", "Gather<axis=-1>", np.arange(6).reshape(2, 3), "Reshape"),
        ("N,6", "Gather<axis=1>", np.arange(-6, 0, dtype=np.int32).reshape(6, 1), "Unsqueeze"),
        ("N,300", "Gather<axis=1>", np.arange(300), "Identity"),
        ("2,3,N", "GatherND", GRID.reshape(3, 2, 2), "Reshape"),
        ("2,2,3", "GatherND<batch_dims=1>", np.stack([GRID, GRID]), "Reshape"),
    ],
)
def test_a_gather_that_keeps_the_order_is_a_reshape(shape, gather, indices, ops):
    model = build(f"float[{shape}] x", f"y = {gather}(x, i)", i=indices)
    assert ops_after(GatherToReshape, model) == ops


@pytest.mark.parametrize(
    ("shape", "gather", "indices", "reason"),
    [
        ("N,3", "Gather<axis=1>", [0, 2, 1], "order"),
        ("N,3", "Gather<axis=1>", [0, 1], "each index"),
        ("N,3", "Gather", [0, 1], "static"),
        ("1,3", "Gather", [0], "batch"),
        ("2,3", "GatherND", GRID[::-1], "order"),
        ("2,2,3", "GatherND<batch_dims=1>", np.stack([GRID, GRID[::-1]]), "order"),
    ],
)
def test_any_other_gather_stays(shape, gather, indices, reason):
    model = build(f"float[{shape}] x", f"y = {gather}(x, i)", i=np.array(indices))
    assert reason in refusal(GatherToReshape, model)


GATE = "g = ReduceMax(x, #[1]) s = Shape(x) e = Expand(g, s)"


@pytest.mark.parametrize(
    "readers", ["y = Mul(x, e)", "a = Sub(e, x) c = Less(x, e) y = Where(c, a, e)"]
)
def test_an_expand_goes_if_its_readers_broadcast(readers):
    assert "Expand" not in ops_after(DropExpand, build("float[N,3,W] x", f"{GATE} {readers}"))


def test_two_expands_of_an_outer_product_go():
    body = "a = Expand(x, #[3,4]) b = Expand(w, #[3,4]) y = Mul(a, b)"
    assert op_types(after(cleanup, build("float[3,1] x, float[4] w", body))) == ["Mul"]


@pytest.mark.parametrize(
    ("readers", "reason"),
    [
        ("y = Mul(e, e)", "whole shape"),
        ("y = Mul(e, #f2)", "whole shape"),
        ("y = PRelu(e, x)", "whole shape"),
        ("y = Pow(x, e)", "whole shape"),
        ("m = Mul(x, e) y = Concat<axis=0>(m, e)", "whole shape"),
        ("m = Add(x, e) y = Softmax(m)", "attention mask"),
    ],
)
def test_any_other_expand_stays(readers, reason):
    assert reason in refusal(DropExpand, build("float[N,3,W] x", f"{GATE} {readers}"))


def test_an_expand_that_adds_an_axis_or_follows_a_static_batch_stays():
    assert refusal(DropExpand, build("float[3] x", "e = Expand(x, #[1,3]) y = Add(e, x)"))
    body = "s = Shape(x) e = Expand(v, s) y = Add(e, w)"
    assert refusal(DropExpand, build("float[1,3] x", body, v=(3,), w=(1, 3)))


def upsampled(factors, attributes="", opset=18):
    body = f"s = Shape(x) t = Mul(s, #[{factors}]) y = Resize{attributes}(x, none, none, t)"
    body = body if opset < 13 else body.replace("none", "")
    return build("float[N,2,H,W] x", body, opset, none=np.array([], "f"))


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("points", ["half_pixel", "align_corners", "pytorch_half_pixel"])
def test_a_resize_by_whole_multiples_takes_scales(points, mode, opset):
    attributes = f'<mode="{mode}", coordinate_transformation_mode="{points}">'
    assert op_types(after(cleanup, upsampled("1,1,3,2", attributes, opset))) == ["Resize"]


def test_a_resize_back_to_the_size_before_a_stride_needs_even_sides():
    body = """p = MaxPool<kernel_shape=[1,1], strides=[2,2]>(x) s = Shape(x)
        y = Resize<mode="linear">(p, , , s)"""
    model, even = build("float[N,2,H,W] x", body), dict.fromkeys("HW", range(2, 64, 2))
    assert "whole multiple" in refusal(ResizeByScales, model)
    result = applied(ResizeByScales, model, real_feeds(model, (2, 4, 6)), dims=even)
    assert op_types(result) == ["MaxPool", "Resize"]


def test_a_resize_that_keeps_the_aspect_ratio_keeps_its_sizes():
    model = parse("""(float[H,W] x) => (float[?,?] y) { s = Shape(x)
        y = Resize<keep_aspect_ratio_policy="not_larger">(x, , , s) }""")
    assert "aspect" in refusal(ResizeByScales, model)


def test_a_transpose_that_only_gives_its_shape_goes():
    body = "t = Transpose<perm=[2,0,1]>(x) y = Shape<start=1>(t)"
    assert ops_after(ShapeOfTranspose, build("float[A,B,C] x", body)) == "Shape Gather"
    assert refusal(ShapeOfTranspose, build("float[A,B,C] x", body, outputs="y t"))


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("shape", ["1,8,3,5", "N,8,3,5"])
def test_shufflenets_split_needs_no_transpose(shape, opset):
    body = """r = Reshape(x, #[-1,2,15]) t = Transpose<perm=[1,0,2]>(r)
        u = Reshape(t, #[2,-1,4,3,5]) even = Gather(u, #0) odd = Gather(u, #1)"""
    model = build(f"float[{shape}] x", body, opset, "even odd")
    assert op_types(after(optimize, model)) == ["Reshape", "Split"]


def test_no_split_has_dynamic_sizes():
    body = """s = Shape(x) a = Slice(s, #[2], #[4]) c = Concat<axis=0>(#[-1,4,2], a)
        r = Reshape(x, c) u = Transpose<perm=[2,0,1,3,4]>(r)
        even = Gather(u, #0) odd = Gather(u, #1)"""
    model = build("float[N,8,H,W] x", body, outputs="even odd")
    assert "Split" not in op_types(after(optimize, model, assume_nonempty=True))


def test_picks_that_need_the_transpose_keep_it():
    body = "u = Transpose<perm=[3,0,2,1]>(x) even = Gather(u, #0) odd = Gather(u, #1)"
    model = build("float[N,3,4,2] x", body, outputs="even odd")
    assert "Split" not in op_types(after(optimize, model))


TO_LAST = "t = Transpose<perm=[0,2,3,1]>(x) v = Flatten(t)"
SHUFFLE = (
    "r = Reshape(x, #[-1,2,3,20]) t = Transpose<perm=[0,2,1,3]>(r) v = Reshape(t, #[-1,6,4,5])"
)


@pytest.mark.parametrize(
    ("body", "weights", "ops"),
    [
        (f"{TO_LAST} y = MatMul(v, w)", {"w": (120, 2)}, "Flatten MatMul"),
        (f"{TO_LAST} y = MatMul(v, w)", {"w": (120,)}, "Flatten MatMul"),
        (f"{TO_LAST} y = Gemm<transB=1>(v, w, b)", {"w": (2, 120), "b": (2,)}, "Flatten Gemm"),
        (
            f"{TO_LAST} p = Gemm(v, w) q = MatMul(v, u) y = Sub(p, q)",
            {"w": (120, 2), "u": (120, 2)},
            "Flatten Gemm MatMul Sub",
        ),
        (
            "t = Transpose<perm=[0,1,3,2]>(x) v = Reshape(t, #[-1,6,20]) y = MatMul(v, w)",
            {"w": (1, 20, 2)},
            "Reshape MatMul",
        ),
        (f"{SHUFFLE} y = Conv(v, w)", {"w": (2, 6, 3, 3)}, "Conv"),
    ],
)
def test_a_transpose_moves_into_the_weights(body, weights, ops):
    model = build("float[N,6,4,5] x", body, **weights)
    assert op_types(after(optimize, model, 1e-4)) == ops.split()
    assert "Transpose" in op_types(cleanup(model))


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        (f"{SHUFFLE} y = Conv<group=2>(v, w)", {"w": (2, 3, 1, 1)}),
        ("v = Transpose<perm=[0,2,3,1]>(x) y = MatMul(v, w)", {"w": (6, 2)}),
        ("v = Transpose<perm=[0,1,3,2]>(x) y = Conv(v, w)", {"w": (2, 6, 3, 1)}),
        (
            f"{TO_LAST} f = Flatten(x) p = MatMul(v, w) q = MatMul(f, w) y = Sub(p, q)",
            {"w": (120, 2)},
        ),
    ],
)
def test_any_other_transpose_stays_before_its_layer(body, weights):
    assert "Transpose" in op_types(
        after(optimize, build("float[N,6,4,5] x", body, **weights), 1e-4)
    )


@needs_recent_onnxruntime
def test_a_gather_whose_indices_have_their_own_batch_stays():
    model = build("float[N,2] x", "y = GatherND<batch_dims=1>(x, i)", i=np.array([[[0], [1]]] * 2))
    assert op_types(after(cleanup, model)) == ["GatherND"]


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize(("divisor", "stays"), [("s", True), ("#[3]", False)])
def test_an_empty_expand_hides_a_divisor_of_zero(op, divisor, stays):
    model = build("int64[N] x", f"s = Shape(x) e = Expand({divisor}, s) y = {op}(x, e)")
    assert ("Expand" in op_types(after(cleanup, model))) == stays
