"""Other spellings of whole ops, for a backend that lacks one or gets it wrong."""

from __future__ import annotations

import abc
import itertools

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dims, product, static
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.dims import DimWriter, sources_in
from onnx_reshape_rules._emit.node_forms import AXES_INPUT, node_forms
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._emit.reshapes import needs_allowzero, write_step
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._engine.sweep import ANY_OP
from onnx_reshape_rules._layouts.forms import BLOCK_FORMS, SPLIT_FORMS, VIEW_FORMS, Form, Forms
from onnx_reshape_rules._layouts.layout import permuted
from onnx_reshape_rules._layouts.plans import spell_view
from onnx_reshape_rules._layouts.steps import Declined, Step
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import NotKnown
from onnx_reshape_rules._ops.slices import slice_bounds, slice_indices


class Respelling(Rule):
    """A rule that rewrites a node if the backend refuses it for one of `forms`."""

    forms: Forms

    def propose(self, site: Site) -> Patch:
        present = node_forms(site.node, site.opset, site.analysis.current_fact)
        if not present & self.forms & site.refused:
            raise Declined("the backend takes the node as it is")
        if graphs.has_reference(site.node):
            raise Declined("the node takes an attribute from its function")
        writer = _Writer(site)
        try:
            results = self.respell(site, writer)
        except NotKnown:
            raise Declined("a rank, an axis or a bound is unknown") from None
        pairs = zip(site.node.outputs, results)
        return Patch(writer.builder.drafts, {old: new for old, new in pairs if old.name})

    @abc.abstractmethod
    def respell(self, site: Site, writer: _Writer) -> list[ir.Value]:
        """A new value for each of the node's outputs."""


class _Writer:
    """Drafts the nodes for one site. Sizes are read from the inputs of the site's node."""

    def __init__(self, site: Site) -> None:
        self._site, self.builder = site, Builder(site.opset)
        self.data, *others = filter(None, site.node.inputs)
        sources = sources_in(site.analysis, site.solver, others, [self.data])
        self.dims = DimWriter(self.builder, site.solver, sources)

    def reshape(self, data: ir.Value, source: Dims, result: Dims) -> ir.Value:
        """With a constant target where there is one, and in a form that the backend takes."""
        site, backend = self._site, self._site.backend.without_spared()
        plan = spell_view(site.solver, source, result, backend, prefer="Reshape")
        if plan is not None:
            return self.builder.steps(data, plan)
        step = Step("Reshape", None, source, result, needs_allowzero(site.solver, source, result))
        if step.allowzero and site.opset < 14:
            raise Declined("before opset 14, no target is right where a size is 0")
        if objection := backend.objection([step]):
            raise Declined(f"it would become a Reshape, and {objection}")
        return write_step(self.dims, data, step)


class ViewToReshape(Respelling):
    """A Flatten, Squeeze or Unsqueeze that the backend refuses can be a Reshape."""

    op_types, forms = ("Flatten", "Squeeze", "Unsqueeze"), VIEW_FORMS

    def respell(self, site: Site, writer: _Writer) -> list[ir.Value]:
        shapes = site.shape(writer.data), site.shape(site.node.outputs[0])
        return [writer.reshape(writer.data, *shapes)]


class ExpandToTile(Respelling):
    """An Expand, which the backend refuses, can be a Tile."""

    op_types, forms = ("Expand",), frozenset({Form.EXPAND})

    def respell(self, site: Site, writer: _Writer) -> list[ir.Value]:
        source, result = site.shape(writer.data), site.shape(site.node.outputs[0])
        padded = (1,) * (len(result) - len(source)) + source
        if any(old not in (1, new) for old, new in zip(padded, result)):
            raise Declined("a dynamic dim is repeated only if it turns out to be 1")
        data = writer.reshape(writer.data, source, padded)
        if padded == result:
            return [data]
        repeats = tuple(1 if old == new else new for old, new in zip(padded, result))
        return [writer.builder.node("Tile", data, writer.dims.vector(repeats))]


class RespellSplit(Respelling):
    """A Split that the backend refuses can be Slices, or can count its parts."""

    op_types, forms = ("Split",), SPLIT_FORMS

    def respell(self, site: Site, writer: _Writer) -> list[ir.Value]:
        axis = site.call.attr("axis", 0) % len(site.shape(writer.data))
        sizes, builder = tuple(site.shape(v)[axis] for v in site.node.outputs), writer.builder
        if (numbers := static(sizes)) is not None:
            return list(builder.split(writer.data, axis, numbers, site.backend.unwanted))
        cuts = [writer.dims.vector((cut,)) for cut in itertools.accumulate(sizes, initial=0)]
        return [
            builder.node("Slice", writer.data, start, end, builder.constant([axis]))
            for start, end in itertools.pairwise(cuts)
        ]


