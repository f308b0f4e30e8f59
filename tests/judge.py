"""The whole contract for one model: the checker, and onnxruntime with optimisations off and on."""

import numpy as np
import onnx

from tests.support import assert_outputs, runs

FUSION_TOLERANCE = 1e-4


def passes_checker(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def optimised_runs(model, expected, tolerance=FUSION_TOLERANCE):
    """Those of the runs that the model gets right with onnxruntime's optimisations on too."""
    try:
        results = {id(feed): got for feed, got in runs(model, [f for f, _ in expected], True)}
    except Exception:
        return []
    return [
        (feed, outputs)
        for feed, outputs in expected
        if id(feed) in results
        and all(_agree(*pair, tolerance) for pair in zip(outputs, results[id(feed)]))
    ]


def _agree(wanted, actual, tolerance):
    if wanted.shape != actual.shape or wanted.dtype.kind != "f":
        return np.array_equal(wanted, actual)
    return np.allclose(actual, wanted, tolerance, tolerance, equal_nan=True)


def assert_unharmed(original, rewritten, feeds, tolerance=0):
    onnx.checker.check_model(rewritten, full_check=passes_checker(original))
    assert rewritten.graph.input == original.graph.input
    assert rewritten.graph.output == original.graph.output
    expected = runs(original, feeds)
    assert expected, "the original ran on no feed"
    assert_outputs(rewritten, expected, tolerance)
    tolerance = max(tolerance, FUSION_TOLERANCE)
    if optimised := optimised_runs(original, expected, tolerance):
        assert_outputs(rewritten, optimised, tolerance, optimised=True)
