"""The conditions on sizes that many ops share."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from onnx_reshape_rules._dims.conditions import BROADCASTS, Condition, condition, equal
from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._ops.call import Call, normalized
from onnx_reshape_rules._ops.op import Needs
from onnx_reshape_rules._ops.roles import present


def broadcastable(*shapes: Dims) -> Iterator[Condition]:
    for one, other in itertools.combinations(dict.fromkeys(shapes), 2):
        for left, right in zip(reversed(one), reversed(other)):
            if left != right and 1 not in (left, right):
                yield condition(
                    BROADCASTS,
                    equal(left, right),
                    equal(left, 1),
                    equal(right, 1),
                    about=(left, right),
                )


def inputs_broadcast(*indices: int) -> Needs:
    """The inputs at these positions, or else all, must broadcast against each other."""
    return lambda call: broadcastable(*map(call.dims, present(call, indices or None)))


def stretches_to(shape: Dims, target: Dims, what: str) -> Iterator[Condition]:
    """Broadcasting in one direction."""
    for size, wanted in zip(reversed(shape), reversed(target)):
        yield condition(f"its {what} must fit its input", equal(size, wanted), equal(size, 1))


def agree(reason: str, *axes: tuple[int, int]) -> Needs:
    """The same size on each of these axes, given as (input, axis), of the inputs that are there."""

    def needs(call: Call) -> Iterator[Condition]:
        shapes = [(call.dims(index), axis) for index, axis in axes if call.has(index)]
        sizes = [dims[normalized(axis, len(dims))] for dims, axis in shapes]
        return (
            condition(reason, equal(sizes[0], size), about=(sizes[0], size)) for size in sizes[1:]
        )

    return needs


def all_of(*several: Needs) -> Needs:
    return lambda call: itertools.chain.from_iterable(needs(call) for needs in several)
