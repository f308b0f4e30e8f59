"""Running a model on real backends. Each takes a ModelProto and a feed, and gives the outputs."""

import tempfile
from pathlib import Path

import numpy as np


def import_into_tvm(model):
    from tvm.relax.frontend.onnx import from_onnx

    return from_onnx(model)


def run_tvm(model, feed):
    import tvm

    module = tvm.relax.transform.DecomposeOpsForInference()(import_into_tvm(model))
    machine = tvm.relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())
    outputs = machine["main"](*map(tvm.runtime.tensor, feed.values()))
    return [output.numpy() for output in ([outputs] if len(model.graph.output) == 1 else outputs)]


def run_tract(model, feed):
    import tract

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        runnable = tract.onnx().load(str(path)).into_model().into_runnable()
    return [output.to_numpy() for output in runnable.run(list(feed.values()))]


def run_opencv(model, feed):
    import cv2

    net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
    for name, array in feed.items():
        net.setInput(array, name)
    return list(net.forward([output.name for output in model.graph.output]))
