"""Each claim of the table is checked against onnxruntime."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._ops import roles_of
from onnx_reshape_rules._ops.roles import Role
from tests.support import parse, session

X = "float[2,3,4] x"
CASES = [
    # opset, inputs, constants, node, and for each lane B(atch) or A(long)
    (18, X, "", "y = Relu(x)", "BBB"),
    (18, X, "float lo = {0}", "y = Clip(x, lo)", "BBB"),
    (18, f"{X}, float[3,1] b", "", "y = Sub(x, b)", "BBB"),
    (18, f"{X}, bool[4] c", "", "y = Where(c, x, x)", "BBB"),
    (18, X, "float s = {0.1}", "y = QuantizeLinear(x, s)", "BBB"),
    (18, X, "float[3] s = {0.1, 0.2, 0.3}", "y = QuantizeLinear(x, s)", "BAB"),
    (18, "float[2,1,4] x", "int64[3] s = {2, 3, 1}", "y = Expand(x, s)", "BAB"),
    (11, X, "", "y = Softmax(x)", "BAA"),
    (13, X, "", "y = Softmax<axis=1>(x)", "BAB"),
    (13, X, "", "y = ReduceMax<axes=[1], keepdims=0>(x)", "BAB"),
    (13, X, "int64[1] a = {-1}", "y = ReduceSum(x, a)", "BBA"),
    (18, X, "", "y = ReduceMean(x)", "AAA"),
    (18, f"{X}, float[4] s", "", "y = LayerNormalization(x, s)", "BBA"),
    (18, f"{X}, float[2,1,4] b", "", "y = Concat<axis=1>(x, b)", "BAB"),
    (18, X, "", "y, z = Split<num_outputs=2>(x)", "ABB"),
    (18, X, "int64[1] k = {2}", "y, z = TopK<axis=1>(x, k)", "BAB"),
    (18, X, "", "y = ArgMax<keepdims=0>(x)", "ABB"),
    (18, X, "int64 a = {1}", "y = CumSum(x, a)", "BAB"),
    (9, X, "", "y = Slice<starts=[0, 1], ends=[2, 3]>(x)", "BAB"),
    (18, X, "int64[2] s = {0, 1}, int64[2] e = {2, 3}", "y = Slice(x, s, e)", "BAB"),
    (18, X, "int32[1] s = {1}, int32[1] e = {2}", "y = Slice(x, s, e)", "ABB"),
    (10, X, "", "y = Pad<pads=[0, 1, 0, 0, 0, 2]>(x)", "BAA"),
    (18, X, "int64[2] p = {1, 2}, int64[1] a = {1}", "y = Pad(x, p, , a)", "BAB"),
    (18, X, "int64[3] r = {1, 2, 1}", "y = Tile(x, r)", "BAB"),
    (18, X, "", "y = Trilu(x)", "BAA"),
    (18, f"{X}, int64[2,5] i", "", "y = Gather<axis=1>(x, i)", "BABBB"),
    (18, f"{X}, int64[2,5,1] i", "", "y = GatherND<batch_dims=1>(x, i)", "BABAB"),
    (18, f"{X}, float[4,5] w", "", "y = MatMul(x, w)", "BBAA"),
    (18, f"{X}, float[4] w", "", "y = MatMul(x, w)", "BBA"),
    (18, f"{X}, float[5,1,4,2] w", "", "y = MatMul(x, w)", "BBBAA"),
    (18, "float[3,2] x, float[3,4] w, float[2,1] c", "", "y = Gemm<transA=1>(x, w, c)", "BAA"),
    (18, X, "", "y = MaxPool<kernel_shape=[2]>(x)", "BBA"),
]


def prepared(opset, inputs, constants, line):
    model = ir.from_proto(parse(f"({inputs}) => () <{constants}> {{ {line} }}", opset))
    node = model.graph[0]
    model.graph.outputs.extend(node.outputs)
    return model, node, roles_of(Analysis(model, Assumptions()).call(node))


def run(node, opset, arrays):
    """The node on these arrays, one for each input position."""
    feed = {f"in{i}": array for i, array in enumerate(arrays) if array is not None}
    proto = ir.to_proto(node)
    proto.input[:] = [f"in{i}" if array is not None else "" for i, array in enumerate(arrays)]
    inputs = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(a.dtype), None
        )
        for name, a in feed.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in proto.output]
    model = parse("() => () {}", opset)
    model.graph.CopyFrom(onnx.helper.make_graph([proto], "g", inputs, outputs))
    return session(model).run(None, feed)


def drawn(node):
    rng = np.random.default_rng(0)

    def draw(value):
        if value.const_value is not None:
            return value.const_value.numpy()
        return rng.uniform(-2, 2, value.shape.numpy()).astype(value.dtype.numpy())

    return [value and draw(value) for value in node.inputs]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[3]}@{case[0]}")
def test_reversing_a_batch_lane_reverses_the_outputs(case):
    _, node, roles = prepared(*case[:4])
    assert "".join(lane.role.name[0] for lane in roles.lanes) == case[4]
    arrays = drawn(node)
    expected = run(node, case[0], arrays)
    for index in roles.data:
        axes = [lane.inputs[index] for lane in roles.lanes if lane.inputs[index] is not None]
        assert sorted(axes) == list(range(arrays[index].ndim))
    for lane in (lane for lane in roles.lanes if lane.role is Role.BATCH):
        flipped = [a if at is None else np.flip(a, at).copy() for a, at in zip(arrays, lane.inputs)]
        for actual, wanted, axis in zip(run(node, case[0], flipped), expected, lane.outputs):
            np.testing.assert_allclose(np.flip(actual, axis), wanted, 1e-5, 1e-6)


@pytest.mark.parametrize("case", CASES[:-2], ids=lambda case: f"{case[3]}@{case[0]}")
def test_a_restated_node_takes_a_new_leading_axis(case):
    _, node, roles = prepared(*case[:4])
    arrays = drawn(node)
    expected, rank = run(node, case[0], arrays), arrays[0].ndim
    restated = roles.restate({axis: axis + 1 for axis in range(rank)}, rank + 1)
    for index in roles.data if node.op_type in ("Concat", "GatherND") else (0,):
        arrays[index] = arrays[index][None]
    for index, entries in restated.inputs.items():
        arrays += [None] * (index + 1 - len(arrays))
        arrays[index] = np.array(entries, np.int64)
    for attribute in ir.convenience.convert_attributes(restated.attributes):
        node.attributes.add(attribute)
    for actual, wanted in zip(run(node, case[0], arrays), expected):
        np.testing.assert_allclose(actual.reshape(wanted.shape), wanted, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("inputs", "line"),
    [
        (X, "y = Bernoulli(x)"),
        (f"{X}, int64[1] a", "y = ReduceSum(x, a)"),
        (f"{X}, bool t", "y = Dropout(x, , t)"),
        (X, "y, at = MaxPool<kernel_shape=[2]>(x)"),
    ],
)
def test_what_cannot_be_told_has_no_roles(inputs, line):
    assert prepared(18, inputs, "", line)[2] is None
