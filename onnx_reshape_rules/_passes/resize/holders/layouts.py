"""Ops that move, merge or join axes, and so keep their parts."""

from __future__ import annotations

from onnx_reshape_rules._dims.poly import Poly
from onnx_reshape_rules._ops import ops_that
from onnx_reshape_rules._ops.call import NotKnown, normalized
from onnx_reshape_rules._ops.effects import COPYING
from onnx_reshape_rules._passes.resize.axes import (
    Axis,
    SizedAxes,
    fixed,
    joined,
    merged,
)
from onnx_reshape_rules._passes.resize.holders.general import by_shape_function
from onnx_reshape_rules._passes.resize.holders.windows import doubt_filling
from onnx_reshape_rules._passes.resize.walk import Holder, Visit


def flatten(visit: Visit) -> list[SizedAxes]:
    visit.loosen(0)
    axes, at = visit.axes(), visit.old.attr("axis", 1)
    return [(merged(axes[:at]), merged(axes[at:]))]


def transpose(visit: Visit) -> list[SizedAxes]:
    visit.loosen(0)
    axes = visit.axes()
    return [tuple(axes[at] for at in visit.old.attr("perm", None) or range(len(axes))[::-1])]


def squeeze(visit: Visit) -> list[SizedAxes]:
    visit.loosen(0)
    axes = visit.axes()
    listed = visit.old.axes() or [at for at, axis in enumerate(axes) if axis.was == 1]
    dropped = {normalized(at, len(axes)) for at in listed}
    for at in dropped:
        visit.sizes.equate(axes[at], fixed(1), "an axis that it drops must have size 1")
    return [tuple(axis for at, axis in enumerate(axes) if at not in dropped)]


def unsqueeze(visit: Visit) -> list[SizedAxes]:
    visit.loosen(0)
    axes, listed = list(visit.axes()), visit.old.axes()
    if listed is None:
        raise NotKnown
    for at in sorted(normalized(at, len(axes) + len(listed)) for at in listed):
        axes.insert(at, fixed(1))
    return [tuple(axes)]


def concat(visit: Visit) -> list[SizedAxes | None]:
    results = by_shape_function(visit)
    if not results or not (axes := results[0]) or visit.roles is None:
        return results
    at = normalized(visit.old.attr("axis"), len(axes))
    segments = [visit.axes(index)[at] for index in visit.roles.data]
    padding = [visit.walk.constants.is_uniform(visit.input(i)) for i in visit.roles.data]
    if len(padding) == 2 and padding.count(True) == 1:
        visit.later(_doubt_padding, segments, padding[0])
    front = segments[0].size
    if segments[1:] and isinstance(front, Poly) and not segments[0].parts and _is_past(visit):
        visit.sizes.caches.append((segments[0], joined(segments[1:])))
    return [(*axes[:at], joined(segments), *axes[at + 1 :])]


def _doubt_padding(visit: Visit, segments: list[Axis], is_in_front: bool) -> None:
    added, side = map(visit.sizes.known, segments if is_in_front else segments[::-1])
    if not added.changes:
        doubt_filling(visit, side, added.length * is_in_front, added.length * (not is_in_front))


def _is_past(visit: Visit) -> bool:
    """Whether the first input is one of the model's, or a piece of one, and the last is not."""

    def is_given(index: int) -> bool:
        value = visit.node.inputs[index]
        while value and (node := value.producer()) and node.op_type in _UNPACKING:
            value = node.inputs[0]
        return value is not None and value.is_graph_input() and not value.is_initializer()

    return is_given(0) and not is_given(-1) and visit.node.inputs[-1] not in visit.walk.constants


_UNPACKING = ops_that(*COPYING) | {"Cast"}
HOLDERS: dict[str, Holder] = {
    "Concat": concat,
    "Flatten": flatten,
    "Squeeze": squeeze,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
    "com.microsoft.QLinearConcat": concat,
}
