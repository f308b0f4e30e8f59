"""Products, reductions, losses and recurrent layers."""

from __future__ import annotations

import functools

from onnx_reshape_rules._dims.arithmetic import broadcast, broadcast_shapes
from onnx_reshape_rules._dims.poly import Dim, Dims
from onnx_reshape_rules._ops import scalars
from onnx_reshape_rules._ops.call import Call, NotKnown, Transfer, normalized
from onnx_reshape_rules._ops.facts import INTEGER_RANGES, Fact

ELEMENT_REDUCTIONS = {
    "ReduceMax": "Max",
    "ReduceMin": "Min",
    "ReduceProd": "Mul",
    "ReduceSum": "Add",
}


def matmul(call: Call, second: int = 1) -> Fact:
    return Fact(multiplied(call, call.dims(0), call.dims(second)))


def multiplied(call: Call, left: Dims, right: Dims) -> Dims:
    call.solver.require_equal(left[-1], right[-2 if len(right) > 1 else 0])
    batch = broadcast_shapes(call.solver, [left[:-2], right[:-2]])
    return (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))


def gemm(call: Call, second: int = 1) -> Fact:
    takes_any_rank = call.opset >= 29 and not call.node.domain
    left = call.dims() if takes_any_rank else call.maybe_dims() or call.fresh_dims(2)
    if len(left) != 2 and not takes_any_rank:
        raise NotKnown  # onnxruntime takes a vector for a row, if its inference cannot object
    if call.attr("transA", 0):
        left = (*left[:-2], *left[-2:][::-1])
    right = call.maybe_dims(second) or call.fresh_dims(2, second)
    inner, columns = right[::-1] if call.attr("transB", 0) else right
    call.solver.require_equal(left[-1], inner)
    return Fact((*left[:-1], columns))


def grouped_matmul(call: Call) -> Fact:
    return Fact((*call.dims(2), call.dims(1)[1 if call.attr("transB", 0) else 2]))


def loss(call: Call) -> list[Fact]:
    is_reduced = call.attr("reduction", "mean") != "none"
    return [Fact(() if is_reduced else call.maybe_dims(1)), Fact(call.maybe_dims())]


def einsum(call: Call) -> Fact:
    operands, arrow, output = call.attr("equation").replace(" ", "").partition("->")
    sizes: dict[str, Dim] = {}
    batches: list[Dims] = [()]
    for index, term in enumerate(operands.split(",")):
        dims = call.dims(index)
        head, _, tail = term.partition("...")
        end = len(dims) - len(tail)
        batches.append(dims[len(head) : end])
        for letter, dim in zip(head + tail, (*dims[: len(head)], *dims[end:]), strict=True):
            # onnxruntime broadcasts a size of 1, but not against a size of 0.
            known = sizes.setdefault(letter, dim)
            if known != dim:
                sizes[letter] = _einsum_size(call, known, dim, letter)
    if len(set(batches) - {()}) > 1:
        raise NotKnown
    if not arrow:
        output = "..." + "".join(sorted(c for c in sizes if operands.count(c) == 1))
    head, dots, tail = output.partition("...")
    batch = max(batches, key=len) if dots else ()
    return Fact((*(sizes[c] for c in head), *batch, *(sizes[c] for c in tail)))


def _einsum_size(call: Call, left: Dim, right: Dim, letter: str) -> Dim:
    solver = call.solver
    if solver.nonzero(left) and solver.nonzero(right):
        return broadcast(solver, left, right)
    return solver.opaque("einsum", left, right)


def _reduced(call: Call, axes: set[int]) -> Dims:
    if call.flag("keepdims", 1):
        return tuple(1 if axis in axes else dim for axis, dim in enumerate(call.dims()))
    return tuple(dim for axis, dim in enumerate(call.dims()) if axis not in axes)


def reduce(call: Call) -> Fact:
    source, axes = call.dims(), call.axes()
    if not axes and call.flag("noop_with_empty_axes", 0):
        return Fact(source)
    dims = _reduced(call, {normalized(a, len(source)) for a in axes or range(len(source))})
    op, dtype = ELEMENT_REDUCTIONS.get(call.node.op_type), call.fact().dtype
    if op and dtype in INTEGER_RANGES and set(dims) <= {1} and (elements := call.elements()):
        result = functools.reduce(functools.partial(scalars.INTEGER_OPS[op], call.solver), elements)
        if scalars.fits(result, dtype):
            return Fact(dims, (result,), dtype)
    return Fact(dims)


def arg_reduce(call: Call) -> Fact:
    return Fact(_reduced(call, {normalized(call.attr("axis", 0), len(call.dims()))}))


def recurrent(call: Call) -> list[Fact]:
    first, second, _ = call.maybe_dims() or call.fresh_dims(3)
    directions = 2 if call.attr("direction", "forward") == "bidirectional" else 1
    hidden = call.attr("hidden_size", None) or call.dims(2)[2]
    if call.attr("layout", 0):
        state = Fact((first, directions, hidden))
        return [Fact((first, second, directions, hidden)), state, state]
    state = Fact((directions, second, hidden))
    return [Fact((first, directions, second, hidden)), state, state]


_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"

TRANSFERS: dict[str, Transfer] = {
    "Det": lambda call: Fact(call.dims()[:-2]),
    "Einsum": einsum,
    "Gemm": gemm,
    "GroupedMatMul": grouped_matmul,
    "QLinearMatMul": functools.partial(matmul, second=3),
    **dict.fromkeys(("MatMul", "MatMulInteger"), matmul),
    **dict.fromkeys(("ArgMax", "ArgMin"), arg_reduce),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), loss),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), recurrent),
    **{f"Reduce{kind}": reduce for kind in _REDUCTIONS.split()},
}
