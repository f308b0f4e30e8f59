"""Whether new layout nodes are better than old ones."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_reshape_rules._dims.poly import Dim, product, static, total
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._layouts.backend import Backend
from onnx_reshape_rules._layouts.steps import Declined, Step


def require_gain(
    backend: Backend, old: Sequence[Step], new: Sequence[Step], *, is_cheaper: bool = False
) -> None:
    """With `is_cheaper`, the caller has found a gain, and the new nodes must only be no worse."""
    require_less_clutter(backend, old, new, is_cheaper=is_cheaper)
    backend.require(new, old)
    # An old refused node may have another spelling, where the new one has none.
    if 0 < _refused_nodes(backend, new) >= _refused_nodes(backend, old):
        raise Declined("it would write a node that the backend refuses")


def require_settled_targets(old: Sequence[Step]) -> None:
    """A computed target on a static tensor is about to be a constant, so removing it is no gain."""
    if any(step.entries is None and static(step.source) is not None for step in old):
        raise Declined("a computed target may follow the batch, and is made constant first")


def _refused_nodes(backend: Backend, steps: Sequence[Step]) -> int:
    return sum(bool(backend.refusals([step])) for step in steps) if backend.refused else 0


def require_less_clutter(
    backend: Backend, old: Sequence[Step], new: Sequence[Step], *, is_cheaper: bool = False
) -> None:
    """There must be fewer nodes or fewer computed targets, and more of nothing."""
    before, after = _clutter(old), _clutter(new)
    for name, count in after.items():
        if count > before[name]:
            raise Declined(f"it would take more {name}")
    saves_target = after["computed targets"] < before["computed targets"]
    is_cheaper |= saves_target and not backend.prefers_computed_targets
    if after["nodes"] == before["nodes"] and not is_cheaper:
        raise Declined("it would save no node and no computed target")


def _clutter(steps: Sequence[Step]) -> dict[str, int]:
    return {
        "nodes": len(steps),
        "computed targets": [step.entries for step in steps].count(None),
        "Transposes": [step.op_type for step in steps].count("Transpose"),
        "uses of allowzero": len(steps) - [step.allowzero for step in steps].count(False),
    }


def require_no_more_copying(
    solver: Solver, old: Sequence[Step], new: Sequence[Step], hidden: int
) -> None:
    """`hidden` counts the Transposes that a runtime would add inside other ops."""
    if _clutter(new)["Transposes"] + hidden > _clutter(old)["Transposes"]:
        raise Declined("a Softmax would leave the last axis, which costs two Transposes")
    if solver.lower(_copied(old) - _copied(new)) < 0:
        raise Declined("a Transpose would move to a tensor that may be larger")


def copies_less(solver: Solver, old: Sequence[Step], new: Sequence[Step]) -> bool:
    """Whether the new Transposes copy no more elements at any size, and fewer at some."""
    saved = _copied(old) - _copied(new)
    return saved != 0 and solver.lower(saved) >= 0


def _copied(steps: Sequence[Step]) -> Dim:
    return total(product(step.source or ()) for step in steps if step.op_type == "Transpose")
