"""Keeping onnxruntime's optimiser from the quantised pairs that it writes wrongly.

It gives each node that only moves data a pair of its own, behind a DequantizeLinear and before a
QuantizeLinear. From opset 21 on that pair names its type, and stays int8 when the optimiser turns
the zero point into uint8.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.view import is_constant
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.harm.preview import MAY_BE_IDLE, UNPATCHED, Maker, Preview
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model.graphs import is_crowded

_FIRST_OPSET = 21
_MOVERS = frozenset({"MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"})
_PASSED = _MOVERS | {"Identity"}
_REACH = 8


class LooseEnds:
    """A loose end is a run of movers behind an int8 DequantizeLinear, with no QuantizeLinear."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._has_none = analysis, False
        if analysis.model.opset_imports.get("", 0) >= _FIRST_OPSET:
            starts = list(filter(self._is_start, itertools.chain(*analysis.all_graphs)))
            self._has_none = bool(starts) and not any(_is_loose(s, UNPATCHED) for s in starts)

    def require_none(self, patch: Patch) -> None:
        """A model that has one does not load as it is, and so has nothing to lose."""
        if not self._has_none:
            return
        preview = Preview(patch)
        nearby: list[Maker] = [*patch.drafts, *_makers_before(patch)]
        for node in nearby:
            if self._is_start(node) and _is_loose(node, preview):
                raise Declined(
                    "onnxruntime's optimiser would fail on a layout node behind an int8 "
                    "DequantizeLinear, with no QuantizeLinear after it"
                )

    def _is_start(self, node: Maker) -> bool:
        if node.op_type != "DequantizeLinear" or node.domain or len(node.inputs) < 3:
            return False
        data, scale, zero = node.inputs
        constant = [is_constant(value, self._analysis.model) for value in (data, scale, zero)]
        if zero is None or constant != [False, True, True]:
            return False
        fact = self._analysis.current_fact(zero)
        return fact.dtype == ir.DataType.INT8 and fact.dims in ((), (1,))


def may_get_quantised(output: ir.Value) -> bool:
    """Whether movers lead from a float output to a QuantizeLinear.

    Once a Transpose is its only reader, the optimiser puts a pair before the output itself.
    """
    maker = output.producer()
    if maker is not None and maker.op_type == "Identity" and (source := maker.inputs[0]):
        output, maker = source, source.producer()
    is_float = maker is not None and maker.op_type != "DequantizeLinear"
    return is_float and _is_moved_and_quantised(output, _REACH)


def _is_moved_and_quantised(value: ir.Value, reach: int, is_moved: bool = False) -> bool:
    for reader in value.consumers() if reach and not is_crowded(value) else ():
        if reader.op_type in _MOVERS or reader.op_type in MAY_BE_IDLE:
            has_moved = is_moved or reader.op_type in _MOVERS
            if _is_moved_and_quantised(reader.outputs[0], reach - 1, has_moved):
                return True
        elif is_moved and reader.op_type == "QuantizeLinear":
            return True
    return False


def _makers_before(patch: Patch) -> Iterator[ir.Node]:
    for value in patch.existing_values():
        node = value.producer()
        for _ in range(_REACH):
            if node is not None and node.op_type in _PASSED:
                node = next((data.producer() for data in node.inputs[:1] if data), None)
        if node is not None:
            yield node


def _is_loose(node: Maker, preview: Preview, reach: int = _REACH) -> bool:
    return any(
        reach and _is_loose(reader, preview, reach - 1)
        if reader.op_type == "Identity"
        else reader.op_type in _MOVERS and not _is_quantised_again(reader, preview, reach)
        for reader in preview.readers(node.outputs[0])
    )


def _is_quantised_again(node: Maker, preview: Preview, reach: int) -> bool:
    return any(
        reader.op_type == "QuantizeLinear"
        or (reader.op_type in _PASSED and reach and _is_quantised_again(reader, preview, reach - 1))
        for reader in preview.readers(node.outputs[0])
    )
