"""Sizes that leave no trace in a file, though constants may have been folded from them."""

from __future__ import annotations

import math

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._passes.resize.axes import sizes_of
from onnx_reshape_rules._passes.resize.walk import Visit, Walk

_FILLING = ("ConstantOfShape", "Expand", "Pad", "Tile")
_ANY_STEP = math.lcm(*range(1, 33), 2**12)
"""A size that grows by this keeps its remainder by any likely stride or window."""


def doubt_what_left_no_trace(walk: Walk) -> None:
    """A table for a length of 1 looks like a bias. So does one for the position behind a cache."""
    sizes = walk.sizes
    pasts = [past for past, _ in sizes.caches if sizes.known(past).changes]
    seen, given = set[ir.Value](), sizes_of(sizes.symbols.values())
    edited = {e.node for e in walk.edits if any(sizes.known(axis).changes for axis in e.axes)}
    for visit in walk.visits:
        if not (visit.roles and visit.roles.elementwise) or visit.is_constant:
            continue
        result = walk.changing(visit.node.outputs[0])
        units = [axis for axis in result if axis.was == 1 and axis.size not in given]
        for index in visit.roles.data if units or pasts else ():
            if (value := visit.input(index)) in seen or not _may_be_a_table(visit, index, edited):
                continue
            seen.add(value)
            if units:
                visit.doubt(f"its constant may hold {sizes.text(units[0])}, which was 1", index)
            elif len(visit.axes(index)) > 2:
                visit.doubt(f"its constant may hold positions behind {sizes.text(pasts[0])}", index)


def doubt_sizes_that_shrink(walk: Walk) -> None:
    """A trace keeps `33 - H` of "same" padding, but not the rounding of H from which 33 came."""
    sizes = walk.sizes
    far = {index: symbol.length + _ANY_STEP for index, symbol in sizes.symbols.items()}
    for visit in (visit for visit in walk.visits if visit.node.op_type in _FILLING):
        for index, value in enumerate(visit.node.inputs):
            for dim in map(sizes.known_dim, walk.elements.get(value, ()) if value else ()):
                was, later = sizes.as_exported(dim), sizes.evaluate(dim, far)
                if was is not None and later is not None and later < was >= 0:
                    names = " and ".join(map(sizes.name_of, sorted(sizes.roots(dim))))
                    visit.doubt(
                        f"it adds less as {names} grows, to reach a size that may be baked in",
                        index,
                    )


def _may_be_a_table(visit: Visit, index: int, edited: set[ir.Node]) -> bool:
    """Whether an input is a constant that varies, and is computed from nothing that follows."""
    value, constants = visit.input(index), visit.walk.constants
    if value not in constants or visit.inputs[index] is None or constants.is_uniform(value):
        return False
    shape, pending, seen = static(sizes_of(visit.axes(index))), [value], set[ir.Node]()
    while pending:
        if (node := pending.pop().producer()) and node not in seen:
            seen.add(node)
            pending += filter(None, node.inputs)
    return shape is not None and math.prod(shape) > 1 and seen.isdisjoint(edited)
