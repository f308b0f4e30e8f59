"""Element types that onnx's schemas do not settle."""

import numpy as np

from onnx_reshape_rules import infer_shapes
from tests.support import DATA, assert_outputs, feeds_at, load, runs


def test_layer_normalization_has_its_scales_type_before_opset_17():
    model = load(DATA / "faults" / "layer-norm-type-before-17.onnxtxt")
    ((feed, outputs),) = expected = runs(model, feeds_at(model))
    assert (feed["x"].dtype, outputs[0].dtype) == (np.float16, np.float32)
    assert_outputs(infer_shapes(model), expected)
