"""The contents of tensors that depend on no input, however large."""

from __future__ import annotations

import math

import numpy as np
import onnx
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.view import is_constant
from onnx_reshape_rules._dims.poly import Poly, static
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import COMPUTES_ELEMENTS, roles_of

_MAX_ELEMENTS = 2**26
_ALSO_EVALUATED = ("CumSum", "GatherElements", "MatMul", "ScatterND", "Trilu")


class Contents:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self._arrays: dict[ir.Value, np.ndarray | None] = {}

    def of(self, value: ir.Value) -> np.ndarray | None:
        pending = [value]
        while pending:
            top = pending[-1]
            node = top.producer()
            if top in self._arrays:
                pending.pop()
            elif (array := self._given(top)) is not None or not node or not self._is_simple(node):
                self._arrays[top] = array
            elif missing := [v for v in node.inputs if v is not None and v not in self._arrays]:
                pending += missing
            else:
                self._arrays.update(zip(node.outputs, self._evaluated(node)))
        return self._arrays[value]

    def _given(self, value: ir.Value) -> np.ndarray | None:
        fact = self.analysis.fact(value)
        shape, elements = static(fact.dims), fact.elements
        if shape is None or fact.dtype is None:
            return None
        if elements is not None and not any(isinstance(element, Poly) for element in elements):
            return np.array(elements, fact.dtype.numpy()).reshape(shape)
        if not is_constant(value, self.analysis.model):
            return None
        tensor = graphs.constant_tensor(value)
        is_absent = isinstance(tensor, ir.ExternalTensor) and not tensor.base_dir
        return None if tensor is None or is_absent else tensor.numpy()

    def _is_simple(self, node: ir.Node) -> bool:
        """Only for such ops is onnx's reference trusted to compute what runtimes do."""
        call = self.analysis.call(node)
        shapes = [static(self.analysis.fact(value).dims) for value in node.outputs]
        if (
            call is None
            or node.domain
            or any(s is None or math.prod(s) > _MAX_ELEMENTS for s in shapes)
        ):
            return False
        roles = roles_of(call)
        is_listed = node.op_type in (*COMPUTES_ELEMENTS, *_ALSO_EVALUATED)
        return is_listed or (roles is not None and roles.elementwise)

    def _evaluated(self, node: ir.Node) -> list[np.ndarray | None]:
        from onnx.reference import ReferenceEvaluator  # Slow to import, and seldom needed.

        unknown: list[np.ndarray | None] = [None] * len(node.outputs)
        feed = {str(value.name): self._arrays[value] for value in node.inputs if value is not None}
        if any(array is None for array in feed.values()):
            return unknown
        graph = onnx.helper.make_graph(
            [ir.serde.serialize_node(node)],
            "contents",
            [onnx.ValueInfoProto(name=name) for name in feed],
            [onnx.ValueInfoProto(name=value.name) for value in node.outputs],
        )
        opsets = {"": self.analysis.model.opset_imports[""]}
        try:
            with np.errstate(all="ignore"):
                arrays = list(map(np.asarray, ReferenceEvaluator(graph, opsets).run(None, feed)))
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
            return unknown
        facts = map(self.analysis.fact, node.outputs)
        return [
            array
            if fact.dtype and (array.shape, array.dtype) == (fact.dims, fact.dtype.numpy())
            else None
            for array, fact in zip(arrays, facts)
        ]
