"""A user's op that is declared elementwise, or batched, is crossed as ours are."""

import pytest

from onnx_reshape_rules import batched, cleanup, elementwise, requirements
from tests.support import assert_contract, feeds_at, op_types, parse


def around(op, perm):
    """onnxruntime's own ops stand in for the user's, so that the model can be run."""
    back = [perm.index(axis) for axis in range(3)]
    return parse(f"""(float[2,3,4] x, float[4] w) => (float[2,3,4] y) {{
        t = Transpose<perm={perm}>(x) a = com.microsoft.{op} y = Transpose<perm={back}>(a) }}""")


@pytest.mark.parametrize(
    ("op", "record", "perm", "left"),
    [
        ("Gelu(t)", elementwise, [2, 0, 1], 0),
        ("BiasGelu(t, w)", batched(last=1), [1, 0, 2], 0),
        ("Gelu(t)", batched(last=1), [2, 0, 1], 2),
        ("Gelu(t)", batched(), [1, 0, 2], 2),
        ("Gelu(t)", lambda x: x, [1, 0, 2], 2),
    ],
)
def test_layouts_cross_as_far_as_the_user_said(op, record, perm, left):
    model = around(op, perm)
    cleaned = cleanup(model, shape_functions={f"com.microsoft.{op.split('(')[0]}": record})
    assert op_types(cleaned).count("Transpose") == left
    assert_contract(model, cleaned, feeds_at(model), tolerance=1e-6)


def test_an_elementwise_op_states_its_needs():
    model = parse("(float[n] x, float[5] z) => (y) { y = com.microsoft.Mine(x, z) }")
    (one,) = requirements(model, shape_functions={"com.microsoft.Mine": elementwise})
    assert one.formula == "n in (1, 5)"


@pytest.mark.parametrize("arguments", [{"function": 3}, {"last": 0}, {"last": "1"}])
def test_a_wrong_argument_is_named(arguments):
    with pytest.raises((TypeError, ValueError), match=r"function|last"):
        batched(**arguments)
