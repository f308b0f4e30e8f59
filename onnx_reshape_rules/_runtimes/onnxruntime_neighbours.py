"""Ops that onnxruntime's optimiser fuses wrongly once they are neighbours.

They become so when a Reshape between them goes, or when a Shape no longer reads one of them.
All were seen in 1.32. 1.23 gets the Pad right, and the Cast before a normalisation.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.constants import is_constant, stored_tensor
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.repeats import pads_of
from onnx_reshape_rules._runtimes.onnxruntime_kernels import has_kernel
from onnx_reshape_rules._runtimes.onnxruntime_loading import readings
from onnx_reshape_rules._runtimes.onnxruntime_spelled_norm import unusual_normalisation
from onnx_reshape_rules._runtimes.paths import Pruned, is_copy


def _range_below_zero(graph: Pruned, first: Call) -> list[ir.Node]:
    """Range and Gather become a Slice, to which a negative start or limit means something else."""
    nodes, bounds = graph.chain(first.node, "Gather"), (first.elements(0), first.elements(1))
    if not nodes or all(is_constant(value, graph.analysis.model) for value in first.node.inputs):
        return []  # a constant Range is folded
    return [] if all(bound and first.solver.lower(bound[0]) >= 0 for bound in bounds) else nodes


def _reciprocal_that_adds_axes(graph: Pruned, first: Call) -> list[ir.Node]:
    """`1 / x * y` becomes `y / x`, without the axes that only the 1 had."""
    adds_axes = first.elements(0) == (1,) and len(first.dims(0)) > len(first.maybe_dims(1) or ())
    return graph.chain(first.node, "Mul") if adds_axes else []


def _clip_below_zero(graph: Pruned, first: Call) -> list[ir.Node]:
    """Relu and Clip become a Clip from 0, which before opset 11 does not load if it ends lower."""
    nodes = graph.chain(first.node, "Clip") if first.opset < 11 else []
    clip = graph.analysis.call(nodes[1]) if nodes else None
    return nodes if clip and clip.attr("max", 0.0) < 0 else []


def _padding_of_nothing(graph: Pruned, first: Call) -> list[ir.Node]:
    """A pool takes in the Pad before it, and then fails on an empty side."""
    nodes = graph.chain(first.node, "MaxPool") or graph.chain(first.node, "AveragePool")
    if not nodes or first.attr("mode", "constant") != "constant":
        return []
    padded = (at for at, *pads in pads_of(first) if static(pads) not in (None, (0, 0)))
    return [] if all(first.solver.nonzero(first.dims()[at]) for at in padded) else nodes


def _batch_moved_before_a_cast(graph: Pruned, first: Call) -> list[ir.Node]:
    """Transpose, Cast and a MatMul whose operands differ in rank make the optimiser crash.

    Before a MatMul of float16 it puts that Cast itself.
    """
    perm = list(first.attr("perm", None) or ())
    rest = list(range(1, len(perm)))
    if len(perm) < 3 or perm not in ([*rest, 0], [*rest[:-1], 0, rest[-1]]):
        return []
    for reader in graph.readers(first.node.outputs[0]):
        ways = [[reader]] * (first.fact().dtype == ir.DataType.FLOAT16)
        if reader.op_type == "Cast":
            ways = [[reader, node] for node in graph.readers(reader.outputs[0])]
        for way in (way for way in ways if way[-1].op_type == "MatMul"):
            facts = (graph.analysis.current_fact(value) for value in way[-1].inputs if value)
            if {len(fact.dims or ()) for fact in facts} != {len(perm)}:
                return [first.node, *way]
    return []


def _requantisation(graph: Pruned, first: Call) -> list[ir.Node]:
    """Two quantised pairs in a row become one, with a scale that neither of them had."""
    inner = graph.chain(first.node, "QuantizeLinear")
    source = graph.maker(first.node.inputs[0], "QuantizeLinear") if inner else None
    if not source or not graph.chain(source, "DequantizeLinear"):
        return []
    levels, model = inner[1].outputs[0], graph.analysis.model
    ends = graph.readers(levels)
    if levels.is_graph_output() or {node.op_type for node in ends} != {"DequantizeLinear"}:
        return []
    old, new = ([stored_tensor(v, model) for v in node.inputs[1:] if v] for node in inner)
    if graph.analysis.current_fact(levels).dtype != first.fact().dtype or any(
        tensor is not None and tensor.size != 1 for tensor in old + new
    ):
        return []
    is_same = inner[0].inputs[1:] == inner[1].inputs[1:] or (
        len(old) == len(new)
        and all(a and b and a.tobytes() == b.tobytes() for a, b in zip(old, new))
    )
    return [] if is_same else [source, *inner, ends[0]]


_FINDERS: dict[str, Callable[[Pruned, Call], list[ir.Node]]] = {
    "Range": _range_below_zero,
    "Div": _reciprocal_that_adds_axes,
    "Pad": _padding_of_nothing,
    "Transpose": _batch_moved_before_a_cast,
    "Relu": _clip_below_zero,
    "DequantizeLinear": _requantisation,
    "Pow": unusual_normalisation,
}
"""From a node of that op to all nodes that are fused wrongly with it, with the last one last."""


class PartNeighbours:
    """Puts a copy between them, unless the optimiser fused them in the original too."""

    name = "PartNeighbours"

    def __init__(self, original: Analysis) -> None:
        self._fused_before = set[tuple[str | None, int]]()
        inferred = functools.cache(lambda: readings(original.model, exact=True).runtime.shapes())
        for node, fused in _misfusions(original):
            is_fused = _are_neighbours(original, fused) and all(
                value.name in inferred() for value in _ranks_needed(original, fused)
            )
            if is_fused and not _may_have_got_by(original, node, fused[-1]):
                self._fused_before.add((node.outputs[0].name, len(fused)))

    def patches(self, analysis: Analysis) -> Iterator[tuple[ir.Node, Patch]]:
        for node, fused in _misfusions(analysis):
            if ((value := node.outputs[0]).name, len(fused)) not in self._fused_before:
                builder = Builder(0)
                fact, opset = analysis.current_fact(value), analysis.model.opset_imports.get("", 0)
                if fact.dims:  # ncnn fails along axis 0
                    copy = builder.node("Concat", value, axis=len(fact.dims) - 1)
                else:
                    copy = builder.node("Sum", value)
                if has_kernel(builder.drafts[-1].op_type, fact.dtype, opset):
                    yield node, Patch(builder.drafts, {value: copy})


def require_parted(analysis: Analysis, patch: Patch) -> None:
    for value in patch.replacements:
        copy = value.producer()
        for first in copy.predecessors() if copy and is_copy(copy) else ():
            if _misfused(Pruned(analysis, gone=copy), first):
                raise Declined(f"onnxruntime's optimiser would fuse the {first.op_type} wrongly")


class Awaited(NamedTuple):
    """The values of which the optimiser needs to know more, before it fuses nodes wrongly."""

    sizes: list[ir.Value]
    ranks: list[ir.Value]


def awaited(analysis: Analysis) -> Awaited:
    found = Awaited([], [])
    for _, fused in _misfusions(analysis):
        found.ranks.extend(_ranks_needed(analysis, fused))
        if not _are_neighbours(analysis, fused):
            found.sizes.extend(node.outputs[0] for node in fused[:-1])
    return found


def _misfusions(analysis: Analysis) -> Iterator[tuple[ir.Node, list[ir.Node]]]:
    graph = Pruned(analysis)
    return ((n, fused) for n in analysis.nodes_of(_FINDERS) if (fused := _misfused(graph, n)))


def _misfused(graph: Pruned, node: ir.Node) -> list[ir.Node]:
    is_suspect = node.op_type in _FINDERS and node not in graph.analysis.failures
    if is_suspect and (call := graph.analysis.call(node)):
        with contextlib.suppress(NotKnown):
            return _FINDERS[node.op_type](graph, call)
    return []


def _may_have_got_by(analysis: Analysis, node: ir.Node, last: ir.Node) -> bool:
    """Whether the original may be right all the same, thanks to nodes that a rewrite can remove.

    A later Reshape may put lost axes back, and any other fused Transpose averts the crash.
    """
    data = node.inputs[node.op_type == "Div"] if node.op_type in ("Div", "Pow") else None
    ranks = [len(analysis.fact(v).dims or ()) for v in (data, last.outputs[0]) if v]
    return ranks[0] < ranks[-1] or node.op_type == "Transpose"


def _are_neighbours(analysis: Analysis, fused: list[ir.Node]) -> bool:
    """Whether the optimiser brings them together without knowing any shape."""
    graph, blind = Pruned(analysis), Pruned(analysis, blind=True)
    between = (node.outputs[0] for node in fused[:-1])
    return all({*blind.readers(value)} == {*graph.readers(value)} for value in between)


def _ranks_needed(analysis: Analysis, fused: list[ir.Node]) -> list[ir.Value]:
    """Only its input's rank shows that a ReduceMean's positive axis is the last."""
    means = (analysis.call(node) for node in fused if node.op_type == "ReduceMean")
    inputs = (call.node.inputs[0] for call in means if call and -1 not in (call.axes() or ()))
    return [*filter(None, inputs)]
