"""Naming a model's dynamic dims, and finding what they must satisfy."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.declared import (
    Declared,
    Supposed,
    declared_dims,
    unreliable_names,
)
from onnx_reshape_rules._analysis.spelling import is_python_name
from onnx_reshape_rules._dims.poly import variable
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._requirements.result import Requirements
from onnx_reshape_rules._requirements.solved import Solved

_MAX_SIDE = 2**22
"""No image has a longer side. Exporters compute sizes in floats, which are exact up to there."""


def axis_label(name: str, axis: int, dim_names: Collection[object]) -> str:
    """An input's axis as Python spells it: `x.shape[2]`, or `inputs['x:0'].shape[2]`."""
    is_free = is_python_name(name) and name not in dim_names
    return f"{name if is_free else f'inputs[{name!r}]'}.shape[{axis}]"


def dim_labels(inputs: Sequence[ir.Value]) -> dict[ir.Value, Declared]:
    """Each input's dims as a formula spells them: `seq`, or `x.shape[2]` for want of a name."""
    unusable, taken = unreliable_names(inputs), {d for v in inputs for d in declared_dims(v) or ()}

    if not all(is_python_name(str(v.name)) and v.name not in taken for v in inputs):
        unusable, taken = {*unusable, "inputs"}, {*taken, "inputs"}

    def label(value: ir.Value, axis: int, dim: int | str | None) -> int | str:
        if isinstance(dim, int) or (dim and is_python_name(dim) and dim not in unusable):
            return dim
        return axis_label(str(value.name), axis, taken)

    return {
        value: tuple(label(value, axis, dim) for axis, dim in enumerate(declared))
        for value in inputs
        if (declared := declared_dims(value)) is not None
    }


def solved_for(
    model: ir.Model,
    assumptions: Assumptions,
    *,
    may_be_zero: Collection[str] = (),
    supposed: Supposed | None = None,
) -> Solved:
    """With each dynamic dim at 1 or more, but for those in `may_be_zero`.

    `supposed` stands in for what inputs declare. Of the ranges in `dims`, only that a dim is not
    0 is used: the rest is to be judged by this.
    """
    labels = {**dim_labels(model.graph.inputs), **(supposed or {})}
    starts = {
        name: int(name not in may_be_zero or _is_promised_nonzero(assumptions, declared))
        for value, names in labels.items()
        for name, declared in zip(names, declared_dims(value) or names)
        if isinstance(name, str)
    }
    sides = {name for names in labels.values() if len(names) >= 4 for name in names}
    dims = {n: range(start, _MAX_SIDE if n in sides else INT64_MAX) for n, start in starts.items()}
    assumptions = replace(assumptions, dims=dims, input_shapes=None)
    analysis = Analysis(model, assumptions, supposed=labels, spells_corners=True)
    axes = analysis.input_axes.items()
    return Solved(analysis, {u: starts[str(labels[value][axis])] for u, (value, axis) in axes})


def _is_promised_nonzero(assumptions: Assumptions, name: int | str | None) -> bool:
    sizes = assumptions.sizes_of(name) if isinstance(name, str) else None
    return assumptions.assume_nonempty or bool(sizes and sizes[0])


def solved_for_useful_sizes(model: ir.Model, assumptions: Assumptions) -> Solved:
    """From 1 up. If the model cannot run so, a dim may be 0 where that still leaves work to do.

    A model that runs only on an empty batch is of no use, but one that needs an empty cache is.
    """
    full = solved_for(model, assumptions)
    if full.dead_end or _objection_to_ranges(full, assumptions):
        general = solved_for(model, assumptions, may_be_zero=set(full.names.values()))
        if spare := _spare_dims(general):
            lenient = solved_for(model, assumptions, may_be_zero=spare)
            return full if lenient.dead_end else lenient
    return full


