"""Short ways to write a model with layouts, and to judge it on real floats."""

import numpy as np
import onnx
import onnx_ir as ir

from tests.analysis.claims import all_tensors
from tests.ops.op_models import build as untyped
from tests.support import applied, assert_contract, feeds_at, op_types


def build(inputs, body, opset=18, outputs="y", **weights):
    """`#[1,2]` is a constant. Each keyword is an initializer: an array, or the shape of one."""
    model, rng = untyped(inputs, body, opset), np.random.default_rng(1)
    for name, given in weights.items():
        array = rng.normal(size=given).astype("f") if isinstance(given, tuple) else given
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    tensors = all_tensors(model, real_feeds(model, (2,)))[0][1]
    del model.graph.output[:]
    for name in outputs.split():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(tensors[name].dtype)
        shape = [None] * tensors[name].ndim
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, dtype, shape))
    return model


def real_feeds(model, sizes=(0, 1, 2, 3)):
    """Whole numbers would hide a change in rounding."""
    rng = np.random.default_rng(0)
    return [
        {
            name: rng.normal(size=array.shape).astype(array.dtype)
            if array.dtype.kind == "f"
            else array
            for name, array in feed.items()
        }
        for feed in feeds_at(model, sizes)
    ]


def ops_after(rule, model):
    return " ".join(op_types(applied(rule, model, real_feeds(model))))


def after(entry_point, model, tolerance=0, **options):
    """The result, which keeps the contract and is a fixed point."""
    result = entry_point(model, **options)
    sizes = (1, 2, 3) if options.get("assume_nonempty") else (0, 1, 2, 3)
    assert_contract(model, result, real_feeds(model, sizes), tolerance)
    assert op_types(entry_point(result, **options)) == op_types(result)
    return result


def highest_rank(model):
    """Of the tensors inside the model, as onnxruntime makes them."""
    graph = ir.from_proto(model).graph
    ends = {value.name for value in (*graph.inputs, *graph.outputs)}
    tensors = all_tensors(model, real_feeds(model, (2,)))[0][1]
    return max((tensor.ndim for name, tensor in tensors.items() if name not in ends), default=0)
