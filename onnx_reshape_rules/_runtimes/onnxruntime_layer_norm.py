"""onnxruntime's optimiser fuses an Add and a layer normalisation without looking at the latter.

It does so once it knows that both operands have the same shape, of rank 3. The fused op normalises
the last axis, with a scale and a bias as long as that axis. So any other normalisation fails, or
gives wrong values with no error (seen in 1.23 and 1.32).
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._runtimes.onnxruntime_loading import readings
from onnx_reshape_rules._runtimes.paths import after, before, ends, live_readers


class KeepSumsUnfused:
    """Turns such an Add into a Sum, unless the optimiser knew its shapes in the original too."""

    name = "KeepSumsUnfused"

    def __init__(self, original: Analysis) -> None:
        is_pinned = original.assumptions.dims or original.assumptions.input_shapes
        if adds := [] if is_pinned else wrongly_fused(original):
            adds = readings(original.model, exact=True).runtime.with_equal_operands(adds)
        self._fused_before = {add.outputs[0].name for add in adds}

    def patches(self, analysis: Analysis) -> Iterator[tuple[ir.Node, Patch]]:
        for add in wrongly_fused(analysis):
            if add.outputs[0].name not in self._fused_before:
                builder = Builder(0)
                total = builder.node("Sum", *add.inputs)
                yield add, Patch(builder.drafts, {add.outputs[0]: total})


def wrongly_fused(analysis: Analysis) -> list[ir.Node]:
    """The Adds at which the optimiser would go wrong, if it knew as much as the analysis."""
    found: dict[ir.Node, None] = {}
    for call in analysis.calls_of(["Add"]):
        shapes = [analysis.current_fact(value).dims or () for value in call.node.inputs if value]
        if [*map(len, shapes)] == [3, 3] and all((a == 1) == (b == 1) for a, b in zip(*shapes)):
            for reader in live_readers(analysis, call.node.outputs[0]):
                if _is_unusual(analysis, reader):
                    found[call.node] = None
    return list(found)


def _is_unusual(analysis: Analysis, node: ir.Node) -> bool:
    """Whether a normalisation starts at this node, and the fused op cannot stand for it."""

    def dims(value: ir.Value | None) -> object:
        return analysis.current_fact(value).dims if value else None

    if node.op_type not in ("LayerNormalization", "Sub") or not node.inputs[0]:
        return False
    row = (analysis.current_fact(node.inputs[0]).dims or ())[-1:]
    if node.op_type == "Sub":  # as it is spelled before opset 17, which is fused first
        products = ends(node, ("Div", "Mul"), after) if ends(node, ["ReduceMean"], before) else []
        sums = (add for product in products for add in ends(product, ["Add"], after))
        return any(dims(v) == (1,) != row for n in (*products, *sums) for v in n.inputs)
    return (
        getattr(node.attributes.get("axis"), "value", -1) not in (-1, 2)
        or any(dims(value) != row for value in node.inputs[1:] if value)
        or any(value.name for value in node.outputs[1:])  # 1.23 leaves them unwritten
    )
