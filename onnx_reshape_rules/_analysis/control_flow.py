"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import onnx_ir as ir

from onnx_reshape_rules._analysis.merge import merged
from onnx_reshape_rules._dims.arithmetic import relu
from onnx_reshape_rules._dims.poly import Dim, Dims, static
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._dims.unknowns import UNEXPLAINED
from onnx_reshape_rules._ops.call import Call, normalized
from onnx_reshape_rules._ops.facts import Fact


class Bodies(Protocol):
    """The part of the walker that control flow needs."""

    @property
    def exhausted(self) -> bool: ...

    def enter(
        self, call: Call, graph: ir.Graph, solver: Solver, inputs: Sequence[Fact]
    ) -> list[Fact]: ...

    def pass_by(self, call: Call, taken: ir.Graph) -> None: ...


def taken_branch(call: Call) -> ir.Graph | None:
    """The branch of an If that runs on every input, if there is one."""
    condition = static(call.elements(0))
    if condition is None or len(condition) != 1:
        return None
    return call.attr("then_branch" if condition[0] else "else_branch")


def if_(bodies: Bodies, call: Call) -> list[Fact]:
    if (branch := taken_branch(call)) is not None:
        bodies.pass_by(call, branch)
        return bodies.enter(call, branch, call.solver, ())
    solvers = call.solver.fork(), call.solver.fork()
    outputs = [
        bodies.enter(call, call.attr(name), solver, ())
        for name, solver in zip(("then_branch", "else_branch"), solvers)
    ]
    key = (call.scope.call_path, call.node)
    return [
        merged(call.solver, key, list(zip(solvers, facts)), UNEXPLAINED) for facts in zip(*outputs)
    ]


def loop(bodies: Bodies, call: Call) -> list[Fact]:
    initial = [call.fact(index) for index in range(2, len(call.facts))]
    body = call.attr("body")
    # Runtimes hand the counter and the condition to the body in its declared rank.
    leading = [
        Fact(() if value.shape == () else None, dtype=dtype)
        for value, dtype in zip(body.inputs, (ir.DataType.INT64, ir.DataType.BOOL))
    ]
    carried, scanned = _iterate(bodies, call, leading, initial, [], outputs_skipped=1)
    starts = [call.elements(index) if call.has(index) else (1,) for index in (0, 1)]
    is_entered = all(given and call.solver.lower(given[0]) >= 1 for given in starts)
    trips = call.fresh("trips", low=int(is_entered))
    if call.has(0) and starts[1] == (1,) and (count := starts[0]):
        # onnxruntime obeys the body's condition even where the spec ignores it.
        passed = body.outputs[0].producer()
        if passed and passed.op_type == "Identity" and passed.inputs[0] is body.inputs[1]:
            trips = relu(call.solver, count[0])
    # After no trips at all, runtimes make up the shape of a scan output.
    if call.solver.nonzero(trips):
        return carried + [_stacked(fact, 0, trips) for fact in scanned]
    return carried + [Fact(dtype=fact.dtype) for fact in scanned]


def scan(bodies: Bodies, call: Call) -> list[Fact]:
    states = len(call.facts) - call.attr("num_scan_inputs")
    axes = call.attr("scan_input_axes", None) or [0] * len(call.facts)
    slices, trips = [], call.fresh("trips")
    for index, axis in zip(range(states, len(call.facts)), axes):
        dims, dtype = call.maybe_dims(index), call.fact(index).dtype
        if dims is None:
            slices.append(Fact(dtype=dtype))
        else:
            axis = normalized(axis, len(dims))
            slices.append(Fact((*dims[:axis], *dims[axis + 1 :]), dtype=dtype))
            trips = dims[axis]
    initial = [call.fact(index) for index in range(states)]
    carried, scanned = _iterate(bodies, call, [], initial, slices, outputs_skipped=0)
    if not call.solver.nonzero(trips):
        return carried + [Fact(dtype=fact.dtype) for fact in scanned]
    axes = call.attr("scan_output_axes", None) or [0] * len(scanned)
    return carried + [_stacked(fact, axis, trips) for fact, axis in zip(scanned, axes)]


def _stacked(fact: Fact, axis: int, count: Dim) -> Fact:
    if fact.dims is None:
        return fact
    axis = normalized(axis, len(fact.dims) + 1)
    return Fact((*fact.dims[:axis], count, *fact.dims[axis:]), dtype=fact.dtype)


_Invariant = list[Dim | None] | None
"""The dims that a carried value keeps on every trip. None is a dim, or a rank, that may change."""


def _iterate(
    bodies: Bodies,
    call: Call,
    leading: list[Fact],
    initial: list[Fact],
    trailing: list[Fact],
    outputs_skipped: int,
) -> tuple[list[Fact], list[Fact]]:
    """The facts of the carried values after the last trip, and of the other outputs of a trip.

    Supposes that each carried dim is kept, then gives up those that one trip does not keep.
    """
    kept: list[_Invariant] = [None if fact.dims is None else list(fact.dims) for fact in initial]
    while True:
        if bodies.exhausted:
            kept = [None] * len(kept)
        solver = call.solver.fork()
        inputs = [*leading, *_facts(initial, kept, _unknowns(call, solver, "trip")), *trailing]
        outputs = bodies.enter(call, call.attr("body"), solver, inputs)[outputs_skipped:]
        still_kept = [_still_kept(solver, dims, fact) for dims, fact in zip(kept, outputs)]
        if still_kept == kept:
            break
        kept = still_kept
    others = [
        None if fact.dims is None else [d if call.solver.knows(d) else None for d in fact.dims]
        for fact in outputs[len(kept) :]
    ]
    return (
        _facts(initial, kept, _unknowns(call, call.solver, "final")),
        _facts(outputs[len(kept) :], others, _unknowns(call, call.solver, "scanned")),
    )


def _still_kept(solver: Solver, dims: _Invariant, after: Fact) -> _Invariant:
    if dims is None or after.dims is None or len(dims) != len(after.dims):
        return None
    return [
        dim if dim is not None and solver.resolve(dim) == solver.resolve(new) else None
        for dim, new in zip(dims, after.dims)
    ]


def _unknowns(call: Call, solver: Solver, tag: str) -> Callable[[int, int], Dim]:
    key = (call.scope.call_path, call.node, tag)
    return lambda index, axis: solver.opaque(key, index, axis, origin=UNEXPLAINED)


def _facts(
    typed: Sequence[Fact], shapes: Sequence[_Invariant], unknown: Callable[[int, int], Dim]
) -> list[Fact]:
    def filled(index: int, dims: list[Dim | None]) -> Dims:
        return tuple(unknown(index, axis) if d is None else d for axis, d in enumerate(dims))

    return [
        Fact(None if dims is None else filled(index, dims), dtype=fact.dtype)
        for index, (fact, dims) in enumerate(zip(typed, shapes))
    ]


CONTROL_FLOW: dict[str, Callable[[Bodies, Call], list[Fact]]] = {
    "If": if_,
    "Loop": loop,
    "Scan": scan,
}
