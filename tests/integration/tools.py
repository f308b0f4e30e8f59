"""onnxruntime's own tools, which users run after us."""

import collections
import contextlib

import onnx
import onnxruntime.tools.symbolic_shape_infer  # noqa: F401 - slow, so before the benchmark forks
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.shape_inference import quant_pre_process
from onnxruntime.transformers.optimizer import optimize_model

from tests.integration.backends import saved


def fused(model, kind, heads, width, **options):
    with saved(model) as path:
        return optimize_model(str(path), kind, heads, width, **options).model


def quantised(model):
    with saved(model) as path, contextlib.chdir(path.parent):  # a failure leaves files there
        prepared, result = path.with_stem("prepared"), path.with_stem("quantised")
        quant_pre_process(path, prepared)
        quantize_dynamic(prepared, result)
        return onnx.load(result)


def op_counts(model):
    return collections.Counter(node.op_type for node in model.graph.node)
