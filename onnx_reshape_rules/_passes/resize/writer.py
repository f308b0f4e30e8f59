"""Making the edits. A size that is a number is written as one, and any other is computed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dim, Poly, static
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.dims import DimWriter, Source
from onnx_reshape_rules._emit.nodes import nodes_of
from onnx_reshape_rules._emit.reshapes import reshape
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs, private
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._ops.windows import windows_of
from onnx_reshape_rules._passes.resize.axes import Axis, SizedAxes, exported, fixed, sizes_of
from onnx_reshape_rules._passes.resize.makers import ArrayMaker, Make, NodeMaker, NotStatic
from onnx_reshape_rules._passes.resize.walk import Walk

_GLOBAL = {
    "AveragePool": "GlobalAveragePool",
    "LpPool": "GlobalLpPool",
    "MaxPool": "GlobalMaxPool",
    "QLinearAveragePool": "QLinearGlobalAveragePool",
}
_REDUCTIONS = {"AveragePool": "ReduceMean", "MaxPool": "ReduceMax"}


class NodeWriter:
    """Edits the nodes of one graph, in their order. Each method may raise `Declined`.

    A writer for a subgraph reads the model's inputs anew, as what it computes stays inside.
    """

    def __init__(self, walk: Walk, names: Names) -> None:
        self._walk, self._names, self._sizes = walk, names, walk.sizes
        self._model = walk.analysis.model
        self._builder = Builder(self._model.opset_imports.get("", 0))
        self._dims = DimWriter(self._builder, self._sizes)
        self._nodes = NodeMaker(self._size_of, self._dims)
        self._made: dict[Make, ir.Value] = {}
        self.reads(self._model.graph.inputs)

    def _size_of(self, axis: Axis) -> Dim:
        return self._sizes.final(axis).size

    def reads(self, values: Sequence[ir.Value | None]) -> None:
        """Lets later edits take sizes from the shapes of these values."""
        for value in filter(None, values):
            if value not in self._walk.constants and (axes := self._walk.axes(value)):
                self._dims.add(Source(value, tuple(map(self._size_of, axes))))

    def flush(self, anchor: ir.Node) -> None:
        """Puts the new nodes in front of one."""
        assert anchor.graph is not None
        anchor.graph.insert_before(anchor, nodes_of(self._builder, self._names))
        self._builder.drafts.clear()

    def set_formula(self, node: ir.Node, slot: int | str | None, make: Make) -> None:
        """Replaces an input, an attribute, or with None the node's result."""
        try:
            array: Any = np.array(make(ArrayMaker(self._size_of)))
        except NotStatic:
            array = None
        if isinstance(slot, str):
            kind, array = node.attributes[slot].type, _required(array, slot)
            held = ir.Tensor(array) if kind is ir.AttributeType.TENSOR else array.tolist()
            node.attributes[slot] = ir.Attr(slot, kind, held)
            return
        if make not in self._made:
            self._made[make] = make(self._nodes) if array is None else self._nodes.constant(array)
        if slot is None:
            _restate(node, "Identity", [self._made[make]], {})
        else:
            node.replace_input_with(slot, self._made[make])

    def set_sizes(self, node: ir.Node, slot: int | str, axes: Sequence[Axis]) -> None:
        sizes = sizes_of(axes)
        if isinstance(slot, str):
            node.attributes[slot] = ir.AttrInt64s(slot, _required(static(sizes), slot))
            return
        old = node.inputs[slot]
        assert old is not None
        fact = self._walk.analysis.fact(old)
        dtype, shape = (fact.dtype or ir.DataType.INT64).numpy(), static(fact.dims)
        shape = (len(sizes),) if shape is None else shape
        if (numbers := static(sizes)) is not None:
            limits = np.iinfo(dtype)  # "to the end" has to fit an int32 too
            array = np.clip(numbers, limits.min, limits.max).astype(dtype)
            value = self._nodes.constant(array.reshape(shape))
        else:
            value = self._dims.vector(sizes)
            value = value if dtype == np.int64 else self._nodes.cast(value, dtype)
            value = value if len(shape) == 1 else self._nodes.reshape(value, [*map(fixed, shape)])
        node.replace_input_with(slot, value)

    def reshape(self, node: ir.Node, source: SizedAxes, result: SizedAxes) -> None:
        data, sizes = node.inputs[0], self._sizes
        assert data is not None
        if static(sizes_of(result)) is not None:
            return self.set_sizes(node, 1, result)
        pasts = {index for past, _ in sizes.caches for index in sizes.roots(past.size)}

        def is_nonzero(dim: Dim) -> bool:
            """Sizes that were dynamic before may be 0, and so may the length of a cache."""
            if not isinstance(dim, Poly):
                return dim != 0
            under = sizes.inputs_under([dim])
            return bool(under) and set(under) <= sizes.symbols.keys() and not set(under) <= pasts

        value = reshape(self._dims, data, sizes_of(source), sizes_of(result), is_nonzero)
        last = self._builder.drafts[-1] if self._builder.drafts else None
        if last and value in last.outputs:
            self._builder.drafts.pop()
            _restate(node, last.op_type, last.inputs, {attr.name: attr for attr in last.attributes})
        else:
            _restate(node, "Identity", [value], {})

    def set_scales(
        self, node: ir.Node, before: SizedAxes, after: SizedAxes, old: Sequence[float]
    ) -> None:
        """Each scale is a hair too large if it must be, since runtimes round the size down."""

        def scale(maker: ArrayMaker, source: Axis, result: Axis, given: float) -> Any:
            if source == result or not (source.changes or result.changes):
                return maker.constant(np.float32(given))
            if sizes := static((result.size, source.size)):
                ratio = np.float32(sizes[0] / sizes[1])
                is_short = float(ratio) * sizes[1] < sizes[0]
                return maker.constant(np.nextafter(ratio, 2 * ratio) if is_short else ratio)
            sides = (maker.number(axis, np.float32) for axis in (result, source))
            up = maker.constant(np.float32(1 + 2**-22 * (source.size != 1)))
            return maker.op("Mul", maker.op("Div", *sides), up)

        def make(maker: ArrayMaker) -> Any:
            scales = (scale(maker, *given) for given in zip(before, after, old))
            return maker.concat([maker.reshape(one, [fixed(1)]) for one in scales], 0)

        index = 2 if node.op_type == "Resize" and self._builder.opset >= 11 else 1
        self.set_formula(node, "scales" if "scales" in node.attributes else index, make)

    def set_output_shape(self, call: Call, axes: SizedAxes) -> None:
        """For a dynamic size, pads take its place. They are the same at every size."""
        node = call.node
        if static(sizes_of(axes)) is not None:
            return self.set_sizes(node, "output_shape", axes)
        kernel = _required(static(call.dims(1)[2:]), "output_shape")
        extras = call.attr("output_padding", None) or [0] * len(kernel)
        sides = zip(call.dims()[2:], call.output_dims()[2:], extras, windows_of(call, kernel))
        cuts = [
            (size - 1) * stride + extra + extent - out
            for size, out, extra, (extent, stride, *_) in sides
        ]
        totals = _required(static(cuts), "output_shape")
        halves = [[max(n, 0) - max(n, 0) // 2 for n in totals], [max(n, 0) // 2 for n in totals]]
        before, after = halves[::-1] if call.attr("auto_pad", "") == "SAME_UPPER" else halves
        padding = [extra + max(-total, 0) for extra, total in zip(extras, totals)]
        node.attributes.pop("output_shape")
        node.attributes.pop("auto_pad", None)
        node.attributes["pads"] = ir.AttrInt64s("pads", before + after)
        node.attributes["output_padding"] = ir.AttrInt64s("output_padding", padding)

    def set_kernel(self, call: Call, kernel: SizedAxes, whole: Sequence[int]) -> None:
        """For a pool that spans its map on the axes `whole`."""
        node, strides = call.node, list(call.attr("strides", None) or [1] * len(kernel))
        if static(sizes_of(kernel)) is None:
            if not all(map(graphs.is_idle, node.outputs[1:])):
                _required(None, "kernel_shape")
            if exported(kernel) == call.dims()[2:] and not any(call.attr("pads", ())):
                kept = {n: a for n, a in node.attributes.items() if n in ("p", "channels_last")}
                node.resize_outputs(1)
                return _restate(node, _GLOBAL[node.op_type], node.inputs, kept, node.domain)
            reduction = _required(_REDUCTIONS.get(node.op_type), "kernel_shape")
            axes = [2 + at for at in whole]
            node.replace_input_with(0, self._builder.reduce(reduction, node.inputs[0], axes))
            kernel = tuple(fixed(1) if at in whole else axis for at, axis in enumerate(kernel))
        self.set_sizes(node, "kernel_shape", kernel)
        steps = [
            kernel[at] if at in whole and step > 1 else fixed(step)
            for at, step in enumerate(strides)
        ]
        self.set_sizes(node, "strides", steps)


def _required(found: Any, attribute: str) -> Any:
    if found is None:
        raise Declined(f"its attribute {attribute} cannot follow a dynamic size; give a number")
    return found


def _restate(
    node: ir.Node,
    op_type: str,
    inputs: Sequence[ir.Value | None],
    attributes: dict[str, ir.Attr],
    domain: str = "",
) -> None:
    """Makes a node another op. It keeps its name and its outputs."""
    node.domain, node.op_type = domain, op_type
    private.set_inputs(node, list(inputs))
    node.attributes.clear()
    node.attributes.update(attributes)
