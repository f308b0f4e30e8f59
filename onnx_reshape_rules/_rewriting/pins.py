"""Changes to what a model declares: pinned inputs, frozen defaults, stale annotations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._shapes.analysis import Analysis
from onnx_reshape_rules._shapes.assumptions import Assumptions, InputShapes
from onnx_reshape_rules._shapes.declared import declared_dims, unreliable_names


def apply_input_options(
    model: ir.Model, assumptions: Assumptions, *, must_run: bool = True
) -> bool:
    """Applies `input_shapes` and `freeze_initializers`, and says whether anything changed.

    Raises ValueError, with the model as it was, if the shapes do not fit it.
    """
    changed = bool(assumptions.input_shapes) and _pin(model, assumptions, must_run)
    if assumptions.freeze_initializers:
        inputs = model.graph.inputs
        for index in reversed(range(len(inputs))):
            if graphs.is_overridable(inputs[index], model):
                value = inputs.pop(index)
                assert value.const_value is not None
                value.shape, changed = ir.Shape(value.const_value.shape.numpy()), True
    return changed


def _pin(model: ir.Model, assumptions: Assumptions, must_run: bool) -> bool:
    shapes = assumptions.input_shapes or {}
    sizes = _named_sizes(model, shapes)
    before = {value: value.shape for value in model.graph.inputs}
    facts_only = Assumptions(freeze_initializers=assumptions.freeze_initializers)
    for value in before:
        _declare(value, shapes.get(value.name or "", _follow(value, sizes)))
    if all(declared is value.shape for value, declared in before.items()):
        return False
    analysis = Analysis(model, facts_only)
    if must_run and (obstacle := _obstacle(analysis)):
        for value, shape in before.items():
            value.shape = shape
        raise _misfit(model, f"at these sizes {obstacle}")
    for graph in graphs.nested_graphs(model.graph):
        for value in graphs.values_of(graph):
            if value.shape is None or value in before:
                continue
            _declare(value, _follow(value, sizes))
            dims = analysis.fact(value).dims
            if dims is not None and len(dims) == len(value.shape):
                _declare(value, [dim if isinstance(dim, int) else None for dim in dims])
    return True


def _obstacle(analysis: Analysis) -> str | None:
    """Why the pinned model is invalid. ONNX's checker holds it to its defaults too."""
    model, failures = analysis.model, analysis.failures
    for value in model.graph.inputs:
        if (default := value.const_value) is not None:
            sizes = default.shape.numpy()
            if any(
                isinstance(d, int) and d != n for d, n in zip(declared_dims(value) or (), sizes)
            ):
                return f"the default of {value.name!r} does not fit: its shape is {list(sizes)}"
    if not failures and any(graphs.is_overridable(value, model) for value in model.graph.inputs):
        failures = Analysis(model, Assumptions(freeze_initializers=True)).failures
    for node, cause in failures.items():
        return f"{node.op_type} {graphs.label(node)} fails: {cause}"
    return None


def _follow(value: ir.Value, sizes: Mapping[str, int]) -> list[int | None]:
    return [sizes.get(dim) if isinstance(dim, str) else None for dim in declared_dims(value) or ()]


def _declare(value: ir.Value, sizes: Sequence[int | None]) -> None:
    if value.shape is None:
        if sizes and None not in sizes:
            value.shape = ir.Shape(sizes)
    elif any(size is not None and size != dim for size, dim in zip(sizes, value.shape)):
        shape = value.shape.copy()  # a copy keeps the denotations
        for axis, size in enumerate(sizes):
            if size is not None:
                shape[axis] = size
        value.shape = shape


def _named_sizes(model: ir.Model, shapes: InputShapes) -> dict[str, int]:
    inputs = {value.name: value for value in model.graph.inputs}
    unreliable = unreliable_names(model.graph.inputs)
    sizes: dict[str, int] = {}
    for name, shape in shapes.items():
        if name not in inputs or not isinstance(inputs[name].type, ir.TensorType | None):
            raise _misfit(model, f"the model has no tensor input named {name!r}")
        declared = declared_dims(inputs[name])
        if declared is not None and len(declared) != len(shape):
            raise _misfit(model, f"{name!r} has rank {len(declared)}, not {len(shape)}")
        for axis, (dim, size) in enumerate(zip(declared or (), shape)):
            if isinstance(dim, int) and dim != size:
                raise _misfit(model, f"dim {axis} of {name!r} is fixed at {dim}, not {size}")
            if (
                isinstance(dim, str)
                and dim not in unreliable
                and sizes.setdefault(dim, size) != size
            ):
                raise _misfit(model, f"dim {dim!r} is given as both {sizes[dim]} and {size}")
    return sizes


def _misfit(model: ir.Model, problem: str) -> ValueError:
    inputs = [value for value in model.graph.inputs if not value.is_initializer()]
    listed = ", ".join(f"{value.name} {declared_text(value)}" for value in inputs)
    return ValueError(f"input_shapes: {problem}. The model's inputs are: {listed}")


def declared_text(value: ir.Value) -> str:
    declared = declared_dims(value)
    if declared is None:
        return "[unknown rank]"
    return f"[{', '.join('?' if dim is None else str(dim) for dim in declared)}]"


def inner_values(model: ir.Model) -> list[ir.Value]:
    """The values whose shape is a mere annotation: all but weights, inputs and outputs."""
    declared = {*model.graph.inputs, *model.graph.outputs}
    return [
        value
        for graph in graphs.all_graphs(model)
        for value in graphs.values_of(graph)
        if value not in declared and not value.is_initializer()
    ]


def drop_stale_annotations(analysis: Analysis, assumptions: Assumptions) -> bool:
    """Drops all inner shapes once one is stale: a constant target can turn it into a load error."""
    outputs = analysis.model.graph.outputs
    if all(value in outputs for value in analysis.stale_values):
        return False
    if assumptions.trust_annotations and any(map(analysis.has_gap, outputs)):
        return False  # they are the evidence that stops a later run from trusting the outputs
    for value in inner_values(analysis.model):
        dims = analysis.fact(value).dims
        # Runtimes need the ranks of a body's inputs, and shape an empty scan as its output says.
        is_needed = value.is_graph_input() or (value.is_graph_output() and dims is not None)
        if value.shape is not None and is_needed:
            known = dims if dims is not None else [None] * len(value.shape)
            value.shape = ir.Shape([dim if isinstance(dim, int) else None for dim in known])
        else:
            value.shape = None
    return True