def objection_to_pins(
    model: ir.Model, assumptions: Assumptions, unpinned: Mapping[ir.Value, Declared]
) -> str | None:
    """Which requirement a pinned model, or a range in `dims`, breaks.

    `unpinned` is what `dim_labels` gave before the pin.
    """
    pinned = solved_for_useful_sizes(model, assumptions)
    if (fault := pinned.dead_end) is None:
        return _objection_to_ranges(pinned, assumptions)
    sizes = {
        name: size
        for value, names in unpinned.items()
        for name, size in zip(names, declared_dims(value) or ())
        if isinstance(name, str) and isinstance(size, int)
    }
    free = solved_for(model, assumptions, supposed=unpinned)
    node = f"{graphs.qualified_op(fault.node)} {graphs.label(fault.node)}"
    return free.objection(sizes) or f"{node} fails: {fault.reason}"


def _objection_to_ranges(pinned: Solved, assumptions: Assumptions) -> str | None:
    ranges = ((name, assumptions.sizes_of(name)) for name in assumptions.dims or ())
    objections = (pinned.objection_to_range(name, sizes) for name, sizes in ranges if sizes)
    return next(filter(None, objections), None)


def _spare_dims(general: Solved) -> set[str]:
    """The dims at whose 0 a node that limits them is not empty, as `past` in `past + seq <= 8`."""
    solver, spare = general.solver, set()
    for stated in general.statements.conditions:
        dims = general.analysis.fact(stated.node.outputs[0]).dims
        for index in solver.inputs_under([case.gap for case in stated.any_of]):
            sizes = {**dict.fromkeys(general.names, _MAX_SIDE), index: 0}
            if dims is not None and all((solver.evaluate(dim, sizes) or 0) > 0 for dim in dims):
                spare.add(general.names[index])
    return spare


def requirements_of(model: ir.Model, assumptions: Assumptions) -> Requirements:
    """For a model that is sorted and pinned already.

    Empty tensors slip through many checks, and would clutter every formula. So the formulas are
    found for sizes from 1 up. One that is not found again from 0 up makes way for empty inputs.
    """
    full = solved_for(model, assumptions)
    found, ranges = [], {full.names[index]: own.as_range for index, own in full.solutions.items()}
    if assumptions.assume_nonempty or not full.names:
        return Requirements((one for one, _ in full.found), full.statements.unseen, ranges)
    general = solved_for(model, assumptions, may_be_zero=set(full.names.values()))
    refusals = {name: general.refusal_of_zero(index) for index, name in general.names.items()}
    may_be_zero = [
        name
        for index, name in general.names.items()
        if not refusals[name] and general.solver.lower(variable(index)) < 1
    ]
    escapes = _escapes(general, may_be_zero)
    for one, stated in full.found:
        names = escapes.get(one.formula, may_be_zero)
        cases = [f"{name} == 0" for name in names if not full.holds_at_zero(one, stated, name)]
        formula = " or ".join([one.formula] * bool(stated.any_of) + cases) or "False"
        found.append(replace(one, formula=formula))
    lines = {full.names[index]: solution.lines for index, solution in full.solutions.items()}
    for name, refusal in refusals.items():  # beside a minimum or a multiple, it would be noise
        if refusal and all(line.is_maximum for line in lines.get(name, ())):
            found.append(refusal)
    return Requirements(found, full.statements.unseen, {} if may_be_zero else ranges)


def _escapes(general: Solved, may_be_zero: list[str]) -> dict[str, list[str]]:
    """Each formula that is found from 0 up, with the dims at whose 0 it need not hold."""
    empties = {f"{name} == 0": name for name in may_be_zero}
    lines = (line.formula for solution in general.solutions.values() for line in solution.lines)
    escapes = {}
    for formula in sorted({*general.formulas.values(), *lines}, key=lambda f: (-len(f), f)):
        cases = formula.split(" or ")
        rest = " or ".join(case for case in cases if case not in empties)
        escapes[rest] = [empties[case] for case in cases if case in empties]
    return escapes
