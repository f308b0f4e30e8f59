import numpy as np
import pytest

from onnx_reshape_rules.rules import MaterializeReshapeShape
from tests.rules.models import chain, reshape
from tests.support import allowzeros, applied, case, parse, refusal, targets


@pytest.mark.parametrize("allowzero", [None, 0, 1])
@pytest.mark.parametrize(
    ("shape", "entries", "target"),
    [
        ("N,12", ["d0", 3, 4], [-1, 3, 4]),
        ("2,12", ["d0", 3, 4], [-1, 3, 4]),
        ("2,3,4", [2, "d2", "d1"], [2, 4, 3]),
    ],
)
def test_a_target_without_zero_keeps_allowzero(shape, entries, target, allowzero):
    rewritten = applied(MaterializeReshapeShape, reshape(shape, entries, allowzero))
    assert (targets(rewritten), allowzeros(rewritten)) == ([target], [allowzero])


@pytest.mark.parametrize("allowzero", [None, 0, 1])
def test_several_dynamic_dims_are_copied(allowzero):
    rewritten = applied(MaterializeReshapeShape, reshape("B,S,32", ["d0", "d1", -1, 8], allowzero))
    assert (targets(rewritten), allowzeros(rewritten)) == ([[0, 0, 4, 8]], [None])


def test_a_real_zero_gets_allowzero():
    rewritten = applied(MaterializeReshapeShape, reshape("5,0", ["d1", "d0"], 1))
    assert (targets(rewritten), allowzeros(rewritten)) == ([[0, 5]], [1])


def test_but_not_below_opset_14():
    rewritten = applied(MaterializeReshapeShape, reshape("0,6", ["d0", 2, 3], opset=13))
    assert (targets(rewritten), allowzeros(rewritten)) == ([[-1, 2, 3]], [None])


@pytest.mark.parametrize(
    ("shape", "entries", "allowzero", "reason"),
    [
        ("N,0", [0, "d0"], 1, "only one -1"),
        ("A,B", ["d1", "d0"], 1, "only one -1"),
        ("B,H,W", ["d0", -1], 1, "undetermined when B is 0"),
        ("S,B,4", ["d1", 7, 4], 1, "bakes in a size"),
        ("N,12", [-1, 3, 4], None, "already a constant"),
    ],
)
def test_declines(shape, entries, allowzero, reason):
    assert reason in refusal(MaterializeReshapeShape, reshape(shape, entries, allowzero))


def test_a_baked_size_is_fine_while_no_minus_one_hides_it():
    model = reshape("S,B,4", [3, "d1", 4], 1)
    assert targets(applied(MaterializeReshapeShape, model)) == [[3, 0, 4]]


def test_a_minus_one_may_stay_where_the_original_has_it():
    model = chain("B,H,W", ("Reshape", ["d0", -1]), ("Tan",))  # an op that ggmlR lacks
    assert targets(applied(MaterializeReshapeShape, model)) == [[0, -1]]


def test_a_default_is_no_constant():
    assert refusal(MaterializeReshapeShape, case("target-is-overridable-initializer"))


IN_FUNCTION = """(float[{}] x) => (float[?,?,?] y) {{ y = local.f<zero = 1>(x) }}
    <domain: "local", opset_import: ["": 18]> f <zero> (v) => (w) {{
        n = Shape<end={}>(v) rest = Constant<value = int64[{}] {{{}}}>() t = Concat<axis=0>(n, rest)
        w = Reshape<allowzero: int = @zero>(v, t) }}"""


def test_a_reference_is_kept():
    rewritten = applied(MaterializeReshapeShape, parse(IN_FUNCTION.format("N,12", 1, 2, "3,4")))
    assert (targets(rewritten), allowzeros(rewritten)) == ([[-1, 3, 4]], ["zero"])


def test_a_reference_goes_with_a_copy():
    rewritten = applied(MaterializeReshapeShape, parse(IN_FUNCTION.format("N,M,2,2", 2, 1, "4")))
    assert (targets(rewritten), allowzeros(rewritten)) == ([[0, 0, 4]], [None])


def test_a_declared_output_shape_is_enough_when_trusted():
    model = parse("(float[?] x, int64[?] s) => (float[N,3] y) { y = Reshape(x, s) }")
    feeds = [{"x": np.ones(6, "f"), "s": np.array([2, 3])}]
    assert "unknown" in refusal(MaterializeReshapeShape, model)
    assert targets(applied(MaterializeReshapeShape, model, feeds, trust_annotations=True)) == [
        [-1, 3]
    ]
