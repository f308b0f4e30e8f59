import itertools

import onnx_ir as ir
import pytest

from onnx_reshape_rules import cleanup
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules.rules import CollapseLayouts
from tests.layouts.small_runs import SIZES, A, B, at, counting, runs, through_steps
from tests.ops.op_models import build as untyped
from tests.rules.layouts.models import after, build, ops_after
from tests.support import ENTRY_POINTS, needs_recent_onnxruntime, op_types, refusal, session

KEYS = """s = Shape(x) b = Slice(s, #[0], #[1]) n = Slice(s, #[1], #[2]) h = Mul(b, #[4])
    t = Transpose<perm=[0,2,1,3]>(x) flat = Concat<axis=0>(h, n, #[8])
    f = Reshape<allowzero=1>(t, flat) k = Transpose<perm=[0,2,1]>(f)
    back = Concat<axis=0>(b, #[4,8], n) y = Reshape<allowzero=1>(k, back)"""
TURN = "a = Reshape(x, #[-1,2,3]) b = Transpose<perm=[0,2,1]>(a) c = Reshape(b, #[-1,6]) "


@pytest.mark.parametrize(
    ("inputs", "body", "ops"),
    [
        ("float[B,S,4,8] x", KEYS, "Transpose"),
        (
            "float[S,B,3,5] x",
            "u = Unsqueeze(x, #[0]) t = Transpose<perm=[3,1,2,0,4]>(u) y = Squeeze(t, #[3])",
            "Transpose",
        ),
        (
            "float[N,2,3,4] x",
            "r = Reshape(x, #[0,2,12]) t = Transpose<perm=[0,2,1]>(r) y = Reshape(t, #[0,3,4,2])",
            "Transpose",
        ),
        (
            "float[N,6] x",
            TURN + "d = Reshape(c, #[-1,3,2]) e = Transpose<perm=[0,2,1]>(d) "
            "f = Reshape(e, #[-1,6]) y = Neg(f)",
            "Neg",
        ),
        ("float[A,B,C] x", "t = Transpose<perm=[1,2,0]>(x) y = Transpose(t)", "Transpose"),
        ("float[A,B] x", "t = Transpose<perm=[0,1]>(x) y = Neg(t)", "Neg"),
        ("float[N,1,3] x", "t = Transpose<perm=[1,0,2]>(x) y = Squeeze(t, #[0])", "Reshape"),
    ],
)
def test_a_run_collapses(inputs, body, ops):
    model = build(inputs, body)
    assert ops_after(CollapseLayouts, model).endswith(ops)
    for entry_point in ENTRY_POINTS.values():
        assert op_types(after(entry_point, model)) == [ops]


@pytest.mark.parametrize(
    ("inputs", "body", "outputs"),
    [
        (
            "float[N,6] x",
            TURN + "d = Reshape(c, #[-1,2,3]) y = Transpose<perm=[0,2,1]>(d)",
            "y c",
        ),
        ("float[N,6] x", TURN + "y = Neg(c)", "y"),
        ("float[A,B,C] x", "t = Transpose<perm=[1,2,0]>(x) y = Transpose(t)", "y t"),
    ],
)
def test_it_declines_without_a_gain(inputs, body, outputs):
    reasons = refusal(CollapseLayouts, build(inputs, body, outputs=outputs))
    assert "it would" in reasons or "as short as" in reasons


def test_a_static_batch_of_1_is_not_taken_for_a_unit_axis():
    body = "t = Transpose<perm=[1,0,2]>(x) y = Reshape(t, #[-1,4])"
    model = cleanup(build("float[1,3,4] x", body))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 2
    tensor = counting((2, 3, 4)).astype("f")
    (actual,) = session(model).run(None, {"x": tensor})
    assert actual.tolist() == tensor.transpose(1, 0, 2).reshape(-1, 4).tolist()


def _as_model(steps):
    """Its target is computed from the dims of a second input, unless it is static."""
    first, reshape, last = steps
    names = {A: "A", B: "B"}
    shape = ",".join(str(names.get(dim, dim)) for dim in first.source)
    lines = [f"t = Transpose<perm={list(first.entries)}>(x) s = Shape(x)"]
    for axis, dim in enumerate(reshape.result):
        lines.append(f"d{axis} = Identity(#[{at([dim], (1, 1))[0]}])")
        piece = f"d{axis}"
        for index in () if isinstance(dim, int) else sorted(dim.unknowns):
            position = first.source.index((A, B)[index])
            lines.append(f"{piece}g = Gather(s, #[{position}]) {piece}m = Mul({piece}, {piece}g)")
            piece += "m"
        lines.append(f"p{axis} = Identity({piece})")
    pieces = ",".join(f"p{axis}" for axis in range(len(reshape.result)))
    lines.append(f"c = Concat<axis=0>({pieces}) r = Reshape<allowzero=1>(t, c)")
    lines.append(f"y = Transpose<perm={list(last.entries)}>(r)")
    return untyped(f"float[{shape}] x", " ".join(lines), 18)


@needs_recent_onnxruntime
def test_every_small_run_keeps_its_order(whole):
    collapsed = 0
    for steps in itertools.islice(runs(3), 0, None, 1 if whole else 1499):
        result = cleanup(_as_model(steps))
        runner, source = session(result), steps[0].source
        for sizes in SIZES if static(source) is None else SIZES[:1]:
            tensor = counting(at(source, sizes)).astype("f")
            (actual,), expected = (
                runner.run(None, {"x": tensor}),
                through_steps(tensor, steps, sizes),
            )
            assert (actual.shape, actual.tolist()) == (expected.shape, expected.tolist()), steps
        collapsed += sum(n.op_type == "Transpose" for n in ir.from_proto(result).graph) < 2
    assert collapsed > 50
