"""Choosing the nodes for a change of shape."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence

from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._layouts import unit_axes
from onnx_reshape_rules._layouts.backend import Backend
from onnx_reshape_rules._layouts.batch_size import bakes_batch
from onnx_reshape_rules._layouts.steps import Declined, Plan, Step
from onnx_reshape_rules._layouts.target import encode_target


def spell_view(
    solver: Solver,
    source: Dims | None,
    result: Dims | None,
    backend: Backend,
    *,
    replaced: Sequence[Step] = (),
    nonzero_axes: Collection[int] = (),
    batch_axes: Collection[int] = (0,),
    prefer: str = "",
) -> Plan | None:
    """The cheapest constant nodes that turn `source` into `result` at every size.

    A plan is cheaper if it has fewer forms that the backend refuses, then if it leaves a static
    batch size unwritten, then if it has fewer nodes. None if the backend takes no plan.

    Args:
        replaced: The steps that go. The plan may keep their forms.
        nonzero_axes: Axes of `result` that are not 0 whenever the model runs.
        batch_axes: Axes of `result` that would grow with the batch.
        prefer: "Reshape" or "Flatten", for that op to win a tie with a Squeeze or an Unsqueeze.
    """
    best, lowest = None, None
    for plan in equivalents(solver, source, result, nonzero_axes, batch_axes, prefer):
        if not backend.takes(plan, replaced):
            continue
        cost = len(backend.refusals(plan)), bakes_batch(plan, batch_axes), len(plan)
        if cost <= (0, False, 1):
            return plan
        if lowest is None or cost < lowest:
            best, lowest = plan, cost
    return best


def equivalents(
    solver: Solver,
    source: Dims | None,
    result: Dims | None,
    nonzero_axes: Collection[int] = (),
    batch_axes: Collection[int] = (),
    prefer: str = "",
) -> Iterator[Plan]:
    """Every spelling that we know, the more usual ones first."""

    def reshapes(source: Dims | None) -> Iterator[Plan]:
        for free_axes in (batch_axes, ()) if batch_axes else ((),):
            with contextlib.suppress(Declined):
                yield [
                    encode_target(
                        solver, source, result, nonzero_axes=nonzero_axes, free_axes=free_axes
                    )
                ]

    def candidates(source: Dims, result: Dims) -> Iterator[Plan | None]:
        by_axes = unit_axes.unit_axes_step(source, result)
        if prefer != "Reshape" or source == result:
            yield by_axes
        if prefer == "Flatten":
            yield unit_axes.flatten_from_rank_4(source, result)
        yield from reshapes(source)
        yield by_axes
        if 0 < len(source) < len(result):
            for (reshape,) in reshapes((*source, *[1] * (len(result) - len(source)))):
                yield unit_axes.around(source, reshape, result)
        yield unit_axes.squeeze_then_unsqueeze(source, result)
        yield from unit_axes.aligned(solver, source, result, nonzero_axes)
        yield unit_axes.flatten_step(source, result)
        for (reshape,) in reshapes(source):
            yield unit_axes.merge_first(source, reshape)
        yield unit_axes.flatten_from_rank_4(source, result)

    if source is None or result is None:
        yield from reshapes(source)
        return
    for plan in candidates(source, result):
        if plan is not None:
            yield plan
            if (singly := unit_axes.one_axis_at_a_time(plan)) != plan:
                yield singly
