"""Inputs and outputs whose order of axes costs a Transpose."""

from __future__ import annotations

import string
from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.declared import declared_text
from onnx_reshape_rules._check.findings import Finding
from onnx_reshape_rules._layouts.layout import Perm, inverted
from onnx_reshape_rules._model import graphs

_USUAL_ORDERS: dict[Perm, str] = {(0, 3, 1, 2): "NHWC", (0, 2, 3, 1): "NCHW"}
"""What a tensor most likely holds, if that Transpose gives the order that the model works in."""


def transposed_ends(model: ir.Model) -> Iterator[Finding]:
    for value in model.graph.inputs:
        readers = [user for user in value.consumers() if graphs.qualified_op(user) != "Shape"]
        perms = {_perm(reader, value) for reader in readers}
        if len(perms) == 1 and (perm := perms.pop()) and not value.is_initializer():
            yield _finding(value, "input", "only a Transpose reads it", perm)
    for value in dict.fromkeys(model.graph.outputs):
        if (perm := _perm(value.producer(), value)) and not value.consumers():
            yield _finding(value, "output", "a Transpose is there only to give it", inverted(perm))


def _perm(node: ir.Node | None, end: ir.Value) -> Perm | None:
    if node is None or graphs.qualified_op(node) != "Transpose":
        return None
    perm = tuple(node.attributes.get_ints("perm") or range(len(end.shape or ()))[::-1])
    is_valid = sorted(perm) == list(range(len(perm))) and len(perm) <= len(string.ascii_uppercase)
    return perm if is_valid else None


def _finding(value: ir.Value, kind: str, message: str, perm: Perm) -> Finding:
    old = _USUAL_ORDERS.get(perm, string.ascii_uppercase[: len(perm)])
    new = "".join(old[axis] for axis in perm)
    advice = (
        f"if the caller can use the other order, run relayout --layout {value.name}:{old}:{new}"
    )
    name, shape = value.name or "", declared_text(value)
    return Finding("transposed-interface", "note", name, kind, "", shape, message, advice)
