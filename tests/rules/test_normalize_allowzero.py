import pytest

from onnx_reshape_rules.rules import NormalizeAllowzero
from tests.rules.models import reshape
from tests.support import allowzeros, applied, feeds_at, parse, refusal, targets


@pytest.mark.parametrize(
    ("shape", "entries", "target"),
    [
        ("N,2,3", [-1, 6], [-1, 6]),
        ("B,S,6", ["d0", "d1", 2, 3], None),
        ("2,3", ["d1", -1], None),
        ("0,6", [0, 2, 3], [0, 2, 3]),
        ("5,0", [0, 5], [-1, 5]),
        ("N,6", [0, 3], [-1, 3]),
    ],
)
def test_fires(shape, entries, target):
    rewritten = applied(NormalizeAllowzero, reshape(shape, entries, 1))
    assert (targets(rewritten), allowzeros(rewritten)) == ([target], [None])


@pytest.mark.parametrize(
    ("shape", "entries", "allowzero", "reason"),
    [
        ("A,B", ["d1", "d0"], 1, "B can be 0"),
        ("A,B", ["d0", "d1", "d1"], 1, "B can be 0"),
        ("B,H,W", ["d0", -1], 1, "leave the -1 undetermined"),
        ("2,0", [0, 0], 1, "undetermined"),
        ("2,3,0", [0, 0], 1, "only one -1"),
        ("0,3", [0, -1], 1, "undetermined"),
        ("N,6", [-1, 3], 0, "already off"),
    ],
)
def test_declines(shape, entries, allowzero, reason):
    assert reason in refusal(NormalizeAllowzero, reshape(shape, entries, allowzero))


def test_a_promise_removes_it():
    rewritten = applied(NormalizeAllowzero, reshape("A,B", ["d1", "d0"], 1), assume_nonempty=True)
    assert allowzeros(rewritten) == [None]


def test_any_target_is_safe_on_a_full_tensor_only():
    text = "(float[{},6] x, int64[2] s) => (float[?,?] y) {{ y = Reshape<allowzero=1>(x, s) }}"
    model = parse(text.format(2))
    assert allowzeros(applied(NormalizeAllowzero, model, feeds_at(model, s=[3, -1]))) == [None]
    assert "can be 0" in refusal(NormalizeAllowzero, parse(text.format("N")))


def test_a_reference_decides_what_a_constant_zero_means():
    model = parse("""(float[3,0,2] x) => (float[?,?,?] y) { y = local.f<zero = 1>(x) }
        <domain: "local", opset_import: ["": 18]> f <zero> (v) => (w) {
        t = Constant<value = int64[3] {0,0,5}>() w = Reshape<allowzero: int = @zero>(v, t) }""")
    assert "an entry is 0" in refusal(NormalizeAllowzero, model)


def test_a_reference_that_matters_stays():
    model = parse("""(float[2,6] x, int64[2] s) => (float[?,?] y) { y = local.f<zero = 0>(x, s) }
        <domain: "local", opset_import: ["": 18]> f <zero> (v, t) => (w) {
        w = Reshape<allowzero: int = @zero>(v, t) }""")
    assert "can be 0" in refusal(NormalizeAllowzero, model)
