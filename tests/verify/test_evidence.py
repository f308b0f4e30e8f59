"""verify must not say "same" about a broken model, nor "different" about a sound one."""

import os
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

from onnx_reshape_rules import cleanup, verify
from tests.support import DATA, load, parse

FAULTS = DATA / "faults"


def twins(text, right, wrong, **keywords):
    return [parse(text.replace("@", word), **keywords) for word in (right, wrong)]


def branch(inputs, condition, constants="", then="@(x)"):
    return f"""(float[N,6] x{inputs}) => (float[N,6] y) <{constants}> {{ {condition}
        y = If(c) <then_branch = t () => (float[N,6] a) {{ a = {then} }},
                   else_branch = e () => (float[N,6] b) {{ b = Neg(x) }}> }}"""


def test_it_takes_the_branch_of_a_magic_value():
    right, wrong = (FAULTS / f"branch-on-magic-value{end}.onnxtxt" for end in ("", ".wrong"))
    result = verify(right, wrong)
    assert (result.status, "rate=16000" in result.detail) == ("different", True)


@pytest.mark.parametrize(
    "text",
    [
        branch(
            ", int64[1] r",
            "f = Cast<to=1>(r) q = Div(f, d) s = Squeeze(q) c = Equal(k, s)",
            "float d = {1000}, float k = {44}",
        ),
        branch(
            ", int64 r, int32 s",
            "p = Equal(r, k) q = Less(s, j) c = And(p, q)",
            "int64 k = {77}, int32 j = {-500}",
        ),
        branch("", "m = ReduceMean<keepdims=0>(x) c = Greater(m, k)", "float k = {1000}"),
        branch(
            "", "s = Shape<end=1>(x) h = Div(s, j) c = Equal(h, k)", "int64 j={2}, int64 k={77}"
        ),
        branch(", int64 r", "d = Sub(r, k) n = Cast<to=9>(d) c = Not(n)", "int64 k = {16000}"),
        branch(
            ", int64 r",
            "m = Mul(k, k) p = Equal(r, m) s = Size(x) q = Equal(s, j) c = And(p, q)",
            "int64 k = {100}, int64 j = {3072}",
        ),
        """(float[N] x, int64[N] i) => (float[N] y) <int64 k = {50256}> { y = local.f(x, i, k) }
        <domain: "local", opset_import: ["": 18]>
        f (x, i, k) => (y) { c = Equal(i, k) a = @(x) y = Where(c, a, x) }""",
    ],
    ids=["arithmetic", "two inputs", "threshold", "size", "cast", "size and value", "function"],
)
def test_conditions(text):
    assert verify(*twins(text, "Relu", "Tanh"), tolerance=1e-4).status == "different"


def test_a_branch_inside_a_function_inside_a_loop_at_sizes_of_its_own():
    text = """(float[N] x, int64 trips, int64 r) => (float[N] y) {
        y = Loop(trips, , x) <body = l (int64 i, bool go, float[N] v) => (bool on, float[N] w) {
            on = Identity(go) w = local.f(v, r) }> }
        <domain: "local", opset_import: ["": 18]> f (v, r) => (w) {
            k = Constant<value_int=8000>() c = Equal(r, k)
            w = If(c) <else_branch = e () => (float[?] b) { b = Neg(v) },
                then_branch = t () => (float[?] a) {
                    s = Constant<value_ints=[777]>() u = Reshape(v, s) a = @(u) }> }"""
    assert verify(*twins(text, "Relu", "Abs")).status == "different"


def test_a_branch_that_is_never_taken_is_reported():
    model = parse(
        branch("", "m = ReduceMax(x) s = Sin(m) c = Greater(s, k)", "float k={2}", "Abs(x)")
    )
    result = verify(model, model)
    assert (result.status, result.untaken) == ("same", ["then_branch of If y"])
    assert "never taken, and so not verified:\n  then_branch of If y" in str(result)


def test_probes_leave_a_scan_as_it_is():
    text = """(float[N,2] x, float[2] h) => (float[2] s, float[N,2] y) {
        s, y = Scan<num_scan_inputs=1, body = b (float[2] p, float[2] e) => (float[2] q, float[2] o)
            { q = Add(p, e) o = @(q) }>(h, x) }"""
    right, wrong = twins(text, "Relu", "Abs")
    result = verify(right, right)
    assert (result.status, result.untaken, verify(right, wrong).output) == ("same", [], "y")


NAN = "(float[N] x) => (float[N] z, float[N] y) <float k = {{{}}}> {{ z = Neg(x) {} y = @(n) }}"


