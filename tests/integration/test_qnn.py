"""Which nodes QNN's HTP backend takes. It compiles for a phone's chip, so nothing is run."""

import pytest

from onnx_reshape_rules import check, cleanup
from tests.integration.backends import qnn_partitions
from tests.ops.op_models import build
from tests.rules.models import reshape
from tests.support import op_types, parse

WHOLE = (1, [])
WINDOWS = """r = Relu(x) w = Reshape(r, #[2,2,4,2,4,8]) t = Transpose<perm=[0,1,3,2,4,5]>(w)
    f = Reshape(t, #[8,16,8]) y = Sigmoid(f)"""
SIX_AXES = "(float[2,2,2,2,2,2] x) => (float[2,2,2,2,2,2] y) { y = Softmax(x) }"


def is_reported(model, **options):
    return "backend-refuses" in {f.code for f in check(model, backend="qnn", **options)}


def test_windows_of_rank_6_become_one_partition():
    model = build("float[2,8,8,8] x", WINDOWS)
    assert qnn_partitions(model) != WHOLE
    assert qnn_partitions(cleanup(model, backend="qnn")) == WHOLE
    assert not is_reported(model)


def test_a_dynamic_size_is_reported_and_a_pin_clears_it():
    model, pin = reshape("N,12", ["d0", 3, 4], 1), {"input_shapes": {"x": [2, 12]}}
    assert is_reported(model)
    assert qnn_partitions(cleanup(model, backend="qnn")) != WHOLE
    assert not is_reported(model, **pin)
    assert qnn_partitions(cleanup(model, backend="qnn", **pin)) == WHOLE


def test_a_rank_that_cannot_be_lowered_is_reported():
    assert is_reported(parse(SIX_AXES))
    assert qnn_partitions(cleanup(parse(SIX_AXES), backend="qnn")) != WHOLE


@pytest.mark.parametrize(
    "model",
    [reshape("2,12", [2, 3, 4], 1), reshape("2,12", [0, -1, 4]), reshape("2,2,2,2,2", [-1])],
)
def test_what_the_profile_tolerates_is_taken(model):
    assert not is_reported(model)
    assert qnn_partitions(model) == WHOLE


def test_no_new_tensor_has_a_name_that_qnn_makes_up():
    """It reshapes the input `w3` of an old Softmax to a tensor that it calls `w3_reshape`."""
    body = """b = Cast<to=9>(mask) f = Flatten(b) u = Unsqueeze<axes=[1,2]>(f)
        s = Reshape(x, #[1,2,24,24]) w = Where(u, #f-1000, s) w3 = Reshape(w, #[2,24,24])
        y = Softmax<axis=2>(w3)"""
    model = build("float[2,24,24] x, float[1,4,6] mask", body, 11)
    assert op_types(cleanup(model)) == ["Cast", "Reshape", "Where", "Softmax"]
    assert qnn_partitions(cleanup(model)) == WHOLE
