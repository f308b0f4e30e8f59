"""Matrix products."""

from __future__ import annotations

import functools
import string
from collections.abc import Sequence

from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.roles.lanes import Describe, Roles, lane, present


def matmul(call: Call, other: int = 1) -> Roles:
    """Beside a lone matrix or vector on the right, the rows are one more leading axis."""
    left, right = len(call.dims(0)), len(call.dims(other))
    if not right or left < (2 if right > 2 else 1):
        raise NotKnown
    stacked = max(left, right, 2) - 2
    lacking = {0: stacked + 2 - left, other: stacked + 2 - right}
    stack = tuple(
        lane(call, {index: a - lacks for index, lacks in lacking.items() if a >= lacks}, a)
        for a in range(stacked)
    )
    rows = (lane(call, {0: left - 2}, stacked),) if left > 1 else ()
    inner = lane(call, {0: left - 1, other: max(right - 2, 0)}, None, along=True)
    columns = [lane(call, {other: right - 1}, stacked + len(rows), along=True)] * (right > 1)
    last = (*(rows if right > 2 else ()), inner, *columns)
    is_stack = right > 1 and left > 1
    return Roles(
        (*stack, *rows, inner, *columns),
        (0, other),
        broadcasts=(0, other) if is_stack else (),
        last=last,
        openings=None if is_stack else (lane(call, {0: 0}, 0),),
    )


def quantized_matmul(call: Call, other: int, per_column: Sequence[int]) -> Roles:
    """Only with scales and zero points that do not tell rows, or matrices, apart."""
    for index in set(present(call)) - {0, other}:
        dims = call.dims(index)
        if len(dims) > 1 or (index not in per_column and dims not in ((), (1,))):
            raise NotKnown
    return matmul(call, other)


def fused_matmul(call: Call) -> Roles:
    if any(call.attr(name, 0) for name in ("transA", "transB", "transBatchA", "transBatchB")):
        raise NotKnown
    return matmul(call)


def packed_matmul(call: Call) -> Roles:
    """The weights are packed, and count as parameters."""
    rank = len(call.dims())
    lanes = tuple(lane(call, {0: axis}, axis, along=axis == rank - 1) for axis in range(rank))
    return Roles(lanes, last=lanes[-1:])


def gemm(call: Call, other: int = 1, addend: int = 2) -> Roles:
    left, right = bool(call.attr("transA", 0)), bool(call.attr("transB", 0))
    bias = len(call.dims(addend)) if call.has(addend) else 0
    if len(call.dims(0)) != 2 or len(call.dims(other)) != 2:
        raise NotKnown
    lanes = (
        lane(call, {0: int(left), addend: 0 if bias == 2 else None}, 0),
        lane(call, {0: 1 - left, other: int(right)}, None, along=True),
        lane(call, {other: 1 - right, addend: bias - 1 if bias else None}, 1, along=True),
    )
    data = present(call, (0, other, addend))
    return Roles(lanes, data, broadcasts=data[2:], any_rank=False)


def einsum_terms(call: Call) -> tuple[list[str], str]:
    """The letters of each operand and of the output, with any ellipsis written out."""
    equation = call.attr("equation").replace(" ", "")
    left, arrow, result = equation.partition("->")
    terms = left.split(",")
    if len(terms) != len(call.facts):
        raise NotKnown
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    hidden = [len(call.dims(i)) - len(term.replace("...", "")) for i, term in enumerate(terms)]
    spare = "".join(c for c in string.ascii_letters if c not in equation)[: max(hidden)]
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden)]
    if any(len(term) != len(call.dims(index)) for index, term in enumerate(terms)):
        raise NotKnown
    return terms, result.replace("...", spare)


def einsum(call: Call) -> Roles:
    terms, result = einsum_terms(call)
    if any(len(set(term)) < len(term) for term in terms):
        raise NotKnown  # A diagonal: two axes of one tensor in one lane.
    lanes = tuple(
        lane(
            call,
            {index: term.index(letter) for index, term in enumerate(terms) if letter in term},
            result.index(letter) if letter in result else None,
            along=letter not in result,
        )
        for letter in dict.fromkeys("".join(terms))
    )
    return Roles(lanes, present(call), any_rank=False)


TABLE: dict[str, Describe] = {
    "Einsum": einsum,
    "Gemm": gemm,
    "MatMul": matmul,
    "MatMulInteger": functools.partial(quantized_matmul, other=1, per_column=(3,)),
    "QLinearMatMul": functools.partial(quantized_matmul, other=3, per_column=(4, 5)),
    "com.microsoft.FusedGemm": gemm,
    "com.microsoft.FusedMatMul": fused_matmul,
    "com.microsoft.MatMulNBits": packed_matmul,
    "com.microsoft.QGemm": functools.partial(gemm, other=3, addend=6),
}
