"""Models that are written as an exporter traces them: every size is a number, and is folded in."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_reshape_rules import resize
from tests.support import session

END = 2**63 - 1


class Trace:
    """`g.Add(x, 1.0)` adds a node. Floats become float32, and ints int64."""

    def __init__(self, seed=0, opset=18):
        self.opset, self.rng = opset, np.random.default_rng(seed)
        self._inputs, self._nodes, self._constants = [], [], []

    def input(self, name, *shape, dtype=onnx.TensorProto.FLOAT):
        self._inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def weights(self, *shape):
        return self.rng.uniform(-1, 1, shape) / np.sqrt(np.prod(shape[1:]))

    def _named(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        array = array.astype(np.float32) if array.dtype == float else array
        self._constants.append(numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return self._constants[-1].name

    def __getattr__(self, op_type):
        def add(*operands, outputs=1, name=None, **attributes):
            stem = name or f"{op_type.lower()}{len(self._nodes)}"
            names = [stem + "_" * index for index in range(outputs)]
            inputs = list(map(self._named, operands))
            self._nodes.append(helper.make_node(op_type, inputs, names, **attributes))
            return names if outputs > 1 else stem

        return add

    def model(self, *outputs):
        declared = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self._nodes, "g", self._inputs, declared, self._constants)
        imports = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=imports, ir_version=10)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def shapes_of(model):
    given = {tensor.name for tensor in model.graph.initializer}
    return {
        value.name: [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in model.graph.input
        if value.name not in given
    }


def feed_for(model):
    rng, types = np.random.default_rng(0), {v.name: v.type.tensor_type for v in model.graph.input}
    feed = {}
    for name, shape in shapes_of(model).items():
        dtype = helper.tensor_dtype_to_np_dtype(types[name].elem_type)
        drawn = rng.uniform(-1, 1, shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
        feed[name] = drawn.astype(dtype)
    return feed


def named_shapes(model, *others):
    """With a name for each dim that differs in another trace."""
    rest = [shapes_of(other) for other in others]
    return {
        name: [
            size if all(other[name][at] == size for other in rest) else f"{name}_{at}"
            for at, size in enumerate(shape)
        ]
        for name, shape in shapes_of(model).items()
    }


def assert_runs_as(result, twin, tolerance=2e-4):
    onnx.checker.check_model(result, full_check=True)
    feed = feed_for(twin)
    expected, actual = session(twin).run(None, feed), session(result).run(None, feed)
    for wanted, given in zip(expected, actual, strict=True):
        assert (given.shape, given.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(given, wanted, tolerance, tolerance)


def assert_round_trip(build, exported, *wanted, dynamic=True, tolerance=2e-4, **answers):
    """The trace at `exported`, resized, must run as the trace at each wanted size."""
    model, twins = build(*exported), [build(*sizes) for sizes in wanted]
    for twin in twins:
        result = resize(model, shapes_of(twin), **answers)
        assert shapes_of(result) == shapes_of(twin)
        assert "Shape" not in {node.op_type for node in result.graph.node}
        assert_runs_as(result, twin, tolerance)
    if dynamic:
        result = resize(model, named_shapes(model, *twins), **answers)
        for twin in (model, *twins):
            assert_runs_as(result, twin, tolerance)
    return result
