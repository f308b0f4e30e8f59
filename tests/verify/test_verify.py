import sys

import numpy as np
import onnx
import onnxscript.optimizer
import pytest

from onnx_reshape_rules import cleanup, verify
from tests.ops.op_models import build
from tests.support import DATA, case, load, parse

SCALE = "(float[N] x) => (float[N] y) <float k = {{{}}}> {{ y = Mul(x, k) }}"


@pytest.mark.parametrize("name", ["bert.dynamo", "mha.ts17", "window.dynamo", "vit.ts17"])
def test_it_finds_inputs_for_real_exports(name):
    model = load(DATA / "exports" / f"{name}.onnx")
    result = verify(model, cleanup(model))
    assert (bool(result), len(result.compared) >= 3) == (True, True)
    assert "the original itself refused" in str(result)


def test_it_catches_a_flatten_that_fails_on_an_empty_batch():
    model = case("flatten-dynamic-empty-batch")
    result = verify(model, onnxscript.optimizer.optimize(case("flatten-dynamic-empty-batch")))
    assert (result.status, result.input_shapes["x"][0], bool(result)) == ("different", 0, False)


def test_it_names_the_output_and_takes_a_tolerance():
    models = parse(SCALE.format(2)), parse(SCALE.format(2.0001))
    assert verify(*models).output == "y"
    assert verify(*models, tolerance=1e-3)


def test_no_run_is_no_pass():
    model = parse("(float[N,6] x) => (float[?,?] y) <int64[2] s = {5,7}> { y = Reshape(x, s) }")
    result = verify(model, model)
    assert (result.status, bool(result)) == ("not verified", False)


def test_own_feeds(tmp_path):
    models = parse(SCALE.format(2)), parse(SCALE.format(3))
    np.savez(tmp_path / "feeds.npz", x=np.ones(3, "f"))
    assert verify(*models, feeds={"x": np.zeros(3, "f")}).compared == [{"x": (3,)}]
    assert verify(*models, feeds=tmp_path / "feeds.npz").status == "different"
    assert verify(*models, feeds={"z": np.zeros(3, "f")}).status == "not verified"


def test_random_ops_give_no_false_alarm():
    model = parse("""(float[N,2,2] x) => (float[?,?] y, int64[?,?] z) {
        i = Identity(x) f = Flatten(i) r = RandomNormalLike(f) y = Add(f, r) p = Sigmoid(f)
        b = Bernoulli(p) z = NonZero(b) }""")
    assert verify(model, cleanup(model))


def test_it_outlives_a_crash_of_onnxruntime():
    model = build(
        "float[S,B,3] x, float[1,8,3] w, float[1,8,2] r", "y = LSTM<hidden_size=2>(x, w, r)", 18
    )
    result = verify(model, model)
    assert result
    assert any(0 in shapes["x"] for shapes in result.refused)


def test_strings_and_sequences():
    model = parse("""(string[N,2] x, seq(float[M]) s) => (string[?,?] y, seq(float[M]) t) {
        y = Flatten<axis=0>(x) t = Identity(s) }""")
    assert verify(model, cleanup(model))


def test_the_command(command, tmp_path):
    for k in (2, 3):
        onnx.save(parse(SCALE.format(k)), tmp_path / f"{k}.onnx")
    assert command("verify", tmp_path / "2.onnx", tmp_path / "2.onnx")[0] == 0
    code, out, _ = command("verify", tmp_path / "2.onnx", tmp_path / "3.onnx")
    assert (code, out.startswith("different at x=[2]: output 'y'")) == (1, True)
    code, _, error = command(
        "verify", tmp_path / "2.onnx", tmp_path / "2.onnx", "--feeds", tmp_path / "3.onnx"
    )
    assert (code, "3.onnx: not an .npz" in error) == (2, True)


def test_a_failed_verification_writes_nothing(command, tmp_path):
    lying = parse("(float[N,6] x, int64[2] s) => (float[2,3] y) { y = Reshape(x, s) }")
    onnx.save(lying, tmp_path / "in.onnx")
    code, out, _ = command(
        "clean",
        tmp_path / "in.onnx",
        "-o",
        tmp_path / "out.onnx",
        "--verify",
        "--trust-annotations",
    )
    assert (code, "was not written" in out, (tmp_path / "out.onnx").exists()) == (1, True, False)


def test_verify_respects_the_options_of_clean(command, tmp_path):
    arguments = (
        "clean",
        DATA / "cases" / "flatten-dynamic-empty-batch.onnxtxt",
        "-o",
        tmp_path / "out.onnx",
        "--verify",
    )
    assert command(*arguments, "--assume-nonempty")[0] == 0
    assert command(*arguments, "--input-shape", "x:3,5,2")[0] == 0


def test_without_onnxruntime_it_says_how_to_install_it(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    code, _, error = command("verify", "a.onnx", "b.onnx")
    assert (code, "pip install onnxruntime" in error) == (2, True)


def test_a_switch_takes_both_values():
    text = "(float[2] x, bool c) => (float[2] y) {{ n = Neg(x) y = Where(c, {}) }}"
    for choices in ("n, x", "x, n"):
        assert verify(parse(text.format("x, x")), parse(text.format(choices))).status == "different"
