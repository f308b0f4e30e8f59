"""Changes to what a model declares: pinned inputs and frozen defaults."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.declared import Declared, declared_dims
from onnx_reshape_rules._dims.unknowns import UNEXPLAINED
from onnx_reshape_rules._engine.pin_faults import failing_node, set_shapes
from onnx_reshape_rules._engine.pinned_sizes import Misfit, PinnedSizes, misfit_error
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._requirements.run import dim_labels, objection_to_pins
from onnx_reshape_rules._runtimes.onnx_load_faults import DeclaredShapes, load_fault


def apply_input_options(
    model: ir.Model, assumptions: Assumptions, *, must_run: bool = True, prunes: bool = False
) -> bool:
    """Applies `input_shapes`, `dims` and `freeze_initializers`, and says whether anything changed.

    Raises ValueError, with the model as it was, if the shapes do not fit it. `prunes` says
    that dead nodes and branches will be removed, and so cannot keep the model from loading.
    """
    changed = False
    if assumptions.input_shapes or assumptions.dims:
        try:
            changed = _pin(model, assumptions, must_run, prunes)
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


def _pin(model: ir.Model, assumptions: Assumptions, must_run: bool, prunes: bool) -> bool:
    sizes = PinnedSizes(model, assumptions)
    nested = list(graphs.nested_graphs(model.graph))
    opaque = graphs.opaque_graphs(nested)
    before = {
        v: v.shape for graph in nested if graph not in opaque for v in graphs.values_of(graph)
    }
    labels = dim_labels(model.graph.inputs)
    for value in model.graph.inputs:
        _declare(
            value, sizes.of_input(value), creates=value.name in (assumptions.input_shapes or {})
        )
    changed = any(before[value] is not value.shape for value in model.graph.inputs)
    if not changed and not (assumptions.dims and must_run):
        return False
    facts_only = Assumptions(
        freeze_initializers=assumptions.freeze_initializers,
        dims=assumptions.dims,
        shape_functions=assumptions.shape_functions,
    )
    try:
        analysis = Analysis(model, facts_only, visits_dead=not prunes)
        obstacle = None
        if must_run:
            obstacle = objection_to_pins(model, facts_only, labels) or failing_node(
                analysis, before
            )
        if changed and not obstacle:
            obstacle = _follow(analysis, sizes, before, must_run, prunes)
        if obstacle:
            given = [name for name in ("input_shapes", "dims") if getattr(assumptions, name)]
            raise Misfit(" and ".join(given), f"at these sizes the model fails: {obstacle}")
    except BaseException:
        set_shapes(before)
        raise
    if changed:
        sizes.remember()
    return changed


def _follow(
    analysis: Analysis, sizes: PinnedSizes, before: DeclaredShapes, must_load: bool, prunes: bool
) -> str | None:
    """Brings the other declarations in step with the inputs. Says why the model would not load."""
    inputs = set(analysis.model.graph.inputs)
    declared = [v for v, shape in before.items() if shape is not None and v not in inputs]
    if analysis.stale_values:
        for value in declared:
            _drop_unproven_sizes(analysis, value)
    others = {value: value.shape for value in declared}
    for value in others:
        _declare(value, _following(analysis, value, sizes.of_other(value)))
    if not must_load or not load_fault(analysis, before, prunes):
        return None
    for value, shape in others.items():  # a proven size may be all that the inference trips on
        followed, value.shape = declared_dims(value) or (), shape
        _declare(
            value, tuple(a if a == b else None for a, b in zip(followed, sizes.of_other(value)))
        )
    return load_fault(analysis, before, prunes)


def _drop_unproven_sizes(analysis: Analysis, value: ir.Value) -> None:
    """Correcting the stale sizes that we can would leave no sign that the others are stale too."""
    if value.shape is None or value.is_initializer() or analysis.scope(value.graph) is None:
        return
    is_output = value.is_graph_output() and value.graph is analysis.model.graph
    if is_output and not analysis.has_gap(value):
        return  # no run needs to believe it
    shape, dims = value.shape.copy(), analysis.fact(value).dims or ()
    for axis, said in enumerate(declared_dims(value) or ()):
        if isinstance(said, int) and dims[axis : axis + 1] != (said,):
            shape[axis] = None
    value.shape = shape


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
