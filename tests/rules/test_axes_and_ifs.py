import numpy as np
import pytest

from onnx_reshape_rules.rules import (
    ExplicitSqueezeAxes,
    InlineDecidedIf,
    ReshapeToUnitAxes,
    UnsqueezeScalar,
)
from tests.rules.models import reshape
from tests.support import (
    ENTRY_POINTS,
    applied,
    assert_contract,
    case,
    feeds_at,
    nodes,
    op_types,
    parse,
    refusal,
)


@pytest.mark.parametrize(
    ("shape", "entries", "op"),
    [("B,S", ["d0", 1, 1, "d1"], "Unsqueeze"), ("B,1,S", ["d0", "d2"], "Squeeze")],
)
def test_unit_axes_replace_a_computed_target(shape, entries, op):
    assert op_types(applied(ReshapeToUnitAxes, reshape(shape, entries, 1))) == [op]


@pytest.mark.parametrize(
    ("entries", "allowzero", "reason"),
    [
        (["d1", 1, "d0"], 1, "more than"),
        ([0, 0, 1], 0, "constant"),
    ],
)
def test_unit_axes_need_the_same_dims_in_order(entries, allowzero, reason):
    assert reason in refusal(ReshapeToUnitAxes, reshape("B,S", entries, allowzero))


@pytest.mark.parametrize("opset", [9, 13])
def test_a_reshaped_scalar_is_unsqueezed(opset):
    assert op_types(applied(UnsqueezeScalar, reshape("", [-1], opset=opset))) == ["Unsqueeze"]
    assert "no scalar" in refusal(UnsqueezeScalar, reshape("1,1", [-1], opset=opset))


def test_squeeze_gets_its_axes():
    model = parse("""(float[N,1,3] x) => (float[?,?] y) <int64[6] pads = {1,0,0,1,0,0}> {
        p = Pad(x, pads) y = Squeeze(p) }""")
    squeeze = nodes(applied(ExplicitSqueezeAxes, model))[-1]
    assert squeeze.inputs[1].producer().attributes["value"].value.numpy().tolist() == [1]


def test_squeeze_stays_open_while_a_dim_can_be_one():
    assert "can be 1" in refusal(ExplicitSqueezeAxes, case("squeeze-without-axes-dynamic"))


@pytest.mark.parametrize(
    ("rule", "node", "reason"),
    [
        (ExplicitSqueezeAxes, "Squeeze(m)", "can be 1"),
        (ReshapeToUnitAxes, "Reshape(m, s)", "rank is unknown"),
        (ReshapeToUnitAxes, "Reshape(x, t)", "rank is unknown"),
        (ReshapeToUnitAxes, "Reshape(x)", "malformed"),
    ],
)
def test_axes_need_both_ranks(rule, node, reason):
    model = parse(f"""(float[N,1] x, int64[?] t) => (float[] y, float[] m, int64[2] s) {{
        m = local.Mystery(x) s = Shape(x) y = {node} }}""")
    assert reason in refusal(rule, model)


def test_a_decided_guard_is_replaced_by_its_branch():
    rewritten = applied(InlineDecidedIf, case("if-guarded-squeeze-known-dim"))
    assert op_types(rewritten) == ["Squeeze", "Shape", "Reshape"]


GUARD = """(float[N,{}] x, bool c) => (float[?,?] y, float[?,?] z, float[?,?] u)
    <int64[1] one = {{1}}> {{
    d = Shape<start=1>(x) is_one = Equal(d, one)
    y, z = If(is_one) <
        then_branch = a () => (float[?,?] p, float[?,?] q) <float[1] w = {{2}}> {{
            [shared] m = Mul(x, w)
            p = If(c) <then_branch = i () => (float[?,?] r) {{ r = Neg(m) }},
                       else_branch = j () => (float[?,?] r) {{ r = Add(m, w) }}>
            q = Identity(x) }},
        else_branch = b () => (float[?,?] p, float[?,?] q) {{ p = Abs(x) q = Neg(x) }}>
    [shared] m = Relu(y)
    u = Neg(m) }}"""


@pytest.mark.parametrize("entry_point", ENTRY_POINTS.values())
def test_a_branch_brings_its_weights_bodies_and_clashing_names(entry_point):
    model = parse(GUARD.format(1))
    feeds = [feed for c in (False, True) for feed in feeds_at(model, c=np.array(c))]
    rewritten = entry_point(model)
    assert op_types(rewritten).count("If") == 1
    assert_contract(model, rewritten, feeds)


def test_an_open_guard_stays():
    assert "not the same on every input" in refusal(InlineDecidedIf, parse(GUARD.format("M")))
