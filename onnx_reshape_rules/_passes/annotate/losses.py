"""Where knowledge of shapes is first lost, and what would bring it back."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.control_flow import CONTROL_FLOW
from onnx_reshape_rules._analysis.declared import declared_dims, has_gaps, unreliable_names
from onnx_reshape_rules._analysis.spelling import is_python_name
from onnx_reshape_rules._dims.poly import Poly
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._dims.unknowns import FROM_DATA
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._ops import OPS
from onnx_reshape_rules._ops.facts import INTEGER_RANGES
from onnx_reshape_rules._passes.annotate.claims import analyse

_LEAST_SIZES = (2, 8, 32, 256)
_MOST = 65536
"""Below such a bound, sizes pass through floats exactly."""


@dataclass(frozen=True)
class Loss:
    value: str
    op_type: str
    """`input` for an input of the model."""
    node: str
    location: str
    reason: str
    advice: str


def losses(analysis: Analysis) -> list[Loss]:
    """One for each input, and each node with known inputs, that gives a shape with no formula."""
    model, remedies = analysis.model, _Remedies(analysis)
    found, met = list(_of_inputs(model)), set[int]()
    for node, where in graphs.located_nodes(model):
        if (scope := analysis.scope(node.graph)) is None:
            continue
        lost = [v for v in node.outputs if _matters(v) and not _is_known(analysis, v)]
        if not lost:
            continue
        dims = analysis.fact(lost[0]).dims
        causes = _causes(scope.solver, dims or ())
        is_new = dims is None or not causes <= met  # else it came here as a Shape's element
        met |= causes
        if is_new and all(_is_known(analysis, value) for value in node.inputs if value is not None):
            reason, advice = _cause(analysis, node, lost[0])
            advice = remedies.advice(lost[0]) or advice
            op = graphs.qualified_op(node)
            found.append(Loss(str(lost[0].name), op, graphs.label(node), where, reason, advice))
    return found


def _causes(solver: Solver, dims: Iterable[object]) -> set[int]:
    """The unknowns that lack a formula though their operands have one."""

    def unexplained(dims: Iterable[object]) -> set[int]:
        indices = {index for dim in dims if isinstance(dim, Poly) for index in dim.unknowns}
        return {index for index in indices if not solver.unknowns[index].has_formula}

    pending, causes = list(unexplained(dims)), set()
    seen = set(pending)
    for index in pending:  # the list grows
        if not (operands := unexplained(solver.unknowns[index].args)):
            causes.add(index)
        pending += operands - seen
        seen |= operands
    return causes


def _matters(value: ir.Value) -> bool:
    return bool(value.name) and not graphs.is_idle(value)


def _of_inputs(model: ir.Model) -> Iterator[Loss]:
    unreliable = unreliable_names(model.graph.inputs)
    for value in model.graph.inputs:
        declared, name = declared_dims(value), str(value.name)
        if value.is_initializer() or not isinstance(value.type, ir.TensorType):
            continue
        if declared is None:
            advice = f"give its shape, as in --input-shape {name}:batch,3,height,width"
            yield Loss(name, "input", name, "", "its rank is not declared", advice)
            continue
        axes = [
            axis
            for axis, dim in enumerate(declared)
            if not isinstance(dim, int) and (dim in unreliable or not is_python_name(dim or ""))
        ]
        if axes:
            words = [
                f"dim{axis}" if axis in axes else str(dim) for axis, dim in enumerate(declared)
            ]
            reason = f"formulas have no name to use for axis {' and '.join(map(str, axes))}"
            advice = (
                f"give each size a name of its own, as in --input-shape {name}:{','.join(words)}"
            )
            yield Loss(name, "input", name, "", reason, advice)


def _is_known(analysis: Analysis, value: ir.Value) -> bool:
    """Whether arithmetic on the inputs' dims gives a value's shape."""
    fact, scope = analysis.fact(value), analysis.scope(value.graph)
    if scope is None:
        return False
    return all(
        part.dims is not None
        and all(
            scope.solver.unknowns[index].has_formula
            for dim in part.dims
            if isinstance(dim, Poly)
            for index in dim.unknowns
        )
        for part in ([fact] if fact.items is None else fact.items)
    )


def _cause(analysis: Analysis, node: ir.Node, value: ir.Value) -> tuple[str, str]:
    scope, fact, op = analysis.scope(node.graph), analysis.fact(value), graphs.qualified_op(node)
    assert scope is not None
    if node in analysis.failures:
        return f"the node fails: {analysis.failures[node]}", "see what check says"
    if op in CONTROL_FLOW or node.op_identifier() in analysis.model.functions:
        reason = "the shape is lost in its body, or differs between branches or trips"
        return reason, "mend the loss inside it, if one is listed"
    has_function = op in (analysis.assumptions.shape_functions or {})
    if not has_function and op not in OPS:
        return "the op is unknown", f"in Python, pass shape_functions={{{op!r}: function}}"
    if scope.solver.origin(fact.dims or ()) == FROM_DATA:
        return "a count depends on the data", "nothing can: the count has a name of its own"
    if op == "Squeeze" and not any(node.inputs[1:]) and "axes" not in node.attributes:
        return "it has no axes, so its rank depends on which dims are 1", "give it axes"
    if has_gaps(scope.solver, fact):
        reason = "the shape depends on values that only a run can tell"
        if any(v and v.is_graph_input() and v.dtype in INTEGER_RANGES for v in node.inputs[1:]):
            return reason, "make those constants, if they never change"
        return reason, "nothing can, if the data decides them"
    return "no formula holds at every size", "pin the dims with --dim"


class _Remedies:
    """Tries each option on the model, mildest first, so that the advice is known to work."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._tried = analysis, dict[str, Analysis]()

    def advice(self, value: ir.Value) -> str | None:
        for advice, change in self._changes:
            if advice not in self._tried:
                assumptions = dataclasses.replace(self._analysis.assumptions, **change)
                self._tried[advice] = analyse(self._analysis.model, assumptions)
            if _is_known(self._tried[advice], value):
                return advice
        return None

    @functools.cached_property
    def _changes(self) -> list[tuple[str, dict[str, Any]]]:
        model, given = self._analysis.model, self._analysis.assumptions.dims or {}
        changes: list[tuple[str, dict[str, Any]]] = [
            ("--assume-nonempty, if no tensor is ever empty", {"assume_nonempty": True})
        ]
        dims = (dim for value in model.graph.inputs for dim in declared_dims(value) or ())
        names = [dim for dim in dict.fromkeys(dims) if isinstance(dim, str) and dim not in given]
        several = [group for group in (names[1:], names) if len(group) > 1]  # the batch may be 1
        singles = [[name] for name in names[:6]]
        for least in _LEAST_SIZES:
            for group in singles + several if least in _LEAST_SIZES[::2] else several or singles:
                flags = " ".join(f"--dim {name}={least}.." for name in group)
                promised = dict.fromkeys(group, range(least, INT64_MAX))
                changes.append((f"{flags}, if that holds", {"dims": {**given, **promised}}))
        flags = " ".join(f"--dim {name}=0..{_MOST}" for name in names)
        bounded = dict.fromkeys(names, range(_MOST + 1))
        changes.append((f"{flags}, if that holds", {"dims": {**given, **bounded}}))
        return [
            *changes,
            ("--freeze-initializers, if no default is overridden", {"freeze_initializers": True}),
            ("--trust-annotations, which believes its declared shape", {"trust_annotations": True}),
        ]
