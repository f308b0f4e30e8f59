"""Opt-in, because HELayers' licence is proprietary: install the `helayers` extra first."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import parse, session

pytest.importorskip("pyhelayers")


def around_linear(shape, before, after, width, opset=18):
    """A Linear of the given width, between two pieces of ONNX text, from `x` by `m`, `l` to `y`."""
    model = parse(
        f"(float[{shape}] x) => (float[] y) {{ {before} p = MatMul(m, w) l = Add(p, b) {after} }}",
        opset,
        ir_version=8,
    )
    rng = np.random.default_rng(0)
    for name, size in (("w", (width, width)), ("b", (width,))):
        weights = rng.uniform(-0.1, 0.1, size).astype("f")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return onnx.shape_inference.infer_shapes(model)


def linear_then_reshape(shape, target, opset=18):
    attribute = "<allowzero=1>" if opset >= 14 else ""
    constant = f"t = Constant<value = int64[{len(target)}] {{{str(target)[1:-1]}}}>()"
    after = f"{constant} y = Reshape{attribute}(l, t)"
    model = around_linear(str(shape)[1:-1], "", after, shape[-1], opset)
    model.graph.node[0].input[0] = "x"
    return model


CASES = {
    "split heads": (linear_then_reshape([1, 32, 256], [1, 32, 4, 64]), (1, 32, 256)),
    "rank +2": (linear_then_reshape([1, 24], [1, 2, 3, 4]), (1, 24)),
    "opset 11": (linear_then_reshape([1, 4, 16], [1, 4, 2, -1], opset=11), (1, 4, 16)),
    "rank-3 Flatten": (around_linear("N,3,4", "m = Flatten(x)", "y = Mul(l, l)", 12), (2, 3, 4)),
}


def predicted(path, plain_input):
    """None if HELayers refuses the model, or aborts."""
    files = path.with_name("input.npy"), path.with_name("output.npy")
    np.save(files[0], plain_input)
    script = Path(__file__).with_name("helayers_predict.py")
    done = subprocess.run([sys.executable, script, path, *files], check=False)
    return None if done.returncode else np.load(files[1])


@pytest.mark.parametrize(("model", "shape"), CASES.values(), ids=CASES)
def test_refused_before_and_right_after(command, tmp_path, model, shape):
    before, after = tmp_path / "before.onnx", tmp_path / "after.onnx"
    onnx.save(model, before)
    x = np.random.default_rng(1).uniform(-1, 1, shape).astype("f")
    assert predicted(before, x) is None
    assert command("clean", before, "-o", after, "--backend", "helayers")[0] == 0
    (expected,) = session(model).run(None, {"x": x})
    np.testing.assert_allclose(predicted(after, x), expected, rtol=0, atol=1e-3)
