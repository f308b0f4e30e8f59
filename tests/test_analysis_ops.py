"""Each op's claims about ranks, dims and elements, against onnxruntime at sizes 0, 1 and odd."""

import pytest

from onnx_reshape_rules._analysis.naming import shape_text
from onnx_reshape_rules._analysis.ops import TRANSFERS
from tests.claims import assert_claims_hold
from tests.op_models import FAMILIES, IMAGE, SIZES, X1, X2, X3, build, sizes_for
from tests.support import EXPORTS, feeds_at, load, needs_recent_onnxruntime, stored_feeds


@needs_recent_onnxruntime
@pytest.mark.parametrize("family", FAMILIES)
def test_claims_hold(family):
    for row in FAMILIES[family]:
        model = build(*row)
        try:
            analysis = assert_claims_hold(model, feeds_at(model, sizes_for(row[1])))
            assert analysis.fact(analysis.model.graph.outputs[0]).dims is not None
        except AssertionError as error:
            raise AssertionError(f"{row}: {error}") from error


def test_every_supported_op_has_a_model():
    models = [build(*row) for rows in FAMILIES.values() for row in rows]
    covered = {(node.domain, node.op_type) for model in models for node in model.graph.node}
    assert {(domain, op) for domain, ops in TRANSFERS.items() for op in ops} <= covered


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_claims_hold_on_exports(path):
    model, feeds = load(path), stored_feeds(path)
    for small in feeds_at(model, (0, 1, 4, 7)):
        feeds.append({name: abs(array) for name, array in small.items()})
    assert_claims_hold(model, feeds)


@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        ("float[N] x, float[M] z", "y = Add(x, z)", "[broadcast(N,M)]"),
        (X1, "h = Slice(x, #[0], #[4]) y = Add(x, h)", "[N]"),
        (X1, "y = Slice(x, #[1], #[9223372036854775807])", "[max(N-1,0)]"),
        (
            X1,
            "a = Slice(x, #[0], #[2]) b = Slice(x, #[2], #[2147483647]) y = Concat<axis=0>(b, a)",
            "[N]",
        ),
        (f"{IMAGE}, float[4,2,3,3] w", "y = Conv<pads=[1,1,1,1]>(x, w)", "[N, 4, H, W]"),
        (f"{IMAGE}, float[4,2,4,4] w", "y = Conv<strides=[4,4]>(x, w)", "[N, 4, (H//4), (W//4)]"),
        (IMAGE, "y = Resize(x, , #f[1,1,2,2])", "[N, 2, 2*H, 2*W]"),
        (X3, "y = Reshape(x, #[0,-1])", "[N, M*K]"),
        (X2, "y = NonZero(x)", "[2, <count>]"),
        (X2, f"{SIZES} t = Concat<axis=0>(b, a) y = Reshape(x, t)", "[(M or N), (N or M)]"),
        (X2, f"{SIZES} t = Concat<axis=0>(b, a) y = Reshape<allowzero=1>(x, t)", "[M, N]"),
        (
            "float[1,1,3] x, float[N] z",
            """n = Shape(z) t = Concat<axis=0>(n, #[-1,-1]) r = Shape(t)
            ones = ConstantOfShape<value=int64[1]{1}>(r) marks = Mul(ones, #-1)
            kept = Equal(t, marks) sizes = Where(kept, ones, t) y = Expand(x, sizes)""",
            "[N, 1, 3]",
        ),
    ],
)
def test_claims_are_sharp(inputs, body, expected):
    model = build(inputs, body)
    analysis = assert_claims_hold(model, feeds_at(model, (0, 1, 4, 5)))
    graph = analysis.model.graph
    text = shape_text(analysis.scope(graph).solver, analysis.fact(graph.outputs[0]).dims)
    assert text in (expected, expected.replace("(N,M)", "(M,N)"))
