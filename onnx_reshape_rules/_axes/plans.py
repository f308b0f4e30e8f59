"""Choosing the nodes for a change of shape, given the forms that a backend refuses."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator

from onnx_reshape_rules._axes import unit_axes
from onnx_reshape_rules._axes.forms import Form, Forms, forms_of
from onnx_reshape_rules._axes.steps import Declined, Step
from onnx_reshape_rules._axes.target import encode_target
from onnx_reshape_rules._shapes.poly import Dims
from onnx_reshape_rules._shapes.solver import Solver

Plan = list[Step]


def refused_forms(plan: Plan, refused: Forms) -> Forms:
    return refused & frozenset().union(*map(forms_of, plan)) if refused else refused


def best_plan(
    solver: Solver, step: Step, nonzero_axes: Collection[int], refused: Forms
) -> Plan | None:
    """The first equivalent of `step` among those with the fewest refused forms."""
    plans = [plan for plan in _equivalents(solver, step, nonzero_axes, refused) if plan is not None]
    return min(plans, key=lambda plan: len(refused_forms(plan, refused)), default=None)


def _equivalents(
    solver: Solver, step: Step, nonzero_axes: Collection[int], refused: Forms
) -> Iterator[Plan | None]:
    source, result = step.source, step.result
    if source is None or result is None:
        yield from _reshapes(solver, source, result, nonzero_axes)
        return
    if step.op_type != "Reshape" or source == result:
        yield unit_axes.unit_axes_step(source, result)
        yield unit_axes.flatten_from_rank_4(source, result)
    yield from _reshapes(solver, source, result, nonzero_axes)
    yield unit_axes.unit_axes_step(source, result)
    if Form.RANK_RAISING in refused and 0 < len(source) < len(result):
        padded = (*source, *[1] * (len(result) - len(source)))
        for (reshape,) in _reshapes(solver, padded, result, nonzero_axes):
            yield unit_axes.around(source, reshape, result)
    yield unit_axes.squeeze_then_unsqueeze(source, result)
    yield unit_axes.aligned(solver, source, result, nonzero_axes)
    yield unit_axes.flatten_step(source, result)
    yield unit_axes.flatten_from_rank_4(source, result)


def _reshapes(
    solver: Solver, source: Dims | None, result: Dims | None, nonzero_axes: Collection[int]
) -> Iterator[Plan]:
    with contextlib.suppress(Declined):
        yield [encode_target(solver, source, result, nonzero_axes=nonzero_axes)]
