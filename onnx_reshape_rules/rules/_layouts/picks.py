from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dims, static
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.layout import Layout
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import MAX_TRACKED_ELEMENTS
from onnx_reshape_rules._ops import roles_of
from onnx_reshape_rules._ops.roles import Role
from onnx_reshape_rules._ops.slices import slice_bounds, slice_indices
from onnx_reshape_rules.rules._layouts.converter import Converter
from onnx_reshape_rules.rules._layouts.gain import require_gain
from onnx_reshape_rules.rules._layouts.links import Surroundings, sole_tail, users_of
from onnx_reshape_rules.rules._layouts.redraft import Redraft


class SplitFusedHeads(Rule):
    """Queries, keys and values that are picked from one high tensor can be a Split of a lower one.

    `[B,S,3,H,D]`, Transpose and three Gathers become `[B,S,3*H,D]`, Transpose and Split.
    """

    op_types = ("Gather", "Squeeze")

    def propose(self, site: Site) -> Patch:
        around, fused = Surroundings(site), _picked_from(site)
        link = around.link(fused.producer()) if around.is_high(fused) else None
        if link is None or link.step.op_type != "Transpose":
            raise Declined("nothing is picked from a high Transpose")
        axis, parts = _all_picks(around, fused)
        perm, dims = link.step.entries or (), link.layout.result
        inner = perm.index(perm[axis] + 1) if perm[axis] + 1 in perm else axis
        if (joined := _joined(dims, axis, inner)) is None:
            raise Declined("no static axis follows the picked one")
        if len(dims) - 1 > (site.backend.max_rank or 0):
            raise Declined("the parts are too high as well")
        redraft = Redraft(around, {}, Converter(site, lowers=True))
        return _split(site, redraft, fused, joined, parts)


class PicksToSplit(Rule):
    """A Transpose that only brings an axis forward to pick from it can give way to a Split.

    ShuffleNet takes the even and the odd channels of `[N,8,H,W]` by Reshape, Transpose, Reshape
    and two Gathers. A Reshape to `[N,4,2*H,W]` and a Split of axis 2 give the same.
    """

    op_types = ("Gather", "Squeeze")

    def propose(self, site: Site) -> Patch:
        around, fused = Surroundings(site), _picked_from(site)
        run = sole_tail(around.run_to(fused))
        if not any(link.step.op_type == "Transpose" for link in run):
            raise Declined("nothing is picked from behind a Transpose")
        axis, parts = _all_picks(around, fused)
        dims = site.shape(fused)
        for inner in range(1, len(dims)):
            joined = _joined(dims, axis, inner)
            if joined and joined.axis and not around.composed(run, joined.layout).shuffles:
                redraft = Redraft(around, {}, converter := Converter(site))
                patch = _split(site, redraft, fused, joined, parts)
                require_gain(site.backend, [link.step for link in run], converter.steps)
                return patch
        raise Declined("the picks need the Transpose")


_Parts = list[tuple[int, ir.Value]]
"""The index and the result of each pick."""


class _Joined(NamedTuple):
    """A tensor's picked axis, merged into the front of another, so that a Split gives the picks."""

    layout: Layout
    axis: int
    sizes: list[int]


def _joined(dims: Dims, axis: int, inner: int) -> _Joined | None:
    """None for dynamic sizes: ncnn crashes on such a Split, and takes no Gather in its place."""
    count, size = static((dims[axis], dims[inner])) or (0, 0)
    if inner == axis or not size or not 0 < count <= MAX_TRACKED_ELEMENTS:
        return None
    others = [other for other in range(len(dims)) if other != axis]
    at = others.index(inner)
    beside = Layout.transposing(dims, (*others[:at], axis, *others[at:]))
    merged = (*beside.result[:at], count * size, *beside.result[at + 2 :])
    return _Joined(Layout(dims, merged, beside.shuffles), at, [size] * count)


def _split(site: Site, redraft: Redraft, fused: ir.Value, joined: _Joined, parts: _Parts) -> Patch:
    whole = redraft.convert(fused, joined.layout, site.node)
    pieces = redraft.converter.builder.split(
        whole, joined.axis, joined.sizes, site.backend.unwanted
    )
    redraft.replacements.update({value: pieces[index] for index, value in parts})
    return redraft.patch()


def _picked_from(site: Site) -> ir.Value:
    fused = site.node.inputs[0]
    if site.node.op_type == "Squeeze" and fused and (cutter := fused.producer()):
        fused = cutter.inputs[0] if cutter.op_type in ("Slice", "Split") else None
    if fused is None or graphs.is_crowded(fused):
        raise Declined("it picks nothing, or is one of too many readers")
    return fused


def _all_picks(around: Surroundings, fused: ir.Value) -> tuple[int, _Parts]:
    """The one axis from which all readers of a tensor pick, and what they pick."""
    picks = [pick for user in users_of(fused) for pick in _picks(around, user, fused)]
    if fused.is_graph_output() or len({axis for axis, _, _ in picks}) != 1:
        raise Declined("the picks are along different axes")
    return picks[0][0], [(index, value) for _, index, value in picks]


def _picks(
    around: Surroundings, user: ir.Node, fused: ir.Value
) -> Iterator[tuple[int, int, ir.Value]]:
    """The axis, the index and the result of each pick that a node makes."""
    call = around.call(user)
    roles = roles_of(call) if call and user.inputs[0] is fused else None
    axes = [lane.inputs[0] for lane in roles.lanes if lane.role is Role.ALONG] if roles else []
    op = graphs.qualified_op(user)
    if call is None or len(axes) != 1 or (axis := axes[0]) is None:
        raise Declined("the tensor has other users")
    dims, size = call.dims(), call.dims()[axis]
    if not isinstance(size, int) or not size:
        raise Declined("the picked axis is not static")
    if op == "Gather" and call.dims(1) == () and (index := static(call.elements(1))):
        yield axis, index[0] % size, user.outputs[0]
        return
    first: int | None = 0 if op == "Split" else None
    if op == "Slice":
        bounds = next(static(rest) for at, *rest in slice_bounds(call) if at == axis)
        first = None if bounds is None else slice_indices(size, *bounds).start
    for offset, part in enumerate(user.outputs):
        is_one = around.dims(part) == (*dims[:axis], 1, *dims[axis + 1 :])
        if first is None or not is_one or part.is_graph_output():
            raise Declined("the tensor has other users")
        for squeeze in users_of(part):
            link = around.link(squeeze)
            if not link or link.layout != Layout(
                link.layout.source, (*dims[:axis], *dims[axis + 1 :])
            ):
                raise Declined("a part keeps its axis")
            yield axis, first + offset, squeeze.outputs[0]
