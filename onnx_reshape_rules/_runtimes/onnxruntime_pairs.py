"""Two ops that onnxruntime's optimiser fuses wrongly once they are neighbours.

They become so when a Reshape between them goes, or when a Shape no longer reads the first.
All were seen in 1.32, and the Range and the Div in 1.23.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.view import is_constant
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._runtimes.paths import after, ends, is_copy, live_readers


def _counts_below_zero(analysis: Analysis, first: Call, readers: list[ir.Node]) -> bool:
    """Range and Gather become a Slice, to which a negative start or limit means something else."""
    if all(is_constant(value, analysis.model) for value in first.node.inputs):  # it is folded
        return False
    bounds = first.elements(0), first.elements(1)
    return not all(bound and first.solver.lower(bound[0]) >= 0 for bound in bounds)


def _adds_axes(analysis: Analysis, first: Call, readers: list[ir.Node]) -> bool:
    """`1 / x * y` becomes `y / x`, without the axes that only the 1 had."""
    return first.elements(0) == (1,) and len(first.dims(0)) > len(first.maybe_dims(1) or ())


def _casts_for_a_norm(analysis: Analysis, first: Call, readers: list[ir.Node]) -> bool:
    """A layer normalisation that is spelled out takes in the Cast before it, from any type."""
    result = analysis.current_fact(first.node.outputs[0]).dtype
    is_norm = any(ends(node, ("Div", "Mul", "Add"), after) for node in readers)
    return is_norm and first.fact().dtype not in (ir.DataType.FLOAT16, result)


_PAIRS: dict[str, tuple[list[str], Callable[[Analysis, Call, list[ir.Node]], bool]]] = {
    "Range": (["Gather"], _counts_below_zero),
    "Div": (["Mul"], _adds_axes),
    "Cast": (["ReduceMean", "Sub"], _casts_for_a_norm),
}
"""For each first op, its only readers, and whether fusing it with them goes wrong."""


class PartPairs:
    """Puts a Concat of one input between the two."""

    name = "PartPairs"

    def __init__(self, original: Analysis) -> None:
        # Where a Range's sign is merely unknown, the original was no better off.
        self._fused_before = {
            node.outputs[0].name
            for node in original.nodes_of(["Range"])
            if _is_misfused(original, node, node.successors())
        }

    def patches(self, analysis: Analysis) -> Iterator[tuple[ir.Node, Patch]]:
        for node in analysis.nodes_of(_PAIRS):
            value = node.outputs[0]
            readers = live_readers(analysis, value)
            if value.name not in self._fused_before and _is_misfused(analysis, node, readers):
                builder, dims = Builder(0), analysis.current_fact(value).dims
                copy = builder.node("Concat", value, axis=len(dims) - 1 if dims else 0)
                yield node, Patch(builder.drafts, {value: copy})


def require_parted(analysis: Analysis, patch: Patch) -> None:
    for value in patch.replacements:
        copy = value.producer()
        for first in copy.predecessors() if copy and is_copy(copy) else ():
            if _is_misfused(analysis, first, live_readers(analysis, value)):
                raise Declined(f"onnxruntime's optimiser would fuse the {first.op_type} wrongly")


def _is_misfused(analysis: Analysis, first: ir.Node, readers: Iterable[ir.Node]) -> bool:
    if first.op_type not in _PAIRS or first in analysis.failures:
        return False
    (op_types, goes_wrong), readers = _PAIRS[first.op_type], list(readers)
    if sorted(node.op_type for node in readers) != op_types:
        return False
    call = analysis.call(first)
    return call is not None and goes_wrong(analysis, call, readers)
