"""What the batch of a model is, where the user has not said.

It is dim 0 of each input that has an axis and no default. Every guess at a batch starts here.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._analysis.view import View
from onnx_reshape_rules._dims.poly import Poly
from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._model.protos import SPARSE
from onnx_reshape_rules._ops.types import INDEX_TYPES

BATCH_NAME = "the batch"
"""A dim name that no model has."""


def has_default(value: ir.Value) -> bool:
    return value.is_initializer() or SPARSE in value.meta


def batch_axis(value: ir.Value) -> int | None:
    """The axis of a model's input that counts samples. None if all samples share the input."""
    return None if has_default(value) or declared_dims(value) == () else 0


def is_batch_name(name: str) -> bool:
    return "batch" in name.lower()


def is_surely_a_batch(value: ir.Value, axis: int) -> bool:
    """Whether a static axis cannot be a length, as the first of `[T, 1, C]` or of `[T, C]` can."""
    first, *others = declared_dims(value) or ()
    are_tokens = value.dtype in INDEX_TYPES and others[:1] not in ([], [1])
    return axis == batch_axis(value) and (first == 1 or len(others) > 2 or are_tokens)


def dynamic_batches(analysis: Analysis) -> list[int]:
    """The unknowns that stand for the batch of some input."""
    return [u for u, (value, axis) in analysis.input_axes.items() if axis == batch_axis(value)]


def static_batch(analysis: Analysis) -> int | None:
    """The first input's batch, if it is a number that the user did not ask for by a pin."""
    size = next(iter(_declared_batches(analysis.model).values()), None)
    if not isinstance(size, int) or size <= 0:
        return None
    assumptions = analysis.assumptions
    shapes = (assumptions.input_shapes or {}).values()
    pins = [*(shape[0] for shape in shapes if len(shape)), *(assumptions.dims or {}).values()]
    return None if size in pins or range(size, size + 1) in pins else size


def with_static_batch_freed(analysis: Analysis) -> Analysis | None:
    """The analysis that the model would get if the user named its static batch."""
    if (size := static_batch(analysis)) is None:
        return None
    supposed = {
        value: (BATCH_NAME, *(declared_dims(value) or ())[1:])
        for value, batch in _declared_batches(analysis.model).items()
        if batch == size
    }
    assumptions = dataclasses.replace(analysis.assumptions, trust_annotations=False)
    return Analysis(analysis.model, naming_the_batch(assumptions, 2**31), supposed=supposed)


def naming_the_batch(assumptions: Assumptions, limit: int = INT64_MAX) -> Assumptions:
    """Adds that all dims named `BATCH_NAME` are one size, from 1 to below the limit."""
    dims = {**(assumptions.dims or {}), BATCH_NAME: range(1, limit)}
    return dataclasses.replace(assumptions, dims=dims)


def merged_batch(view: View) -> tuple[Poly, int] | None:
    """A first dim, and the number that a target has for it while a -1 takes up the difference."""
    if view.node.op_type != "Reshape" or not (view.source and view.entries and view.result):
        return None
    batch, first = view.source[0], view.entries[0]
    if not isinstance(batch, Poly) or batch in view.result or -1 not in view.entries:
        return None
    return (batch, first) if isinstance(first, int) and first > 0 else None


def _declared_batches(model: ir.Model) -> Mapping[ir.Value, int | str | None]:
    return {
        value: dims[axis]
        for value in model.graph.inputs
        if (axis := batch_axis(value)) is not None and (dims := declared_dims(value))
    }
