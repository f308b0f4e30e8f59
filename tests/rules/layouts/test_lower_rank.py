import re

import numpy as np
import pytest

from onnx_reshape_rules import cleanup
from tests.rules.layouts.models import after, build, highest_rank
from tests.support import DATA, ENTRY_POINTS, load, nodes, op_types

HEADS = "r = Reshape(x, #[0,0,3,2,4]) t = Transpose<perm=[2,0,3,1,4]>(r)"
SCORES = "d = Sub(q, k) y = Mul(d, v)"
HIGH = {
    "channel shuffle": (
        "float[N,6,2,3] x",
        "r = Reshape(x, #[0,2,3,2,3]) t = Transpose<perm=[0,2,1,3,4]>(r) "
        "y = Reshape(t, #[0,6,2,3])",
    ),
    "pixel shuffle of integers": (
        "int64[N,8,3,5] w",
        "x = CumSum(w, #1) r = Reshape(x, #[0,2,2,2,3,5]) t = Transpose<perm=[0,1,4,2,5,3]>(r) "
        "y = Reshape(t, #[0,2,6,10])",
    ),
    "pixel unshuffle": (
        "float[N,2,6,4] x",
        "r = Reshape(x, #[0,2,3,2,2,2]) t = Transpose<perm=[0,1,3,5,2,4]>(r) "
        "y = Reshape(t, #[0,8,3,2])",
    ),
    "reversed axes": (
        "float[N,72] x",
        "r = Reshape(x, #[0,2,3,2,3,2]) t = Transpose<perm=[0,5,4,3,2,1]>(r) y = Flatten(t)",
    ),
    "heads by Gather": (
        "float[B,S,24] x",
        f"{HEADS} q = Gather(t, #0) k = Gather(t, #1) v = Gather(t, #-1) {SCORES}",
    ),
    "heads by Split": (
        "float[B,S,24] x",
        f"{HEADS} a, b, c = Split(t, #[1,1,1]) q = Squeeze(a, #[0]) k = Squeeze(b, #[0]) "
        f"v = Squeeze(c, #[0]) {SCORES}",
    ),
    "shared key heads": (
        "float[2,2,3,4] x",
        "u = Unsqueeze(x, #[2]) e = Expand(u, #[2,2,3,3,4]) y = Reshape(e, #[2,6,3,4])",
    ),
    "ops between": (
        "float[N,12,2,3] x",
        "r = Reshape(x, #[0,3,4,2,3]) t = Transpose<perm=[0,1,3,4,2]>(r) s = Sigmoid(t) "
        "a, b = Split<axis=4>(s, #[1,3]) m = Mul(a, #f2) c = Concat<axis=4>(b, m) "
        "y = Reshape(c, #[0,18,4])",
    ),
    "a mean over frames and pixels": (
        "float[N,72] x",
        "r = Reshape(x, #[0,2,3,4,3]) y = ReduceMean<keepdims=0>(r, #[1,3,4])",
    ),
    "broadcasts that alternate": (
        "float[N,36] x",
        "a = Reshape(x, #[0,1,3,4,3]) h = Slice(x, #[0], #[18], #[1]) "
        "b = Reshape(h, #[0,2,3,1,3]) m = Mul(a, b) y = Reshape(m, #[0,72])",
    ),
    "patches by Einsum": (
        "float[N,3,4,6] x",
        'r = Reshape(x, #[0,3,2,2,3,2]) e = Einsum<equation="nchpwq->nhwpqc">(r) '
        "y = Reshape(e, #[0,6,12])",
    ),
    "rows that are assigned": (
        "float[3,24] x",
        "r = Reshape(x, #[3,2,3,2,2]) s = Slice(r, #[0], #[2]) n = Neg(s) "
        "i = Reshape(#[2,0], #[2,1]) p = ScatterND(r, i, n) y = Reshape(p, #[3,24])",
    ),
    "repeated pixels": (
        "float[N,3,H,W] x",
        "u = Unsqueeze(x, #[3,5]) e = Expand(u, #[1,1,1,2,1,2]) s = Shape(x) "
        "t = Mul(s, #[1,1,2,2]) y = Reshape<allowzero=1>(e, t)",
    ),
    "a size that no input of the model has": (
        "float[N,4,H,8] w",
        "x = Pad(w, #[0,0,1,0,0,0,0,0]) r = Reshape(x, #[0,4,0,2,4]) "
        "y = ReduceSum<keepdims=0>(r, #[4])",
    ),
    "a reduction": (
        "float[N,6,2,3] x",
        "r = Reshape(x, #[0,2,3,2,3]) y = ReduceSum<keepdims=0>(r, #[1])",
    ),
}


