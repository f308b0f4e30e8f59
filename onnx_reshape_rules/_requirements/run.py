"""Naming a model's dynamic dims, and finding what they must satisfy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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
from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._requirements.one_dim import Line
from onnx_reshape_rules._requirements.result import Requirement, Requirements
from onnx_reshape_rules._requirements.solved import Solved

_MAX_SIDE = 2**22
"""No image has a longer side. Exporters compute sizes in floats, which are exact up to there."""


def dim_labels(inputs: Sequence[ir.Value]) -> dict[ir.Value, Declared]:
    """Each input's dims as a formula spells them: `seq`, or `x.shape[2]` for want of a name."""
    unusable, taken = unreliable_names(inputs), {d for v in inputs for d in declared_dims(v) or ()}

    def label(value: ir.Value, axis: int, dim: int | str | None) -> int | str:
        if isinstance(dim, int) or (dim and is_python_name(dim) and dim not in unusable):
            return dim
        name = str(value.name)
        is_free = is_python_name(name) and name not in taken
        return f"{name if is_free else f'inputs[{name!r}]'}.shape[{axis}]"

    return {
        value: tuple(label(value, axis, dim) for axis, dim in enumerate(declared))
        for value in inputs
        if (declared := declared_dims(value)) is not None
    }


def solved_for(
    model: ir.Model, assumptions: Assumptions, *, least: int = 1, supposed: Supposed | None = None
) -> Solved:
    """With each dynamic dim at `least` or more. `supposed` stands in for what inputs declare.

    Of the ranges in `dims`, only that a dim is not 0 is used: the rest is to be judged by this.
    """
    labels = {**dim_labels(model.graph.inputs), **(supposed or {})}
    starts = {
        name: max(least, _is_promised_nonzero(assumptions, declared))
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


def requirements_of(model: ir.Model, assumptions: Assumptions) -> Requirements:
    """For a model that is sorted and pinned already.

    Empty tensors slip through many checks, and would clutter every formula. So the formulas are
    found for sizes from 1 up. One that is not found again from 0 up makes way for empty inputs.
    """
    full = solved_for(model, assumptions)
    found = full.requirements()
    if assumptions.assume_nonempty or not full.names:
        return Requirements(found, full.statements.unseen)
    general = solved_for(model, assumptions, least=0)
    lines = {index: solution.lines for index, solution in general.solutions.items()}
    proven = {*general.formulas.values(), *(line.formula for own in lines.values() for line in own)}
    refusals = {name: general.refusal_of_zero(index) for index, name in general.names.items()}
    may_be_zero = [
        name
        for index, name in general.names.items()
        if not refusals[name] and general.solver.lower(variable(index)) < 1
    ]
    lines_of = {full.names[index]: solution.lines for index, solution in full.solutions.items()}
    empties = {f"{name} == 0": name for name in may_be_zero}
    escapes: dict[str, list[str]] = {}
    for cases in (formula.split(" or ") for formula in sorted(proven, key=len, reverse=True)):
        rest = " or ".join(case for case in cases if case not in empties)
        escapes[rest] = [empties[case] for case in cases if case in empties]
    found = [_unless(one, escapes.get(one.formula, may_be_zero), lines_of) for one in found]
    for name, refusal in refusals.items():  # beside a minimum or a multiple, it would be noise
        if refusal and all(line.is_maximum for line in lines_of.get(name, ())):
            found.append(refusal)
    return Requirements(found, full.statements.unseen)


def _unless(
    requirement: Requirement, may_be_zero: list[str], lines_of: Mapping[str, list[Line]]
) -> Requirement:
    cases = [requirement.formula] * (requirement.formula != "False")
    for name in may_be_zero:
        lines = lines_of.get(name, ())
        if not any(line.formula == requirement.formula and line.holds_at_zero for line in lines):
            cases.append(f"{name} == 0")
    return replace(requirement, formula=" or ".join(cases) or "False")
