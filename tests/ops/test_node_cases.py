"""The analysis against onnx's own node tests. Making them takes 10 s, so `--exhaustive` asks."""

import copy
import warnings

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._ops import OPS
from tests.analysis.claims import Valuation


def as_array(data):
    if isinstance(data, onnx.TensorProto):
        return onnx.numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.ndarray | np.generic) else None


def variants(model, inputs):
    """The model with its inputs as constants, as declared, and with every size unknown."""
    bare = copy.deepcopy(model)
    bare.ir_version = max(bare.ir_version, 4)
    del bare.graph.value_info[:]
    for output in bare.graph.output:
        output.ClearField("type")
    for kind in ("constant", "declared", "dynamic"):
        variant = ir.from_proto(bare)
        for value, array in zip(list(variant.graph.inputs), map(as_array, inputs)):
            if array is None or not isinstance(value.type, ir.TensorType):
                continue
            is_parameter = array.size <= 8 and array.ndim <= 1 and array.dtype.kind in "if"
            if is_parameter and kind != "declared":
                variant.graph.inputs.remove(value)
                value.const_value = ir.tensor(array, name=value.name)
                variant.graph.register_initializer(value)
            else:
                value.shape = ir.Shape([None] * array.ndim if kind == "dynamic" else array.shape)
        yield kind, variant


def check_case(model, inputs, outputs):
    """Returns whether each output has a known type and rank once parameters are constants."""
    given = {info.name: as_array(data) for info, data in zip(model.graph.input, inputs)}
    is_known = True
    for kind, variant in variants(model, inputs):
        analysis = Analysis(variant, Assumptions())
        assert not [
            cause for node, cause in analysis.failures.items() if node.graph is variant.graph
        ]
        valuation = Valuation(analysis.scope(variant.graph).solver)
        for index, (value, axis) in analysis.input_axes.items():
            valuation.values[index] = given[value.name].shape[axis]
        for value, info, data in zip(variant.graph.outputs, model.graph.output, outputs):
            fact, array = analysis.fact(value), as_array(data)
            if array is None or not info.type.HasField("tensor_type"):
                continue
            what = f"{kind}: {value.name} is {array.shape}, against {fact.dims}, {fact.dtype}"
            is_known &= kind != "constant" or None not in (fact.dims, fact.dtype)
            assert fact.dtype in (None, info.type.tensor_type.elem_type), what
            if fact.dims is not None:
                for dim, size in zip(fact.dims, array.shape, strict=True):
                    valuation.check(dim, size, what)
            if fact.dtype != ir.DataType.FLOAT and static(fact.elements) is not None:
                assert list(fact.elements) == array.ravel().tolist(), what
    return is_known


def judge(cases):
    """The false claims, and the supported ops for which no case gave a type and a rank."""
    faults, met, known = [], set(), set()
    for name, model, data_sets in cases:
        ops = {(node.domain, node.op_type) for node in model.graph.node}
        met |= ops
        try:
            if check_case(model, *data_sets[0]):
                known |= ops
        except (AssertionError, ValueError, Warning) as error:
            faults.append(f"{name}: {error}")
    return faults, {op for domain, op in met - known if f"{domain}.{op}".lstrip(".") in OPS}


def test_no_claim_is_false_on_the_node_tests(request):
    if not request.config.getoption("--exhaustive"):
        pytest.skip("needs --exhaustive")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = [(case.name, case.model, case.data_sets) for case in collect_testcases()]
    faults, unknown = judge(cases)
    assert not faults
    assert not unknown
