"""Models that declare a dynamic batch already.

Such a model either runs at one batch only, and is then treated as an export at that batch. Or it
runs at others too, and must go on giving what it gives there. Then its nodes stay as they are, if
that is proven to be what each sample gets alone. The proof has two halves: `following` shows at
batches of 2 and 3 that samples stay apart, and `_Uniformity` that larger batches go the same way.
"""

from __future__ import annotations

import dataclasses
import hashlib
import math
from collections.abc import Mapping

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.batch import BATCH_NAME, naming_the_batch
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._dims.poly import Dim, divide_exactly
from onnx_reshape_rules._dims.reshape import baked_size
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import OPS, ops_that, roles_of
from onnx_reshape_rules._ops.bodies import flows
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._ops.effects import COPYING, Effect
from onnx_reshape_rules._ops.roles import Role
from onnx_reshape_rules._passes.rebatch.dependence import Dependence
from onnx_reshape_rules._passes.rebatch.outputs import OutputPlaces, output_places
from onnx_reshape_rules._passes.rebatch.refusal import Mixing, Refusal, Refused, naming
from onnx_reshape_rules._passes.rebatch.working_copy import followed, prepared

_STAMP = "onnx_reshape_rules.rebatched"
_HARD_TO_PROVE = ("If", "Loop", "Mod", "Range", "Scan")
_TWO_READINGS = (
    "The model declares a dynamic batch, which allows two readings. If what it gives at other "
    "batches today is meant, use it as it is. If it was meant for a batch of 1, so that each "
    "sample should get what it gets alone, say so with from_batch=1 or --from-batch 1"
)
_SIZES_SHOW = ops_that(*COPYING) | {"AffineGrid", "ConstantOfShape", "Resize"}
"""Ops whose sizes have no effect that the dims of their outputs do not show."""
_AFFINE = ops_that(Effect.KEEPS) | {"Add", "Cast", "Concat", "Mul", "Sub"}


class DynamicBatch:
    """What the analysis knows of a model while its batch is a symbol."""

    def __init__(self, model: ir.Model, axes: Mapping[str, int], assumptions: Assumptions) -> None:
        self._model, self._axes = model, axes
        self._assumptions = dataclasses.replace(assumptions, assume_nonempty=True)
        self._copy = prepared(model, axes, BATCH_NAME, naming_the_batch(self._assumptions))
        value, axis = next(iter(self._copy.inputs.items()))
        self._size = (self._copy.analysis.fact(value).dims or ())[axis]

    def only_size(self) -> int | None:
        """The one batch at which the model runs, if it can be told."""
        analysis, sizes = self._copy.analysis, [self._size]
        for node in analysis.model.graph:
            view, scope = analysis.view(node), analysis.scope(node.graph)
            if scope and view and view.source is not None and view.result is not None:
                dim, size = baked_size(scope.solver, view.source, view.result) or (0, 0)
                if size and (factor := divide_exactly(dim, self._size)):
                    sizes.append(divide_exactly(size, factor) or self._size)
        return next((size for size in sizes if isinstance(size, int)), None)

    def output_places(self) -> OutputPlaces:
        """Where the outputs hold the samples. Raises unless the model is right at any batch."""
        analysis = self._copy.analysis
        uniformity = _Uniformity(analysis, self._size, self._copy.inputs)
        axes = [uniformity.axes(value) for value in analysis.model.graph.outputs]
        try:
            for count in (2, 3):
                follower, _ = followed(self._model, self._axes, count, self._assumptions)
                places = output_places(follower, [next(iter(a), None) for a in axes])
            uniformity.require()
            for value in analysis.model.graph.outputs:
                place, dims = places[str(value.name)], analysis.fact(value).dims or ()
                if place and dims[0] == 1 and dims[place.axis] != self._size:
                    raise Refused(value, "it has the samples merged, behind a first dim of 1")
        except Refused as error:
            raise ValueError(f"{error}.\n{_TWO_READINGS}") from None
        return places


def is_stamped(model: ir.Model, axes: Mapping[str, int]) -> bool:
    """Whether `stamp` vouches for this very graph."""
    return _STAMP in model.metadata_props and model.metadata_props[_STAMP] == _digest(model, axes)


def stamp(model: ir.Model, axes: Mapping[str, int], assumptions: Assumptions) -> None:
    """Lets a second `rebatch` know a result of the first that it could not prove right.

    A Loop over the samples is one. Most results need no stamp, and their metadata stays as it is.
    """
    model.metadata_props.pop(_STAMP, None)
    interface = (*model.graph.inputs, *model.graph.outputs)
    dims = (dim for value in interface for dim in declared_dims(value) or [None])
    is_static = len({dim for dim in dims if not isinstance(dim, int)}) < 2
    if not is_static or any(node.op_type in _HARD_TO_PROVE for node in model.graph):
        try:
            DynamicBatch(model, axes, assumptions).output_places()
        except ValueError:
            model.metadata_props[_STAMP] = _digest(model, axes)


