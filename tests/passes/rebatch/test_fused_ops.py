"""The ops that onnxruntime's optimiser writes are batched without a Loop."""

import pytest

from onnx_reshape_rules import rebatch
from tests.passes.rebatch.judge import assert_right
from tests.passes.rebatch.test_ops import exported
from tests.support import needs_recent_onnxruntime, op_types

PROJECTION = "<float[4,12] w = ?, float[12] b = ?>"
GROUPED = "y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>"
FUSED = {
    "transB": """(float[N,3,5,4] q, float[N,3,2,4] k) => (float[N,3,5,2] y)
        { y = com.microsoft.FusedMatMul<transB=1, alpha=0.125>(q, k) }""",
    "transA and weights": """(float[N,4,5] x) => (float[N,5,2] y) <float[2,4] w = ?>
        { y = com.microsoft.FusedMatMul<transA=1, transB=1>(x, w) }""",
    "transBatch": """(float[N,5,4] x, float[N,4,2] k) => (float[N,5,2] y)
        { t = Transpose<perm=[1,0,2]>(x) u = Transpose<perm=[1,0,2]>(k)
          y = com.microsoft.FusedMatMul<transBatchA=1, transBatchB=1>(t, u) }""",
    "lengths": f"""(float[N,3,4] x, int32[N] n) => (float[N,3,4] y) {PROJECTION}
        {{ y = com.microsoft.Attention<num_heads=2>(x, w, b, n) }}""",
    "a stacked cache": f"""(float[N,3,4] x, int32[N,5] m, float[2,N,2,2,2] past)
        => (float[N,3,4] y, float[2,N,2,5,2] present) {PROJECTION}
        {{ y, present = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, m, past)
        }}""",
    "heads with a bias": """(float[N,3,4] x, int32[N] n) => (float[N,3,4] y) <float[1,2,3,3] b = ?>
        { y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, , n, b) }""",
    "groups of heads": f"""(float[N,1,16] q, float[N,1,8] k, float[N,1,3,8] p, int32[N] n)
        => (float[N,1,16] y, float[N,1,4,8] keys, float[N,1,4,8] values) <int32 total = {{4}}>
        {{ {GROUPED}(q, k, k, p, p, n, total) }}""",
    "rotary": """(float[N,3,8] x, int64[N,3] n) => (float[N,3,8] y) <float[4,2] c = ?>
        { y = com.microsoft.RotaryEmbedding(x, n, c, c) }""",
}


@needs_recent_onnxruntime
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("name", FUSED)
def test_samples_stay_apart(name, count):
    model, axes = exported(FUSED[name], count), {"past": 1} if "cache" in name else {}
    assert_right(model, rebatch(model, axes=axes, loops=False), axes, ranges={"n": (1, 4)})


def test_two_matrices_of_one_sample():
    model = exported("""(float[1,5,4] x) => (float[5,5] y)
        { m = Squeeze(x) y = com.microsoft.FusedMatMul<transB=1>(m, m) }""")
    assert_right(model, rebatch(model, loops=False))


@needs_recent_onnxruntime
def test_several_tokens_after_a_past_run_in_a_loop():
    model = exported(f"""(float[1,2,16] q, float[1,2,8] k, float[1,1,3,8] p)
        => (float[1,2,16] y, float[1,1,5,8] keys, float[1,1,5,8] values)
        <int32 total = {{5}}, int32[1] n = {{4}}> {{ {GROUPED}(q, k, k, p, p, n, total) }}""")
    result = rebatch(model)
    assert "Loop" in op_types(result)
    assert_right(model, result)
