"""The contract on random programs. `--programs 20000` makes a long run of it."""

import hypothesis
import pytest
from hypothesis import strategies

from onnx_reshape_rules import cleanup
from tests.programs import KINDS
from tests.properties import assert_properties, expected_runs, random_case
from tests.support import needs_recent_onnxruntime, op_types, parse


@needs_recent_onnxruntime
@pytest.mark.parametrize("kind", KINDS)
def test_random_programs(kind, request):
    shrinks = request.config.getoption("--shrink")

    @hypothesis.settings(
        max_examples=request.config.getoption("--programs") // len(KINDS),
        derandomize=True,
        database=None,
        deadline=None,
        phases=list(hypothesis.Phase) if shrinks else [hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategies.randoms(use_true_random=False))
    def holds(rng):
        model, expected, options = random_case(rng, KINDS[kind](rng))
        hypothesis.assume(expected)
        assert_properties(model, expected, options)

    holds()


SHRUNK = {
    "a cube rounds otherwise along a last axis of 1": """(float[N,8] x) => (float[?,?] y)
        <int64[1] last = {2}, float three = {3}> {
        u = Unsqueeze(x, last) p = Pow(u, three) y = Squeeze(p, last) }""",
    "reading a Constant renames its tensor in the caller's model": """(float[N,6] x)
        => (float[?,?] y) <int64[3] cut = {-1,2,3}, int64[2] whole = {-1,6}> {
        w = Constant<value = float[2,3] {1,2,3,4,5,6}>()
        r = Reshape(x, cut) a = Add(r, w) y = Reshape(a, whole) }""",
    "check frees the sizes of an empty tensor for ever": """(float[0,A] x) => (float[?,?] y)
        <int64[2] t = {0,3}> { n = Neg(x) y = Reshape<allowzero=1>(n, t) }""",
    "the folder tags an output that it rewrites": """(float[B,A] x0) => (float[?,?] y) {
        s = Shape(x0) y = Expand(x0, s) }""",
    "reuse and fusion undo each other at an output": """(float[C] x0) => (int64[1] y, int64[?] z)
        <int64 first = {0}, int64[1] axes = {0}> {
        s = Shape(x0) n = Gather(s, first) v = Unsqueeze(n, axes) m = Mul(v, v)
        y = Unsqueeze(n, axes) z = Slice(m, axes, axes) }""",
    "a fusion makes an annotation stale": """(float[A,2] x0, bool c) => (float[?] y)
        <int64[2] fixed = {2,2}, int64[1] flat = {-1}> {
        y = If(c) <then_branch = a () => (float[4] p) {
        m = Reshape(x0, fixed) p = Reshape(m, flat) },
                   else_branch = b () => (float[?] q) { q = Reshape(x0, flat) }> }""",
    "a Gemm's bias of rank 2 is added to a vector": """(float[3] x) => (float[?] y)
        <int64[2] row = {1,3}, int64[1] flat = {2}, float[3,2] w = {1,2,3,4,5,6},
        float[1,2] b = {7,8}> { r = Reshape(x, row) g = Gemm(r, w, b) y = Reshape(g, flat) }""",
    "a second run spells a branch's size otherwise": """(float[B] x, bool c)
        => (float[?] y, float[?] z) <int64[1] zero = {0}, int64[1] one = {1}> {
        y = If(c) <then_branch = a () => (float[?] p) { h = Slice(x, zero, one) p = Tile(x, one) },
                   else_branch = b () => (float[?] q) { q = Neg(x) }>
        z = Slice(x, zero, one) }""",
    "the folder writes a 0 beside a -1": """(float[0,A] x0) => (float[?,?] y)
        <int64[1] rest = {-1}> {
        n = Shape<end=1>(x0) t = Concat<axis=0>(n, rest) y = Reshape<allowzero=1>(x0, t) }""",
}


@needs_recent_onnxruntime
@pytest.mark.parametrize("fault", SHRUNK)
def test_faults_that_random_programs_found(fault):
    model = parse(SHRUNK[fault])
    assert_properties(model, expected_runs(model), {})


UNSETTLED = {
    "a high output gets a quantised pair that is high too": (
        """(float[4,2,6] x) => (float[?,?,?,?,?] y) <int64[5] t = {2,2,2,2,3}, float s = {0.1},
        uint8 z = {100}> {
        p = QuantizeLinear(x, s, z) d = DequantizeLinear(p, s, z) r = Reshape(d, t)
        q = QuantizeLinear(r, s, z) y = DequantizeLinear(q, s, z) }""",
        {"max_rank": 4},
    ),
    "a high input gets a quantised pair that is high too": (
        """(float[2,2,2,2,3] x) => (float[?,?] y) <int64[2] t = {4,12}, float s = {0.1},
        uint8 z = {100}> {
        p = QuantizeLinear(x, s, z) d = DequantizeLinear(p, s, z) e = Relu(d)
        y = Reshape(e, t) }""",
        {"max_rank": 4},
    ),
    "a dead node keeps a high tensor alive": (
        """(float[3,4,4,6,3] x) => (float[?,?,?,?,?] y) <int64[1] last = {-1},
        int64[6] twice = {1,1,1,1,1,2}, int64[5] merged = {3,4,4,6,6}> {
        u = Unsqueeze(x, last) s = Shape(u) dead = Neg(s) e = Expand(u, twice)
        r = Reshape(e, merged) unused = Atan(r) t = Transpose<perm=[0,2,1,3,4]>(r) y = Neg(t) }""",
        {"max_rank": 4},
    ),
    "so does one that a decided If brings": (
        """(float[3,4,4,6,3] x) => (float[?,?,?,?,?] y) <int64[1] last = {-1}, bool yes = {1},
        int64[6] twice = {1,1,1,1,1,2}, int64[5] merged = {3,4,4,6,6}> {
        i = If(yes) <else_branch = b () => (float[] q) { q = Neg(x) },
            then_branch = a () => (float[] t) {
            u = Unsqueeze(x, last) s = Shape(u) dead = Neg(s) e = Expand(u, twice)
            r = Reshape(e, merged) unused = Atan(r) t = Transpose<perm=[0,2,1,3,4]>(r) }>
        j = Identity(i) y = Neg(j) }""",
        {"max_rank": 4},
    ),
    "a profile spells a high output through a high tensor": (
        """(float[1,4,4,12] x) => (float[?,?,?,?,?,?] y) <int64[6] t = {1,1,4,4,6,2}> {
        y = Reshape(x, t) }""",
        {"max_rank": 4, "backend": "helayers"},
    ),
}


@needs_recent_onnxruntime
def test_a_new_target_with_a_constant_0_gets_no_minus_one():
    model = parse("""(float[B,0,2,C] x) => (float[?,?,?,?,?] y) <int64[4] head = {3,0,1,1},
        int64[1] two = {2}, int64[5] repeats = {1,1,1,2,1}> {
        c = Shape<start=3>(x) w = Mul(two, c) t = Concat<axis=0>(head, w)
        r = Reshape<allowzero=1>(x, t) y = Tile(r, repeats) }""")
    assert_properties(model, expected_runs(model), {"max_rank": 4})


@needs_recent_onnxruntime
def test_the_rules_that_random_programs_seldom_reach():
    model = parse("""(float[N,3,M] x) => (float[?,?,?] y, int64[?] steps)
        <int64 first = {0}, int64 step = {1}> {
        n = Shape<end=1>(x) count = Squeeze(n) steps = Range(first, count, step)
        y = Softmax<axis=1>(x) }""")
    assert {"Gather", "Transpose"} <= set(op_types(cleanup(model, backend="ggmlr")))
    assert_properties(model, expected_runs(model), {"backend": "ggmlr"})


@needs_recent_onnxruntime
@pytest.mark.parametrize("fault", UNSETTLED)
def test_rules_that_once_undid_each_other(fault):
    text, options = UNSETTLED[fault]
    model = parse(text)
    assert_properties(model, expected_runs(model), options)
