"""Changes to what a model declares: pinned inputs and frozen defaults."""

from __future__ import annotations

import dataclasses

import onnx_ir as ir

from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._rewriting.pinned_sizes import Misfit, PinnedSizes, misfit_error
from onnx_reshape_rules._shapes.analysis import Analysis
from onnx_reshape_rules._shapes.assumptions import Assumptions
from onnx_reshape_rules._shapes.declared import Declared, declared_dims
from onnx_reshape_rules._shapes.malformed import onnx_objection
from onnx_reshape_rules._shapes.solver import UNEXPLAINED
from onnx_reshape_rules._shapes.view import is_constant


def apply_input_options(
    model: ir.Model, assumptions: Assumptions, *, must_run: bool = True
) -> bool:
    """Applies `input_shapes`, `dims` and `freeze_initializers`, and says whether anything changed.

    Raises ValueError, with the model as it was, if the shapes do not fit it.
    """
    changed = False
    if assumptions.input_shapes or assumptions.dims:
        try:
            changed = _pin(model, assumptions, must_run)
        except Misfit as misfit:
            raise misfit_error(model, *misfit.args) from None
    if assumptions.freeze_initializers:
        inputs = model.graph.inputs
        for index in reversed(range(len(inputs))):
            if graphs.is_overridable(inputs[index], model):
                value = inputs.pop(index)
                assert value.const_value is not None
                value.shape, changed = ir.Shape(value.const_value.shape.numpy()), True
    return changed


def _pin(model: ir.Model, assumptions: Assumptions, must_run: bool) -> bool:
    sizes = PinnedSizes(model, assumptions)
    before = {value: value.shape for value in model.graph.inputs}
    for value in before:
        _declare(
            value, sizes.of_input(value), creates=value.name in (assumptions.input_shapes or {})
        )
    changed = any(declared is not value.shape for value, declared in before.items())
    if not changed and not (assumptions.dims and must_run):
        return False
    facts_only = Assumptions(
        freeze_initializers=assumptions.freeze_initializers,
        dims=assumptions.dims,
        shape_functions=assumptions.shape_functions,
    )
    try:
        analysis = Analysis(model, facts_only)
        if must_run and (obstacle := _obstacle(analysis)):
            given = [name for name in ("input_shapes", "dims") if getattr(assumptions, name)]
            raise Misfit(" and ".join(given), f"at these sizes {obstacle}")
    except BaseException:
        for value, shape in before.items():
            value.shape = shape
        raise
    if changed:
        sizes.remember()
        for graph in graphs.nested_graphs(model.graph):
            for value in graphs.values_of(graph):
                if value.shape is not None and value not in before:
                    _declare(value, _following(analysis, value, sizes.of_other(value)))
    return changed


def _following(analysis: Analysis, value: ir.Value, by_name: Declared) -> Declared:
    """A declared shape takes the sizes that are proven, and goes by its names where none is."""
    dims, scope = analysis.fact(value).dims, analysis.scope(value.graph)
    if scope is None or dims is None or len(dims) != len(by_name):
        return by_name
    return tuple(
        dim
        if isinstance(dim, int)
        else named
        if isinstance(named, str) or scope.solver.origin([dim]) & UNEXPLAINED
        else None
        for dim, named in zip(dims, by_name)
    )


def _obstacle(analysis: Analysis) -> str | None:
    """Why the pinned model is invalid. ONNX's checker holds it to its defaults too."""
    model = analysis.model
    for value in model.graph.inputs:
        if (default := value.const_value) is not None:
            sizes = default.shape.numpy()
            if any(
                isinstance(d, int) and d != n for d, n in zip(declared_dims(value) or (), sizes)
            ):
                return f"the default of {value.name!r} does not fit: its shape is {list(sizes)}"
    if not analysis.failures and any(graphs.is_overridable(v, model) for v in model.graph.inputs):
        frozen = dataclasses.replace(analysis.assumptions, freeze_initializers=True)
        analysis = Analysis(model, frozen)
    for node, cause in analysis.failures.items():
        return _failure(model, node, cause)
    # A runtime's inference visits every branch when it loads a model, taken or not.
    for node in graphs.all_nodes(model):
        call = None if graphs.subgraphs(node) or node.op_type == "Constant" else analysis.call(node)
        if call and (objection := onnx_objection(call, lambda value: is_constant(value, model))):
            return _failure(model, node, objection)
    return None


def _failure(model: ir.Model, node: ir.Node, cause: str) -> str:
    where = next(where for found, where in graphs.located_nodes(model) if found is node)
    place = f" (in {where}, which a runtime checks even if it never runs)" if where else ""
    return f"{node.op_type} {graphs.label(node)} fails{place}: {cause}"


def _declare(value: ir.Value, dims: Declared, *, creates: bool = False) -> None:
    if value.shape is None:
        if creates:
            value.shape = ir.Shape(dims)
    elif any(new is not None and new != old for new, old in zip(dims, declared_dims(value) or ())):
        shape = value.shape.copy()  # a copy keeps the denotations
        for axis, dim in enumerate(dims):
            if dim is not None:
                shape[axis] = dim
        value.shape = shape
