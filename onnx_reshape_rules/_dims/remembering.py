"""Remembering what follows from dims and their bounds. The layers of a model ask alike."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from onnx_reshape_rules._dims.solver import Solver

_P = ParamSpec("_P")
_T = TypeVar("_T")

remembered = functools.lru_cache(maxsize=1024)


def remembered_with_bounds(
    function: Callable[Concatenate[Solver, _P], _T],
) -> Callable[Concatenate[Solver, _P], _T]:
    """For a function that asks its solver only for `lower`, `upper` and `nonzero`.

    Its result then holds for every solver that gives the same answers, as that of the next
    analysis mostly does. The other arguments are positional, and the result must not be changed.
    """

    @remembered
    def latest(*args: Any) -> list[Any]:
        return [None, None]

    @functools.wraps(function)
    def recalled(solver: Solver, /, *args: Any) -> Any:
        entry = latest(*args)
        result, bounds = entry
        if bounds is None or (bounds and not solver.has_bounds(bounds)):
            result, _ = entry[:] = solver.with_bounds_used(function, *args)
        return result

    return recalled  # type: ignore[return-value]
