"""Declared shapes: which dim names to believe, and how annotations compare with the facts."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._dims.operations import COUNT, INPUT, QUOTIENT, Formula
from onnx_reshape_rules._dims.poly import Dim, Dims, Poly
from onnx_reshape_rules._dims.solver import FROM_SIZES, Impossible, Solver
from onnx_reshape_rules._dims.unknowns import FROM_CONSTANT, UNEXPLAINED
from onnx_reshape_rules._ops.call import Scope
from onnx_reshape_rules._ops.facts import Fact

_PLACEHOLDERS = frozenset({"", "?", "*", "-1", "none", "unk", "unknown", "dynamic", "dyn"})

Declared = tuple[int | str | None, ...]
Supposed = Mapping[ir.Value, Declared]


def declared_dims(value: ir.Value) -> Declared | None:
    """A tensor's declared dims: a size, a name, or None where nothing is said."""
    shape, type_ = value.shape, value.type
    if shape is None or not (type_ is None or type(type_) is ir.TensorType):
        return None
    return tuple([(d if d >= 0 else None) if isinstance(d, int) else d.value for d in shape.dims])


def declared_text(value: ir.Value) -> str:
    declared = declared_dims(value)
    if declared is None:
        return "[unknown rank]"
    return f"[{', '.join('?' if dim is None else str(dim) for dim in declared)}]"


def declared_type(value: ir.Value) -> ir.DataType | None:
    """A tensor's declared element type. Runtimes enforce it, so it is never stale."""
    declared = value.type
    return (declared.dtype or None) if type(declared) is ir.TensorType else None


def unreliable_names(inputs: Iterable[ir.Value]) -> set[str]:
    """The dim names on inputs that do not stand for one size."""
    unreliable = set()
    for value in inputs:
        names = [dim for dim in declared_dims(value) or () if isinstance(dim, str)]
        unreliable |= {name for name in names if is_placeholder(name) or names.count(name) > 1}
    return unreliable


def is_placeholder(name: str) -> bool:
    return name.strip().lower() in _PLACEHOLDERS


class DimNames:
    """The dims that each name stands for: one for each input that declares it.

    The inputs share one dim if the user's `dims` has the name, or under `equates_names`.
    `supposed` stands in for what some inputs declare.
    """

    def __init__(
        self,
        inputs: Iterable[ir.Value],
        assumptions: Assumptions,
        supposed: Supposed,
        *,
        equates_names: bool,
    ) -> None:
        self._assumptions, self._unreliable = assumptions, unreliable_names(inputs)
        self._supposed, self._equates_names = supposed, equates_names
        self._empty_by_default = {
            dim
            for value in inputs
            if value.const_value is not None
            for dim, size in zip(declared_dims(value) or (), value.const_value.shape)
            if size == 0
        }
        self._dims: dict[str, list[Dim]] = {}
        self._input_shapes: set[Dims] = set()
        self._holders: dict[Solver, defaultdict[int, set[Dims]]] = {}
        self.input_axes: dict[int, tuple[ir.Value, int]] = {}

    def input_fact(self, solver: Solver, value: ir.Value) -> Fact:
        declared = self._supposed.get(value, declared_dims(value))
        if declared is None:
            return Fact(dtype=declared_type(value))
        dims = [self._input_dim(solver, value, axis, dim) for axis, dim in enumerate(declared)]
        self._input_shapes.add(tuple(dims))
        return Fact(tuple(dims), dtype=declared_type(value))

    def _input_dim(self, solver: Solver, value: ir.Value, axis: int, name: int | str | None) -> Dim:
        if isinstance(name, int):
            return name
        if name in self._dims and (self._equates_names or self._assumptions.sizes_of(name)):
            return self._dims[name][0]
        is_believed = name is not None and name not in self._unreliable
        label = str(name) if is_believed else f"{value.name}[{axis}]"
        may_be_empty = name in self._empty_by_default and (is_believed or value.is_initializer())
        sizes = self._assumptions.sizes_of(name) or range(2**63)
        high = sizes[-1] if sizes[-1] < 2**62 else math.inf
        origin = FROM_CONSTANT if may_be_empty else FROM_SIZES
        dim = solver.input(label, value, low=sizes[0], high=high, origin=origin)
        if isinstance(dim, Poly):
            (index,) = dim.unknowns
            self.input_axes[index] = (value, axis)
            solver.assume_multiple(dim - sizes[0], sizes.step)
        if is_believed:
            namesakes = self._dims.setdefault(label, [])
            namesakes.append(dim)
            if len(namesakes) > 1 and isinstance(first := namesakes[0], Poly):
                solver.shared_names.update(dict.fromkeys((*first.unknowns, index), label))
        return dim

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
            is_name = declared.isidentifier() and not is_placeholder(declared)
            if scope.depth == 0 and is_name and declared not in self._unreliable:
                self._dims[declared] = [dim]
            return dim
        with contextlib.suppress(Impossible):
            for size in self._dims[declared] if isinstance(declared, str) else [declared]:
                dim = scope.solver.require_equal(size, dim, "its result is declared so")
        return dim

    def contradicts(self, solver: Solver, declared: Declared | None, dims: Dims | None) -> bool:
        """Whether an annotation is wrong, or right for some input sizes only."""
        if declared is None or dims is None:
            return False
        if len(declared) != len(dims):
            return True
        for said, dim in zip(declared, solver.resolve_all(dims)):
            if isinstance(said, int):
                if is_wrong_size(solver, said, dim):
                    return True
            elif said in self._dims and isinstance(dim, Poly):
                named = solver.resolve_all(tuple(self._dims[said]))
                if dim not in named and any(self._clash(solver, one, dim) for one in named):
                    return True
        return False

    def _clash(self, solver: Solver, named: Dim, dim: Poly) -> bool:
        """Whether a name is surely wrong for a dim.

        A decoder's mask of `total` positions is `past+seq` long in every real call, and no node
        need say so. But `seq` is not `past+seq`, and one axis of an input is not another.
        """
        if solver.nonzero(named - dim):
            return True
        if isinstance(named, int) or not (_of_inputs(solver, dim) and _of_inputs(solver, named)):
            return False
        if not named.unknowns.isdisjoint(dim.unknowns):
            return True
        holders = self._inputs_holding(solver)
        first, *others = sorted((holders[u] for u in named.unknowns | dim.unknowns), key=len)
        return bool(first.intersection(*others))

    def _inputs_holding(self, solver: Solver) -> Mapping[int, set[Dims]]:
        """For each unknown, the input shapes that it occurs in. The walk is over by now."""
        if solver not in self._holders:
            holders = self._holders[solver] = defaultdict(set)
            for shape in self._input_shapes:
                for dim in solver.resolve_all(shape):
                    for index in dim.unknowns if isinstance(dim, Poly) else ():
                        holders[index].add(shape)
        return self._holders[solver]


def is_wrong_size(solver: Solver, said: int, dim: Dim) -> bool:
    """Whether a declared size is wrong, or right for some inputs only."""
    return said != dim and (solver.nonzero(dim - said) or _varies(solver, dim))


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
