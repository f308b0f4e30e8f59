"""Running a model on real backends. Each takes a ModelProto and a feed, and gives the outputs."""

import contextlib
import faulthandler
import functools
import importlib.util
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

SECONDS_FOR_A_MODEL = 900


@contextlib.contextmanager
def saved(model):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        yield path


def in_a_child(test, *arguments):
    """Whether a test holds. Backends print, hang and abort, so it runs in a process of its own."""

    def child():
        faulthandler.disable()  # pytest's would print a crash that is only a verdict
        silence = os.open(os.devnull, os.O_WRONLY)
        os.dup2(silence, 1)
        os.dup2(silence, 2)
        sys.exit(not test(*arguments))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(SECONDS_FOR_A_MODEL)
    process.kill()
    process.join()
    return process.exitcode == 0


def is_right(run, model, feed, expected, tolerance=1e-3):
    """Shapes and values both, since some backends go wrong without an error."""
    try:
        outputs = run(model, feed)
    except Exception:
        return False
    return len(outputs) == len(expected) and all(
        _same_shape(run, actual.shape, wanted.shape)
        and np.allclose(actual.ravel(), wanted.ravel(), tolerance, tolerance)
        for actual, wanted in zip(outputs, expected)
    )


def _same_shape(run, actual, wanted):
    if run is run_ggmlr:  # ggml has no notion of leading 1s
        return (1,) * (len(wanted) - len(actual)) + actual == (wanted or (1,))
    if run is run_opencv and len(wanted) == 1:  # OpenCV 4 has no rank below 2
        return actual in (wanted, (*wanted, 1), (1, *wanted))
    if run is run_ncnn:  # it leaves out the batch, where it finds one
        return wanted in (actual, (1, *actual))
    return actual == wanted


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

    with saved(model) as path:
        runnable = tract.onnx().load(str(path)).into_model().into_runnable()
    return [output.to_numpy() for output in runnable.run(list(feed.values()))]


def run_opencv(model, feed):
    import cv2

    net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
    for name, array in feed.items():
        net.setInput(array, name)
    return list(net.forward([output.name for output in model.graph.output]))


def run_mnn(model, feed):
    """It can crash the process, so call it through `in_a_child`."""
    import _tools  # the converter itself: the `mnnconvert` command also sends usage reports
    import MNN

    kinds = {"f": (MNN.expr.float, np.float32), "i": (MNN.expr.int, np.int32)}
    with saved(model) as path:
        converted = str(path.with_suffix(".mnn"))
        _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", str(path), "--MNNModel", converted])
        names = [output.name for output in model.graph.output]
        module = MNN.nn.load_module_from_file(converted, list(feed), names)
    arrays = [(a.astype(kinds[a.dtype.kind][1]), kinds[a.dtype.kind][0]) for a in feed.values()]
    inputs = [MNN.expr.const(a, list(a.shape), MNN.expr.NCHW, kind) for a, kind in arrays]
    outputs = [MNN.expr.convert(output, MNN.expr.NCHW) for output in module.forward(inputs)]
    return [np.array(output.read()) for output in outputs]


def run_ncnn(model, feed):
    """Through pnnx, for a static model at a batch of 1. Call it through `in_a_child`."""
    import ncnn

    pnnx = Path(importlib.util.find_spec("pnnx").origin).with_name("pnnx")
    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    with saved(model) as path:
        subprocess.run([pnnx, path.name, "fp16=0"], cwd=path.parent, check=True)
        if net.load_param(str(path.with_suffix(".ncnn.param"))):
            raise RuntimeError("ncnn lacks a layer")
        net.load_model(str(path.with_suffix(".ncnn.bin")))
    extractor = net.create_extractor()
    arrays = [a[0] if a.ndim > 1 and len(a) == 1 else a for a in feed.values()]
    arrays = [np.ascontiguousarray(a, "f" if a.dtype.kind == "f" else "i") for a in arrays]
    for index, array in enumerate(arrays):
        extractor.input(f"in{index}", ncnn.Mat(array).clone())
    return [np.array(extractor.extract(f"out{i}")[1]) for i in range(len(model.graph.output))]


def run_iree(model, feed):
    import iree.compiler
    import iree.runtime
    from iree.compiler.extras import onnx_importer

    typed = onnx.shape_inference.infer_shapes(model, data_prop=True)  # as iree-import-onnx does
    info = onnx_importer.ModelInfo(typed)
    module = info.create_module(context=iree.compiler.ir.Context()).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    binary = iree.compiler.compile_str(
        module.get_asm(), target_backends=["llvm-cpu"], extra_args=IREE_FLAGS
    )
    loaded = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync")
    outputs = loaded[model.graph.name](*feed.values())
    return [np.array(o.to_host()) for o in ([outputs] if len(model.graph.output) == 1 else outputs)]


IREE_FLAGS = ["--iree-llvmcpu-target-cpu=generic", "--mlir-disable-threading"]

GGMLR_SCRIPT = """
paths <- commandArgs(TRUE)
feed <- jsonlite::read_json(paths[2], simplifyVector = TRUE)
model <- ggmlR::onnx_load(paths[1], device = "cpu", input_shapes = feed$shapes, n_threads = 1)
outputs <- lapply(unname(ggmlR::onnx_run(model, feed$values)), function(output) list(
    shape = if (is.null(dim(output))) length(output) else dim(output), values = as.vector(output)))
jsonlite::write_json(outputs, paths[2], digits = NA)
"""


def run_ggmlr(model, feed):
    """Needs Rscript, with the packages ggmlR and jsonlite."""
    shapes = {name: array.shape for name, array in feed.items()}
    values = {name: array.ravel().tolist() for name, array in feed.items()}
    with saved(model) as path:
        script, data = path.with_suffix(".R"), path.with_suffix(".json")
        script.write_text(GGMLR_SCRIPT)
        data.write_text(json.dumps({"shapes": shapes, "values": values}))
        subprocess.run(["Rscript", script, path, data], check=True, capture_output=True)
        outputs = json.loads(data.read_text())
    return [np.array(output["values"], float).reshape(output["shape"]) for output in outputs]


@functools.cache
def _qnn_devices():
    import onnxruntime
    import onnxruntime_qnn as qnn

    onnxruntime.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.EP_NAME]


def qnn_partitions(model):
    """How many partitions QNN's HTP backend takes, and the ops that it leaves to the CPU."""
    import onnxruntime
    import onnxruntime_qnn as qnn

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    chip = {"backend_path": qnn.get_qnn_htp_path(), "htp_arch": "75", "soc_model": "57"}
    options.add_provider_for_devices(_qnn_devices(), chip)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    parts = session.get_provider_graph_assignment_info()
    on_cpu = [part for part in parts if part.ep_name != qnn.EP_NAME]
    return len(parts) - len(on_cpu), [node.op_type for part in on_cpu for node in part.get_nodes()]
