"""Which values are constants, and what they hold."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import MAX_TRACKED_ELEMENTS

_NUMERIC = frozenset({"value", "value_float", "value_floats", "value_int", "value_ints"})


def is_constant(value: ir.Value | None, model: ir.Model) -> bool:
    if value is None:
        return False
    producer = value.producer()
    if producer is None:
        return value.is_initializer() and not graphs.is_overridable(value, model)
    return producer.op_type == "Constant" and not producer.domain


def stored_tensor(value: ir.Value, model: ir.Model) -> ir.TensorProtocol | None:
    """The numbers of a Constant or an initializer. None for a default, and for weights on disk."""
    node = value.producer()
    if not is_constant(value, model) or (
        node and (graphs.has_reference(node) or not _NUMERIC.issuperset(node.attributes))
    ):
        return None
    tensor = graphs.constant_tensor(value)
    if tensor is None or tensor.dtype.is_string():
        return None
    if isinstance(tensor, ir.ExternalTensor):
        if tensor.size > MAX_TRACKED_ELEMENTS or not tensor.base_dir:
            return None
        try:
            tensor.numpy()
        except (OSError, ValueError):  # onnx_ir reads through no link that leaves the folder
            return None
    return tensor
