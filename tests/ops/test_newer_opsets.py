"""An op may change its meaning in any opset. Gemm did in 29, where it takes any rank."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from onnx_reshape_rules import infer_shapes
from onnx_reshape_rules._model.opsets import NEWEST_OPSETS
from tests.analysis.written import annotations, declared
from tests.support import DATA, ENTRY_POINTS, load, op_types, parse, stored_feeds

each_entry_point = pytest.mark.parametrize("entry_point", ENTRY_POINTS.values())
needs_opset_29 = pytest.mark.skipif(
    onnx.defs.onnx_opset_version() < 29, reason="needs a newer onnx"
)
GEMM = DATA / "faults" / "gemm-any-rank-opset29.onnxtxt"
UNSEEN = NEWEST_OPSETS[""] + 50


def assert_same_by_the_spec(model, result, feeds):
    onnx.checker.check_model(result, full_check=True)
    for feed in feeds:
        wanted, actual = (ReferenceEvaluator(m).run(None, feed)[0] for m in (model, result))
        np.testing.assert_allclose(actual, wanted, 1e-5, 1e-5)
        assert actual.shape == wanted.shape


@needs_opset_29
@each_entry_point
def test_a_gemm_of_unknown_rank_keeps_its_flatten(entry_point):
    result = entry_point(load(GEMM))
    assert_same_by_the_spec(load(GEMM), result, stored_feeds(GEMM)[:2])


@needs_opset_29
@each_entry_point
@pytest.mark.parametrize(
    "body",
    [
        "m = Gemm(x, w) y = Flatten(m)",
        "t = Transpose<perm=[0,2,1]>(x) m = Gemm<transA=1>(t, w) y = Flatten(m)",
        "t = Transpose<perm=[1,0,2]>(x) m = Gemm(t, w) u = Transpose(m) y = Flatten(u)",
        "r = Reshape(x, wide) m = Gemm(r, w) y = Reshape(m, back)",
    ],
)
def test_a_gemm_of_higher_rank_is_not_taken_for_a_matrix_product(entry_point, body):
    constants = "<int64[3] wide = {1,-1,4}, int64[2] back = {-1,15}>"
    model = parse(f"(float[N,3,4] x, float[4,5] w) => (float[?,?] y) {constants} {{ {body} }}", 29)
    rng = np.random.default_rng(0)
    feed = {"x": rng.random((2, 3, 4), np.float32), "w": rng.random((4, 5), np.float32)}
    assert_same_by_the_spec(model, entry_point(model), [feed])


CLUTTER = """(float[N,2,3] x) => (float[?,?] y) <int64[1] rest = {6}> {
    i = Identity(x) a = Transpose(i) b = Transpose(a) k = Neg(rest) l = Neg(k)
    n = Shape<end=1>(b) t = Concat<axis=0>(n, l) y = Reshape(b, t) }"""


@each_entry_point
def test_nothing_is_rewritten_at_an_opset_that_is_not_known(entry_point):
    model = parse(CLUTTER, UNSEEN)
    assert op_types(entry_point(model)) == op_types(model)
    assert len(op_types(entry_point(parse(CLUTTER)))) < 3


@pytest.mark.parametrize(
    ("domain", "op"), [("", "Relu"), ("com.microsoft", "Gelu"), ("ai.onnx.ml", "Binarizer")]
)
def test_no_shape_is_claimed_at_an_opset_that_is_not_known(domain, op):
    def claimed(version):
        model = ir.from_proto(parse(f"(float[N,2] x) => (float[] y) {{ y = {op}(x) }}"))
        model.graph[0].domain, model.opset_imports[domain] = domain, version
        return declared(annotations(ir.to_proto(infer_shapes(model)))["y"])

    assert (claimed(NEWEST_OPSETS[domain]), claimed(UNSEEN)) == (["N", 2], None)
