from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import static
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
from onnx_reshape_rules.rules._layouts.links import Surroundings, users_of
from onnx_reshape_rules.rules._layouts.redraft import Redraft


class SplitFusedHeads(Rule):
    """Queries, keys and values that are picked from one high tensor can be a Split of a lower one.

    `[B,S,3,H,D]`, Transpose and three Gathers become `[B,S,3*H,D]`, Transpose and Split.
    """

    op_types = ("Gather", "Squeeze")

    def propose(self, site: Site) -> Patch:
        around, fused = Surroundings(site), site.node.inputs[0]
        if site.node.op_type == "Squeeze" and fused and (cutter := fused.producer()):
            fused = cutter.inputs[0] if cutter.op_type in ("Slice", "Split") else None
        link = around.link(fused.producer()) if fused and around.is_high(fused) else None
        if fused is None or link is None or link.step.op_type != "Transpose":
            raise Declined("nothing is picked from a high Transpose")
        picks = [pick for user in users_of(fused) for pick in _picks(around, user, fused)]
        if fused.is_graph_output() or len({axis for axis, _, _ in picks}) != 1:
            raise Declined("the picks are along different axes")
        axis, perm, dims = picks[0][0], link.step.entries or (), link.layout.result
        inner = perm.index(perm[axis] + 1) if perm[axis] + 1 in perm else axis
        sizes = static((dims[axis], dims[inner]))
        if inner == axis or sizes is None or 0 in sizes or sizes[0] > MAX_TRACKED_ELEMENTS:
            raise Declined("no static axis follows the picked one")
        if len(dims) - 1 > (site.backend.max_rank or 0):
            raise Declined("the parts are too high as well")

        others = [other for other in range(len(dims)) if other != axis]
        at = others.index(inner)
        beside = Layout.transposing(dims, (*others[:at], axis, *others[at:]))
        merged = (*beside.result[:at], sizes[0] * sizes[1], *beside.result[at + 2 :])
        redraft = Redraft(around, {}, Converter(site, lowers=True))
        whole = redraft.convert(fused, Layout(dims, merged, beside.shuffles), site.node)
        parts = redraft.converter.builder.split(whole, at, [sizes[1]] * sizes[0])
        redraft.replacements.update({value: parts[index] for _, index, value in picks})
        return redraft.patch()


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
