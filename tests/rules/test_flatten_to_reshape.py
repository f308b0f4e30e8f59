import onnx
import pytest

from onnx_reshape_rules.rules import Flatten2Reshape
from tests.support import applied, case, needs_recent_onnxruntime, parse, refusal, targets


def flatten(shape, axis, opset=18):
    return parse(f"(float[{shape}] x) => (float[?,?] y) {{ y = Flatten<axis={axis}>(x) }}", opset)


@pytest.mark.parametrize(
    ("shape", "axis", "target"),
    [
        ("N,3,4", 1, [0, 12]),
        ("N,3,4", -2, [0, 12]),
        ("0,3,4", 1, [0, 12]),
        ("N,3,4", 0, [1, -1]),
        ("N,3,4", 2, [-1, 4]),
        ("N,M,4", -1, [-1, 4]),
        ("N,M,4", 3, [-1, 1]),
        ("2,M,4", 1, [0, -1]),
        ("N,M,1", 1, [0, 0]),
        ("2,3,4", 0, [1, -1]),
        ("2,3,4", 1, [0, 12]),
        ("2,3,4", 2, [-1, 4]),
    ],
)
def test_fires(shape, axis, target):
    assert targets(applied(Flatten2Reshape, flatten(shape, axis))) == [target]


@pytest.mark.parametrize(
    ("shape", "axis", "reason"),
    [
        ("3,4,0", 1, "static 0"),
        ("2,0,3,5", 3, "static 0"),
        ("0,3,4", 2, "static 0"),
        ("N,M,4", 1, "undetermined when N is 0"),
        ("0,M,4", 1, "undetermined"),
        ("N,2,M", 2, "only one -1"),
    ],
)
def test_declines(shape, axis, reason):
    assert reason in refusal(Flatten2Reshape, flatten(shape, axis))


def test_a_promise_allows_the_minus_one():
    assert targets(applied(Flatten2Reshape, flatten("N,M,4", 1), assume_nonempty=True)) == [[0, -1]]


@pytest.mark.parametrize(
    "opset", [9, 11, 13, 14, 21, 23, pytest.param(28, marks=needs_recent_onnxruntime)]
)
def test_every_opset(opset):
    assert targets(applied(Flatten2Reshape, flatten("N,3,4", 1, opset))) == [[0, 12]]


def test_declines_below_opset_9():
    assert "opset 8" in refusal(Flatten2Reshape, flatten("N,3,4", 1, opset=8))


def test_two_flattens_of_one_tensor():
    assert targets(applied(Flatten2Reshape, case("flatten-two-axes-one-input"))) == [
        [0, 15],
        [-1, 5],
    ]


def test_declines_an_axis_that_is_a_reference():
    model = parse("""(float[N,3,4] x) => (float[?,?] y) { y = local.f<at = 2>(x) }
        <domain: "local", opset_import: ["": 18]> f <at> (v) => (w) {
        w = Flatten<axis: int = @at>(v) }""")
    assert "attribute" in refusal(Flatten2Reshape, model)
    model.functions[0].value_info.append(onnx.helper.make_tensor_value_info("w", 1, [None, 4]))
    assert "attribute" in refusal(Flatten2Reshape, model, trust_annotations=True)


def test_declines_sizes_past_the_limits():
    assert "limits" in refusal(Flatten2Reshape, flatten(f"2,{2**40},{2**40}", 1))


def test_declines_a_node_that_is_invalid():
    assert "invalid: axis 5" in refusal(Flatten2Reshape, flatten("N,3,4", 5))
