"""onnx's and onnxruntime's inference against the kernels, op by op. Each fault must be foreseen."""

import copy

import onnx
import onnx_ir as ir
import pytest

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._runtimes.onnx_wrong_shapes import wrongly_inferred
from tests.ops.edge_models import EDGES
from tests.ops.op_models import FAMILIES, build, sizes_for
from tests.support import feeds_at, needs_recent_onnxruntime, runs, session

SAMPLE = 6
ROWS = {**FAMILIES, **{f"edges of {name}": rows for name, rows in EDGES.items()}}


def with_inputs(model, feed, is_known):
    """The model with all values as outputs, and with its inputs' sizes known or hidden."""
    model = copy.deepcopy(model)
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape):
            dim.Clear()
            if is_known:
                dim.dim_value = size
    del model.graph.output[:]
    names = [name for node in model.graph.node for name in node.output if name]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return model


def inferred_shapes(model):
    """Pairs of a name and a shape. Raises if either inference refuses the model."""
    for output in session(model).get_outputs():
        if output.shape and output.type.startswith("tensor"):
            yield output.name, output.shape
    if not any(node.domain for node in model.graph.node):
        inferred = onnx.shape_inference.infer_shapes(model)
        for value in ir.from_proto(inferred).graph.outputs:
            if value.shape is not None and isinstance(value.type, ir.TensorType):
                yield value.name, list(value.shape)


def inference_goes_wrong(model, outputs):
    actual = {value.name: tensor for value, tensor in zip(model.graph.output, outputs)}
    try:
        pairs = [(shape, actual[name].shape) for name, shape in inferred_shapes(model)]
    except Exception:
        return True
    return any(
        len(shape) != len(sizes) or any(isinstance(a, int) and a != b for a, b in zip(shape, sizes))
        for shape, sizes in pairs
    )


def faults(row, step):
    """For each feed at which the inference goes wrong, whether the analysis foresees that."""
    model = build(*row)
    if not (feeds := feeds_at(model, sizes_for(row[1]))):
        return
    try:
        expected = runs(with_inputs(model, feeds[0], is_known=False), feeds)
    except Exception:
        return  # onnxruntime refuses these attributes
    for feed, outputs in expected[:: step(len(expected))]:
        known = with_inputs(model, feed, is_known=True)
        if inference_goes_wrong(known, outputs):
            analysis = Analysis(ir.from_proto(known), Assumptions())
            yield [array.shape for array in feed.values()], bool(analysis.derived(wrongly_inferred))


@needs_recent_onnxruntime
@pytest.mark.parametrize("family", ROWS)
def test_each_fault_of_the_inference_is_foreseen(family, request):
    rows, is_exhaustive = ROWS[family], request.config.getoption("--exhaustive")
    missed = [
        (row, shapes)
        for row in rows[:: 1 if is_exhaustive else len(rows) // SAMPLE + 1]
        for shapes, is_foreseen in faults(row, lambda n: n // (40 if is_exhaustive else 4) + 1)
        if not is_foreseen
    ]
    assert not missed