class BlocksToTranspose(Respelling):
    """A DepthToSpace or SpaceToDepth that the backend refuses can be Reshapes and a Transpose."""

    op_types, forms = ("DepthToSpace", "SpaceToDepth"), BLOCK_FORMS

    def respell(self, site: Site, writer: _Writer) -> list[ir.Value]:
        source, result = site.shape(writer.data), site.shape(site.node.outputs[0])
        block, mode = site.call.attr("blocksize"), site.call.attr("mode", "DCR")
        is_to_space = site.node.op_type == "DepthToSpace"
        deep, wide = (source, result) if is_to_space else (result, source)
        batch, depth, (height, width) = wide[0], wide[1], deep[2:]
        factors: Dims
        perm: tuple[int, ...]
        if mode == "CRD":
            factors, perm = (batch, depth, block, block, height, width), (0, 1, 4, 2, 5, 3)
        else:
            factors, perm = (batch, block, block, depth, height, width), (0, 3, 4, 1, 5, 2)
        if not is_to_space:
            factors, perm = permuted(factors, perm), tuple(map(perm.index, range(6)))
        cut = writer.reshape(writer.data, source, factors)
        moved = writer.builder.node("Transpose", cut, perm=list(perm))
        return [writer.reshape(moved, permuted(factors, perm), result)]


class UnstrideSlice(Respelling):
    """A Slice with a step, which the backend refuses, can be a plain one between Reshapes.

    `x[:, 1::2]` of 8 columns is column 1 of 4 rows of 2.
    """

    op_types, forms = ("Slice",), frozenset({Form.STRIDED_SLICE})

    def respell(self, site: Site, writer: _Writer) -> list[ir.Value]:
        data, dims, builder = writer.data, site.shape(writer.data), writer.builder
        for axis, *bounds in slice_bounds(site.call):
            numbers = static((dims[axis], *bounds))
            if numbers is None or numbers[3] < 1 or not (taken := slice_indices(*numbers)):
                raise Declined("a sliced axis is dynamic, reversed or left empty")
            size, step = numbers[0], taken.step if len(taken) > 1 else 1
            span = step * len(taken)
            first = min(taken.start, size - span)
            if first < 0:
                raise Declined("the axis is too short to be cut into whole steps")
            if span < size:
                data = builder.slice(data, axis, first, first + span)
            before, after = dims[:axis], dims[axis + 1 :]
            dims = (*before, len(taken), *after)
            if step > 1:  # at rank 4, with the batch where it was
                rows = (*before[:1], product((*before[1:], len(taken))))
                data = writer.reshape(data, (*before, span, *after), (*rows, step, product(after)))
                data = builder.slice(data, len(rows), taken.start - first, taken.start - first + 1)
                data = writer.reshape(data, (*rows, 1, product(after)), dims)
        return [data]


class NameFiller(Respelling):
    """A ConstantOfShape can name its default value of 0. MNN leaves the result unset without."""

    op_types, forms = ("ConstantOfShape",), frozenset({Form.UNNAMED_FILLER})

    def respell(self, site: Site, writer: _Writer) -> list[ir.Value]:
        zero = ir.tensor([0.0], ir.DataType.FLOAT)
        return list(writer.builder.restated(site.node, site.node.inputs, value=zero))


class CompleteLSTM(Respelling):
    """An LSTM can list all three of its outputs. MNN crashes on one that lists fewer."""

    op_types, forms = ("LSTM",), frozenset({Form.SHORT_LSTM})

    def respell(self, site: Site, writer: _Writer) -> list[ir.Value]:
        return list(writer.builder.outputs(3, "LSTM", *site.node.inputs, **site.node.attributes))


_COUNTS_ON_INPUT = {
    *AXES_INPUT,
    *("ArgMax", "ArgMin", "Compress", "Concat", "DequantizeLinear", "Flatten", "Gather"),
    *("GatherElements", "Hardmax", "LayerNormalization", "LogSoftmax", "LpNormalization"),
    *("MeanVarianceNormalization", "QuantizeLinear", "RMSNormalization", "Resize"),
    *("ScatterElements", "Softmax", "Split", "SplitToSequence", "TopK", "Unique"),
}
_COUNTS_ON_OUTPUT = {"ConcatFromSequence", "OneHot", "Unsqueeze"}


class PositiveAxes(Respelling):
    """A negative axis, which the backend refuses, can count from the front."""

    op_types, forms = (ANY_OP,), frozenset({Form.NEGATIVE_AXIS})

    def respell(self, site: Site, writer: _Writer) -> list[ir.Value]:
        node, inputs = site.node, list(site.node.inputs)
        if node.op_type not in _COUNTS_ON_INPUT | _COUNTS_ON_OUTPUT:
            raise Declined(f"it is not known how {node.op_type} counts its axes")
        is_output = node.op_type in _COUNTS_ON_OUTPUT
        rank = len(site.shape(node.outputs[0] if is_output else writer.data))

        def positive(axis: int) -> int:
            if axis < -rank:
                raise Declined("the axis is out of range")
            return axis + rank * (axis < 0)

        changes: dict[str, object] = {}
        if "axis" in node.attributes:
            changes["axis"] = positive(site.call.attr("axis"))
        elif "axes" in node.attributes:
            changes["axes"] = list(map(positive, site.call.attr("axes")))
        elif axes := inputs[index := AXES_INPUT[node.op_type]]:
            given, dtype = site.constant(axes), site.dtype(axes)
            inputs[index] = writer.builder.constant(
                [*map(positive, given.flat)], given.shape, dtype
            )
        return list(writer.builder.restated(node, inputs, **changes))


RESPELLINGS: tuple[type[Respelling], ...] = (
    ViewToReshape,
    ExpandToTile,
    RespellSplit,
    BlocksToTranspose,
    UnstrideSlice,
    NameFiller,
    CompleteLSTM,
    PositiveAxes,
)
