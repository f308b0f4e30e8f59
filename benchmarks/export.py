"""Exports each architecture with both of PyTorch's exporters, with seeded random weights."""

import json
import warnings

import onnx
import torch

from benchmarks.architectures import cases


def export_corpus(folder, listed=cases):
    folder.mkdir(parents=True)
    warnings.simplefilter("ignore")
    for name, case in listed().items():
        for opset in (None, 17, *case.old_opsets):
            path = folder / f"{name}.{f'ts{opset}' if opset else 'dynamo'}.onnx"
            export_case(case, opset, path)


def export_case(case, torchscript_opset, path):
    print("exporting", path.name, flush=True)
    _export(case, torchscript_opset, path)
    _write_feeds(case, path.with_suffix(".feeds.json"))


def _export(case, torchscript_opset, path):
    torch.manual_seed(0)
    module = case.build().eval()
    with torch.no_grad():  # as after training, no bias is all 0 for an optimiser to drop
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.05)
    if torchscript_opset:
        axes = {given.name: given.axes for given in case.inputs if given.axes}
        options = {"dynamo": False, "opset_version": torchscript_opset, "dynamic_axes": axes}
    else:
        shapes = tuple(given.axes or None for given in case.inputs)
        options = {"dynamic_shapes": shapes, "external_data": False, "verbose": False}
    samples = tuple(given.sample(case.sizes[0]) for given in case.inputs)
    names = [given.name for given in case.inputs]
    torch.onnx.export(module, samples, path, input_names=names, **options)
    model = onnx.load(path)
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, which would be most of the file
    onnx.save(model, path)


def _write_feeds(case, path):
    kinds = {i.name: {"dtype": i.dtype, "low": i.low, "high": i.high} for i in case.inputs}
    shapes = [{i.name: i.shape(sizes) for i in case.inputs} for sizes in case.sizes]
    path.write_text(json.dumps({"inputs": kinds, "shapes": shapes}) + "\n")
