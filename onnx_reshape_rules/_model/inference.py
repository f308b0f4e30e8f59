"""The one place that calls onnx's shape inference."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import onnx


class InferenceFault(Exception):
    """onnx's inference finds fault with a model. The message has a line for each node."""


def infer(
    model: onnx.ModelProto | bytes, *, strict: bool = True, propagates: bool = False
) -> onnx.GraphProto:
    """The graph with its inferred shapes. `propagates` follows shape arithmetic too."""
    try:
        return onnx.shape_inference.infer_shapes(model, strict, strict, propagates).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        lines = (line.rpartition("error(s): ")[2] for line in str(error).splitlines() if line)
        raise InferenceFault("\n".join(lines)) from None


def infer_node(
    node: onnx.NodeProto,
    opsets: Mapping[str, int],
    inputs: Mapping[str, onnx.TypeProto],
    constants: Iterable[onnx.TensorProto],
    declared: Iterable[onnx.ValueInfoProto] = (),
    functions: Iterable[onnx.FunctionProto] = (),
) -> dict[str, onnx.TypeProto]:
    """The types of one node's outputs, by name. They must fit what is `declared` for them."""
    graph = onnx.GraphProto(node=[node], initializer=constants, value_info=declared)
    for name, type_ in inputs.items():
        graph.input.add(name=name, type=type_)
    model = onnx.ModelProto(ir_version=onnx.IR_VERSION, graph=graph, functions=functions)
    for domain, version in opsets.items():
        model.opset_import.add(domain=domain, version=version)
    return {info.name: info.type for info in infer(model).value_info}


def is_made_up(dim_name: str) -> bool:
    """Whether it is of the kind that onnx's inference gives an unknown dim, anew in each run."""
    return dim_name.startswith("unk__")
