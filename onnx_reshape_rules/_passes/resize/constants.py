"""Which values of a model are constant, and what they hold."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._analysis.view import VIEW_OPS
from onnx_reshape_rules._dims.poly import Poly, static
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import RANDOM_OPS

_MAX_DEPTH = 8


class Constants:
    """`value in constants` says whether a value depends on no input."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._computed: set[ir.Value] = set()
        nodes = list(analysis.model.graph.all_nodes())
        for node in nodes:
            is_plain = node.op_type not in RANDOM_OPS and not graphs.subgraphs(node)
            if is_plain and all(value is None or value in self for value in node.inputs):
                self._computed.update(node.outputs)
        self.shape_arithmetic: set[ir.Node] = set()
        """The nodes whose results serve only as sizes, axes and other small parameters."""
        for node in reversed(nodes):
            is_small = analysis.call(node) and analysis.knows_elements(node)
            if is_small and all(map(self._is_parameter, node.outputs)):
                self.shape_arithmetic.add(node)

    def __contains__(self, value: object) -> bool:
        return value in self._computed or (isinstance(value, ir.Value) and self.is_stored(value))

    def _is_parameter(self, value: ir.Value) -> bool:
        for user, index in value.uses():
            op = (call := self._analysis.call(user)) and call.op
            is_read = user in self.shape_arithmetic and user.op_type not in graphs.READS_SHAPES_ONLY
            if call and not (is_read or (op and index in op.sizes) or user.op_type == "If"):
                return False
        return not value.is_graph_output()

    def is_stored(self, value: ir.Value) -> bool:
        is_frozen = value.is_initializer() and self._analysis.assumptions.freeze_initializers
        return is_frozen or is_constant(value, self._analysis.model)

    def array(self, value: ir.Value) -> np.ndarray | None:
        """The contents of a stored constant. None for text, and for a file that cannot be read."""
        tensor = graphs.constant_tensor(value) if self.is_stored(value) else None
        if tensor is None or tensor.dtype.is_string():
            return None
        if isinstance(tensor, ir.ExternalTensor) and not tensor.base_dir:
            return None
        try:
            return np.array(tensor.numpy())  # a copy, so that no file stays mapped
        except (OSError, ValueError):
            return None

    def is_uniform(self, value: ir.Value) -> bool:
        array = self.array(value)
        return array is not None and bool((array.ravel() == array.flat[:1]).all())

    def numbers(self, value: ir.Value, depth: int = 0) -> np.ndarray | None:
        """The contents of a small constant as floats, also behind a Cast or a quantisation."""
        fact, node = self._analysis.fact(value), value.producer()
        if value not in self or (shape := static(fact.dims)) is None or depth > _MAX_DEPTH:
            return None
        if fact.elements is not None and Poly not in map(type, fact.elements):
            return np.array(fact.elements, float).reshape(shape)
        if node is None or self.is_stored(value):
            array = self.array(value)
            return None if array is None or array.dtype.kind == "c" else array.astype(float)
        op, operands = node.op_type, [self.numbers(v, depth + 1) for v in node.inputs if v]
        if op in (*VIEW_OPS, "Cast", "CastLike") and operands[0] is not None:
            return operands[0].reshape(shape)
        known = [operand for operand in operands if operand is not None]
        if op in ("DequantizeLinear", "QuantizeLinear") and len(known) == len(operands):
            data, scale, zero = (*known, np.zeros(()))[:3]
            if scale.size == 1:
                scale, zero = scale.item(), zero.item()
                return (data - zero) * scale if op[0] == "D" else np.rint(data / scale) + zero
        return None