def test_other_values_are_tried_where_all_is_nan():
    models = twins(NAN.format(50, "n = Sub(x, k)"), "Log", "Sqrt")
    assert verify(*models, tolerance=1e-4).status == "different"


@pytest.mark.parametrize("feeds", [None, {"x": np.ones(3, "f")}])
def test_nan_alone_is_no_evidence(feeds):
    models = twins(NAN.format(-1, "a = Abs(x) n = Sub(k, a)"), "Log", "Sqrt")
    result = verify(*models, feeds=feeds)
    assert (result.status, "'y' is NaN" in result.detail) == ("not verified", True)


def test_empty_alone_is_no_evidence():
    text = "(float[N] x) => (float[?] y) { c = Less(x, x) n = @(x) y = Compress(n, c) }"
    result = verify(*twins(text, "Relu", "Abs"))
    assert (result.status, "'y' is empty" in result.detail) == ("not verified", True)


@pytest.mark.parametrize(("beside", "status"), [("Neg(x)", "same"), ("Sub(x, x)", "not verified")])
def test_an_output_that_stays_empty_is_named(beside, status):
    model = parse(f"""(float[N] x) => (float[N] z, float[?] y) {{
        z = {beside} c = Less(x, x) y = Compress(x, c) }}""")
    result = verify(model, model)
    assert (result.status, "'y'" in result.detail, "empty" in result.detail) == (status, True, True)


def test_an_output_that_can_only_be_empty_is_no_obstacle():
    model = parse("""(float[N] x) => (float[N] y, float[0] e) <int64[1] z = {0}> {
        y = Neg(x) e = Slice(x, z, z) }""")
    assert verify(model, model)


DRAWS = "(float[N] x) => (float[N] y) {{ {} = RandomNormalLike(x) {} = RandomNormalLike(x) {} }}"


@pytest.mark.parametrize(
    ("other", "status"),
    [
        (("a", "b", "e = Exp(a) y = Add(a, e)"), "different"),
        (("q", "p", "e = Exp(q) y = Add(p, e)"), "same"),
        (("b", "a", "e = Exp(b) y = Add(e, a)"), "same"),
    ],
)
def test_each_draw_is_its_own(other, status):
    original = parse(DRAWS.format("a", "b", "e = Exp(b) y = Add(a, e)"))
    assert verify(original, parse(DRAWS.format(*other))).status == status


def test_each_call_of_a_function_draws_anew():
    text = """(float[N] x) => (float[N] y) { a = local.f(x) b = local.f(x) y = Sub(a, @) }
        <domain: "local", opset_import: ["": 18]> f (v) => (w) { w = RandomUniformLike(v) }"""
    assert verify(*twins(text, "b", "a")).status == "different"


def with_weights(text, **shapes):
    model, rng = parse(text), np.random.default_rng(0)
    for name, shape in shapes.items():
        array = rng.normal(size=shape).astype("f")
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


@pytest.mark.parametrize(
    ("text", "weights", "shape"),
    [
        (
            """(float[B,C,T] x) => (float[?,?,?] y) {
            c = Conv<strides=[2], pads=[1,1]>(x, w) t = Transpose<perm=[0,2,1]>(c)
            y = Add(t, p) }""",
            {"w": (4, 80, 3), "p": (1500, 4)},
            (2, 80, 2999),
        ),
        (
            """(float[B,1,H,W] x) => (float[?,?] y) {
            c = Conv<strides=[19,19]>(x, w) f = Flatten(c) y = Gemm(f, p) }""",
            {"w": (2, 1, 19, 19), "p": (2 * 37 * 37, 3)},
            (2, 1, 703, 703),
        ),
        (
            "(float[B,1,T] x) => (float[?,?,?] y) { y = Conv(x, w) }",
            {"w": (1, 1, 5000)},
            (2, 1, 5001),
        ),
    ],
    ids=["table of positions", "flattened image", "long kernel"],
)
def test_sizes_that_the_weights_demand(text, weights, shape):
    model = with_weights(text, **weights)
    assert verify(model, model).compared[0] == {"x": shape}


def test_sizes_that_inputs_demand_of_each_other():
    model = parse("""(float[B,P] past, float[B,S] x, float[B,T] mask) => (float[?,?] y) {
        c = Concat<axis=1>(past, x) y = Mul(c, mask) }""")
    sizes = [[shape[1] for shape in shapes.values()] for shapes in verify(model, model).compared]
    assert len({(p, s) for p, s, t in sizes if p + s == t > 4}) > 6


