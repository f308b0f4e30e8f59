"""Trying each kind of formula on each constant, whole and then part by part."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._passes.resize.axes import Axis, SizedAxes, areas, exported
from onnx_reshape_rules._passes.resize.doubts import Spot
from onnx_reshape_rules._passes.resize.makers import ArrayMaker, ConstantFormula, is_float
from onnx_reshape_rules._passes.resize.numbers import MAX_NUMBERS, Numbers, plain_meanings
from onnx_reshape_rules._passes.resize.tables.bands import band, distances
from onnx_reshape_rules._passes.resize.tables.learned import learned
from onnx_reshape_rules._passes.resize.tables.lines import lines
from onnx_reshape_rules._passes.resize.tables.table import Findings, Table
from onnx_reshape_rules._passes.resize.tables.waves import Waves
from onnx_reshape_rules._passes.resize.walk import NodeEdit, Walk

_Finder = Callable[[Table], ConstantFormula | None]
Reader = tuple[ir.Node, int | None]


def rewrite_tables(numbers: Numbers) -> dict[Reader, list[Axis]]:
    """Notes an edit for each constant that changes. Gives the axes that each counts along."""
    walk, tables, readers = numbers.walk, dict[object, Table](), dict[Reader, object]()
    for (node, index), blanks in walk.tables.items():
        axes = tuple(map(walk.sizes.known, blanks))
        if any(axis.changes for axis in axes):
            value = node.outputs[0] if index is None else node.inputs[index]
            assert value is not None
            spot = Spot(node, value)
            if (value, axes) not in tables:
                if (array := _contents(walk, node, value)) is None:
                    walk.doubts.refuse(spot, f"its constant {value.name!r} cannot be read")
                    continue
                if not array.size:
                    walk.doubts.refuse(spot, f"its constant {value.name!r} has no elements")
                    continue
                tables[value, axes] = Table(array, axes, spot, numbers, Findings())
            readers[node, index] = value, axes
    kinds: list[_Finder] = [lines, band, distances, Waves(list(tables.values())), learned]
    # Grids go first: a number is a stride only beside one.
    order = sorted(tables, key=lambda key: -len(np.unique(tables[key].array)))
    formulas = {key: _fit(tables[key], kinds) for key in order}
    has_fractions = any(table.findings.has_fractions for table in tables.values())
    for key, table in tables.items():
        if formulas[key] is None:
            sizes = " and ".join(walk.sizes.text(table.axes[at]) for at in table.moving)
            name = table.spot.constant and table.spot.constant.name
            reason = f"its constant {name!r} was made for {sizes}, and no formula gives it"
            walk.doubts.refuse(table.spot, reason)
        elif has_fractions and table.findings.small_values:
            table.doubt("may hold fractions of the sides, as the model's priors do")
    for (node, index), key in readers.items():
        if formula := formulas[key]:
            walk.edits.append(_edit(node, index, tables[key], formula))
    return {reader: tables[key].findings.counts for reader, key in readers.items()}


def _contents(walk: Walk, node: ir.Node, value: ir.Value) -> np.ndarray | None:
    if walk.constants.is_stored(value):
        return walk.constants.array(value)
    bounds = [walk.constants.numbers(bound) for bound in node.inputs if bound]
    dtype, known = walk.analysis.fact(value).dtype, [b.item() for b in bounds if b is not None]
    return np.arange(*known).astype(dtype.numpy()) if dtype and len(known) == 3 else None


def _edit(node: ir.Node, index: int | None, table: Table, formula: ConstantFormula) -> NodeEdit:
    name = table.spot.constant and table.spot.constant.name
    what = "its result" if index is None else f"its constant {name!r}"
    words = f"{formula.words}, for {list(exported(table.axes))}"
    return NodeEdit(
        node, what, table.axes, lambda w, _: w.set_formula(node, index, formula.make), words
    )


def _fit(table: Table, kinds: list[_Finder]) -> ConstantFormula | None:
    compact = table.compact()
    if not compact.moving:
        found: ConstantFormula | None = _uniform(table, compact.array)
    else:
        whole = (kind(compact) for kind in kinds)
        found = next(filter(None, whole), None) or _by_parts(compact, kinds)
    if found is None or compact.axes == table.axes:
        return found
    inner = found.make
    return found._replace(make=lambda maker: maker.expand(inner(maker), table.axes))


def _uniform(table: Table, values: np.ndarray) -> ConstantFormula:
    """The values are the same at every position, but may hold a size themselves."""
    numbers, found = table.numbers, None
    if values.itemsize > 1 and values.size <= MAX_NUMBERS:
        pool = [r for size in (*areas(table.axes), *numbers.given) for r in plain_meanings(size)]
        if values.size > 1 or not numbers.is_stride(float(values.item()), table.axes):
            found = numbers.formula(values.astype(float), values, table.spot, pool)
    if found is None and is_float(values) and table.moving:
        table.findings.small_values |= bool((values.astype(float) % 1).any())
    return found or ConstantFormula(
        lambda maker: maker.constant(values), "the same at every position"
    )


def _by_parts(table: Table, kinds: list[_Finder]) -> ConstantFormula | None:
    """Takes apart the first axis that has segments or factors."""
    at = next((at for at in table.moving if table.axes[at].parts), None)
    if at is None or (lengths := static(exported(table.axes[at].parts))) is None:
        return None
    axis, array = table.axes[at], table.array

    def with_parts(*parts: Axis) -> SizedAxes:
        return (*table.axes[:at], *parts, *table.axes[at + 1 :])

    if not axis.is_joined:
        cut = array.reshape(*array.shape[:at], *lengths, *array.shape[at + 1 :])
        if (inner := _fit(table.piece(cut, with_parts(*axis.parts)), kinds)) is None:
            return None
        return inner._replace(make=lambda maker: maker.reshape(inner.make(maker), table.axes))
    pieces, formulas = np.split(array, list(itertools.accumulate(lengths))[:-1], at), []
    for index, (piece, segment) in enumerate(zip(pieces, axis.parts)):
        is_front = index == len(pieces) - 1 and not any(s.changes for s in axis.parts[:index])
        if (found := _fit(table.piece(piece, with_parts(segment), is_front), kinds)) is None:
            return None
        formulas.append(found)

    def make(maker: ArrayMaker) -> Any:
        return maker.concat([formula.make(maker) for formula in formulas], at)

    words = ", then ".join(dict.fromkeys(formula.words for formula in formulas))
    return ConstantFormula(make, f"in {len(formulas)} segments: {words}")
