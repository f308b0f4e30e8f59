"""Where the file allows two readings, `resize` refuses, and `follow` and `keep` settle it."""

import logging
import pickle

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnx_reshape_rules import optimize, requirements, resize
from tests.passes.resize.programs import positions
from tests.passes.resize.test_evidence import cells, down, image, scores, sequence, steps
from tests.passes.resize.tracing import (
    END,
    Trace,
    assert_round_trip,
    assert_runs_as,
    feed_for,
    named_shapes,
    shapes_of,
)
from tests.support import assert_outputs, parse, runs

ONES = np.ones((4, 4, 3, 3))
DOUBTS = {
    "a factor": lambda g, x, n: g.Mul(x, float(n), name="it"),
    "a reciprocal": lambda g, x, n: g.Mul(x, 1 / n, name="it"),
    "a root": lambda g, x, n: g.Div(g.ReduceSum(x, [1]), n**0.5, name="it"),
    "a count of pairs": lambda g, x, n: g.Div(g.ReduceSum(x, [1]), n * (n - 1.0), name="it"),
    "a share": lambda g, x, n: g.TopK(x, [n // 2], axis=1, outputs=2, name="it")[0],
    "a diagonal": lambda g, x, n: g.Trilu(scores(g, x), n // 2, name="it"),
    "a turn": lambda g, x, n: g.Mul(x, 2 * np.pi / n, name="it"),
    "a bound": lambda g, x, n: g.Clip(g.Mul(x, 100.0), 0.0, n - 1.0, name="it"),
    "an index": lambda g, x, n: g.Gather(x, n - 1, axis=1, name="it"),
    "an end": lambda g, x, n: g.Slice(x, [0], [n - 1], [1], name="it"),
    "an expansion": lambda g, x, n: g.Expand(g.ReduceMax(x, [1]), [1, n, 8], name="it"),
    "a count": lambda g, x, n: g.TopK(g.Tile(x, [1, 1, 4]), [n], outputs=2, name="it")[0],
    "a sum of ones": lambda g, x, n: g.Div(x, g.ReduceSum(np.ones((1, n, 1)), [1], name="it")),
    "a mean position": lambda g, x, n: g.Sub(
        x, g.ReduceMean(g.Range(0.0, float(n), 1.0, name="it"))
    ),
    "a pad": lambda g, x, n: g.Pad(x, [0, n, 0, 0, 0, 0], name="it"),
}


@pytest.mark.parametrize("name", DOUBTS)
def test_a_number_that_may_be_the_size(name):
    following, staying = sequence(DOUBTS[name]), sequence(lambda g, x, t: DOUBTS[name](g, x, 12))
    with pytest.raises(ValueError, match=r"'it': .* may be .*follow 'it.*keep 'it"):
        resize(following(12), {"x": [1, 20, 8]})
    assert_round_trip(following, [12], [20], follow=["it"])
    assert_round_trip(staying, [12], [20], keep=["it"])


@pytest.mark.parametrize(
    "summed",
    [
        "com.microsoft.FusedMatMul<transB=1>(h, h)",
        'Einsum<equation="c,bct->b">(w, h)',
        "com.microsoft.DynamicQuantizeMatMul(h, columns, scale)",
        "DFT<onesided=1, axis=2>(signal)",
    ],
)
def test_a_divisor_behind_any_op_that_sums_a_shortened_axis(summed):
    def build(t):
        return parse(f"""(float[1,2,{t}] x) => (y)
            <float n = {{{t // 2}}}, float[2] w = {{1,2}}, float scale = {{1}},
             int64[1] last = {{3}}> {{
            h = MaxPool<kernel_shape=[2], strides=[2]>(x) signal = Unsqueeze(h, last)
            turned = Transpose<perm=[0,2,1]>(h) columns = Cast<to=2>(turned)
            s = {summed} y = Div(s, n) }}""")

    with pytest.raises(ValueError, match=r"Div 'y': its number 14 may be x.shape\[2\]//2"):
        resize(build(28), {"x": [1, 2, 40]})
    (wanted,) = runs(build(40), [feed_for(build(40))])
    assert_outputs(resize(build(28), {"x": [1, 2, 40]}, follow=["y"]), [wanted])


def column(make):
    return sequence(lambda g, x, t: g.Add(x, np.asarray(make(t), float).reshape(-1, 1)))


def dense(g, x, h, w):
    return g.MatMul(g.Flatten(x), g.weights(4 * h * w, 3))


def interpolated(g, x, t):
    coarse = g.weights(8, 3)
    return g.Add(x, np.stack([np.interp(np.linspace(0, 2, t), range(3), c) for c in coarse], 1))


def resampled(g, x, t):
    nearest = g.Cast(g.Mul(g.Range(0.0, float(t), 1.0), 5 / t), to=onnx.TensorProto.INT64)
    return g.Add(x, g.Gather(g.weights(5, 8), nearest))


def diagonal(g, x, t):
    return g.Slice(g.Flatten(scores(g, x)), [0], [END], [1], [t + 1])


def memory(g, x, t):
    return g.MatMul(x, g.Transpose(g.Gather(g.weights(64, 8), g.Range(0, t, 1))))


def warped(g, x, h, w):
    points = g.Mul(
        cells(h, w) / [w, h], g.Slice(g.ReduceMean(x, [2, 3], keepdims=0), [0], [2], [1])
    )
    return g.GridSample(x, g.Reshape(points, [1, h, w, 2]))


def fixed_chunks(g, x, t):
    return g.ReduceMean(g.Reshape(x, [1, 4, t // 4, 8]), [2])


def sized_priors(g, x, h, w):
    rows = g.Reshape(g.Transpose(x, perm=[0, 2, 3, 1]), [-1, 2, 2])
    centres = ((cells(h, w) + 0.5) / [w, h])[:, None]
    return g.Add(g.Mul(rows, np.ones((h * w, 1, 1)) * [[[3.0], [5.0]]] / [w, h]), centres)


def gram(g, x, h, w):
    rows = g.Reshape(x, [1, 4, h * w])
    return g.Div(g.MatMul(rows, g.Transpose(rows, perm=[0, 2, 1])), 4.0 * h * w)


def variation(g, x, h, w):
    return g.Div(g.ReduceSum(g.Slice(x, [1], [END], [2])), (h - 1.0) * w)


def pyramid(g, x, h, w):
    return g.Add(g.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2]), g.ReduceMean(x, [2, 3]))


def quantised_grid(g, x, h, w):
    moved = g.Add(x, positions(w) + np.zeros((h, 1)))
    return g.QuantizeLinear(moved, 0.07, np.uint8(10))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (column(np.hanning), "no formula gives it"),
        (column(lambda t: np.arange(t) == t - 1), "no formula gives it"),
        (column(lambda t: positions(t) / t), "may count in fractions"),
        (column(lambda t: np.linspace(0, 5, t)), "goes up by"),
        (column(lambda t: positions(t) - t / 2), "counts from -6"),
        (column(lambda t: np.full(t, 1 / t)), "may be 1/"),
        (sequence(lambda g, x, t: g.Pad(x, [0, 0, 0, 0, 20 - t, 0])), "up to 20"),
        (
            sequence(
                lambda g, x, t: g.Add(x, np.cos(np.outer(positions(t) + 0.5, range(8)) * 3 / t))
            ),
            "no formula",
        ),
        (sequence(lambda g, x, t: g.Concat(x, np.zeros((1, 32 - t, 8)), axis=1)), "up to 32"),
        (sequence(lambda g, x, t: g.Pad(x, [0, t // 2, 0] * 2)), "may be a share"),
        (sequence(lambda g, x, t: g.Slice(x, [1], [t + 1], [1])), "cuts at 13 of 12"),
        (sequence(lambda g, x, t: g.Expand(g.ReduceMax(x, [1]), [t - 1, 8])), "is 11, which"),
        (sequence(lambda g, x, t: g.Mul(x, g.Mul(float(t), 0.3))), "its number 12"),
        (sequence(lambda g, x, t: g.Slice(x, [0], [END], [1], [t // 3])), "step of 4 may be"),
        (
            sequence(lambda g, x, t: g.Split(x, axis=1, num_outputs=2, outputs=2)[1]),
            "into 2 equal parts",
        ),
        (sequence(interpolated), "no formula gives it"),
        (sequence(resampled), "positions times a scale"),
        (sequence(diagonal), "step of 13 may come from"),
        (sequence(memory), "reads a Range of 12"),
        (
            sequence(
                lambda g, x, t: g.AveragePool(
                    g.Transpose(x, perm=[0, 2, 1]), kernel_shape=[t // 2 + 1]
                )
            ),
            "pools to 6",
        ),
        (
            sequence(lambda g, x, t: g.Add(x, np.sin(np.outer(positions(t), range(8)) / t))),
            "goes up",
        ),
        (sequence(lambda g, x, t: g.Add(scores(g, x), 1.0 * (abs(steps(t)) > t / 2))), "a band of"),
        (sequence(fixed_chunks), "cuts x.shape.1. into 4 parts of 3"),
        (sequence(lambda g, x, t: g.Reshape(x, [1, 8, t])), "no one entry of its target"),
        (
            sequence(lambda g, x, t: g.Split(x, [t // 2] * 2, axis=1, outputs=2)[1]),
            "cuts at 6 of 12",
        ),
        (sequence(lambda g, x, t: g.Slice(x, [t - 4], [END], [1])), "cuts at 8 of 12"),
        (sequence(lambda g, x, t: g.Gather(x, [1, 5, t - 1], axis=1)), "its indices were made for"),
        (sequence(lambda g, x, t: g.MatMul(g.weights(t, t), x)), "weights were made for one size"),
        (sequence(lambda g, x, t: g.Identity(positions(t))), "axis 0 of its constant"),
    ],
)
def test_a_length_that_cannot_be_told(build, reason):
    for length in (8, "t"):
        with pytest.raises(ValueError, match=reason.replace("x.shape.1.", ".*")):
            resize(build(12), {"x": [1, length, 8]})


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (dense, "weights were made for one size"),
        (lambda g, x, h, w: g.Add(x, g.weights(1, 4, h, w)), "no formula gives it"),
        (lambda g, x, h, w: g.AveragePool(x, kernel_shape=[4, 4], strides=[4, 4]), "pools to 4"),
        (lambda g, x, h, w: g.Resize(x, "", "", [1, 4, 32, 32]), "gives a side of 32"),
        (lambda g, x, h, w: g.Resize(down(g, x), "", "", [1, 4, 11, 11]), "gives a side of 11"),
        (lambda g, x, h, w: g.GridSample(x, cells(h, w).reshape(1, h, w, 2)), "axis 1 of its"),
        (gram, r"its number 1024 may be 4\*"),
        (lambda g, x, h, w: g.Div(x, float(np.hypot(h, w))), "may be sqrt"),
        (variation, "its number 240 may be"),
        (pyramid, "pools to 8"),
        (warped, "it cuts up 256"),
        (sized_priors, "fractions of"),
        (quantised_grid, "its range was measured on positions"),
    ],
)
def test_a_resolution_that_cannot_be_told(body, reason):
    with pytest.raises(ValueError, match=reason):
        resize(image(body)(16, 16), {"x": [1, 4, 8, 32]})  # as many pixels as before


@pytest.mark.parametrize(("op_type", "kernel"), [("MaxPool", [2, 3]), ("AveragePool", [1, 3])])
def test_an_adaptive_pool_to_many_cells(op_type, kernel):
    build = image(lambda g, x, h, w: getattr(g, op_type)(x, kernel_shape=kernel, strides=kernel))
    with pytest.raises(ValueError, match="pools to 12 cells"):
        resize(build(24, 36), {"x": [1, 4, 36, 48]})


def test_offsets_that_are_multiples_of_the_size_follow_together():
    build = sequence(lambda g, x, t: g.Add(g.ArgMax(x, axis=1), np.arange(8) * t, name="it"))
    with pytest.raises(ValueError, match=r"its number 84 may be 7\*"):
        resize(build(12), {"x": [1, 20, 8]})
    assert_round_trip(build, [12], [20], follow=["it"])


def test_a_cut_at_two_thirds_and_an_answer_that_is_no_reading():
    build = sequence(lambda g, x, t: g.Slice(x, [2 * t // 3], [END], [1], name="it"))
    with pytest.raises(ValueError, match=r"may be t-8 or .* follow 'it=t/9' does not settle"):
        resize(build(24), {"x": [1, "t", 8]}, follow=["it=t/9"])
    assert_runs_as(resize(build(24), {"x": [1, "t", 8]}, follow=["it=2*t//3"]), build(36))


def test_a_pad_of_nothing_before_a_stride_may_fill_up_to_a_multiple():
    build = image(lambda g, x, h, w: down(g, g.Pad(x, [0] * 6 + [h % 2, w % 2])))
    with pytest.raises(ValueError, match=r"must be a multiple of 2.*pads may have been computed"):
        resize(build(8, 8), {"x": [1, 4, 9, 12]})
    assert_round_trip(build, [8, 8], [6, 12])


def test_a_count_of_some_tenths():
    build = sequence(lambda g, x, t: g.TopK(x, [t * 7 // 10], axis=1, outputs=2, name="it")[0])
    with pytest.raises(ValueError, match=r"its number 14 may be \(7\*"):
        resize(build(20), {"x": [1, 40, 8]})
    assert_round_trip(build, [20], [40], follow=["it"])


def test_a_table_may_have_a_row_for_either_axis_that_was_searched():
    def found(g, x, t):
        return g.Gather(g.weights(8, 5), g.Gather(g.NonZero(g.Relu(x)), 2))

    with pytest.raises(ValueError, match="8 rows, as have several axes"):
        resize(sequence(found)(8), {"x": [1, 6, 8]})


def test_a_square_image_does_not_say_which_side():
    build = image(
        lambda g, x, h, w: g.Mul(g.Reshape(g.Transpose(x), [-1, 2]), [float(w), h], name="px")
    )
    with pytest.raises(ValueError, match=r"follow 'px\[0\]=h' or 'px\[0\]=w'"):
        resize(build(16, 16), {"x": [1, 4, "h", "w"]}, follow=["px"])
    result = resize(build(16, 16), {"x": [1, 4, "h", "w"]}, follow=["px[0]=w", "px[1]=h"])
    assert_runs_as(result, build(6, 10))
    assert_runs_as(resize(build(16, 16), {"x": [1, 4, 8, 8]}, follow=["px"]), build(8, 8))


def test_either_factor_of_a_side_may_follow():
    def chunks(count):
        return sequence(
            lambda g, x, t: g.ReduceMean(g.Reshape(x, [count(t), -1, 8], name="cut"), [1])
        )

    assert_round_trip(chunks(lambda t: t // 3), [12], [24], follow=["cut"])
    assert_round_trip(chunks(lambda t: 4), [12], [24], keep=["cut"])


def test_all_places_are_listed_and_the_model_is_untouched():
    model = ir.from_proto(sequence(lambda g, x, t: g.Gather(g.Mul(x, 12.0), 11, axis=1))(12))
    before = ir.to_proto(model)
    with pytest.raises(ValueError, match="cannot resize") as raised:
        resize(model, {"x": [1, 5, 8]})
    assert sorted(line.split()[1] for line in str(raised.value).split("\n")[1:]) == [
        "Gather",
        "Mul",
    ]
    assert ir.to_proto(model) == before
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_a_size_that_the_architecture_cannot_take():
    build = image(lambda g, x, h, w: g.Add(x, g.Resize(down(g, down(g, x)), "", [1.0, 1, 4, 4])))
    with pytest.raises(
        ValueError, match=r"shape\[3\] must be a multiple of 4, for Add.*try 28 or 32"
    ):
        resize(build(16, 16), {"x": [1, 4, 16, 30]})


@pytest.mark.parametrize("padded", [
    lambda g, x: g.Conv(x, g.weights(4, 4, 3, 3), strides=[2, 2], pads=[0, 0, 1, 1], name="it"),
    lambda g, x: g.Conv(g.Pad(x, [0] * 6 + [1, 1]), ONES, strides=[2, 2], name="it"),
])  # fmt: skip
def test_uneven_pads_may_hold_whether_a_side_is_even(padded):
    build = image(lambda g, x, h, w: padded(g, x))
    assert_round_trip(build, [16, 16], [10, 24])
    with pytest.raises(ValueError, match=r"multiple of 2.*keep 'it'.*try 10 or 12"):
        resize(build(16, 16), {"x": [1, 4, 11, 16]})
    assert_round_trip(build, [16, 16], [11, 16], keep=["it"])


@pytest.mark.parametrize("depth", [4, 5, 10])
def test_uneven_pads_in_a_row_ask_for_the_whole_stride(depth):
    def halved(g, x, h, w):
        for _ in range(depth):
            x = g.Conv(x, g.weights(4, 4, 3, 3), strides=[2, 2], pads=[0, 1, 1, 1])
        return x

    build, stride = image(halved), 2**depth
    with pytest.raises(ValueError, match=f"must be a multiple of {stride}"):
        resize(build(2 * stride, 2), {"x": [1, 4, stride * 5 // 2, 2]})
    assert_round_trip(build, [2 * stride, 2], [3 * stride, 2])
    result = resize(build(2 * stride, 2), {"x": [1, 4, "h", 2]})
    assert not runs(result, [{"x": np.ones((1, 4, stride * 5 // 2, 2), np.float32)}])


def test_pads_that_were_computed_from_a_rounded_size():
    def padded(g, x, t):
        rest = g.Sub([2 * ((t + 1) // 2) + 1], g.Shape(x, start=1, end=2))
        return g.Pad(x, g.Concat([0] * 4, rest, [0], axis=0), name="it")

    with pytest.raises(ValueError, match=r"'it': it adds less as x.shape\[1\] grows"):
        resize(sequence(padded)(12), {"x": [1, 20, 8]})
    to_13 = sequence(lambda g, x, t: padded(g, x, 12))
    assert_round_trip(to_13, [12], [9], dynamic=False, keep=["it"])


def test_pads_that_are_computed_to_a_multiple_need_no_answer():
    def padded(g, x, t):
        rest = g.Sub([7], g.Mod(g.Shape(x, start=1, end=2), [7]))
        return g.Pad(x, g.Concat([0] * 4, rest, [0], axis=0))

    assert_round_trip(sequence(padded), [12], [9], [20])


def test_pads_that_bring_a_length_back():
    def shifted(g, x, t):
        return g.Add(x, g.Pad(g.Slice(x, [1], [END], [1]), [0, 0, 0, 0, 1, 0]))

    def halved_and_doubled(g, x, t):
        pooled = g.MaxPool(g.Transpose(x, perm=[0, 2, 1]), kernel_shape=[2], strides=[2])
        return g.Pad(g.Resize(pooled, "", [1.0, 1, 2]), [0] * 5 + [t % 2])

    assert_round_trip(sequence(shifted), [16], [7], [20])
    assert_round_trip(sequence(halved_and_doubled), [19], [15])
    with pytest.raises(ValueError, match="its pads may fill up to x"):
        resize(sequence(halved_and_doubled)(19), {"x": [1, 14, 8]})


def test_a_cut_to_whole_frames_before_they_are_stacked():
    def stacked(g, x, t):
        whole = g.Slice(x, [0], [t // 2 * 2], [1], name="it")
        return g.MatMul(g.Reshape(whole, [1, t // 2, 16]), g.weights(16, 3))

    with pytest.raises(ValueError, match="cuts at 22 of 23"):
        resize(sequence(stacked)(23), {"x": [1, 41, 8]})
    assert_round_trip(sequence(stacked), [23], [41], follow=["it"])


def test_an_output_padding_may_come_from_the_size_of_the_input():
    def back_up(g, x, h, w):
        sides = {"strides": [2, 2], "pads": [1] * 4}
        extra = [1 - h % 2, 1 - w % 2]
        return g.ConvTranspose(g.Conv(x, ONES, **sides), ONES, output_padding=extra, **sides)

    assert_round_trip(image(back_up), [16, 16], [10, 24])
    with pytest.raises(ValueError, match="must be a multiple of 2, for ConvTranspose"):
        resize(image(back_up)(16, 16), {"x": [1, 4, 21, 16]})


def test_the_tail_of_a_constant():
    def last(g, value, t):
        return g.Slice(
            value, [-t], [END], [1], name=f"of_{value}" if isinstance(value, str) else None
        )

    def all_of_both(g, x, t):
        return g.Add(last(g, x, t), last(g, positions(t)[None, :, None], t))

    assert_round_trip(
        sequence(lambda g, x, t: g.Add(x, last(g, g.weights(1, 64, 8), t))), [12], [20]
    )
    with pytest.raises(ValueError, match="cuts at -12 of 12"):
        resize(sequence(all_of_both)(12), {"x": [1, 20, 8]})
    assert_round_trip(sequence(all_of_both), [12], [7], [20], follow=["of_x"])


def test_the_uneven_pads_of_a_fused_conv():
    model = parse("""(float[1,1,8,8] x) => (y) <float[1,1,1,1] w = {2}> {
        y = com.microsoft.FusedConv<strides=[2,2], pads=[0,0,1,1], activation="Relu">(x, w) }""")
    with pytest.raises(ValueError, match="must be a multiple of 2"):
        resize(model, {"x": [1, 1, 11, 8]})


def test_a_dynamic_result_fails_where_two_readings_part():
    pads = {"strides": [2, 2], "pads": [0, 0, 1, 1]}
    build = image(lambda g, x, h, w: g.Conv(x, ONES, **pads))
    result = optimize(resize(build(16, 16), {"x": [1, 4, "h", 16]}))
    assert [need.formula for need in requirements(result)] == ["h % 2 == 0"]
    assert_runs_as(result, build(10, 16))
    assert not runs(result, [{"x": np.ones((1, 4, 11, 16), np.float32)}])


def test_a_target_behind_an_unknown_op_may_hold_the_size():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "my" : 1]>
        g (float[1,8,4] x, float[3] k) => (float[?,?] y, float[1,8,4] z) <int64[2] t = {-1,8}>
        { u = my.Op(k) [it] y = Reshape(u, t) z = Neg(x) }""")
    with pytest.raises(ValueError, match=r"its 8 may be x.shape\[1\]"):
        resize(model, {"x": [1, 16, 4]})
    assert "dim_value: 16" in str(resize(model, {"x": [1, 16, 4]}, keep=["it"]).graph.output[1])


def test_a_length_of_one_leaves_no_trace():
    build = sequence(lambda g, x, t: g.Reshape(x, [1, t, 2, 4]))
    with pytest.raises(ValueError, match=r"exported at 1.*follow 'x'"):
        resize(build(1), {"x": [1, 5, 8]})
    assert_round_trip(build, [1], [5], follow=["x"])


def test_a_position_behind_a_cache_leaves_no_trace():
    def build(past):
        g = Trace()
        x = g.Add(g.input("x", 1, 1, 8), g.weights(1, 64, 8)[:, past : past + 1])
        return g.model(g.Concat(g.input("past", 1, past, 8), x, axis=1))

    with pytest.raises(ValueError, match="may hold positions behind"):
        resize(build(7), {"past": [1, 9, 8]})


def test_an_input_that_meets_no_other():
    model = parse(
        "(float[1,6] a, float[1,6] b) => (float[1,6] p, float[1,6] q) { p = Neg(a) q = Neg(b) }"
    )
    with pytest.raises(ValueError, match=r"input 'b': its axis 1 may be n. Give its shape too"):
        resize(model, {"a": [1, "n"]})
    assert shapes_of(resize(model, {"a": [1, "n"], "b": [None, None]})) == {
        "a": [1, "n"],
        "b": [1, 6],
    }


def test_a_constant_that_is_an_output():
    def build(t):
        return parse(
            f"(float[{t}] x) => (float[{t}] y, int64 n) <int64 n = {{{t}}}> {{ y = Neg(x) }}"
        )

    model = build(12)
    with pytest.raises(ValueError, match="its number 12 may be"):
        resize(model, {"x": [5]})
    assert_runs_as(resize(model, {"x": [5]}, follow=["n"]), build(5))
    assert model == build(12)


def test_an_unknown_op():
    model = parse("(float[1,6] x) => (float[1,6] y) { y = local.Own(x) }")
    with pytest.raises(ValueError, match=r"local.Own 'y': .* not known what comes of that"):
        resize(model, {"x": [1, 9]})


@pytest.mark.parametrize(
    ("shapes", "answers", "error", "message"),
    [
        ({"z": [1]}, {}, ValueError, r"no input named 'z'.*x \[1, 12, 8\]"),
        ({"x": [1, 5]}, {}, ValueError, "has 3 axes, not 2"),
        ({"x": [1, 0, 8]}, {}, ValueError, "from or to 0"),
        ({"x": [1, "?", 8]}, {}, ValueError, "no name for a dim"),
        ({"x": [1, "n", "n"]}, {}, ValueError, "given for sizes of 12 and 8"),
        ([1, 5, 8], {}, TypeError, "input_shapes must map"),
        ({"x": [1, 5, 8]}, {"keep": "neg0"}, TypeError, "keep must be a list"),
        ({"x": [1, 5, 8]}, {"follow": ["nobody"]}, ValueError, "no node or value named 'nobody'"),
        ({"x": [1, 5, 8]}, {"follow": ["x"], "keep": ["x"]}, ValueError, "in both"),
    ],
)
def test_bad_arguments(shapes, answers, error, message):
    with pytest.raises(error, match=message):
        resize(sequence(lambda g, x, t: g.Neg(x))(12), shapes, **answers)


def test_each_change_is_reported(caplog):
    build = sequence(lambda g, x, t: g.Div(g.ReduceSum(g.Reshape(x, [t, 8]), [0]), float(t)))
    with caplog.at_level(logging.WARNING, "onnx_reshape_rules"):
        resize(build(12), named_shapes(build(12), build(5)))
    assert caplog.messages == [
        "Reshape 'reshape0': its target [12, 8] is now [x_1, 8]",
        "Div 'div2': its number is 12, which is x_1",
    ]


def test_defaults_that_held_sizes_leave_the_inputs():
    model = parse("""(float[1,6] x, int64[2] s, float b) => (float[6,1] y)
        <int64[2] s = {6,1}, float b = {0.5}> { r = Reshape(x, s) y = Add(r, b) }""")
    result = resize(model, {"x": [1, 9]})
    onnx.checker.check_model(result, full_check=True)
    assert [value.name for value in result.graph.input] == ["x", "b"]


def test_a_constant_without_elements_has_no_formula():
    model = parse("(float[1,5] x) => (float[0,5] y) <float[0,5] none = {}> { y = Add(x, none) }")
    with pytest.raises(ValueError, match="'none' has no elements"):
        resize(model, {"x": [1, 7]})
