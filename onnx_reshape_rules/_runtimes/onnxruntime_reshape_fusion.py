"""onnxruntime's optimiser makes a wrong constant of some computed targets (seen in 1.32).

It reads a target that is a Concat piece by piece: a constant as itself, the input's own dim as 0,
and a single other piece as -1. So `Concat(batch, height * width)` becomes `[0, -1]`, which fails at
a batch of 0. It gives up at a second piece that it cannot read, or at one with several elements.

Behind a dense layer, it may also take a dim of another tensor for the input's own.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._dims.namesakes import are_namesakes
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._runtimes.paths import MAY_BE_IDLE, is_copy


class WrapTargets:
    """Wraps a target in a Concat of its own, so that onnxruntime makes no constant of it."""

    name = "WrapTargets"

    def __init__(self, original: Analysis) -> None:
        self._failed_before = {
            node.outputs[0].name for node in _reshapes(original) if _fails(original, node, True)
        }

    def patches(self, analysis: Analysis) -> Iterator[tuple[ir.Node, Patch]]:
        for node in _reshapes(analysis):
            is_spared = node.outputs[0].name in self._failed_before
            if _copies_wrongly(analysis, node) or (not is_spared and _fails(analysis, node)):
                builder, (data, target) = Builder(0), node.inputs
                (new,) = builder.restated(node, [data, builder.node("Concat", target, axis=0)])
                yield node, Patch(builder.drafts, {node.outputs[0]: new})


def read_by_names(analysis: Analysis) -> list[ir.Value]:
    """The tensors whose dims, once they have names, would get a Reshape such a -1."""
    found: list[ir.Value | None] = []
    for node in _reshapes(analysis):
        concat = _maker(node.inputs[1], "Concat")
        if concat and _fails(analysis, node) and not _fails(analysis, node, True):
            found += (node.inputs[0], *map(_measured, concat.inputs))
    return [value for value in found if value is not None]


def require_wrapped(analysis: Analysis, patch: Patch) -> None:
    for old, new in patch.replacements.items():
        if (inner := _wrapped(old)) and not any(d.op_type == "Constant" for d in patch.drafts):
            reshapes = [user for user in old.consumers() if user.op_type == "Reshape"]
            for node in reshapes if _wrapped(new) is None else ():
                if _fails(analysis, node, concat=inner):
                    raise Declined(
                        "onnxruntime's optimiser would write a -1 that fails on an empty tensor"
                    )
                if _copies_wrongly(analysis, node, inner):
                    raise Declined("onnxruntime's optimiser would copy the wrong dim")


def _wrapped(target: ir.Value) -> ir.Node | None:
    outer = _maker(target, "Concat")
    return _maker(outer.inputs[0], "Concat") if outer and is_copy(outer) else None


def _maker(value: ir.Value | None, op_type: str) -> ir.Node | None:
    node = value.producer() if isinstance(value, ir.Value) else None
    return node if node and node.op_type == op_type and node.inputs else None


def _reshapes(analysis: Analysis) -> list[ir.Node]:
    nodes = analysis.nodes_of(["Reshape"])
    return [node for node in nodes if len(node.inputs) == 2 and _maker(node.inputs[1], "Concat")]


def _fails(
    analysis: Analysis, node: ir.Node, surely: bool = False, concat: ir.Node | None = None
) -> bool:
    """Whether the -1 may come to stand beside a 0. That depends on which shapes it can infer."""
    concat, call = concat or _maker(node.inputs[1], "Concat"), analysis.call(node)
    view = analysis.view(node) if call and concat else None
    if not (call and concat and view and view.result and view.entries) or view.allowzero:
        return False
    zeros = {axis for axis, dim in enumerate(view.result) if not call.solver.nonzero(dim)}
    if not zeros or -1 in view.entries or (surely and len(concat.successors()) > 1):
        return False
    unread, unsure, axis = [], [], 0
    for piece in filter(None, concat.inputs):
        fact, own = analysis.current_fact(piece), (view.source or ())[axis : axis + 1]
        elements, entry = static(fact.elements), view.entries[min(axis, len(view.entries) - 1)]
        if elements is None and fact.dims != (1,):
            return False
        if elements is None:
            is_own = view.source is None or any(
                d == entry or are_namesakes(call.solver, d, entry) for d in own
            )
            if not is_own or _maker(piece, "Shape") or _maker(piece, "Slice"):
                unread.append(axis)
            elif _measured(piece) is not view.data:
                unsure.append(axis)
        elif len(elements) == 1 and _reads_a_shape(piece):
            unsure.append(axis)
        axis += 1 if elements is None else len(elements)
    if len(unread) > 1 or (surely and unsure):
        return False
    return any(zeros - {axis} for axis in unread or unsure)


def _copies_wrongly(analysis: Analysis, node: ir.Node, concat: ir.Node | None = None) -> bool:
    """Whether a piece that reads another tensor's dim may become a 0, which copies another size.

    The optimiser takes a MatMul and an Add to keep the shape of that tensor. It only checks that
    one node makes both the tensor and the MatMul's input, and not even that for a graph input.
    """
    concat = concat or _maker(node.inputs[1], "Concat")
    source = _past_idle(node.inputs[0])
    for op_type in ("Add", "MatMul"):
        source = _past_idle(maker.inputs[0]) if (maker := _maker(source, op_type)) else None
    if not concat or source is None or ((maker := source.producer()) and len(maker.outputs) == 1):
        return False
    view, axis = analysis.view(node), 0
    if view is None or view.allowzero:
        return False
    for piece in filter(None, concat.inputs):
        fact, measured = analysis.current_fact(piece), _measured(piece)
        if measured is not None and measured is not view.data:
            own = (view.source or ())[axis : axis + 1]
            if fact.elements is None or fact.elements != own:
                return True
        axis += len(fact.elements or (None,))
    return False


def _past_idle(value: ir.Value | None) -> ir.Value | None:
    while value is not None and (node := value.producer()) and node.op_type in MAY_BE_IDLE:
        value = node.inputs[0]
    return value


def _measured(piece: ir.Value | None) -> ir.Value | None:
    """The tensor of which a piece reads one dim, in the way that the optimiser knows."""
    for op_type in ("Unsqueeze", "Gather", "Shape"):
        piece = node.inputs[0] if (node := _maker(piece, op_type)) else None
    return piece


def _reads_a_shape(piece: ir.Value) -> bool:
    """Such a constant may be none to onnxruntime."""
    sizes = graphs.READS_SHAPES_ONLY
    found = graphs.upstream([piece], lambda value: any(_maker(value, op) for op in sizes))
    return any(_maker(value, op) for value in found for op in sizes)
