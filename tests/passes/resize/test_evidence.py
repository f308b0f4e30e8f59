"""Each kind of evidence, by round trip: a trace at one size must become the trace at another."""

import numpy as np
import onnx
import pytest

from onnx_reshape_rules import optimize, requirements, resize
from tests.passes.resize.programs import positions, verdict
from tests.passes.resize.tracing import (
    END,
    Trace,
    assert_round_trip,
    assert_runs_as,
    feed_for,
    shapes_of,
)
from tests.support import DATA, assert_outputs, load, parse, runs, session, stored_feeds

RATES = 10000.0 ** -(positions(4) / 4)


def sequence(body, opset=18, width=8):
    """`body(g, x, t)` gives the output. `x` is `[1, t, width]`."""

    def build(t):
        g = Trace(opset=opset)
        return g.model(body(g, g.input("x", 1, t, width), t))

    return build


def image(body, opset=18):
    def build(h, w):
        g = Trace(opset=opset)
        return g.model(body(g, g.input("x", 1, 4, h, w), h, w))

    return build


def down(g, x):
    return g.Conv(x, g.weights(4, 4, 2, 2), strides=[2, 2])


def cells(h, w):
    """The column and the row of each cell, as `[h * w, 2]`."""
    return np.stack(np.meshgrid(positions(w), positions(h)), 2).reshape(-1, 2)


def steps(t):
    return positions(t) - positions(t)[:, None]


def scores(g, x):
    return g.MatMul(x, g.Transpose(x, perm=[0, 2, 1]))


def rotary(t, wave):
    return wave(np.tile(positions(t)[:, None] * RATES, 2))


def heads(g, x, t):
    h = g.Transpose(g.Reshape(g.Reshape(x, [-1, t, 8]), [1, t, -1, 4]), perm=[0, 2, 1, 3])
    weights = g.Softmax(g.Mul(g.MatMul(h, g.Transpose(h, perm=[0, 1, 3, 2])), 0.5))
    return g.Reshape(g.Transpose(g.MatMul(weights, h), perm=[0, 2, 1, 3]), [t, 8])


def class_token(g, x, t, opset=18):
    both = g.Softmax(g.Concat(g.weights(1, 1, 8), x, axis=1), axis=1)
    sizes = ([[1, t]], {}) if opset >= 13 else ([], {"split": [1, t]})
    return g.Add(*g.Split(both, *sizes[0], axis=1, outputs=2, **sizes[1]))


def fused_attention(g, x, t):
    h = g.Unsqueeze(x, [1])
    return g.Attention(h, h, h, np.where(steps(t) > 0, -1e9, 0))


def assigned(g, x, t):
    places = np.stack(np.meshgrid([0], np.arange(t), [0, 1], indexing="ij"), 3)
    return g.ScatterND(x, places, g.Exp(g.Slice(x, [0], [2], [2])))


def typed_like_a_range(g, t):
    steps = g.Range(0, t, 1)
    return g.Gather(g.weights(64, 8), g.Max(steps, g.CastLike(2.0, steps)))


