"""The sign of a zero, which a division turns into +inf or -inf, stays as onnxruntime gave it."""

import numpy as np
import pytest

from onnx_reshape_rules import cleanup, optimize
from tests.rules.layouts.models import build
from tests.support import op_types, session

AROUND = "t = Transpose(x) %s y = Transpose(m)"
CONSTANTS = {"rows": np.ones((7, 1), bool), "all": np.ones((7, 9), bool)}
BY_LAYOUT = {
    "Max": "m = Max(t, #f0)",
    "Min": "m = Min(t, #f0)",
    "Where": "m = Where(rows, t, #f1)",
}


def signs(model):
    return np.signbit(session(model).run(None, {"x": np.full((9, 7), -0.0, "f")})[0]).tolist()


def between(nodes):
    return build("float[9,7] x", AROUND % nodes, **CONSTANTS)


@pytest.mark.parametrize("op_type", BY_LAYOUT)
def test_a_transpose_does_not_cross_such_an_op(op_type):
    model = between(BY_LAYOUT[op_type])
    assert signs(cleanup(model)) == signs(model)
    assert op_types(cleanup(model)) == ["Transpose", op_type, "Transpose"]
    assert signs(optimize(model)) != signs(model), "onnxruntime no longer minds the layout"


@pytest.mark.parametrize(
    "nodes",
    [
        "m = Max(t, #f0.001)",
        "m = Where(rows, #f1, t)",
        "m = Where(all, t, #f1)",
        "i = Cast<to=6>(t) a = Max(i, i) m = Cast<to=1>(a)",
    ],
)
def test_it_crosses_where_no_sign_can_change(nodes):
    model = between(nodes)
    assert "Transpose" not in op_types(cleanup(model))
    assert signs(cleanup(model)) == signs(model)


@pytest.mark.parametrize(("other", "count"), [("r", 1), ("#f0", 3)])
def test_a_reshape_crosses_only_where_nothing_is_broadcast(other, count):
    nodes = f"r = Reshape(x, #[9,7,1]) m = Min({other}, r) y = Reshape(m, #[9,7])"
    model = build("float[9,7] x", nodes)
    assert len(op_types(cleanup(model))) == count
    assert signs(cleanup(model)) == signs(model)


def test_an_expand_stays_before_a_where_that_would_broadcast_otherwise():
    nodes = "e = Expand(column, #[9,7]) y = Where(e, x, #f1)"
    model = build("float[9,7] x", nodes, column=np.ones((9, 1), bool))
    assert signs(cleanup(model)) == signs(model)
    assert signs(build("float[9,7] x", "y = Where(c, x, #f1)", c=np.ones((9, 1), bool))) != signs(
        model
    )