def test_only_promised_sizes_are_tried():
    model = parse("(float[B,S,W] x) => (float[B,S,W] y) { y = Neg(x) }")
    result = verify(
        model, model, dims={"S": range(32, 97, 32)}, input_shapes={"x": [None, None, 5]}
    )
    assert {shapes["x"][1:] for shapes in result.compared} == {(32, 5), (64, 5), (96, 5)}
    with pytest.raises(ValueError, match="dim 1 of 'x' may not be 3"):
        verify(model, model, dims={"S": 2}, feeds={"x": np.ones((1, 3, 1), "f")})


def test_assume_nonempty_covers_inner_tensors():
    text = """(float[N,4] x) => (float[?,?] y) <int64[1] a={1}, int64[1] b={99}, int64[2] s={0,-1}>
        { t = Slice(x, a, b) y = @ }"""
    models = twins(text, "Flatten(t)", "Reshape(t, s)")
    assert verify(*models, dims={"N": range(1, 9)}).input_shapes == {"x": (1, 4)}
    assert verify(*models, assume_nonempty=True)


def test_the_command_takes_promises(command, tmp_path):
    text = "(float[N,M] x) => (float[?,?] y) <int64[2] s = {-1,7}> { y = @ }"
    paths = tmp_path / "a.onnx", tmp_path / "b.onnx"
    for model, path in zip(twins(text, "Identity(x)", "Reshape(x, s)"), paths):
        onnx.save(model, path)
    flags = [[], ["--dim", "M=7"], ["--input-shape", "x:3,7"], ["--dim", "K=1"]]
    assert [command("verify", *paths, *given)[0] for given in flags] == [1, 0, 0, 2]


def test_float16_has_a_stated_tolerance(command, tmp_path):
    arguments = "clean", FAULTS / "float16-rounding-point.onnxtxt", "-o", tmp_path / "o.onnx"
    code, out, _ = command(*arguments, "--verify")
    assert (code, "float16 has a tolerance of 0.01" in out) == (0, True)


def test_a_chosen_tolerance_holds_for_float16_too():
    text = "(float16[N] x) => (float16[N] y) { k = Constant<value_float=@>() h = Cast<to=10>(k) y = Mul(x, h) }"  # noqa: E501
    models = twins(text, "1.0", "1.001")
    assert (verify(*models).status, verify(*models, tolerance=0).status) == ("same", "different")


@pytest.mark.parametrize("size", [2, 6])
def test_float16_does_not_hide_a_permutation_of_small_values(size):
    text = f"""(float16[{size},{size}] x) => (float16[?,?] y) <float k = {{0.001}}> {{
        h = Cast<to=10>(k) m = Mul(x, h) y = Transpose<perm=[@]>(m) }}"""
    assert verify(*twins(text, "1,0", "0,1")).status == "different"


def test_float32_outputs_beside_float16_stay_exact():
    text = """(float[N] x) => (float[N] y, float16[N] h) <float k = {@}> {
        y = Mul(x, k) h = Cast<to=10>(x) }"""
    assert verify(*twins(text, "1", "1.001")).output == "y"


LOOP = """(float[2] x) => (float[2] y) <bool go = {@}> {
    y = Loop(, go, x) <body = l (int64 i, bool c, float[2] v) => (bool on, float[2] w) {
        on = Identity(c) w = Neg(v) }> }"""


@pytest.mark.parametrize(("first", "status"), [("1", "not verified"), ("0", "different")])
def test_an_endless_loop_meets_the_time_limit(first, status, monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1]
    )
    result = verify(*twins(LOOP, first, "1"), timeout=0.5)
    assert (result.status, "time limit of 0.5 s" in result.detail) == (status, True)
    assert [process.poll() for process in started].count(None) == 0


def test_a_worker_ends_with_its_parent(tmp_path):
    onnx.save(parse(LOOP.replace("@", "1")), tmp_path / "m.onnx")
    script = """import os, sys, threading, numpy
from onnx_reshape_rules._verify.runner import Runner
runner = Runner(sys.argv[1])
runner.load()
print(runner._worker.pid, flush=True)
threading.Timer(0.3, os._exit, [0]).start()
runner.run({"x": numpy.ones(2, "f")})"""
    worker = int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.onnx"]))
    for _ in range(300):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(worker)], capture_output=True).stdout
        if state.strip()[:1] in (b"", b"Z"):
            return
        time.sleep(0.1)
    os.kill(worker, 9)
    pytest.fail("the worker outlived its parent")


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "9"])
def test_a_wrong_time_limit(timeout):
    model = load(FAULTS / "float16-rounding-point.onnxtxt")
    with pytest.raises(ValueError, match="timeout must be"):
        verify(model, cleanup(model), timeout=timeout)