SEQUENCES = {
    "heads as long as the input": heads,
    "class token": class_token,
    "rest": lambda g, x, t: g.Slice(x, [1], [t], [1]),
    "shifted": lambda g, x, t: g.Sub(g.Slice(x, [1], [END], [1]), g.Slice(x, [0], [t - 1], [1])),
    "causal conv": lambda g, x, t: g.Add(x, g.Slice(g.Pad(x, [0, 3, 0, 0, 0, 0]), [0], [t], [1])),
    "first and last": lambda g, x, t: g.Add(g.Gather(x, 0, axis=1), g.Gather(x, -1, axis=1)),
    "flipped": lambda g, x, t: g.Gather(x, np.arange(t)[::-1], axis=1),
    "assigned": assigned,
    "expanded": lambda g, x, t: g.Mul(x, g.Expand(g.ReduceMax(x, [1]), [1, t, 8])),
    "tiled": lambda g, x, t: g.Concat(x, g.Tile(g.weights(1, 1, 3), [1, t, 1]), axis=2),
    "mean": lambda g, x, t: g.Div(g.ReduceSum(x, [1]), float(t)),
    "variance": lambda g, x, t: g.Mul(g.ReduceSumSquare(x, [1]), 1 / (t - 1)),
    "mean of channels": lambda g, x, t: g.Div(g.ReduceSum(x, [2]), 8.0),
    "scaled attention": lambda g, x, t: g.Mul(scores(g, x), 8**-0.5),
    "looked up": lambda g, x, t: g.Add(x, g.Gather(g.weights(64, 8), np.arange(t) + 2)),
    "sliced": lambda g, x, t: g.Add(x, g.Slice(g.weights(64, 8), [0], [t])),
    "range": lambda g, x, t: g.Add(x, g.Gather(g.weights(64, 8), g.Range(0, t, 1))),
    "angles": lambda g, x, t: g.Mul(x, g.Cos(rotary(t, np.array))),
    "rotary": lambda g, x, t: g.Add(g.Mul(x, rotary(t, np.cos)), g.Mul(x, rotary(t, np.sin))),
    "centres": lambda g, x, t: g.Add(x, (positions(t)[:, None] + 0.5) / t),
    "causal": lambda g, x, t: g.Where(steps(t) <= 0, scores(g, x), -1e4),
    "banded": lambda g, x, t: g.Softmax(
        g.Add(scores(g, x), np.where(abs(steps(t)) > 1, -np.inf, 0))
    ),
    "distances": lambda g, x, t: g.Sub(scores(g, x), abs(steps(t)) * [[[1.0]], [[0.25]]]),
    "typed like a range": lambda g, x, t: g.Add(x, typed_like_a_range(g, t)),
    "mask of ones": lambda g, x, t: g.Mul(x, g.Gather(np.ones((t, 1)), np.arange(t))),
    "row of a maximum": lambda g, x, t: g.Gather(positions(t) * 3, g.ArgMax(x, axis=1)),
    "row of a codebook": lambda g, x, t: g.Gather(g.weights(8, 5), g.ArgMax(x, axis=2)),
    "row of a token that was found": lambda g, x, t: g.Gather(
        g.weights(8, 5), g.Gather(g.Squeeze(g.ArgMax(x, axis=2), [0]), g.ArgMax(x, axis=1))
    ),
    "mask of the largest": lambda g, x, t: g.ScatterElements(
        np.zeros((1, t, 8)), *g.TopK(x, [3], axis=1, outputs=2)[::-1], axis=1
    ),
    "triangle": lambda g, x, t: g.Mul(scores(g, x), g.Trilu(g.ConstantOfShape([t, t], value=ONE))),
}
ONE = onnx.numpy_helper.from_array(np.ones(1, np.float32))


@pytest.mark.parametrize("name", SEQUENCES)
def test_a_length(name):
    assert_round_trip(sequence(SEQUENCES[name]), [8], [5], [19])


def test_a_grid_of_flat_indices_that_is_scaled():
    build = image(lambda g, x, h, w: g.Add(x, positions(h * w).reshape(h, w) * 0.01))
    assert_round_trip(build, [24, 36], [36, 48])


def test_the_cell_of_a_peak():
    def peak(g, x, h, w):
        return g.Gather(cells(h, w), g.ArgMax(g.Reshape(x, [1, 4, h * w]), axis=2))

    assert_round_trip(image(peak), [6, 10], [4, 5], [12, 12])


def test_the_attributes_of_older_opsets():
    assert_round_trip(
        sequence(lambda g, x, t: class_token(g, x, t, 11), 11), [8], [5], dynamic=False
    )
    rest = sequence(lambda g, x, t: g.Slice(x, starts=[1], ends=[t], axes=[1]), 9)
    assert_round_trip(rest, [8], [5], [19])


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 23, reason="Attention came with opset 23")
def test_the_mask_of_a_fused_attention():
    assert_round_trip(sequence(fused_attention, 23), [12], [5], [19])


