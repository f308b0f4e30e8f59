"""Dims in the user's own words."""

from __future__ import annotations

from onnx_reshape_rules._shapes.poly import Dim, Dims
from onnx_reshape_rules._shapes.solver import FROM_DATA, Solver

_MAX_DEPTH = 3
_MAX_LENGTH = 60


def shape_text(solver: Solver, dims: Dims | None) -> str:
    if dims is None:
        return "[unknown rank]"
    return f"[{', '.join(dim_text(solver, dim) for dim in dims)}]"


def dim_text(solver: Solver, dim: Dim, depth: int = _MAX_DEPTH) -> str:
    dim = solver.resolve(dim)
    if isinstance(dim, int):
        return str(dim)
    text = ""
    for monomial, factor in sorted(dim.terms.items(), key=lambda term: (term[1] < 0, not term[0])):
        parts = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
        parts += [_unknown_text(solver, index, depth) for index in monomial]
        text += ("-" if factor < 0 else "+" if text else "") + "*".join(parts)
    return text if len(text) <= _MAX_LENGTH or dim.sole_unknown is not None else "?"


def _unknown_text(solver: Solver, index: int, depth: int) -> str:
    op, args, origin = solver.unknowns[index]
    if op == "input":
        return str(args[0])
    if op == "fresh" and origin == FROM_DATA:
        return "<count>"
    if not depth or op not in ("floor", "div", "relu", "broadcast", "or_copy"):
        return "?"
    operands = [dim_text(solver, arg, depth - 1) for arg in args]
    if op in ("floor", "div"):
        return "({})".format("//".join(f"({x})" if "+" in x or "-" in x else x for x in operands))
    if op == "or_copy":
        return f"({operands[0]} or {operands[1]})"
    return f"max({operands[0]},0)" if op == "relu" else f"broadcast({','.join(operands)})"
