"""Matrix products."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

from onnx_reshape_rules._dims.arithmetic import broadcast_shapes
from onnx_reshape_rules._dims.conditions import Condition, condition, equal
from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.elementwise import same_shape
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.needs import agree, broadcastable, stretches_to
from onnx_reshape_rules._ops.op import NoRoles, Op, having, microsoft, not_stated
from onnx_reshape_rules._ops.roles import Roles, batch_on, first_axis_of, lane, present
from onnx_reshape_rules._ops.types import FIRST, FLOAT, TypeSource, like


def matmul(call: Call, second: int = 1) -> Fact:
    return Fact(multiplied(call, call.dims(0), call.dims(second)))


def multiplied(call: Call, left: Dims, right: Dims) -> Dims:
    call.solver.require_equal(left[-1], right[-2 if len(right) > 1 else 0], _INNER)
    batch = broadcast_shapes(call.solver, [left[:-2], right[:-2]])
    return (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))


def matmul_roles(call: Call, other: int = 1) -> Roles:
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
        apart=tuple(columns),
        openings=None if is_stack else (lane(call, {0: 0}, 0),),
    )


def quantized_matmul_roles(call: Call, other: int, per_column: Sequence[int]) -> Roles:
    """Only with scales and zero points that do not tell rows, or matrices, apart."""
    for index in set(present(call)) - {0, other}:
        dims = call.dims(index)
        if len(dims) > 1 or (index not in per_column and dims not in ((), (1,))):
            raise NotKnown
    return matmul_roles(call, other)


def matmul_needs(call: Call, other: int = 1) -> Iterable[Condition]:
    return broadcastable(call.dims(0)[:-2], call.dims(other)[:-2])


def fused_matmul(call: Call) -> Fact:
    return Fact(multiplied(call, _operand(call, 0, "A"), _operand(call, 1, "B")))


def _operand(call: Call, index: int, letter: str) -> Dims:
    return tuple(call.dims(index)[axis] for axis in _operand_axes(call, index, letter))


def _operand_axes(call: Call, index: int, letter: str) -> Sequence[int]:
    """The axes of an input of FusedMatMul, in the order in which it multiplies them."""
    axes = list(range(len(call.dims(index))))
    if len(axes) > 2 and call.attr(f"transBatch{letter}", 0):
        axes = [*axes[1:-1], axes[0], axes[-1]]
    if len(axes) > 1 and call.attr(f"trans{letter}", 0):
        axes = [*axes[:-2], axes[-1], axes[-2]]
    return axes


def fused_matmul_roles(call: Call) -> Roles:
    roles, moves_batch = (
        matmul_roles(call),
        call.attr("transBatchA", 0) or call.attr("transBatchB", 0),
    )
    if not (moves_batch or call.attr("transA", 0) or call.attr("transB", 0)):
        return roles
    orders = _operand_axes(call, 0, "A"), _operand_axes(call, 1, "B")
    if min(map(len, orders)) < 2:
        raise NotKnown
    lanes = tuple(
        old._replace(inputs=tuple(a if a is None else o[a] for a, o in zip(old.inputs, orders)))
        for old in roles.lanes
    )
    if moves_batch:
        return Roles(lanes, roles.data, any_rank=False)
    in_front = lane(call, {0: 0, 1: 0}, 0)
    return Roles(lanes, roles.data, broadcasts=roles.data, any_rank=False, openings=(in_front,))


def fused_matmul_needs(call: Call) -> Iterable[Condition]:
    return broadcastable(_operand(call, 0, "A")[:-2], _operand(call, 1, "B")[:-2])


def matmul_packed_weights(call: Call) -> Fact:
    if not call.attr("transB", 1):
        raise NotKnown
    return Fact((*call.dims()[:-1], call.attr("N")))


def packed_matmul_roles(call: Call) -> Roles:
    """The weights are packed, and count as parameters."""
    rank = len(call.dims())
    lanes = tuple(lane(call, {0: axis}, axis, along=axis == rank - 1) for axis in range(rank))
    return Roles(lanes, last=lanes[-1:])


def packed_matmul_needs(call: Call) -> Iterator[Condition]:
    yield condition(_INNER, equal(call.dims()[-1], call.attr("K")))


def gemm(call: Call, second: int = 1) -> Fact:
    takes_any_rank = call.opset >= 29 and not call.node.domain
    left = call.dims() if takes_any_rank else call.maybe_dims() or call.fresh_dims(2)
    if len(left) != 2 and not takes_any_rank:
        raise NotKnown  # onnxruntime takes a vector for a row, if its inference cannot object
    if call.attr("transA", 0):
        left = (*left[:-2], *left[-2:][::-1])
    right = call.maybe_dims(second) or call.fresh_dims(2, second)
    inner, columns = right[::-1] if call.attr("transB", 0) else right
    call.solver.require_equal(left[-1], inner, _INNER)
    return Fact((*left[:-1], columns))


def gemm_roles(call: Call, other: int = 1, addend: int = 2) -> Roles:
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


def gemm_needs(call: Call, addend: int = 2) -> Iterable[Condition]:
    return stretches_to(call.dims(addend), call.output_dims(), "bias") if call.has(addend) else ()


def grouped_matmul(call: Call) -> Fact:
    return Fact((*call.dims(2), call.dims(1)[1 if call.attr("transB", 0) else 2]))


def distances(call: Call) -> Fact:
    return Fact((call.dims(0)[0], call.dims(1)[0]))


def determinant_roles(call: Call) -> Roles:
    if len(call.dims()) < 3:
        raise NotKnown
    return batch_on(call, {0: 0})


def _matmul(other: int, per_column: Sequence[int], *types: TypeSource) -> Op:
    """A quantised MatMul, with its second matrix at `other`."""
    return Op(
        functools.partial(matmul, second=other),
        functools.partial(quantized_matmul_roles, other=other, per_column=per_column),
        types,
        functools.partial(matmul_needs, other=other),
    )


_INNER = "its matrices' inner sizes must agree"
_ALPHA = ("alpha",)
_SQUARE = agree("its matrices must be square", (0, -1), (0, -2))

_PRODUCTS = {
    "Gemm": Op(gemm, gemm_roles, needs=gemm_needs, numbers=_ALPHA),
    "GroupedMatMul": Op(grouped_matmul, NoRoles.UNTESTED, needs=not_stated),
    "MatMul": Op(matmul, matmul_roles, needs=matmul_needs),
    "MatMulInteger": _matmul(1, (3,)),
    "QLinearMatMul": _matmul(3, (4, 5)),
    "com.microsoft.DynamicQuantizeMatMul": Op(matmul, NoRoles.WHOLE, (FIRST,), matmul_needs),
    "com.microsoft.FusedGemm": Op(gemm, gemm_roles, (FIRST,), gemm_needs, numbers=_ALPHA),
    **microsoft(
        "FusedMatMul FusedMatMulActivation TransposeMatMul",
        Op(fused_matmul, fused_matmul_roles, (FIRST,), fused_matmul_needs, numbers=_ALPHA),
    ),
    "com.microsoft.GemmFastGelu": Op(matmul, NoRoles.UNTESTED, (FIRST,), not_stated),
    **microsoft(
        "MatMulBnb4 MatMulNBits",
        Op(matmul_packed_weights, packed_matmul_roles, (FIRST,), packed_matmul_needs),
    ),
    "com.microsoft.MatMulInteger16": _matmul(1, ()),
    "com.microsoft.MatMulIntegerToFloat": _matmul(1, (3, 5, 6), like(2)),
    **microsoft("MoE QMoE", Op(same_shape, NoRoles.UNTESTED, (FIRST,), not_stated)),
    "com.microsoft.QGemm": Op(
        functools.partial(gemm, second=3),
        functools.partial(gemm_roles, other=3, addend=6),
        (like(8, otherwise=FLOAT),),
        functools.partial(gemm_needs, addend=6),
        numbers=_ALPHA,
    ),
}
OPS = {
    **having(Effect.MULTIPLIES, _PRODUCTS),
    "Det": Op(lambda call: Fact(call.dims()[:-2]), determinant_roles, needs=_SQUARE),
    "com.microsoft.CDist": Op(
        distances,
        first_axis_of(0),
        (FIRST,),
        agree("its points must have as many coordinates", (0, 1), (1, 1)),
    ),
    "com.microsoft.Inverse": Op(same_shape, determinant_roles, (FIRST,), not_stated),
}