BODIES = {
    "If": """<int64[3] s = {@,2,4}, float z = {0}> { m = ReduceMax<keepdims=0>(x) c = Greater(m, z)
        y = If(c) <then_branch = a () => (float[@,2,4] p) { p = Reshape(x, s) },
                   else_branch = b () => (float[@,2,4] q) { n = Neg(x) q = Reshape(n, s) }> }""",
    "Loop": """<int64 n = {3}, bool t = {1}, int64[3] s = {@,2,4}, int64[3] u = {1,@,8}> {
        y = Loop(n, t, x) <body = b (int64 i, bool c, float[1,@,8] h) => (bool d, float[1,@,8] k)
            { d = Identity(c) r = Reshape(h, s) e = Softmax(r) k = Reshape(e, u) }> }""",
    "Scan": """<int64[3] s = {@,2,4}> { r = Reshape(x, s) y = Scan<num_scan_inputs=1,
        body = b (float[2,4] v) => (float[2,4] q) { q = Neg(v) }>(r) }""",
    "function": """{ y = local.F(x) } <domain: "local", opset_import: ["": 18]> F(a) => (b)
        { s = Constant<value_ints=[@,2,4]>() b = Reshape(a, s) }""",
}


@pytest.mark.parametrize("name", BODIES)
def test_a_length_inside_a_body(name):
    text = f"(float[1,@,8] x) => (float[?,?,?] y) {BODIES[name]}"
    assert_round_trip(lambda t: parse(text.replace("@", str(t))), [12], [7])


