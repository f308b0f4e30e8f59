"""Telling a malformed node from a bug in the function for its op."""

from __future__ import annotations

from collections.abc import Callable

import onnx
import onnx_ir as ir

from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.inference import InferenceFault, infer_node
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.facts import Fact


class ShapeFunctionWarning(RuntimeWarning):
    """The function for an op raised on a node in which onnx finds no fault."""

    @classmethod
    def about(cls, node: ir.Node, error: Exception) -> ShapeFunctionWarning:
        return cls(
            f"the outputs of {graphs.qualified_op(node)} {graphs.label(node)} have unknown shapes: "
            f"either the node is malformed, or this is a bug to report ({error!r})"
        )


def onnx_objection(call: Call, reads: Callable[[ir.Value | None], bool] = bool) -> str | None:
    """Why onnx refuses a node, given its inputs' shapes and the contents of those it `reads`."""
    node = call.node
    if node.domain or not onnx.defs.has(node.op_type):
        return None
    proto = onnx.NodeProto(op_type=node.op_type, name=node.name)
    proto.input.extend(f"input{i}" if call.has(i) else "" for i in range(len(node.inputs)))
    proto.output.extend(f"output{i}" for i in range(len(node.outputs)))
    for name in node.attributes:
        try:
            attr = call.attribute(name)
        except NotKnown:
            return None
        if attr is not None:
            proto.attribute.append(ir.serde.serialize_attribute(attr))
            proto.attribute[-1].name = name
    facts = {name: fact for name, fact in zip(proto.input, call.facts) if fact}
    types = {name: _type(fact, fact.dtype) for name, fact in facts.items() if fact.dtype}
    read = [name for name, value in zip(proto.input, node.inputs) if name and reads(value)]
    constants = (_tensor(name, facts[name]) for name in read)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": call.opset}
    try:
        if not graphs.subgraphs(node):
            onnx.checker.check_node(proto, context)
        if len(types) == len(facts):
            infer_node(proto, {"": call.opset}, types, filter(None, constants))
    except (InferenceFault, onnx.checker.ValidationError) as error:
        return str(error).strip().splitlines()[0].split("): ", 1)[-1]
    return None


def _type(fact: Fact, dtype: ir.DataType) -> onnx.TypeProto:
    dims = None if fact.dims is None else [d if isinstance(d, int) else None for d in fact.dims]
    return onnx.helper.make_tensor_type_proto(dtype, dims)


def _tensor(name: str, fact: Fact) -> onnx.TensorProto | None:
    elements, dims = static(fact.elements), static(fact.dims)
    if elements is None or dims is None or fact.dtype is None:
        return None
    return onnx.helper.make_tensor(name, fact.dtype, dims, elements)
