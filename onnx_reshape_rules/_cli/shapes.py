"""Print the inputs and outputs, the sizes that the model accepts, and each tensor's shape."""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.declared import Declared, declared_dims, declared_type
from onnx_reshape_rules._cli.assumption_flags import add_assumption_flags, assumption_keywords
from onnx_reshape_rules._cli.loading import load
from onnx_reshape_rules._cli.terminal import progress, say, say_json
from onnx_reshape_rules._engine.prepare import prepare
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._passes.annotate.claims import Claims
from onnx_reshape_rules._passes.annotate.losses import Loss, losses
from onnx_reshape_rules._requirements.result import Requirements
from onnx_reshape_rules._requirements.run import requirements_of

_WIDEST_NAME = 60
_LOSSES_SHOWN = 10
_ROWS_SHOWN = 60
_LONGEST_FORMULA = 40
_T = TypeVar("_T")


@dataclass(frozen=True)
class Row:
    """One tensor. It is `explained` if its type and all its dims follow from the inputs' dims."""

    name: str
    op_type: str
    location: str
    type: str | None
    shape: Declared | None
    explained: bool


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, metavar="MODEL")
    command.add_argument("--json", action="store_true", help="print the same as JSON")
    command.add_argument(
        "--all", action="store_true", help="list every tensor of a large model too"
    )
    add_assumption_flags(command)


def run(arguments: argparse.Namespace) -> int:
    assumptions = Assumptions(**assumption_keywords(arguments))
    _, model = load(arguments.model)
    progress("inferring shapes")
    prepare(model, assumptions, must_run=False)
    needed = requirements_of(model, assumptions)
    # What is required shortens the formulas as a promise does.
    dims = {**needed.ranges, **(assumptions.dims or {})}
    claims = Claims(model, dataclasses.replace(assumptions, dims=dims))
    rows, lost = list(_rows(claims)), losses(claims.analysis)
    if arguments.json:
        say_json({"values": rows, "losses": lost, "requirements": needed, "unseen": needed.unseen})
        return 0
    shapes = _ShortShapes({dim for row in rows for dim in row.shape or ()})
    say(*_interface(claims, shapes), *shapes.legend(), "", *_requirements(needed), "")
    say(*_summary(rows, lost, _shortened(rows, claims)), "")
    if arguments.all or len(rows) <= _ROWS_SHOWN:
        say(*_table(rows, shapes), *shapes.legend())
    else:
        say(f"--all lists the {len(rows)} tensors")
    return 0


class _ShortShapes:
    """Prints shapes, with a short name such as `d1` in place of each long formula."""

    def __init__(self, taken: Collection[object]) -> None:
        self._spare = (name for n in itertools.count(1) if (name := f"d{n}") not in taken)
        self._names: dict[str, str] = {}
        self._explained = 0

    def text(self, shape: Declared | None) -> str:
        if shape is None:
            return "unknown rank"
        return f"[{', '.join(self._short('?' if dim is None else str(dim)) for dim in shape)}]"

    def _short(self, formula: str) -> str:
        if len(formula) > _LONGEST_FORMULA and formula not in self._names:
            self._names[formula] = next(self._spare)
        return self._names.get(formula, formula)

    def legend(self) -> list[str]:
        """Spells out the short names that no earlier legend has."""
        new, self._explained = list(self._names.items())[self._explained :], len(self._names)
        return [f"  where {name} = {formula}" for formula, name in new]


def _interface(claims: Claims, shapes: _ShortShapes) -> Iterator[str]:
    """An output has its proven shape, or else the declared one."""
    graph = claims.analysis.model.graph
    scope = claims.analysis.scope(graph)
    assert scope is not None
    for value in (value for value in graph.inputs if not value.is_initializer()):
        dtype = _type_name(declared_type(value))
        yield f"input  {value.name} {dtype or '?'} {shapes.text(declared_dims(value))}"
    for value in graph.outputs:
        fact, shape = claims.analysis.fact(value), declared_dims(value)
        if fact.dims is not None:
            shape = claims.spelling.of_all(scope.solver, graph, fact.dims)
        yield f"output {value.name} {_type_name(fact.dtype) or '?'} {shapes.text(shape)}"


