"""Scalars that may hold a size, as in `sum / T` or `boxes / width`. They cause no error."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.effects import PRODUCTS
from onnx_reshape_rules._ops.facts import INTEGER_RANGES
from onnx_reshape_rules._ops.op import not_stated
from onnx_reshape_rules._passes.resize.axes import Axis, areas, joined, shifted
from onnx_reshape_rules._passes.resize.holders import HOLDERS
from onnx_reshape_rules._passes.resize.numbers import (
    MAX_NUMBERS,
    Meaning,
    Numbers,
    all_meanings,
    is_close,
    of_two_sides,
    pair_counts,
    plain_meanings,
    shares,
)
from onnx_reshape_rules._passes.resize.origins import Origins
from onnx_reshape_rules._passes.resize.walk import NodeEdit, Visit

_SCALING = ("Div", "Mul", "QLinearMul")


class _Operand(NamedTuple):
    visit: Visit
    slot: int | str
    values: np.ndarray
    like: np.ndarray
    """An array of its type."""


def _counts_along_an_axis(visit: Visit) -> bool:
    """Whether the op takes a size that `holders` knows nothing of."""
    op = visit.old.op
    return bool(op and op.sizes) and graphs.qualified_op(visit.node) not in HOLDERS


class Scalars:
    """A number that equals a size is followed where the graph shows what it means.

    It stays where the graph shows another meaning. Anywhere else it is a doubt.
    """

    def __init__(self, numbers: Numbers, origins: Origins) -> None:
        self._numbers, self._origins = numbers, origins
        self._walk, self._sizes = numbers.walk, numbers.sizes

    def run(self) -> None:
        operands = [operand for visit in self._walk.visits for operand in self._operands(visit)]
        pools = [self._pool(operand.visit) for operand in operands]
        # The 6 of a hard swish is found on maps of every size, and so is none of theirs.
        everywhere = {
            (one.visit.node.op_type, one.values.item())
            for one, pool in zip(operands, pools)
            if one.values.size == 1 and abs(one.values.item()) <= 6 and one.visit.changing()
            if not self._numbers.matching(one.values.item(), one.like, pool)
        }
        of_inputs = [meaning for size in self._numbers.inputs for meaning in plain_meanings(size)]
        for one, pool in zip(operands, pools):
            is_common = (one.visit.node.op_type, one.values.flat[0]) in everywhere
            is_telling = self._origins.positions[one.visit.node] or self._origins.summed(one.visit)
            self._judge(one, of_inputs if is_common and not is_telling else pool)

    def _operands(self, visit: Visit) -> Iterator[_Operand]:
        walk = self._walk
        if visit.is_constant and not self._may_hold_a_size(visit):
            return
        for slot in self._slots(visit):
            if isinstance(slot, str):
                if (held := visit.old.attr(slot, None)) is not None:
                    array = held.numpy() if isinstance(held, ir.TensorProtocol) else np.array(held)
                    like = array.astype(np.float32) if isinstance(held, float) else array
                    yield _Operand(visit, slot, array.astype(float), like)
            elif (
                visit.old.has(slot)
                and visit.input(slot) in walk.constants
                and visit.inputs[slot] is not None
            ):
                fact = walk.analysis.fact(visit.input(slot))
                shape = static(axis.size for axis in visit.axes(slot))
                is_small = shape is not None and 0 < math.prod(shape) <= MAX_NUMBERS
                values = walk.constants.numbers(visit.input(slot)) if is_small else None
                if values is not None and fact.dtype:
                    yield _Operand(visit, slot, values, np.empty(0, fact.dtype.numpy()))

    def _may_hold_a_size(self, visit: Visit) -> bool:
        """For a node on constants alone, most of which only prepare weights or shapes."""
        node, result = visit.node, visit.node.outputs[0]
        if visit.changing() or self._origins.sums[node] or result.is_graph_output():
            return True
        if node in self._walk.constants.shape_arithmetic:
            return False
        is_scalar = self._walk.analysis.fact(result).dims in ((), (1,))
        return node.op_type == "Gather" or (is_scalar and node.op_type in (*_SCALING, "Add", "Sub"))

    def _slots(self, visit: Visit) -> list[int | str]:
        """What `holders` has judged already is left out."""
        node, op = visit.node, visit.old.op
        if node.op_type == "Gather":  # only a row of a table, which may be a position
            is_table = visit.input() in self._walk.constants and not visit.changing()
            return [1] if is_table and visit.old.maybe_dims(1) in ((), (1,), (1, 1)) else []
        if node.op_type == "Concat" and node not in self._walk.constants.shape_arithmetic:
            return [*range(len(node.inputs))]
        if op is None or (node, None) in self._walk.tables:
            return [0] * (node.op_type == "Loop")
        operands = visit.roles.data if visit.roles and visit.roles.elementwise else ()
        slots = [*(operands if op.numbers is None else op.numbers)]
        if node.op_type in ("Pad", "Range") or _counts_along_an_axis(visit):
            slots += op.sizes
        # Such as the total length of a fused attention.
        if op.needs is not_stated and not op.sizes:
            facts = enumerate(visit.old.facts)
            slots += (i for i, fact in facts if fact and fact.dtype in INTEGER_RANGES)
        return slots

    def _pool(self, visit: Visit) -> list[Meaning]:
        """What a number at this node may stand for."""
        node, inputs, own = visit.node, self._numbers.inputs, visit.changing()
        positions, is_scaled = self._origins.positions[node], node.op_type in _SCALING
        telling = [*positions, *self._origins.sums[node]]
        telling += (whole for axis in positions for whole in self._sizes.symbols_in(axis))
        pool = [r for axis in telling for piece in axis.pieces() for r in all_meanings(piece)]
        plain = list(self._numbers.given)
        plain += (self._sizes.known(joined(cache)) for cache in dict.fromkeys(self._sizes.caches))
        if is_scaled or not (visit.roles and visit.roles.elementwise):
            shapes = (
                self._walk.axes(value) or () for value in (*node.inputs, *node.outputs) if value
            )
            plain += (area for axes in shapes for area in areas([*map(self._sizes.known, axes)]))
        pool += (meaning for size in plain for meaning in plain_meanings(size))
        if is_scaled:
            pool += (meaning for size in inputs if size in own for meaning in all_meanings(size))
            pool += (meaning for size in self._origins.sums[node] for meaning in pair_counts(size))
            pool += of_two_sides(*inputs) if len(inputs) == 2 else ()
        elif _counts_along_an_axis(visit):
            pool += (meaning for size in own for meaning in shares(size))
        # 255 is the range of a pixel far more often than the last of 256.
        return [r for r in pool if positions or {r.top.was, r.bottom.was} != {1, 255}]

    def _judge(self, operand: _Operand, pool: list[Meaning]) -> None:
        visit, slot, values, like = operand
        sure = self._meaning(operand) if values.size == 1 else None
        spot = visit.spot(slot if isinstance(slot, int) else None)
        if like.dtype.kind == "i":  # an integer may be any size in the model
            sizes = (self._walk.sizes_that_were(int(n)) for n in np.unique(abs(values)) if n > 3)
            pool = [*pool, *map(Meaning, itertools.chain(*sizes))]
        pool = pool if sure is None else sure
        if formula := self._numbers.formula(values, like, spot, pool, sure is not None):
            edit = NodeEdit(
                visit.node,
                "its number",
                tuple(self._numbers.inputs),
                lambda writer, _: writer.set_formula(visit.node, slot, formula.make),
                formula.words,
            )
            self._walk.edits.append(edit)

    def _meaning(self, operand: _Operand) -> list[Meaning] | None:
        """What the graph shows a scalar to be, if anything. It is empty for one that is no size."""
        visit, slot, values, like = operand
        op, number = visit.node.op_type, values.item()
        if op in ("Add", "Gather", "Range") and like.dtype.kind == "i" and slot != 2:
            pasts = (self._sizes.known(past) for past, _ in self._sizes.caches)
            found = [Meaning(past) for past in pasts if past.was == number and past.changes]
            return found[:1] or None
        is_scale = visit.old.effect in PRODUCTS and isinstance(slot, str)
        if not (op in _SCALING or is_scale) or not number:
            return None
        factor = 1 / number if op == "Div" and slot == 1 else number
        heads = self._origins.head_sizes(visit)
        if any(is_close(factor, [size**-0.5, size**-0.25], like).any() for size in heads):
            return []
        if op != "Div" and self._numbers.is_stride(factor, visit.changing()):
            return []
        divisor = self._origins.summed(visit) or self._side_of_a_grid(visit, 1 / factor)
        for size in (divisor, shifted(divisor, -1)) if divisor else ():
            if isinstance(size.was, int) and size.was > 1 and is_close(factor, 1 / size.was, like):
                return [*plain_meanings(size)][:2] * size.changes
        return None

    def _side_of_a_grid(self, visit: Visit, divisor: float) -> Axis | None:
        """For constant columns that are divided by the width of their map."""
        own = visit.changing()
        sides = [axis for axis in self._origins.positions[visit.node] if axis in own]
        is_map = len({whole for axis in own for whole in self._sizes.symbols_in(axis)}) > 1
        if len(sides) == 1 and is_map and visit.is_constant:
            return None if self._numbers.is_stride(divisor, sides) else sides[0]
        return None
