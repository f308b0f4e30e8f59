"""What a Reshape does to dims, exactly, and what follows from its running."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from onnx_reshape_rules._dims.arithmetic import floor_divide, maximum, minimum
from onnx_reshape_rules._dims.conditions import SAME_COUNT
from onnx_reshape_rules._dims.operations import DIVIDE, OR_COPY
from onnx_reshape_rules._dims.poly import (
    Dim,
    Dims,
    Poly,
    divide_exactly,
    product,
    static,
    variable,
    without_common,
)
from onnx_reshape_rules._dims.remainders import require_exact_divisions, rule_out_copies
from onnx_reshape_rules._dims.solver import Impossible, Solver
from onnx_reshape_rules._dims.unknowns import FROM_DATA, UNEXPLAINED


def reshaped_dims(
    solver: Solver,
    source: Dims | None,
    entries: Dims,
    allowzero: bool | None,
    unexplained: Callable[[int], Dim],
) -> Dims:
    """The output dims. `allowzero` is None where it is a function's attribute."""
    if source is None or allowzero is None:
        return _reshaped(solver, source, entries, allowzero, unexplained)
    known, key = solver.reshapes, (source, entries, allowzero, solver.learns)
    if key not in known:
        known[key] = _reshaped(solver, source, entries, allowzero, unexplained)
    return known[key]


def _reshaped(
    solver: Solver,
    source: Dims | None,
    entries: Dims,
    allowzero: bool | None,
    unexplained: Callable[[int], Dim],
) -> Dims:
    _require_well_formed(source, entries, allowzero)
    inferred = entries.index(-1) if -1 in entries else None
    if solver.learns and source is not None and inferred is None and allowzero is False:
        rule_out_copies(solver, source, entries)

    def opaque(axis: int) -> Dim:
        if source is None or allowzero is None:
            return unexplained(axis)
        return solver.opaque("reshaped", axis, allowzero, len(source), *source, *entries)

    result: list[Dim] = []
    for axis, entry in enumerate(entries):
        if axis == inferred or (isinstance(entry, int) and entry > 0):
            result.append(entry)
            continue
        solver.require_at_least(
            entry, -1 if inferred is None else 0, "its target must hold no negative size"
        )
        if inferred is None and solver.lower(entry) < 0:
            result.append(opaque(axis))
        elif allowzero or solver.nonzero(entry):
            result.append(entry)
        elif source is None:
            result.append(unexplained(axis))
        elif axis < len(source) and solver.zero_implies(entry, source[axis]):
            result.append(entry)
        elif allowzero is None:
            result.append(unexplained(axis))
        elif axis >= len(source):
            _require_nonzero(
                solver, entry, "a 0 in its target would copy a dim that its input lacks"
            )
            result.append(entry)
        else:
            result.append(_size_or_copy(solver, entry, source[axis]))

    if inferred is None:
        if source is not None:
            _require_same_count(solver, source, tuple(result))
        return tuple(result)
    others = (*result[:inferred], *result[inferred + 1 :])
    if allowzero is False:
        for dim in others:
            _require_nonzero(solver, dim, "its -1 is undetermined if another dim is 0")
    size = None if source is None else _inferred_size(solver, source, others, allowzero)
    result[inferred] = opaque(inferred) if size is None else size
    return tuple(result)


def _require_well_formed(source: Dims | None, entries: Dims, allowzero: bool | None) -> None:
    if entries.count(-1) > 1:
        raise Impossible("the target holds more than one -1")
    for axis, entry in enumerate(entries):
        if isinstance(entry, int) and entry < -1:
            raise Impossible(f"the target holds {entry}")
        if entry == 0 and allowzero is False and source is not None and axis >= len(source):
            raise Impossible(f"the 0 at index {axis} copies from beyond the input's rank")


def _size_or_copy(solver: Solver, entry: Dim, copied: Dim) -> Dim:
    if entry == 0:
        return copied
    return solver.unknown(OR_COPY, entry, copied)