def _requirements(needed: Requirements) -> Iterator[str]:
    for one in needed:
        yield f"requires {one.formula}"
        yield f"  for {one.op_type} {one.node}: {one.reason}"
    if not needed:
        yield "no requirement on the inputs' dims was found"
    for place, more in _alike(needed.unseen, lambda place: (place.op_type, place.reason)):
        yield f"may require more at {place.op_type} {place.node}{more}: {place.reason}"
    if len(needed.unseen) > _LOSSES_SHOWN:
        yield f"--json lists all {len(needed.unseen)} such places"


def _alike(places: Sequence[_T], key: Callable[[_T], Hashable]) -> Iterator[tuple[_T, str]]:
    """The first place of each of the first few kinds, with words such as " and 6 more"."""
    kinds = defaultdict(list)
    for place in places:
        kinds[key(place)].append(place)
    for first, *others in itertools.islice(kinds.values(), _LOSSES_SHOWN):
        yield first, f" and {len(others)} more" if others else ""


def _rows(claims: Claims) -> Iterator[Row]:
    analysis = claims.analysis
    for value in analysis.model.graph.inputs:
        if not value.is_initializer():
            dtype = _type_name(declared_type(value))
            yield Row(str(value.name), "input", "", dtype, declared_dims(value), True)
    for node, where in graphs.located_nodes(analysis.model):
        scope = analysis.scope(node.graph)
        for value in node.outputs if scope and node.op_type != "Constant" else ():
            fact, spelling = analysis.fact(value), claims.spelling
            assert scope is not None and node.graph is not None
            if not value.name or fact.items is not None:
                continue
            dims = fact.dims or ()
            shape = spelling.of_all(scope.solver, node.graph, dims)
            is_explained = None not in (
                fact.dtype,
                fact.dims,
                *(spelling.formula(scope.solver, dim) for dim in dims),
            )
            yield Row(
                value.name,
                graphs.qualified_op(node),
                where,
                _type_name(fact.dtype),
                None if fact.dims is None else shape,
                is_explained,
            )


def _type_name(dtype: ir.DataType | None) -> str | None:
    return None if dtype is None else dtype.name.lower()


def _table(rows: list[Row], shapes: _ShortShapes) -> Iterator[str]:
    cells = [("value", "op", "type", "shape")]
    cells += [(row.name, row.op_type, row.type or "?", shapes.text(row.shape)) for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_NAME) for column in zip(*cells)]
    location = ""
    for where, line in zip(["", *(row.location for row in rows)], cells):
        if where != location:
            yield f"in {(location := where) or 'the main graph'}:"
        yield "  ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip()


def _shortened(rows: list[Row], claims: Claims) -> int:
    """How many formulas would be shorter if no tensor were empty."""
    rows = [row for row in rows if row.explained and re.search(r"min\(|max\(", str(row.shape))]
    if not rows:
        return 0
    analysis = claims.analysis
    nonempty = dataclasses.replace(analysis.assumptions, assume_nonempty=True)
    promised = {(r.name, r.location): r.shape for r in _rows(Claims(analysis.model, nonempty))}
    return sum(
        len(str(promised.get((row.name, row.location), row.shape))) < len(str(row.shape))
        for row in rows
    )


def _summary(rows: list[Row], lost: list[Loss], shortened: int) -> Iterator[str]:
    inner = [row for row in rows if row.op_type != "input"]
    explained = sum(row.explained for row in inner)
    yield f"{explained} of {len(inner)} tensors follow from the inputs' dims"
    if shortened:
        yield f"{shortened} of them would be shorter with --assume-nonempty, if no tensor is empty"
    for loss, more in _alike(lost, lambda loss: (loss.op_type, loss.reason, loss.advice)):
        where = f", in {loss.location}" if loss.location else ""
        yield f"first lost at {loss.op_type} {loss.node}{where}{more}: {loss.reason}"
        yield f"  what would help: {loss.advice}"
    if len(lost) > _LOSSES_SHOWN:
        yield f"--json lists all {len(lost)} such places"
