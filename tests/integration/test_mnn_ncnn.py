"""MNN and ncnn, through their converters. Both can crash the process, so each run is a child's."""

import numpy as np
import pytest

from onnx_reshape_rules import cleanup, optimize
from tests.integration.backends import in_a_child, is_right, run_mnn, run_ncnn
from tests.integration.small import fault, sample
from tests.rules.layouts.models import build
from tests.support import DATA, load, runs, stored_feeds

LSTM = {"w": (1, 4, 2), "r": (1, 4, 1), "b": (1, 8)}
WINDOWS = """r = Relu(x) w = Reshape(r, #[1,2,4,2,4,8]) t = Transpose<perm=[0,1,3,2,4,5]>(w)
    f = Reshape(t, #[1,8,8,8]) y = Sigmoid(f)"""
FOCUS = """a = Slice(x, #[0,1], #[8,8], #[2,3], #[2,2]) b = Slice(x, #[1,0], #[8,8], #[2,3], #[2,2])
    y = Concat<axis=1>(a, b)"""
FILLED = "c = ConstantOfShape(#[1,4,64,64]) y = Concat<axis=1>(x, c)"


def verdicts(run, model, *versions):
    feed, expected = sample(model)
    return [in_a_child(is_right, run, version, feed, expected) for version in (model, *versions)]


@pytest.mark.parametrize("entry_point", [cleanup, optimize])
@pytest.mark.parametrize(
    ("run", "backend", "model"),
    [
        (
            run_mnn,
            "mnn",
            build("float[3,1,2] x", "y = LSTM<hidden_size=1>(x, w, r, b)", 13, **LSTM),
        ),
        (run_ncnn, "ncnn", build("float[1,3,8,8] x", FOCUS, 13)),
        (run_ncnn, "ncnn", build("float[1,8,8,8] x", WINDOWS, 13)),
        (run_ncnn, "ncnn", build("float[1,8,2,4] x", "y = DepthToSpace<blocksize=2>(x)", 13)),
        (run_ncnn, "ncnn", build("float[1,2,4,8] x", "y = SpaceToDepth<blocksize=2>(x)", 13)),
    ],
    ids=["LSTM", "strided Slice", "rank 6", "DepthToSpace", "SpaceToDepth"],
)
def test_wrong_before_and_right_after(run, backend, model, entry_point):
    assert verdicts(run, model, entry_point(model, backend=backend)) == [False, True]


def test_mnn_fills_with_a_value_that_is_named():
    """Without one it leaves the memory as it is, which may be 0 by chance."""
    model = build("float[1,4,64,64] x", FILLED, 13)
    assert verdicts(run_mnn, model, cleanup(model, backend="mnn"))[1]


def test_an_lstm_that_ran_on_mnn_still_runs():
    model = fault("mnn-lstm-outputs")
    assert all(verdicts(run_mnn, model, cleanup(model), optimize(model)))


@pytest.mark.parametrize(("run", "backend"), [(run_mnn, "mnn"), (run_ncnn, "ncnn")])
@pytest.mark.parametrize("name", ["channelshuffle.ts11", "yolohead.dynamo", "mha.ts17"])
def test_a_whole_export_runs(run, backend, name):
    path = DATA / "exports" / f"{name}.onnx"
    feed = {key: array[:1] for key, array in stored_feeds(path)[0].items()}
    pins = {key: np.shape(array) for key, array in feed.items()}
    fitted = optimize(load(path), backend=backend, input_shapes=pins)
    assert in_a_child(is_right, run, fitted, *runs(path, [feed])[0])


def test_ncnn_takes_attention_only_in_pytorchs_layouts_and_the_default_keeps_them():
    path = DATA / "exports" / "mha.ts17.onnx"
    feed = {"x": stored_feeds(path)[0]["x"][:1]}
    pins, (run,) = {"x": feed["x"].shape}, runs(path, [feed])
    versions = [entry_point(load(path), input_shapes=pins) for entry_point in (cleanup, optimize)]
    versions.append(cleanup(load(path), input_shapes=pins, backend="iree"))
    assert [in_a_child(is_right, run_ncnn, model, *run) for model in versions] == [
        True,
        True,
        False,
    ]


def test_ncnn_fails_on_an_op_that_works_along_axis_0():
    joins = "j = Concat<axis=0>(a, b) y = Transpose<perm=[1,0,2,3]>(j)", "y = Concat<axis=1>(a, b)"
    models = (
        build("float[1,1,4,6] x", f"a = Conv(x, w) b = Sigmoid(a) {join}", 13, w=(1, 1, 1, 1))
        for join in joins
    )
    assert verdicts(run_ncnn, *models) == [False, True]