def levels(g, x, h, w):
    """Two scales of a detector, as `[cells, 4]`."""
    maps = [fine := down(g, x), down(g, fine)]
    rows = [g.Reshape(g.Transpose(m, perm=[0, 2, 3, 1]), [1, -1]) for m in maps]
    return g.Reshape(g.Concat(*rows, axis=1), [-1, 4]), [(h // n, w // n, n) for n in (2, 4)]


def decoded(g, x, h, w):
    rows, scales = levels(g, x, h, w)
    grid = np.concatenate([np.tile(cells(a, b), 2) + 0.5 for a, b, _ in scales])
    strides = np.concatenate([np.full((a * b, 1), float(n)) for a, b, n in scales])
    return g.Mul(g.Add(rows, grid), strides)


def priors(g, x, h, w):
    rows, scales = levels(g, x, h, w)
    return g.Add(
        rows, np.concatenate([np.tile((cells(a, b) + 0.5) / [b, a], 2) for a, b, _ in scales])
    )


def split_by_scale(g, x, h, w):
    rows, ((a, b, _), (c, d, _)) = levels(g, x, h, w)
    return g.Reshape(g.Split(g.Softmax(rows, axis=0), [a * b, c * d], outputs=2)[1], [c, d, 4])


def windows(g, x, h, w):
    cut = g.Transpose(g.Reshape(x, [4, h // 4, 4, w // 4, 4]), perm=[1, 3, 0, 2, 4])
    mixed = g.Reshape(g.Softmax(g.Reshape(cut, [-1, 4, 16])), [h // 4, w // 4, 4, 4, 4])
    return g.Reshape(g.Transpose(mixed, perm=[2, 0, 3, 1, 4]), [4, h, w])


def unshuffled(g, x, h, w):
    cut = g.Transpose(g.Reshape(x, [4, h // 2, 2, w // 2, 2]), perm=[0, 2, 4, 1, 3])
    return g.Conv(g.Reshape(cut, [1, 16, h // 2, w // 2]), g.weights(2, 16, 1, 1))


def turned(g, x, h, w):
    flat = g.Softmax(g.Reshape(g.Transpose(x, perm=[0, 1, 3, 2]), [4, h * w]))
    return g.Reshape(flat, [4, w, h])


def pyramid(g, x, h, w):
    whole = g.AveragePool(x, kernel_shape=[h, w], strides=[h, w])
    return g.Concat(x, g.Resize(whole, "", "", [1, 4, h, w]), axis=1)


def unpooled(g, x, h, w):
    pooled, places = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], outputs=2)
    return g.Add(x, g.MaxUnpool(pooled, places, [1, 4, h, w], kernel_shape=[2, 2], strides=[2, 2]))


IMAGES = {
    "decoded": decoded,
    "priors": priors,
    "split by scale": split_by_scale,
    "windows": windows,
    "unshuffled": unshuffled,
    "width first": turned,
    "pyramid": pyramid,
    "unpooled": unpooled,
    "strip": lambda g, x, h, w: g.MaxPool(x, kernel_shape=[1, w]),
    "back up": lambda g, x, h, w: g.Resize(down(g, x), "", "", [1, 4, h, w], mode="linear"),
    "transposed conv": lambda g, x, h, w: g.ConvTranspose(
        down(g, x), g.weights(4, 1, 3, 3), strides=[2, 2], output_shape=[h, w]
    ),
    "zeros": lambda g, x, h, w: g.Concat(x, np.zeros((1, 2, h, w)), axis=1),
    "cell numbers": lambda g, x, h, w: g.Add(x, positions(h * w).reshape(h, w)),
    "sampling grid": lambda g, x, h, w: g.Add(
        x, g.GridSample(x, (cells(h, w) / [w - 1, h - 1] * 2 - 1).reshape(1, h, w, 2))
    ),
}


@pytest.mark.parametrize("name", IMAGES)
def test_a_resolution(name):
    assert_round_trip(
        image(IMAGES[name]), [16, 16], [12, 24], [32, 16 + 4 * (name == "cell numbers")]
    )


def test_scales_that_were_sizes():
    def body(g, x, h, w):
        small = g.Conv(x, g.weights(4, 4, 1, 1), strides=[4, 4])
        sides = np.array([1, 1, h, w]) / [1, 1, (h + 3) // 4, (w + 3) // 4]
        return g.Upsample(small, sides * [1, 1, 1 + 1e-7, 1 + 1e-7], mode="linear")

    assert_round_trip(image(body, 9), [17, 17], [9, 29], [33, 21])


def decoder(past, t):
    """One layer with a cache. Its positions, its mask and its rotary angles are folded."""
    g = Trace()
    x, cache, mask = (
        g.input("x", 1, t, 8),
        g.input("past", 1, past, 8),
        g.input("mask", 1, past + t),
    )
    at = past + np.arange(t)
    x = g.Add(x, g.Gather(g.weights(64, 8), at))
    keys = g.Concat(cache, g.Mul(x, np.sin(np.tile(at[:, None] * RATES, 2))), axis=1)
    causal = np.where(positions(past + t) > at[:, None], -1e4, 0)
    weights = g.Add(g.MatMul(x, g.Transpose(keys, perm=[0, 2, 1])), causal)
    return g.model(
        g.MatMul(g.Softmax(g.Add(weights, g.Reshape(mask, [1, 1, past + t]))), keys), keys
    )


def test_a_decoder_with_a_cache():
    assert_round_trip(decoder, [7, 4], [12, 6], [3, 9], [10, 1])


def test_an_input_that_is_left_out_follows():
    result = resize(decoder(7, 4), {"x": [1, "seq", 8], "past": [1, "past", 8]})
    assert shapes_of(result)["mask"] in ([1, "past+seq"], [1, "seq+past"])
    assert_runs_as(result, decoder(10, 2))
    assert [need.formula for need in requirements(result) if "64" in need.formula]


def test_a_learned_table_serves_shorter_lengths():
    build = sequence(lambda g, x, t: g.Add(x, g.weights(64, 8)[:t]))
    result = assert_round_trip(build, [12], [5])
    assert "x_1 <= 12" in [need.formula for need in requirements(result)]
    assert not runs(result, [feed_for(build(13))])
    with pytest.raises(ValueError, match=r"at most 12.*learned table has 12 positions; try 12"):
        resize(build(12), {"x": [1, 13, 8]})


def test_sizes_with_two_readings_fail_in_a_dynamic_result():
    build = image(IMAGES["back up"])
    result = resize(build(16, 16), {"x": [1, 4, "h", "w"]})
    assert [len(runs(result, [feed_for(build(*s))])) for s in ((10, 6), (9, 6), (10, 7))] == [
        1,
        0,
        0,
    ]


def test_float16_rotary_tables_reach_far():
    def body(g, x, t):
        half = g.Cast(x, to=onnx.TensorProto.FLOAT16)
        turned = [g.Mul(half, rotary(t, wave).astype(np.float16)) for wave in (np.cos, np.sin)]
        return g.Cast(g.Add(*turned), to=onnx.TensorProto.FLOAT)

    assert_round_trip(sequence(body), [8], [700], tolerance=3e-3)


def test_a_quantised_model():
    def body(g, x, h, w):
        def rounded(value):
            return g.DequantizeLinear(
                g.QuantizeLinear(value, 0.02, np.uint8(128)), 0.02, np.uint8(128)
            )

        weights = g.DequantizeLinear(np.int8(g.weights(4, 4, 2, 2) * 400), 1 / 255)
        small = rounded(g.Conv(rounded(x), weights, strides=[2, 2]))
        zeros = g.DequantizeLinear(
            np.full((1, 2, h // 2, w // 2), 128, np.uint8), 0.02, np.uint8(128)
        )
        return rounded(g.Reshape(g.Concat(small, zeros, axis=1), [1, 6, h * w // 4]))

    assert_round_trip(image(body), [128, 128], [12, 24])


def test_a_batch_in_the_same_call():
    build = image(decoded)
    result = resize(build(16, 16), {"x": ["n", 4, "h", 24]})
    twin = build(12, 24)
    feed = feed_for(twin)
    (one,) = session(twin).run(None, feed)
    (both,) = session(result).run(None, {"x": np.concatenate([feed["x"] * 0, feed["x"]])})
    np.testing.assert_allclose(both[len(one) :], one, 1e-5, 1e-5)


def test_inputs_that_share_a_batch():
    text = "(float[4,2,3,3] x, float[4,1] t) => (float[4,18] y) { f = Flatten(x) y = Add(f, t) }"
    result = resize(parse(text), {"x": [2, 2, 5, 3], "t": [2, 1]})
    assert_runs_as(
        result, parse(text.replace("[4,", "[2,").replace("3,3", "5,3").replace("18", "30"))
    )


def test_the_detector_with_a_baked_grid():
    path = DATA / "wanted" / "resize-detector-baked-grid.onnxtxt"
    expected = runs(load(path.with_suffix(".wanted.onnxtxt")), stored_feeds(path))
    assert_outputs(resize(load(path), {"x": [1, 1, 16, 20]}), expected)


def test_a_real_export_that_is_frozen_and_folded():
    dynamic = load(DATA / "exports" / "mha.dynamo.onnx")
    frozen = optimize(dynamic, input_shapes={"x": [1, 8, 32]})
    feeds = [{"x": np.float32(np.random.default_rng(0).random((1, t, 32)))} for t in (3, 8, 20)]
    assert_outputs(resize(frozen, {"x": [1, "t", 32]}), runs(dynamic, feeds), tolerance=1e-5)


def test_random_programs_are_right_or_refused(request):
    verdicts = {seed: verdict(seed) for seed in range(request.config.getoption("--programs"))}
    assert {seed for seed, found in verdicts.items() if found in ("fails", "wrong")} == set()
    assert [*verdicts.values()].count("right") > len(verdicts) / 4
