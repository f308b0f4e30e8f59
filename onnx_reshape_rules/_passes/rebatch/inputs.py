"""Reading what the caller asks for: the new batch, and where each input holds its samples."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from onnx_reshape_rules._analysis.batch import batch_axis, has_default
from onnx_reshape_rules._analysis.declared import declared_dims, declared_text, unreliable_names
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._ops import OPS

Axes = Mapping[str, int | None]


def checked_batch(batch: Any) -> str | int:
    if not isinstance(batch, str):
        return checked_size("batch", batch, "a dim name or an int")
    if batch.strip().lstrip("+-").isdigit() or not batch.strip():
        raise ValueError(f"batch must be a dim name or an int, and {batch!r} is neither")
    return batch


def checked_size(argument: str, size: Any, wanted: str = "an int") -> int:
    if not _is_int(size):
        raise TypeError(f"{argument} must be {wanted}, not {size!r}")
    if not 1 <= size <= INT64_MAX:
        raise ValueError(f"{argument} must be 1 or more, not {size}")
    return operator.index(size)


def _is_int(number: Any) -> bool:
    return hasattr(number, "__index__") and not isinstance(number, bool)


def batch_axes(model: ir.Model, axes: Axes | None) -> dict[ir.Value, int]:
    """The inputs that hold samples, each with its axis. A scalar or a default is shared."""
    if axes is None:
        axes = {}
    if not isinstance(axes, Mapping) or not all(a is None or _is_int(a) for a in axes.values()):
        raise TypeError(
            f"axes must map input names to an axis or None, as in {{'state': 1}}, not {axes!r}"
        )
    inputs = {str(value.name): value for value in model.graph.inputs}
    for name in axes.keys() - inputs.keys():
        raise misfit(model, f"the model has no input named {name!r}")
    found = {}
    for name, value in inputs.items():
        axis = axes.get(name, batch_axis(value))
        if axis is None:
            continue
        if has_default(value):
            raise misfit(model, f"{name!r} has a default, which would not fit another batch")
        if (dims := declared_dims(value)) is None:
            raise misfit(model, f"{name!r} is no tensor of a declared rank")
        if not -len(dims) <= axis < len(dims):
            raise misfit(model, f"{name!r} has no axis {axis}")
        found[value] = operator.index(axis) % len(dims)
    if not found:
        raise misfit(model, "no input holds samples")
    # Beside a fixed batch, a dynamic first dim may as well be a length, which would be lost.
    dynamic = [v for v, at in found.items() if not isinstance((declared_dims(v) or ())[at], int)]
    for value in dynamic if len(dynamic) < len(found) else ():
        if value.name not in axes:
            raise misfit(
                model, f"axis 0 of {value.name!r} is dynamic, but another's batch is fixed"
            )
    return found


def exported_batch(
    model: ir.Model, axes: Mapping[ir.Value, int], batch: str | int, from_batch: int | None
) -> int | None:
    """The batch that the inputs declare, or else `from_batch`."""
    declared = {value: declared_dims(value) or () for value in model.graph.inputs}
    sizes = {declared[value][axis] for value, axis in axes.items()}
    numbers = {size for size in sizes if isinstance(size, int)}
    if len(numbers) > 1 or 0 in numbers:
        raise misfit(model, f"the batch axes differ in size, or are empty: {sorted(numbers)}")
    names = {size for size in sizes if isinstance(size, str)} - unreliable_names(declared)
    for value, dims in declared.items():
        for axis, dim in enumerate(dims):
            if isinstance(dim, str) and axes.get(value) != axis and dim in (batch, *names):
                raise misfit(
                    model, f"axis {axis} of {value.name!r} is named {dim!r}, as the batch is"
                )
    if from_batch is None:
        return next(iter(numbers), None)
    if numbers - {checked_size("from_batch", from_batch)}:
        raise ValueError(
            f"from_batch is {from_batch}, but the inputs declare a batch of {min(numbers)}"
        )
    return operator.index(from_batch)


def misfit(model: ir.Model, problem: str) -> ValueError:
    return ValueError(f"axes: {problem}. {how_to_say(model)}")


def how_to_say(model: ir.Model) -> str:
    inputs = [value for value in model.graph.inputs if not has_default(value)]
    listed = ", ".join(f"{value.name} {declared_text(value)}" for value in inputs) or "none"
    ranks = {str(value.name): len(declared_dims(value) or ()) for value in reversed(inputs)}
    name = max(ranks, key=lambda name: min(ranks[name], 2), default="x")
    axis = int(ranks.get(name, 0) > 1)
    return (
        f"The model's inputs are: {listed}. Give each one's batch axis, as in "
        f"axes={{{name!r}: {axis}}} or --axis {name}:{axis}, or None if all samples share it"
    )


def freeze_defaults_that_are_sizes(model: ir.Model) -> list[str]:
    """Takes them off the inputs, since the new graph has its own. Returns their names."""
    pending = []
    for node in graphs.all_nodes(model):
        if op := OPS.get(graphs.qualified_op(node)):
            shaping = (*op.sizes, op.axes, *op.scales)
            pending += [value for index, value in enumerate(node.inputs) if index in shaping]
    deciding = set()
    while pending:
        if (value := pending.pop()) is not None and value not in deciding:
            deciding.add(value)
            if (source := value.producer()) and source.op_type not in graphs.READS_SHAPES_ONLY:
                pending += source.inputs
    frozen = [v for v in model.graph.inputs if v in deciding and graphs.is_overridable(v, model)]
    for value in frozen:
        model.graph.inputs.remove(value)
    return [str(value.name) for value in frozen]
