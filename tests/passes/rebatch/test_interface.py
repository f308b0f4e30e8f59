"""Which inputs hold samples, and where the outputs hold them."""

import numpy as np
import onnx
import pytest

from onnx_reshape_rules import batched, elementwise, rebatch
from onnx_reshape_rules._passes.rebatch import working_copy as working_copy
from tests.passes.rebatch.judge import assert_right
from tests.passes.rebatch.test_ops import exported, shapes
from tests.support import op_types, parse, session


def test_a_state_that_comes_out_can_be_fed_back():
    model = parse("""(float[1,4,1] x, float[2,1,4,3] state) => (float[2,1,4,3] next)
        <int64[1,1] row = {0}, int64 z = {0}, int64[1,4,1,3] at = {0,0,2, 0,1,2, 0,2,2, 0,3,2},
         int64[4] t = {1,1,4,3}> { layer = Gather(state, z) new = ScatterND(layer, at, x)
        u = Reshape(new, t) next = ScatterND(state, row, u) }""")
    result = rebatch(model, axes={"state": 1})
    assert shapes(result.graph.output) == [[2, "batch", 4, 3]]
    assert_right(model, result, {"state": 1})


def test_among_unit_axes_a_state_takes_that_of_its_input():
    model = exported("""(float[1,1,4] x, float[1,1,4] h) => (y, h_out) <int64[3] s = {1,1,4}>
        { a = Add(x, h) f = Flatten(a) y = Reshape(f, s) n = Neg(f) h_out = Reshape(n, s) }""")
    result = rebatch(model, axes={"h": 1})
    assert shapes(result.graph.output) == [["batch", 1, 4], [1, "batch", 4]]
    assert_right(model, result, {"h": 1})


def test_a_scalar_is_shared():
    model = parse("(float[1,4] x, float limit) => (bool[1,4] y) { y = Greater(x, limit) }")
    result = rebatch(model)
    assert shapes(result.graph.input) == [["batch", 4], []]
    assert_right(model, result, {"limit": None})


@pytest.mark.parametrize(
    "text",
    [
        "(float[1,4] x, float[4] w) => (float[1,4] y) { y = Add(x, w) }",
        "(float[1,4] x) => (float[1,4] y) { y = Add(x, w) }",
        "(float[2,4] x) => (float[2,4] y, float[4] w) { y = Add(x, w) }",
        "(float[N,4] x) => (float[N,4] y, float[4] w) { y = Add(x, w) }",
    ],
)
def test_a_sparse_initializer_is_shared(text):
    model, weights = parse(text), np.float32([5, 0, 7, 0])
    parts = map(onnx.numpy_helper.from_array, (weights[::2], np.int64([0, 2])), ("w", "at"))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [4]))
    result, x = rebatch(model), np.arange(12, dtype=np.float32).reshape(3, 4)
    np.testing.assert_array_equal(session(result).run(["y"], {"x": x})[0], x + weights)
    assert result.graph.input[1:] == model.graph.input[1:]
    assert result.graph.output[1:] == model.graph.output[1:]


def test_many_cuts_between_whole_batches_take_no_more_analyses(monkeypatch):
    real, analyses = working_copy.Analysis, []
    monkeypatch.setattr(working_copy, "Analysis", lambda *a: analyses.append(a) or real(*a))
    counts = []
    for depth in (2, 9):
        layers = "".join(
            f" a{i}, b{i} = Split<num_outputs=2>(c{i}) t{i} = Tanh(a{i})"
            f" c{i + 1} = Concat<axis=0>(b{i}, t{i})"
            for i in range(depth)
        )
        body = f"c0 = Concat<axis=0>(x, x) {layers} y = Neg(c{depth})"
        model = exported(f"(float[2,8] x) => (y) {{ {body} }}")
        assert_right(model, rebatch(model))
        counts.append(len(analyses))
        analyses.clear()
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("count", [1, 2])
def test_samples_cross_the_ops_that_a_user_declares(count):
    text = """(float[N,3,4] x) => (float[N,12] y) <int64[2] s = {N,12}>
        { a = %s(x) b = %s(a) y = Reshape(b, s) }"""
    declared = {"local.Tanh": elementwise, "local.Softmax": batched(last=1)}
    result = rebatch(exported(text % tuple(declared), count), shape_functions=declared)
    assert op_types(result) == ["Tanh", "Softmax", "Reshape"]
    for node in result.graph.node:
        node.domain = ""
    assert_right(exported(text % ("Tanh", "Softmax"), count), result)
