"""Spelling a change of shape with Squeeze, Unsqueeze and Flatten. None where it cannot be."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from onnx_reshape_rules._dims.poly import Dim, Dims, product, static
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._layouts.steps import Step


def _extra_unit_axes(longer: Dims, shorter: Dims) -> tuple[int, ...] | None:
    """The axes of size 1 that only `longer` has. Of several, a leading one counts as shared."""
    extra, matched = [], 0
    for axis, dim in enumerate(longer):
        if matched < len(shorter) and dim == shorter[matched]:
            matched += 1
        elif dim == 1:
            extra.append(axis)
        else:
            return None
    return tuple(extra) if matched == len(shorter) else None


def unit_axes_step(source: Dims, result: Dims) -> list[Step] | None:
    """One Squeeze or one Unsqueeze, or no step if the shapes are equal."""
    if source == result:
        return []
    if len(source) > len(result):
        op_type, axes = "Squeeze", _extra_unit_axes(source, result)
    else:
        op_type, axes = "Unsqueeze", _extra_unit_axes(result, source)
    return None if axes is None else [Step(op_type, axes, source, result)]


def one_axis_at_a_time(plan: Sequence[Step]) -> list[Step]:
    """The plan, with each Squeeze and Unsqueeze split into nodes of one axis."""
    steps = []
    for step in plan:
        if step.op_type not in ("Squeeze", "Unsqueeze"):
            steps.append(step)
            continue
        assert step.entries is not None and step.source is not None
        adds, dims = step.op_type == "Unsqueeze", step.source
        for axis in sorted(step.entries, reverse=not adds):
            after = (*dims[:axis], 1, *dims[axis:]) if adds else (*dims[:axis], *dims[axis + 1 :])
            steps.append(Step(step.op_type, (axis,), dims, after))
            dims = after
    return steps


def around(source: Dims, middle: Step, result: Dims) -> list[Step] | None:
    """`middle`, with unit axes added or dropped before and after it."""
    assert middle.source is not None and middle.result is not None
    before, after = unit_axes_step(source, middle.source), unit_axes_step(middle.result, result)
    return None if before is None or after is None else [*before, middle, *after]


def _core(dims: Dims, rank: int = 0) -> Dims:
    """The first dim and the others that are not 1, padded with 1s to `rank`."""
    core = (*dims[:1], *(dim for dim in dims[1:] if dim != 1))
    return (*core, *[1] * (rank - len(core)))


def squeeze_then_unsqueeze(source: Dims, result: Dims) -> list[Step] | None:
    squeezed, restored = (
        unit_axes_step(source, _core(source)),
        unit_axes_step(_core(source), result),
    )
    return None if squeezed is None or restored is None else squeezed + restored


def merge_first(source: Dims, reshape: Step) -> list[Step] | None:
    """`reshape`, behind one that merges the dynamic dims and leaves the dims around them alone."""
    dynamic = [axis for axis, dim in enumerate(source) if not isinstance(dim, int)]
    if len(dynamic) < 2 or 0 in source or reshape.entries is None or 0 in reshape.entries:
        return None
    before, after = source[: dynamic[0]], source[dynamic[-1] + 1 :]
    middle = (*before, product(source[dynamic[0] : dynamic[-1] + 1]), *after)
    merge = Step("Reshape", static((*before, -1, *after)), source, middle)
    return [merge, reshape._replace(source=middle)]


def flatten_step(source: Dims, result: Dims) -> list[Step] | None:
    if len(result) == 2:
        for axis in (*range(1, len(source) + 1), 0):
            if (product(source[:axis]), product(source[axis:])) == result:
                return [Step("Flatten", (axis,), source, result)]
    return None


def flatten_from_rank_4(source: Dims, result: Dims) -> list[Step] | None:
    """A Flatten with axis 1 on rank 4, the form that every backend knows from image models."""
    if not source:
        return None
    padded = (*source, 1, 1, 1)[:4] if len(source) <= 4 else _core(source, 4)
    if len(padded) != 4:
        return None
    return around(source, Step("Flatten", (1,), padded, (source[0], product(source[1:]))), result)


def aligned(
    solver: Solver, source: Dims, result: Dims, nonzero_axes: Collection[int]
) -> list[list[Step]]:
    """Each Reshape between padded shapes in which each dynamic dim but one keeps its index."""
    open_axes = [i for i, dim in enumerate(result) if not isinstance(dim, int) or dim == 0]
    plans = []
    for inferred in (None, *open_axes):
        copied = [axis for axis in open_axes if axis != inferred]
        if inferred is not None and not all(
            axis in nonzero_axes or solver.nonzero(result[axis]) for axis in copied
        ):
            continue
        if (middle := _aligned_reshape(source, result, copied, inferred)) is not None:
            plans.append(around(source, middle, result))
    return sorted(filter(None, plans), key=len)


def _aligned_reshape(
    source: Dims, result: Dims, copied: Sequence[int], inferred: int | None
) -> Step | None:
    entries = [0 if i in copied else -1 if i == inferred else dim for i, dim in enumerate(result)]
    inputs: list[Dim] = []
    outputs: list[Dim] = []
    target: list[Dim] = []
    read = written = 0
    for axis in copied:
        if result[axis] not in source[read:]:
            return None
        origin = source.index(result[axis], read)
        shift = (axis - written) - (origin - read)
        inputs += [*[1] * shift, *source[read : origin + 1]]
        outputs += [*[1] * -shift, *result[written : axis + 1]]
        target += [*[1] * -shift, *entries[written : axis + 1]]
        read, written = origin + 1, axis + 1
    spelled = tuple(entry for entry in (*target, *entries[written:]) if isinstance(entry, int))
    return Step("Reshape", spelled, (*inputs, *source[read:]), (*outputs, *result[written:]))