def _digest(model: ir.Model, axes: Mapping[str, int]) -> str:
    wiring = [
        (
            node.op_type,
            [value.name for value in (*node.inputs, *node.outputs) if value and value.name],
        )
        for node in graphs.all_nodes(model)
    ]
    return hashlib.sha256(repr((sorted(axes.items()), wiring)).encode()).hexdigest()[:16]


class _Uniformity:
    """Proves that the batch does nothing but multiply one axis of some tensors.

    That rules out `x[:4]`, `x / len(x)` and a Squeeze of all unit axes.
    """

    def __init__(self, analysis: Analysis, batch: Dim, inputs: Mapping[ir.Value, int]) -> None:
        self._analysis, self._batch = analysis, batch
        self._batched = Dependence(analysis, inputs).batched
        self._sizes: set[ir.Value] = set()
        """The values whose elements change with the batch."""
        self._numbers: set[ir.Value] = set()
        """The values that are affine in `Range(batch)`, so that two batches tell of all."""

    def require(self) -> None:
        graph = self._analysis.model.graph
        self._visit(graph)
        for value in graph.outputs:
            if value in self._sizes or value in self._numbers:
                raise Refused(value, "it depends on the size of the batch")
        scope = self._analysis.scope(graph)
        if scope and scope.solver.upper(self._batch) < math.inf:
            raise Refused(graph.outputs[0], "it is computed for small batches only")

    def _varies(self, value: ir.Value, dim: object) -> bool:
        scope = self._analysis.scope(value.graph)
        return scope is not None and not (
            scope.solver.unknowns_under([dim]).isdisjoint(getattr(self._batch, "unknowns", ()))
        )

    def axes(self, value: ir.Value) -> list[int]:
        """The axes whose size depends on the batch."""
        dims = self._analysis.fact(value).dims or ()
        return [axis for axis, dim in enumerate(dims) if self._varies(value, dim)]

    def _visit(self, graph: ir.Graph) -> None:
        for node in graph:
            if call := self._analysis.call(node):
                with naming(node):
                    self._require_plain_dims(node)
                    self._spread(call)
                    for _, body in graphs.subgraphs(node):
                        self._visit(body)
                        leaving = [*body.outputs, *(source for source, _ in flows(node, body))]
                        if any(v in self._sizes or v in self._numbers for v in leaving):
                            raise Mixing("what it computes depends on the size of the batch")

    def _require_plain_dims(self, node: ir.Node) -> None:
        for value in node.outputs:
            fact, axes = self._analysis.fact(value), self.axes(value)
            if (value in self._batched and not graphs.is_idle(value) and not fact.items) or axes:
                rest = divide_exactly((fact.dims or ())[axes[0]], self._batch) if axes else None
                if rest is None or axes[1:] or self._varies(value, rest):
                    raise Refusal("its output may not be the samples' outputs, stacked on one axis")

    def _spread(self, call: Call) -> None:
        node, op = call.node, graphs.qualified_op(call.node)
        inputs = {index: value for index, value in enumerate(graphs.operands(node)) if value}
        shown = OPS[op].sizes if op in _SIZES_SHOW else ()
        sizes = {i for i, value in inputs.items() if value in self._sizes and i not in shown}
        numbers = {index for index, value in inputs.items() if value in self._numbers}
        if op in graphs.READS_SHAPES_ONLY:
            is_size, numbers = inputs[0] in self._batched or bool(self.axes(inputs[0])), set()
        elif op == "Range" and sizes == {1}:
            is_size, numbers = False, sizes
        elif op in ("GatherND", "Gather", "ScatterND") and inputs[0] in self._batched:
            is_size, numbers = bool(sizes), numbers - {1}
        else:
            is_wide = self._analysis.fact(node.outputs[0]).dtype == ir.DataType.INT64
            is_whole = op == "Slice" and bool(numbers) and call.dims() == call.output_dims()
            is_linear = op in _AFFINE and (op != "Mul" or len(numbers) < 2)
            is_affine = is_wide and (is_whole or is_linear)
            is_size = bool(sizes or (numbers and not is_affine)) or self._works_along_copies(call)
        for value in node.outputs:
            elements = self._analysis.fact(value).elements
            if is_size and (elements is None or any(self._varies(value, e) for e in elements)):
                if value in self._batched or graphs.subgraphs(node):
                    raise Mixing("what it computes depends on the size of the batch")
                self._sizes.add(value)
            elif numbers:
                self._numbers.add(value)

    def _works_along_copies(self, call: Call) -> bool:
        """Whether it counts the batch, as a sum over `ones(batch)` does."""
        node = call.node
        if not self._batched.isdisjoint(node.outputs) or node.op_type in {*_AFFINE, "CastLike"}:
            return False
        roles = roles_of(call)
        return any(
            not roles or i not in roles.data or roles.lane_of_input(i, axis).role is Role.ALONG
            for i, value in enumerate(node.inputs)
            if value is not None
            for axis in self.axes(value)
        )
