"""Breaks that only large values, long inputs, zeros or the list of inputs can show."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnx_reshape_rules import verify
from onnx_reshape_rules._verify import interface, tolerance
from tests.support import DATA, parse
from tests.verify.test_evidence import twins

FAULTS = DATA / "faults"


@pytest.mark.parametrize("name", ["small-values", "relu6-float16", "truncation", "lost-input"])
def test_a_wrong_twin_is_found(name):
    paths = (FAULTS / f"verify-{name}{end}.onnxtxt" for end in ("", ".wrong"))
    assert verify(*paths, tolerance=1e-4).status == "different"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_a_tolerance_scales_with_the_output(dtype, size):
    wanted = (np.linspace(-0.01, 1, 102) * size).astype(dtype)
    allowed = tolerance.Tolerance(1e-4, is_float16=False)
    near, far = (wanted + np.array(size * share, dtype) for share in (1e-6, 1e-3))
    assert allowed.difference(wanted, near) is None
    assert allowed.difference(wanted, far)


@pytest.mark.parametrize("beside", [[-1e9] * 9, [np.inf, np.nan], [0] * 999, [640]])
def test_masks_zeros_and_boxes_do_not_set_the_size(beside):
    assert 0.5 <= tolerance.typical_size(np.array([0.5] * 4 + beside)) <= 1


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        (  # no arithmetic can be undone between the input and the bound
            """(float[N,2] x) => (float[N,2] y) <float[2,2] w = {0.01,0.002,0.003,0.02},
            float k = {@}> { m = MatMul(x, w) y = Clip(m, , k) }""",
            "3000",
            "4000",
        ),
        (
            """(float[N,2] x) => (float[N,2] y) <float[2,2] w = {1,2,3,4}, float k = {5000}> {
            m = MatMul(x, w) c = Greater(m, k) n = @(x) y = Where(c, n, x) }""",
            "Neg",
            "Identity",
        ),
        ("(int64[N] x) => (int64[N] y) <int64 k = {@}> { y = Min(x, k) }", "511", "512"),
    ],
    ids=["clip", "comparison", "integers"],
)
def test_values_reach_each_bound(text, right, wrong):
    assert verify(*twins(text, right, wrong), tolerance=1e-4).status == "different"


@pytest.mark.parametrize(
    "before",
    [
        "t = MaxPool<kernel_shape=[50], strides=[50]>(x)",
        "n = NonZero(x) t = Unsqueeze(n, z)",
    ],
    ids=["behind a stride", "behind NonZero"],
)
def test_sizes_reach_the_end_of_a_slice(before):
    text = f"""(float[1,1,T] x) => (float[?,?,?] y) <int64[1] z={{0}}, int64[1] a={{-1}},
        int64[1] e={{@}}> {{ {before} s = Slice(t, z, e, a) y = Cast<to=1>(s) }}"""
    assert verify(*twins(text, str(2**63 - 1), "300")).status == "different"


def test_a_mask_of_zeros_is_tried(command, tmp_path):
    source = FAULTS / "verify-needs-zero-mask.onnxtxt"
    assert command("rebatch", source, "-o", tmp_path / "o.onnx", "--verify")[0] == 0


def test_a_mask_of_zeros_is_tried_where_no_constant_asks_for_it():
    text = """(float[N,4] x, float[N,4] m) => (float[N,4] y) {
        a = Abs(m) n = Neg(a) r = Sqrt(n) s = Add(x, r) y = @(s) }"""
    assert verify(*twins(text, "Relu", "Abs"), tolerance=1e-4).status == "different"


def test_rounding_that_large_inputs_magnify_is_no_difference():
    text = """(float[N,64] x) => (float[N,64] y) <float a = {1.1}, float b = {1.3}, float k = {6}> {
        @ s = Sin(q) y = Min(s, k) }"""
    models = twins(text, "p = Mul(x, a) q = Mul(p, b)", "p = Mul(a, b) q = Mul(x, p)")
    assert verify(*models, tolerance=1e-4)


@pytest.mark.parametrize(
    ("kind", "end"), [("int64", "y = Sigmoid(s)"), ("float", "g = Sigmoid(s) y = Mul(s, g)")]
)
def test_the_coarse_tail_of_a_sigmoid_is_no_difference(kind, end):
    """onnxruntime computes it in steps of 3e-8, which is much for a score of 1e-5."""
    text = f"""({kind}[N,64] i) => (float[N,64] y) <float a = {{1.1}}, float k = {{@}}> {{
        x = Cast<to=1>(i) t = Sin(x) m = Mul(t, a) s = Add(m, k) {end} }}"""
    assert verify(*twins(text, "-11", "-11.000002"), tolerance=1e-4)
    assert not verify(*twins(text, "-11", "-11.2"), tolerance=1e-4)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ("float[2] b, float[2] a", "the inputs are ['b', 'a'], not ['a', 'b']"),
        ("float[2] a", "the inputs are ['a'], not"),
        ("float[2] a, double[2] b", "'b' has the type"),
        ("float[2] a, float[2] b, float k", "'k' has become an input"),
    ],
)
def test_inputs_that_differ(inputs, cause):
    text = "(@) => (float[2] y) <float k = {2}> { y = Mul(a, k) }"
    models = map(ir.from_proto, twins(text, "float[2] a, float[2] b", inputs))
    assert cause in interface.difference(*models, may_freeze=True)


def test_defaults_may_be_frozen_on_request(command, tmp_path):
    source, flag = FAULTS / "verify-lost-input.onnxtxt", "--freeze-initializers"
    assert command("clean", source, "-o", tmp_path / "o.onnx", flag, "--verify")[0] == 0
    assert verify(source, tmp_path / "o.onnx", freeze_initializers=True)


def test_an_input_whose_default_was_folded_in():
    text = "(float[2] x, float t) => (float[2] y) <float t = {2}, float k = {2}> { y = Mul(x, @) }"
    assert verify(*twins(text, "t", "k")).status == "different"


def test_writes_to_one_place_give_no_false_alarm():
    """On several threads, onnxruntime's ScatterND lets any of them come last."""
    model = parse("""(float[400000,1] x) => (float[1,1] y)
        <float[1,1] d = {0}, int64[2] s = {400000,1}> {
        i = ConstantOfShape<value=int64[1] {0}>(s) y = ScatterND(d, i, x) }""")
    rng = np.random.default_rng(0)
    assert verify(model, model, feeds=[{"x": rng.random((400000, 1), "f")} for _ in range(6)])


def test_a_model_over_the_limit_of_protobuf(monkeypatch):
    monkeypatch.setattr(onnx.checker, "MAXIMUM_PROTOBUF", 10)
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    with pytest.raises(ValueError, match=r"2 GiB.*save_as_external_data"):
        verify(model, model)


def test_a_feed_of_plain_lists_can_show_a_faint_difference():
    text = "(float[2] x) => (float[2] y) <float k = {{{}}}> {{ y = Mul(x, k) }}"
    models = parse(text.format("1e-6")), parse(text.format("2e-6"))
    assert verify(*models, feeds={"x": [1.0, 2.0]}, tolerance=1e-4).status == "different"
