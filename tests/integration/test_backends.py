"""Small models that a real backend refuses or gets wrong before, and gets right after."""

import pytest

from onnx_reshape_rules import cleanup, optimize
from tests.integration.backends import import_into_tvm, is_right, run_opencv, run_tract, run_tvm
from tests.integration.small import chains, sample, verdicts
from tests.ops.op_models import build
from tests.rules.models import chain, reshape
from tests.support import DATA, feeds_at, load, parse, runs

LIST_CONSTANT = """(float[2,6] x) => (float[3,4] y) {
    t = Constant<value_ints=[3,4]>() y = Reshape(x, t) }"""
RESHAPED_SCALARS = """s = Shape(x) a = Gather(s, #0) b = Gather(s, #1) v = Reshape(a, #[-1])
    w = Reshape(b, #[-1]) t = Concat<axis=0>(w, v, #[4]) y = Reshape(x, t)"""

CASES = {
    "tract, Flatten over two dynamic dims": (run_tract, chain("A,B,4", ("Flatten", 2)), 2, None),
    "OpenCV, allowzero=1": (run_opencv, reshape("3,4,0", [3, 0], 1), 2, None),
    "OpenCV, -1 beside an empty batch": (run_opencv, reshape("N,10", [0, 1, -1]), 0, None),
    "TVM, computed target": (run_tvm, reshape("N,12", ["d0", 3, 4]), 2, None),
    "TVM, target that must stay": (run_tvm, reshape("A,B,C", ["d2", "d0", "d1"], 1), 2, None),
    "TVM, reshaped scalars": (run_tvm, build("float[A,B,4] x", RESHAPED_SCALARS, 18), 2, None),
    "TVM, value_ints": (run_tvm, parse(LIST_CONSTANT), 2, "tvm"),
}


@pytest.mark.parametrize(("run", "model", "size", "backend"), CASES.values(), ids=CASES)
def test_refused_before_and_right_after(run, model, size, backend):
    cleaned, (feed,) = cleanup(model, backend=backend), feeds_at(model, [size])
    # onnxruntime, too, refuses the -1 beside an empty batch.
    ((_, expected),) = runs(model, [feed]) or runs(cleaned, [feed])
    assert not is_right(run, model, feed, expected, tolerance=0)
    assert is_right(run, cleaned, feed, expected, tolerance=0)


def test_tract_refuses_a_name_for_a_size_that_depends_on_the_data():
    model = parse("""(float[N] x) => (int64[?,?] y) <int64[1,u0] b> {
        b = NonZero(x) y = Add(b, b) }""")
    feed, expected = sample(model)
    assert not is_right(run_tract, model, feed, expected)
    assert is_right(run_tract, optimize(model), feed, expected)


@pytest.mark.parametrize("run", [run_tract, run_opencv])
def test_the_default_loses_no_chain(run):
    for name, model in chains(100).items():
        before, after = verdicts(run, model, {})
        assert before <= after, name


@pytest.mark.parametrize("name", ["bert.dynamo", "gpt2.ts17"])
def test_tvm_imports_a_whole_export(name):
    model = load(DATA / "exports" / f"{name}.onnx")
    with pytest.raises(Exception):  # noqa: B017 - TVM's errors share no narrower base
        import_into_tvm(model)
    assert "main" in import_into_tvm(optimize(model, backend="tvm", assume_nonempty=True))
