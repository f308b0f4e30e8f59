"""Reading what the caller asks for: which dims change, and which of them is the batch."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions, InputShapes
from onnx_reshape_rules._analysis.batch import is_batch_name, is_surely_a_batch
from onnx_reshape_rules._analysis.declared import declared_dims, is_placeholder
from onnx_reshape_rules._analysis.spelling import is_python_name
from onnx_reshape_rules._engine.pinned_sizes import misfit_error
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._passes.resize.plan import Wanted
from onnx_reshape_rules._requirements.run import axis_label


@dataclass
class Request:
    changes: dict[str, dict[int, Wanted]] = field(default_factory=dict)
    """For each input that was named, the static axes that change, but for the batch."""
    pins: dict[str, list[int | str | None]] = field(default_factory=dict)
    """What was asked of dims that are dynamic already."""
    totals: list[str] = field(default_factory=list)
    """Inputs of rank 2 whose length stays, as a mask's does when `past` gains what `seq` loses."""
    batch: int | str | None = None
    batch_axes: dict[str, int | None] = field(default_factory=dict)


def read_request(model: ir.Model, input_shapes: InputShapes) -> Request:
    if input_shapes is None:
        raise TypeError("input_shapes must map input names to sizes, as in {'x': [1, 3, 320, 320]}")
    shapes, request = Assumptions(input_shapes=input_shapes).input_shapes or {}, Request()
    inputs = {str(v.name): v for v in model.graph.inputs if not v.is_initializer()}
    taken = {dim for value in inputs.values() for dim in declared_dims(value) or ()}
    exported: dict[str, int] = {}
    batches, misfit = set(), functools.partial(misfit_error, model, "input_shapes")
    for name, shape in shapes.items():
        if name not in inputs:
            raise misfit(f"the model has no input named {name!r}")
        if (declared := declared_dims(inputs[name])) is None:
            raise misfit(f"{name!r} declares no shape, so its exported size is unknown")
        if len(declared) != len(shape):
            raise misfit(f"{name!r} has {len(declared)} axes, not {len(shape)}")
        request.changes[name] = {}
        for at, (was, size) in enumerate(zip(declared, shape)):
            if size == was and isinstance(was, int) and (at, len(shape)) == (1, 2):
                request.totals.append(name)
            if size is None or size == was:
                continue
            if size == 0 or was == 0:
                raise misfit(f"axis {at} of {name!r} cannot change from or to 0")
            if isinstance(size, str) and (is_placeholder(size) or not is_python_name(size)):
                raise misfit(f"{size!r} is no name for a dim; give one such as 'height'")
            if not isinstance(was, int):
                request.pins.setdefault(name, [None] * len(shape))[at] = size
            elif isinstance(size, str) and exported.setdefault(size, was) != was:
                raise misfit(f"{size!r} is given for sizes of {exported[size]} and {was}")
            elif is_batch_name(str(size)) or is_surely_a_batch(inputs[name], at):
                batches.add((size, was))
                request.batch_axes[name] = at
            elif size in taken and isinstance(size, str):
                raise misfit(f"{size!r} is the name of a dynamic dim already")
            else:
                label = size if isinstance(size, str) else axis_label(name, at, taken)
                request.changes[name][at] = Wanted(label, was, None if label == size else int(size))
    if len(batches) > 1:
        raise misfit("the inputs are given different batches")
    for request.batch, was in batches:
        for name, value in inputs.items():
            follows = name not in shapes and (declared_dims(value) or ())[:1] == (was,)
            request.batch_axes.setdefault(name, 0 if follows else None)
        for name, axes in request.changes.items():
            for at, wanted in list(axes.items()):
                is_alike = at == 0 and (wanted.size, wanted.was) == (request.batch, was)
                if is_alike or wanted.name == request.batch:
                    request.batch_axes[name] = at
                    del axes[at]
    return request


def place_names(model: ir.Model, option: str, given: Any) -> list[str]:
    """The entries of `follow` or `keep`. Each must begin with a name that the model has."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f"{option} must be a list of names, not {given!r}")
    listed, all_graphs = list(given), graphs.all_graphs(model)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{option} must be a list of names, not {listed!r}")
    known = {value.name for graph in all_graphs for value in graphs.values_of(graph)}
    known |= {node.name for graph in all_graphs for node in graph}
    for name in listed:
        stems = [name, *(name[:at] for at, letter in enumerate(name) if letter in "[=")]
        if known.isdisjoint(filter(None, stems)):
            raise ValueError(f"{option}: the model has no node or value named {name!r}")
    return listed
