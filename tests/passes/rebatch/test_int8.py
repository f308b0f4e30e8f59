"""In a dynamically quantised model, each sample keeps its own scale. No Loop is needed."""

import numpy as np
import pytest

from onnx_reshape_rules import rebatch
from tests.passes.rebatch.judge import assert_right
from tests.support import parse, session

QUANTISED = "q, s, z = DynamicQuantizeLinear(x)"
SCALED = "f = Cast<to=1>(i) y = Mul(f, s)"
KERNEL = "<uint8[2,1,2,2] w = {1,200,3,4,50,6,7,8}, uint8 wz = {100}>"
MODELS = {
    "weights": f"""(float[1,S,2] x) => (float[1,S,3] y)
        <int8[2,3] w = {{1,2,-3,40,5,6}}, int8[3] wz = {{1,0,-2}}>
        {{ {QUANTISED} i = MatMulInteger(q, w, z, wz) {SCALED} }}""",
    "two activations": f"""(float[1,3,S] x) => (float[1,3,3] y) {{ {QUANTISED}
        t = Transpose<perm=[0,2,1]>(x) r = Relu(t) p, ps, pz = DynamicQuantizeLinear(r)
        i = MatMulInteger(q, p, z, pz) {SCALED} }}""",
    "padded windows": f"""(float[1,1,4,3] x) => (float[1,2,5,4] y) {KERNEL}
        {{ {QUANTISED} i = ConvInteger<pads=[1,1,1,1]>(q, w, z, wz) {SCALED} }}""",
    "windows of any height": f"""(float[1,1,S,3] x) => (float[1,2,S,2] y) {KERNEL}
        {{ {QUANTISED} i = ConvInteger<pads=[1,0,0,0]>(q, w, z, wz) {SCALED} }}""",
    "and back": f"(float[1,5] x) => (float[1,5] y) {{ {QUANTISED} y = DequantizeLinear(q, s, z) }}",
}


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize("name", MODELS)
def test_each_sample_gets_the_very_same(name, opset):
    model = parse(MODELS[name], opset)
    assert_right(model, rebatch(model, loops=False), sizes={"S": 4}, tolerance=0)


def test_ties_zeros_and_samples_of_one_sign():
    model = parse(f"(float[1,4] x) => (uint8[1,4] q, float s, uint8 z) {{ {QUANTISED} }}")
    x = np.float32([[0] * 4, [-1, 254, 0.5, 1.5], [-0.5, 254.5, 2.5, 0], [3, 1, 2, 9], [-7] * 4])
    alone = [session(model).run(None, {"x": sample[None]}) for sample in x]
    for actual, runs in zip(session(rebatch(model)).run(None, {"x": x}), zip(*alone), strict=True):
        np.testing.assert_array_equal(actual, np.reshape(runs, actual.shape), strict=True)


def test_from_a_larger_batch_the_samples_shared_one_scale():
    with pytest.raises(ValueError, match="samples mix"):
        rebatch(parse(MODELS["and back"].replace("[1,5]", "[2,5]")))


def test_no_annotation_invites_a_fusion_that_rounds_otherwise():
    result = rebatch(parse(MODELS["weights"]))
    computed = {name for node in result.graph.node for name in node.output}
    assert computed.isdisjoint(value.name for value in result.graph.value_info)
    assert rebatch(result) == result
