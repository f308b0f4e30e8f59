"""Nodes, operands and outputs that change nothing."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.constants import is_constant, stored_tensor
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._runtimes.onnxruntime_fusion_patterns import expands_a_mask_input
from onnx_reshape_rules.rules._general.constants import array_of, optional_input


def _keeps_shape(site: Site, data: ir.Value | None) -> bool:
    return data is not None and site.shape(data) == site.shape(site.node.outputs[0])


def _arithmetic(site: Site) -> int | None:
    op_type, inputs = site.node.op_type, site.node.inputs
    for index in (1, 0) if op_type in ("Add", "Mul") else (1,):
        if (operand := inputs[index]) is None or site.call.fact(index).dims not in ((), (1,)):
            continue
        tensor = stored_tensor(operand, site.analysis.model)
        if tensor is None or (number := tensor.numpy().item()) != (op_type in ("Mul", "Div")):
            continue
        # A float -0 becomes +0 in `x + 0.0`, which a later division or atan2 can tell.
        if number == 0 and isinstance(number, float) and np.signbit(number) != (op_type == "Add"):
            continue
        if not tensor.shape.rank() or site.call.fact(1 - index).dims:
            return 1 - index
    return None


def _cast(site: Site) -> int | None:
    return 0 if site.call.fact().dtype == site.dtype(site.node.outputs[0]) else None


def _concat(site: Site) -> int | None:
    return 0 if len(site.node.inputs) == 1 else None


def _dropout(site: Site) -> int | None:
    ratio, trains = optional_input(site.node, 1), optional_input(site.node, 2)
    is_off = trains is None or not array_of(site, trains).any() or not array_of(site, ratio).any()
    return 0 if is_off and all(map(graphs.is_idle, site.node.outputs[1:])) else None


def _expand(site: Site) -> int | None:
    is_idle = _keeps_shape(site, site.node.inputs[0])
    return 0 if is_idle and not expands_a_mask_input(site) else None


def _identity(site: Site) -> int | None:
    """FuseReshapes takes all others. It leaves this one, as weights round otherwise without it."""
    is_inside = not site.node.outputs[0].is_graph_output()
    return 0 if is_inside and is_constant(site.node.inputs[0], site.analysis.model) else None


def _scatter(site: Site) -> int | None:
    """The updates are the result if they replace every row, in order."""
    _, indices, updates = site.node.inputs
    if site.node.attributes.get_string("reduction", "none") != "none" or indices is None:
        return None
    rows = site.shape(site.node.outputs[0])[:1]
    if not _keeps_shape(site, updates) or site.shape(indices) != (*rows, 1):
        return None
    view = site.producer_view(indices)
    counter = view and view.data.producer()
    if counter and graphs.qualified_op(counter) == "Range":
        start, _, step = counter.inputs
        return 2 if (array_of(site, start).item(), array_of(site, step).item()) == (0, 1) else None
    listed = array_of(site, indices).ravel()
    return 2 if np.array_equal(listed, np.arange(listed.size)) else None


def _slice(site: Site) -> int | None:
    steps = optional_input(site.node, 4)
    is_whole = _keeps_shape(site, site.node.inputs[0])
    return 0 if is_whole and (steps is None or (array_of(site, steps) > 0).all()) else None


_UNCHANGED_INPUT: dict[str, Callable[[Site], int | None]] = {
    **dict.fromkeys(("Add", "Div", "Mul", "Sub"), _arithmetic),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    "Concat": _concat,
    "Dropout": _dropout,
    "Expand": _expand,
    "Identity": _identity,
    "ScatterND": _scatter,
    "Slice": _slice,
}
"""For each op, which input the node hands on as it is, if any."""


class DropNoOp(Rule):
    """A node that hands on one of its inputs unchanged can go, as `x * 1` can."""

    op_types = tuple(_UNCHANGED_INPUT)

    def propose(self, site: Site) -> Patch:
        node = site.node
        index = None if graphs.has_reference(node) else _UNCHANGED_INPUT[node.op_type](site)
        if index is None or (data := node.inputs[index]) is None:
            raise Declined("the node may change its input")
        return Patch((), {node.outputs[0]: data}, rounds=True)


_BIAS_INDEX = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "QLinearConv": 8}


class DropIdleInputs(Rule):
    """A bias of zeros can go, and so can an input of a Concat that is empty along the axis."""

    op_types = ("Concat", *_BIAS_INDEX)

    def propose(self, site: Site) -> Patch:
        node = site.node
        if node.op_type == "Concat":
            if graphs.has_reference(node) or not any(
                fact and 0 in (fact.dims or ()) for fact in site.call.facts
            ):
                raise Declined("no input is empty")
            axis = site.call.attr("axis", 0)
            kept = [value for value in node.inputs if value and site.shape(value)[axis] != 0]
            if len(kept) in (0, len(node.inputs)):
                raise Declined("no input is empty along the axis, or all are")
            # onnxruntime takes the shape of the first input if all turn out to be empty.
            others = {
                tuple(dim for at, dim in enumerate(dims) if at != axis % len(dims))
                for dims in map(site.shape, filter(None, node.inputs))
            }
            if len(others) > 1:
                raise Declined("the empty input may differ in its other dims")
        else:
            index = _BIAS_INDEX[node.op_type]
            if array_of(site, optional_input(node, index)).any():
                raise Declined("the bias is not all zeros")
            kept = list(filter(None, node.inputs[:index]))
        return site.replace(lambda builder: builder.restated(node, kept)[0])


class DropIdleOutputs(Rule):
    """The statistics of a LayerNormalization can go if unread.

    Other ops keep their optional outputs: MNN crashes on an LSTM without them, and onnxruntime's
    Attention needs them to join its cache. Without its indices, a MaxPool gets another kernel,
    which gives other results for NaN and -inf, and fails on some SAME paddings.
    """

    op_types = ("LayerNormalization",)

    def propose(self, site: Site) -> Patch:
        node, optional = site.node, site.node.outputs[1:]
        if not optional or not all(map(graphs.is_idle, optional)):
            raise Declined("the node has no optional output, or one is read")
        return site.replace(lambda b: b.node(node.op_type, *node.inputs, **node.attributes))
