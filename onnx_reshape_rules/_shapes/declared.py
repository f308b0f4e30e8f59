"""Declared shapes: which dim names to believe, and how annotations compare with the facts."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnx_reshape_rules._shapes.call import Scope
from onnx_reshape_rules._shapes.facts import Fact
from onnx_reshape_rules._shapes.operations import COUNT, INPUT, QUOTIENT, Formula
from onnx_reshape_rules._shapes.poly import Dim, Poly
from onnx_reshape_rules._shapes.solver import UNEXPLAINED, Impossible, Solver

_PLACEHOLDERS = frozenset({"", "?", "*", "-1", "none", "unk", "unknown", "dynamic", "dyn"})

Declared = tuple[int | str | None, ...]


def declared_dims(value: ir.Value) -> Declared | None:
    """A tensor's declared dims: a size, a name, or None where nothing is said."""
    if value.shape is None or not isinstance(value.type, ir.TensorType | None):
        return None
    return tuple(
        (dim if dim >= 0 else None) if isinstance(dim, int) else dim.value for dim in value.shape
    )


def declared_type(value: ir.Value) -> ir.DataType | None:
    """A tensor's declared element type. Runtimes enforce it, so it is never stale."""
    declared = value.type
    return (declared.dtype or None) if isinstance(declared, ir.TensorType) else None


def unreliable_names(inputs: Iterable[ir.Value]) -> set[str]:
    """The dim names on inputs that do not stand for one size."""
    unreliable = set()
    for value in inputs:
        names = [dim for dim in declared_dims(value) or () if isinstance(dim, str)]
        unreliable |= {name for name in names if _is_placeholder(name) or names.count(name) > 1}
    return unreliable


def _is_placeholder(name: str) -> bool:
    return name.strip().lower() in _PLACEHOLDERS


class DimNames:
    """The dim that each believable name stands for."""

    def __init__(self, inputs: Iterable[ir.Value]) -> None:
        self._unreliable = unreliable_names(inputs)
        self._dims: dict[str, Dim] = {}
        self.input_axes: dict[int, tuple[ir.Value, int]] = {}

    def input_fact(self, solver: Solver, value: ir.Value) -> Fact:
        declared = declared_dims(value)
        if declared is None:
            return Fact(dtype=declared_type(value))
        dims: list[Dim] = []
        for axis, dim in enumerate(declared):
            if isinstance(dim, int):
                dims.append(dim)
            elif dim is None or dim in self._unreliable:
                dims.append(solver.input(f"{value.name}[{axis}]", value))
            else:
                dims.append(self._dims.setdefault(dim, solver.input(dim)))
        for axis, size in enumerate(dims):
            if isinstance(size, Poly) and size.sole_unknown is not None:
                self.input_axes.setdefault(size.sole_unknown, (value, axis))
        return Fact(tuple(dims), dtype=declared_type(value))

    def adopt(self, scope: Scope, value: ir.Value, fact: Fact) -> Fact:
        """Fills the gaps in a fact from the value's annotation."""
        declared, solver = declared_dims(value), scope.solver
        if declared is None or not has_gaps(solver, fact):
            return fact
        dims = fact.dims
        if dims is None:
            dims = tuple(
                solver.opaque(value, axis, origin=UNEXPLAINED) for axis in range(len(declared))
            )
        if len(dims) != len(declared):
            return fact
        adopted = (self._adopted(scope, solver.resolve(d), said) for d, said in zip(dims, declared))
        return Fact(tuple(adopted), dtype=fact.dtype)

    def _adopted(self, scope: Scope, dim: Dim, declared: int | str | None) -> Dim:
        if declared is None or not scope.solver.origin([dim]) & UNEXPLAINED:
            return dim
        if isinstance(declared, str) and declared not in self._dims:
            # In a body, a name may stand for another size on each run. A formula is never used.
            is_name = declared.isidentifier() and not _is_placeholder(declared)
            if scope.depth == 0 and is_name and declared not in self._unreliable:
                self._dims[declared] = dim
            return dim
        size = self._dims[declared] if isinstance(declared, str) else declared
        try:
            return scope.solver.require_equal(size, dim)
        except Impossible:
            return dim

    def contradicts(self, solver: Solver, value: ir.Value, fact: Fact) -> bool:
        """Whether an annotation is wrong, or right for some input sizes only."""
        declared = declared_dims(value)
        if declared is None or fact.dims is None:
            return False
        if len(declared) != len(fact.dims):
            return True
        for said, dim in zip(declared, solver.resolve_all(fact.dims)):
            if isinstance(said, int):
                if said != dim and (solver.nonzero(dim - said) or _varies(solver, dim)):
                    return True
            elif said in self._dims and isinstance(dim, Poly):
                named = solver.resolve(self._dims[said])
                if named != dim and _of_inputs(solver, dim) and _of_inputs(solver, named):
                    return True
        return False


def has_gaps(solver: Solver, fact: Fact) -> bool:
    if fact.dims is None:
        return fact.items is None
    return bool(solver.origin(solver.resolve_all(fact.dims)) & UNEXPLAINED)


def _of_inputs(solver: Solver, dim: Dim) -> bool:
    """Whether a dim is a polynomial in sizes that the caller chooses."""
    return isinstance(dim, Poly) and all(
        operation is INPUT or (operation is QUOTIENT and _of_inputs(solver, args[0]))
        for operation, args, *_ in (solver.unknowns[index] for index in dim.unknowns)
    )


def _varies(solver: Solver, dim: Dim) -> bool:
    """Whether a dim surely takes several values, unlike one that is merely not understood."""
    return isinstance(dim, Poly) and all(
        operation.varies_with_first and _of_inputs(solver, args[0])
        if isinstance(operation, Formula)
        else operation in (INPUT, COUNT)
        for operation, args, *_ in (solver.unknowns[index] for index in dim.unknowns)
    )
