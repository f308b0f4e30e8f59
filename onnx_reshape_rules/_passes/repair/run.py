"""Trying each repair on a copy, and then making it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.batch import is_batch_name
from onnx_reshape_rules._model.protos import private_copy
from onnx_reshape_rules._passes.rebatch.refusal import SamplesMix
from onnx_reshape_rules._passes.rebatch.working_copy import followed
from onnx_reshape_rules._passes.repair.baked import Baked, baked_sizes
from onnx_reshape_rules._passes.repair.empty_caches import KeepComputedZeros
from onnx_reshape_rules._passes.resize.doubts import CannotResize, Doubts, Spot
from onnx_reshape_rules._passes.resize.plan import ResizePlan, Wanted
from onnx_reshape_rules._requirements.run import dim_labels, solved_for
from onnx_reshape_rules._runtimes.onnx_ir_inliner import inline_functions

_MAX_ALONE = 4
"""Up to so many baked sizes are tried one by one, if they cannot all be freed."""
_DIFFERENT = "those sizes would need different repairs; pin a dim, as with --dim"
_SHARED = "its dims are known only by their product; pin one, as with --dim"


@dataclass
class Repairs:
    freed: set[str] = field(default_factory=set)
    """The dims, by the names that `requirements` gives them."""
    conditions: dict[ir.Node, str] = field(default_factory=dict)
    """Each node that was edited, and when it had been right."""
    lines: list[str] = field(default_factory=list)


def repair(model: ir.Model, assumptions: Assumptions) -> tuple[bool, list[str]]:
    """Says whether anything changed, and gives a line for each repair, made or not."""
    repairs = free_baked_sizes(model, assumptions)
    zeros = KeepComputedZeros(model, assumptions).run()
    lines = [*repairs.lines, *zeros.repairs.values(), *zeros.notices]
    return bool(repairs.freed or zeros.repairs), lines


def free_baked_sizes(model: ir.Model, assumptions: Assumptions) -> Repairs:
    """A size is freed everywhere or nowhere. One may hide another, so the search is repeated."""
    repairs, assumptions = Repairs(), dataclasses.replace(assumptions, input_shapes=None)
    while found := baked_sizes(solved_for(model, assumptions)):
        declined, alone = [], [[baked] for baked in found] * (1 < len(found) <= _MAX_ALONE)
        for chosen in (found, *alone):
            condition = " and ".join(baked.condition for baked in chosen)
            try:
                _try(private_copy(model), assumptions, chosen, found)
            except CannotResize as error:
                more = f" (and {len(error.reasons) - 1} more)" * (len(error.reasons) > 1)
                line = f"not repaired: the model runs only when {condition}; {error.reasons[0]}"
                declined += [line + more] * (chosen is not found or not alone)
                continue
            plan = _plan(model, assumptions, chosen, found)
            for edit in plan.edits:
                repairs.conditions[edit.node] = condition
                report = f"{plan.report(edit)}, as it was right only when {condition}"
                repairs.lines.append(f"repaired {Spot(edit.node)}: {report}")
            plan.write()
            repairs.freed.update(name for baked in chosen for name in baked.runs_at[0])
            break
        else:
            repairs.lines += declined
            break
    return repairs


def _plan(
    model: ir.Model, assumptions: Assumptions, chosen: Sequence[Baked], found: Sequence[Baked]
) -> ResizePlan:
    if not all(baked.runs_at for baked in chosen):
        raise CannotResize([_SHARED])
    inline_functions(model)
    sizes = {name: n for baked in found for at in baked.runs_at[:1] for name, n in at.items()}
    freed = {name for baked in chosen for name in baked.runs_at[0]}
    changes = {
        value: {
            at: Wanted(name, sizes[name], None if name in freed else sizes[name])
            for at, name in enumerate(labels)
            if isinstance(name, str) and name in sizes
        }
        for value, labels in dim_labels(model.graph.inputs).items()
    }
    return ResizePlan(model, assumptions, changes, Doubts(asks=False))


def _try(
    copy: ir.Model, assumptions: Assumptions, chosen: Sequence[Baked], found: Sequence[Baked]
) -> None:
    """Raises `CannotResize` unless the repair changes nothing that ran, and frees the sizes."""
    plan = _plan(copy, assumptions, chosen, found)
    if not all(plan.changes_nothing_at(sizes) for baked in chosen for sizes in baked.runs_at[1:]):
        raise CannotResize([_DIFFERENT])
    # `[1, 20]` for `[batch, T]` is `[1, batch*T]` if exported at 2 by 10, and else `[batch, T]`.
    at_one = {baked.condition: _at_a_batch_of_1(copy, baked) for baked in found}
    if any(at_one[baked.condition] != baked for baked in chosen):
        other = _plan(copy, assumptions, [at_one[b.condition] for b in chosen], [*at_one.values()])
        if [*map(other.report, other.edits)] != [*map(plan.report, plan.edits)]:
            raise CannotResize([_DIFFERENT])
    for name, (step, _) in plan.limits.unenforced_steps().items():
        raise CannotResize([f"only every {step}th value of {name} has one reading; use resize"])
    plan.write()
    exported = {name: size for baked in chosen for name, size in baked.runs_at[0].items()}
    for name in (name for name, size in exported.items() if size == 1):
        _require_a_batch(copy, name)
    solved = solved_for(copy, assumptions)
    for index, solution in solved.solutions.items():
        name, most = solved.names[index], solution.most
        if most is not None and most <= exported.get(name, 0):
            raise CannotResize(
                [f"it would still fail above {most}; for less, pin it and use resize"]
            )
    ties = (
        need.dims for need, stated in solved.found if stated.any_of and solved.is_one_size(stated)
    )
    if solved.dead_end or any(exported.keys() & dims for dims in ties):
        raise CannotResize(["it would still fail at other sizes"])


def _at_a_batch_of_1(model: ir.Model, baked: Baked) -> Baked:
    """Of dims that are known by their product, the export in which a batch among them was 1."""
    for sizes in baked.runs_at[1:]:
        if any(size == 1 and _batch_axes(model, name) for name, size in sizes.items()):
            return baked._replace(runs_at=[sizes])
    return baked


def _batch_axes(model: ir.Model, name: str) -> dict[str, int]:
    """Where each input has a dim, if that may be the batch."""
    labels = dim_labels(model.graph.inputs).items()
    axes = {str(value.name): dims.index(name) for value, dims in labels if name in dims}
    return axes if 0 in axes.values() or is_batch_name(name) else {}


def _require_a_batch(model: ir.Model, name: str) -> None:
    """At a size of 1, masks and positions leave no trace, and code may rely on it unseen."""
    if not (axes := _batch_axes(model, name)):
        raise CannotResize(["at a length of 1, masks and positions leave no trace"])
    try:
        followed(model, axes, 2, Assumptions())
    except SamplesMix as error:
        raise CannotResize([f"at {error.place}, {error.reason}"]) from None
    except ValueError:
        pass  # An op that cannot be followed is no sign of mixing.
