"""A rebatched model must agree with the original by sample, and wherever that takes the batch."""

from types import SimpleNamespace

import onnx_ir as ir
import pytest

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._layouts.factors import IN_FRONT, Place
from onnx_reshape_rules._verify.comparison import SideBySide
from onnx_reshape_rules._verify.references import SampleBySample
from onnx_reshape_rules._verify.runner import Runner
from tests.support import parse

MEAN = """(float[N,1,5,5] x) => (float[?,?] y) <int64[1] a = {1}, int64[1] b = {2}> {
    s = Squeeze(%s) y = ReduceMean<keepdims=0>(s, %s) }"""
ROWS = "(float[N,6,8] x) => (float[?,8] y) <int64[2] t = {-1,8}> { y = Reshape(x, t) }"
KEPT = "(float[N,6,8] x) => (float[N,6,8] y) { y = Identity(x) }"
SOFTMAX = "(float[N,4] x) => (float[N,4] y) { y = Softmax<axis=0>(x) }"


def compared(original, result, place, **keywords):
    rebatched = SimpleNamespace(count=1, axes={"x": 0}, outputs={"y": place}, counts={})
    by_sample = SampleBySample(parse(original), ir.from_proto(parse(result)), rebatched, **keywords)
    promise = Assumptions(dims={"N": range(1, 9)})
    return SideBySide(by_sample, Runner(parse(result)), 1e-4).run(None, promise)


@pytest.mark.parametrize(
    ("original", "result"),
    [(MEAN % ("x", "a"), MEAN % ("x, a", "b")), (ROWS, KEPT)],
    ids=["other values", "another rank"],
)
def test_the_original_is_run_on_the_whole_batch(original, result):
    found = compared(original, result, IN_FRONT)
    assert (found.status, "on the whole batch" in found.detail) == ("different", True)
    assert compared(original, result, IN_FRONT, whole_batch=False)


def test_agreeing_on_the_whole_batch_is_not_enough():
    assert compared(ROWS, ROWS, Place(0))
    assert compared(SOFTMAX, SOFTMAX, Place(0)).status == "different"
