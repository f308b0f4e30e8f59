"""Keeping onnxruntime's optimiser from writing a -1 that fails on an empty tensor.

It reads a target that is a Concat piece by piece: a constant as itself, the input's own dim as a 0,
and a single other piece as a -1. A second piece that it cannot read shields the target from that.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.view import View
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.builder import Draft
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined

_REASON = "onnxruntime's optimiser would then write a -1 that fails on an empty tensor"
_NEUTRAL_OPS = ("Add", "Div", "Mul", "Sub")
_WRAPPERS = ("Reshape", "Unsqueeze")


class _Pieces(NamedTuple):
    constant: list[ir.Value]
    varying: dict[int, ir.Value]
    """By the axis that each gives."""


class ShieldedTargets:
    def __init__(self, analysis: Analysis) -> None:
        self.unfolded: set[ir.Value] = set()
        """A shield whose value is constant, and the arithmetic that hides this."""
        self._unread: set[ir.Value] = set()
        """Shields that vary, and that must not take the form that onnxruntime reads as a 0."""
        for node in itertools.chain(*analysis.all_graphs):
            if (concat := _target_concat(node)) and (view := analysis.view(node)):
                if _loads_only_unfolded(view):
                    self.unfolded |= _arithmetic(concat.outputs[0])
                else:
                    self._keep_a_shield(analysis, view, concat)

    def _keep_a_shield(self, analysis: Analysis, view: View, concat: ir.Node) -> bool:
        """False if the target needs one, and has none but `allowzero`."""
        pieces = _pieces(analysis, concat)
        if pieces is None or (axis := _inferred_axis(analysis, view, pieces.varying)) is None:
            return True
        hidden = [_hiding_arithmetic(analysis, piece) for piece in pieces.constant]
        varying = [
            piece
            for place, piece in pieces.varying.items()
            if place != axis and not _is_read_as_copy(piece.producer())
        ]
        if (varying or any(hidden)) and _is_own_dim(view, axis):
            self._keep_unread(analysis, pieces.varying[axis])  # else the shield would get the -1
        if varying:
            self._keep_unread(analysis, varying[0])
        elif any(hidden):
            self.unfolded |= min(filter(None, hidden), key=len)
        return bool(varying) or any(hidden)

    def _keep_unread(self, analysis: Analysis, piece: ir.Value) -> None:
        """onnxruntime drops a `* 1` or a `+ 0`, and may then read what is left."""
        self._unread.add(piece)
        maker = piece.producer()
        operands = list(filter(None, maker.inputs)) if maker else []
        for operand in operands:
            if analysis.fact(operand).elements in ((0,), (1,)):
                self.unfolded |= _hiding_arithmetic(analysis, operand)
                if maker and maker.op_type in _NEUTRAL_OPS:
                    self._unread.update(other for other in operands if other is not operand)

    def require_shielded(self, site: Site, patch: Patch) -> None:
        for draft in patch.drafts:
            if concat := _target_concat(draft):
                self._require_no_new_exposure(site, patch, draft, concat)
        if not (self.unfolded or self._unread):
            return
        if not self.unfolded.isdisjoint(patch.replacements):
            raise Declined(_REASON)
        drafts = {value: draft for draft in patch.drafts for value in draft.outputs}
        for old, new in patch.replacements.items():
            if old in self._unread:
                if _is_read_as_copy(drafts.get(new) or new.producer()):
                    raise Declined(_REASON)
                self._unread.add(new)

    def _require_no_new_exposure(
        self, site: Site, patch: Patch, draft: Draft, concat: ir.Node
    ) -> None:
        """An old target may come to need a shield: on other data, or without `allowzero`."""
        analysis, data, target = site.analysis, draft.inputs[0], concat.outputs[0]
        if data is None or any(a.name == "allowzero" and a.value != 0 for a in draft.attributes):
            return
        before = analysis.view(site.node) if _target_concat(site.node) is concat else None
        source = analysis.fact(data).dims or (before.source if before else None)
        entries = analysis.current_fact(target).elements
        olds = [old for old, new in patch.replacements.items() if new is draft.outputs[0]]
        result = analysis.fact(olds[0]).dims if olds else entries
        if self._keep_a_shield(analysis, View(site.node, data, source, result, entries), concat):
            return
        # Where the optimiser writes that -1 already, nothing is lost.
        if (
            not before
            or before.allowzero is not False
            or self._keep_a_shield(analysis, before, concat)
        ):
            raise Declined(_REASON)


def _target_concat(reshape: ir.Node | Draft) -> ir.Node | None:
    target = reshape.inputs[-1] if reshape.op_type == "Reshape" and reshape.inputs else None
    maker = target.producer() if isinstance(target, ir.Value) else None
    return maker if maker and maker.op_type == "Concat" else None


def _loads_only_unfolded(view: View) -> bool:
    """The kernel takes a 0 beside a -1 under `allowzero`, but the inference does not."""
    entries = static(view.entries) or ()
    return view.allowzero is not False and 0 in entries and -1 in entries


def _arithmetic(value: ir.Value) -> set[ir.Value]:
    """The values from which a vector is computed, back to the sizes that are read."""
    found, pending = {value}, [value]
    while pending:
        node = pending.pop().producer()
        if node is not None and node.op_type not in ("Shape", "Size"):
            new = {earlier for earlier in node.inputs if earlier is not None} - found
            found |= new
            pending += new
    return found


def _pieces(analysis: Analysis, concat: ir.Node) -> _Pieces | None:
    """None if one that varies has several elements, since the optimiser then gives up."""
    pieces, axis = _Pieces([], {}), 0
    for piece in filter(None, concat.inputs):
        fact = analysis.current_fact(piece)
        if (elements := static(fact.elements)) is not None:
            pieces.constant.append(piece)
        elif fact.dims == (1,):
            pieces.varying[axis] = piece
        else:
            return None
        axis += 1 if elements is None else len(elements)
    return pieces


def _inferred_axis(analysis: Analysis, view: View, varying: Mapping[int, ir.Value]) -> int | None:
    """The one axis that would get the -1, if another dim may be 0."""
    entries, source, scope = view.entries, view.source, analysis.scope(view.node.graph)
    if entries is None or source is None or view.result is None or scope is None or -1 in entries:
        return None
    odd = [axis for axis in varying if not _is_own_dim(view, axis)]
    # The input's own dim is not read either, unless it is gathered as a scalar.
    odd = odd or [axis for axis, p in varying.items() if not _is_gathered(p.producer())][:1]
    others = [dim for axis, dim in enumerate(view.result) if axis not in odd]
    return odd[0] if len(odd) == 1 and not all(map(scope.solver.nonzero, others)) else None


def _is_own_dim(view: View, axis: int) -> bool:
    return (view.source or ())[axis : axis + 1] == (view.entries or ())[axis : axis + 1]


def _is_gathered(producer: ir.Node | Draft | None, by: Sequence[str] = _WRAPPERS) -> bool:
    scalar = producer.inputs[0] if producer and producer.op_type in by else None
    source = scalar.producer() if scalar else None
    return source is not None and source.op_type == "Gather"


def _is_read_as_copy(producer: ir.Node | Draft | None) -> bool:
    return _is_gathered(producer, by=["Unsqueeze"])


def _hiding_arithmetic(analysis: Analysis, piece: ir.Value) -> set[ir.Value]:
    """The values that give a constant piece from sizes that vary. Empty if there are none."""
    found, pending, is_hidden = {piece}, [piece], False
    while pending:
        node = pending.pop().producer()
        if node is None or node.op_type in ("Shape", "Size"):
            continue  # onnxruntime folds these too, once it knows the sizes
        for value in filter(None, node.inputs):
            if static(analysis.fact(value).elements) is None:
                is_hidden = True
            elif value not in found:
                found.add(value)
                pending.append(value)
    return found if is_hidden else set()