def _require_nonzero(solver: Solver, dim: Dim, reason: str) -> None:
    if dim == 0:
        raise Impossible("the -1 is undetermined, because another dim is 0")
    # Not learned for a count of detections: other Reshapes must keep working when it is 0,
    # so that mending this one mends the model.
    if not solver.origin([dim]) & FROM_DATA:
        solver.require_at_least(dim, 1, reason)


def _inferred_size(
    solver: Solver, source: Dims, others: Dims, allowzero: bool | None
) -> Dim | None:
    kept, divisors = without_common(source, others)
    # With allowzero=1, onnxruntime runs a -1 beside a 0 and leaves all zeros out of the
    # quotient. That is the true quotient only if every dim that may be 0 has cancelled.
    if allowzero and 0 in others and static((*kept, *divisors)) is not None:
        kept, divisors = ([dim for dim in dims if dim != 0] for dims in (kept, divisors))
    elif (
        allowzero is not False
        and not all(map(solver.nonzero, others))
        and not all(map(solver.nonzero, (*kept, *divisors)))
    ):
        if not (solver.spells_corners and allowzero and all(map(solver.nonzero, divisors))):
            return None
        doubtful = dict.fromkeys(dim for dim in others if not solver.nonzero(dim))
        least = 1 - functools.reduce(functools.partial(minimum, solver), doubtful)
        kept = [dim if solver.nonzero(dim) else maximum(solver, dim, least) for dim in kept]
    count, divisor = product(kept), product(divisors)
    if (exact := divide_exactly(count, divisor)) is not None:
        return exact
    if isinstance(divisor, Poly):
        return solver.unknown(DIVIDE, count, divisor, low=max(0, min(1, solver.lower(count))))
    if isinstance(count, int):
        raise Impossible(f"the element counts differ: {divisor} does not divide {count}")
    if allowzero is False and not solver.origin([count]) & FROM_DATA:
        solver.require_multiple(count, divisor, SAME_COUNT)
    return floor_divide(solver, solver.resolve(count), divisor)


def _require_same_count(solver: Solver, source: Dims, result: Dims) -> None:
    shared = without_common(source, without_common(source, result)[0])[0]
    for one, other in ((source, result), (result, source)):
        if all(solver.lower(dim) >= 1 for dim in one):
            if 0 in other:
                raise Impossible("the element counts differ: only one side is empty")
            for dim in other:
                _require_nonzero(solver, dim, SAME_COUNT)
    if not all(map(solver.nonzero, shared)):
        return
    before, after = (product(dims) for dims in without_common(source, result))
    if solver.nonzero(before - after):
        raise Impossible("the element counts differ")
    # A size baked into one target is the user's to mend. Learning it would bake it into all.
    baked = isinstance(before, int) or isinstance(after, int)
    if not (baked and not solver.origin([before, after]) & UNEXPLAINED):
        solver.require_equal(before, after, SAME_COUNT)
        if solver.learns and solver.resolve(before) != solver.resolve(after):
            require_exact_divisions(solver, solver.resolve_all(source), solver.resolve_all(result))


def baked_size(solver: Solver, source: Dims, result: Dims) -> tuple[Poly, int] | None:
    """A dynamic size and the one value at which the element counts agree, if it comes to that."""
    before, after = (product(dims) for dims in without_common(source, result))
    if isinstance(before, Poly) and isinstance(after, Poly):
        factors = [divide_exactly(after, math.gcd(*after.terms.values())) or 1]
        for factor in (*factors, *map(variable, before.unknowns & after.unknowns)):
            left, right = divide_exactly(before, factor), divide_exactly(after, factor)
            if left is not None and right is not None:
                before, after = left, right
    for dim, size in ((before, after), (after, before)):
        if isinstance(dim, Poly) and isinstance(size, int) and size:
            return None if solver.origin([dim]) & UNEXPLAINED else (dim, size)
    return None