@pytest.mark.parametrize("name", HIGH)
@pytest.mark.parametrize("entry_point", ENTRY_POINTS.values())
def test_a_pattern_is_lowered(name, entry_point):
    model = build(*HIGH[name])
    assert highest_rank(model) > 4
    assert highest_rank(after(entry_point, model, max_rank=4)) <= 4


@pytest.mark.parametrize(
    "path", sorted(DATA.glob("wanted/rank*[!d].onnxtxt")), ids=lambda p: p.stem
)
def test_what_users_asked_for(path):
    model = load(path)
    assert highest_rank(after(cleanup, model)) > 4, "lowering is opt-in"
    assert highest_rank(after(cleanup, model, max_rank=4)) <= 4


@pytest.mark.parametrize(
    ("cut", "perm", "target", "op"),
    [
        ("0,2,2,2,4,6", "0,1,4,2,5,3", "0,2,8,12", "DepthToSpace"),
        ("0,2,2,2,4,6", "0,3,4,1,5,2", "0,2,8,12", "DepthToSpace"),
        ("0,8,2,2,3,2", "0,3,5,1,2,4", "0,32,2,3", "SpaceToDepth"),
    ],
)
def test_a_pixel_shuffle_is_one_op(cut, perm, target, op):
    body = f"r = Reshape(x, #[{cut}]) t = Transpose<perm=[{perm}]>(r) y = Reshape(t, #[{target}])"
    assert op_types(after(cleanup, build("float[N,8,4,6] x", body), max_rank=4)) == [op]


@pytest.mark.parametrize("entry_point", ENTRY_POINTS.values())
def test_an_assignment_to_a_slice_is_lowered(entry_point):
    body = """r = Reshape(x, #[2,3,2,2,3]) s = Slice(r, #[0], #[2], #[4]) n = Neg(s)
        p = ScatterND(r, places, n) y = Reshape(p, #[2,12,3])"""
    places = np.moveaxis(np.indices((2, 3, 2, 2, 2)), 0, -1) - np.array([0, 3, 0, 0, -1])
    model = build("float[2,36] x", body, places=places)
    assert highest_rank(after(entry_point, model, max_rank=4)) <= 4


@pytest.mark.parametrize("name", ["pixel unshuffle", "reversed axes", "shared key heads"])
def test_each_new_node_of_a_quantised_model_gets_a_pair(name):
    inputs, body = HIGH[name]
    pair = "{0}q = QuantizeLinear({0}f, scale, zero) {0} = DequantizeLinear({0}q, scale, zero)"
    body = re.sub(r"(\w+)( = [^)]*\))", lambda m: f"{m[1]}f{m[2]} {pair.format(m[1])}", body)
    body = f"{pair.format('x')} {body}"
    model = build(f"{inputs}f", body, scale=np.float32(0.013), zero=np.uint8(120))
    result = after(cleanup, model, max_rank=4)
    assert highest_rank(result) == 4
    for node in (node for node in nodes(result) if "uantize" not in node.op_type):
        assert node.inputs[0].producer().op_type == "DequantizeLinear"
        assert [user.op_type for user in node.successors()] == ["QuantizeLinear"]


def test_fused_heads_become_a_split():
    result = after(cleanup, build(*HIGH["heads by Gather"]), max_rank=4)
    assert op_types(result)[:3] == ["Reshape", "Transpose", "Split"]


def test_a_limit_of_5_leaves_rank_5_alone():
    model = build(*HIGH["channel shuffle"])
    assert op_types(after(cleanup, model, max_rank=5)) == op_types(model)
    assert highest_rank(after(cleanup, build(*HIGH["reversed axes"]), max_rank=5)) <= 5


def test_inputs_and_outputs_keep_their_rank():
    model = build("float[N,2,3,2,3] x", "a = Relu(x) t = Transpose(a) y = Neg(t)")
    assert highest_rank(after(cleanup, model, max_rank=4)) <= 4


def test_what_cannot_be_lowered_stays_right_and_is_reported(caplog):
    body = "r = Reshape(x, #[0,2,3,2,3]) c = Conv(r, w) y = Reshape(c, #[0,12])"
    model = build("float[N,36] x", body, w=(2, 2, 1, 2, 2))
    assert op_types(after(cleanup, model, max_rank=4)) == op_types(model)
    assert "Conv 'c' has no form at rank 4" in caplog.text and "way out" in caplog.text


@pytest.mark.parametrize("limit", [3, 0, "4", True, 4.0])
def test_a_wrong_limit(limit):
    with pytest.raises((TypeError, ValueError), match="max_rank must be"):
        cleanup(build(*HIGH["channel shuffle"]), max_rank=limit)
