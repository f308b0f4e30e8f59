from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dim, divide_exactly, product, static
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.batch_size import steps_at_any_batch
from onnx_reshape_rules._layouts.layout import Layout
from onnx_reshape_rules._layouts.plans import spell_view
from onnx_reshape_rules._layouts.steps import Declined, Step
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules.rules._general.constants import array_of, has_one_reader
from onnx_reshape_rules.rules._layouts.links import LAYOUT_OPS, Surroundings, sole_tail, users_of

_LAYERS = ("MatMul", "Gemm", "Conv")


class PermuteWeights(Rule):
    """A Transpose that only reorders the features of a dense layer can move into its weights.

    Transpose, Flatten, MatMul becomes Flatten, MatMul with the rows of the weights reordered. A
    channel shuffle moves into the Conv behind it in the same way.
    """

    op_types = LAYOUT_OPS

    def propose(self, site: Site) -> Patch:
        value = site.node.outputs[0]
        if value.is_graph_output() or any(u.op_type not in _LAYERS or at for u, at in value.uses()):
            raise Declined("not only dense layers read the result, as their data")
        run = sole_tail(Surroundings(site).run_to(value))
        reason = "no Transpose leads to the layer"
        for start in range(len(run)):
            steps = [link.step for link in run[start:]]
            if any(step.op_type == "Transpose" for step in steps):
                try:
                    return _permuted(site, run[start].data, steps)
                except Declined as cause:
                    reason = str(cause)
        raise Declined(reason)


class _Layer(NamedTuple):
    node: ir.Node
    weights: ir.Value
    data_axis: int
    """The axis that it sums over, in the data and in the weights."""
    weight_axis: int


def _permuted(site: Site, data: ir.Value, steps: Sequence[Step]) -> Patch:
    solver, steps = steps_at_any_batch(site.solver, steps)
    layout = Layout.of_steps(steps, solver)
    layers = [_layer(site, node) for node in users_of(site.node.outputs[0])]
    if len(layout.shuffles) != 1 or len({layer.data_axis for layer in layers}) != 1:
        raise Declined("the layouts are no single reordering, or the layers sum over other axes")
    order = _new_positions(layout, layers[0].data_axis)
    prefer = "Flatten" if steps[-1].op_type == "Flatten" else "Reshape"
    plan = spell_view(
        solver, layout.source, layout.result, site.backend, replaced=steps, prefer=prefer
    )
    if plan is None or len(plan) >= len(steps):
        raise Declined("the Reshape that would be left has no constant target")

    def build(builder: Builder) -> dict[ir.Value, ir.Value]:
        unmoved, replacements = builder.steps(data, plan), {}
        for node, weights, _, axis in layers:
            array = np.take(array_of(site, weights), order, axis)
            new = builder.constant(array, array.shape, site.dtype(weights))
            replacements[node.outputs[0]] = builder.restated(
                node, [unmoved, new, *node.inputs[2:]]
            )[0]
        return replacements

    return site.replace_all(build, rounds=True)


def _layer(site: Site, node: ir.Node) -> _Layer:
    value, (data, weights, *rest) = site.node.outputs[0], node.inputs
    call = Surroundings(site).call(node)
    if call is None or node.domain or graphs.has_reference(node) or data is not value:
        raise Declined("the result is not the data of a dense layer")
    if weights is None or value in (weights, *rest) or not has_one_reader(weights):
        raise Declined("other nodes read the weights")
    if call.attr("group", 1) != 1 or call.attr("transA", 0):
        raise Declined("the layer has groups, or transposes its input")
    if node.op_type == "MatMul":
        return _Layer(
            node, weights, len(site.shape(value)) - 1, max(len(site.shape(weights)) - 2, 0)
        )
    return _Layer(node, weights, 1, int(node.op_type == "Conv" or bool(call.attr("transB", 0))))


def _new_positions(layout: Layout, axis: int) -> np.ndarray:
    """For each index on an axis of the unmoved data, the index to which the layout takes it."""
    ((factors, perm),) = layout.shuffles
    before, after = product(layout.result[:axis]), product(layout.result[axis + 1 :])
    # The other axes must lie within a first and a last factor that both stay in place.
    inner: list[Dim | None] = list(factors)
    for end, outside in ((0, before), (len(perm) - 1, after)):
        if outside != 1:
            inner[end] = divide_exactly(factors[end], outside) if perm[end] == end else None
    if (sizes := static(inner)) is None:
        raise Declined("it moves more than the features, or their number is dynamic")
    return np.argsort(np.arange(np.prod(sizes)).reshape(sizes).transpose(perm).ravel())
