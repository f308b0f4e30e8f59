"""Products, reductions, recurrent layers and attention."""

from __future__ import annotations

import functools

from onnx_reshape_rules._shapes.arithmetic import broadcast, broadcast_shapes, floor_divide
from onnx_reshape_rules._shapes.call import Call, NotKnown, Transfer, normalized
from onnx_reshape_rules._shapes.facts import INTEGER_RANGES, Fact
from onnx_reshape_rules._shapes.ops import scalars
from onnx_reshape_rules._shapes.poly import Dim, Dims

ELEMENT_REDUCTIONS = {
    "ReduceMax": "Max",
    "ReduceMin": "Min",
    "ReduceProd": "Mul",
    "ReduceSum": "Add",
}


def matmul(call: Call, second: int = 1) -> Fact:
    left, right = call.dims(0), call.dims(second)
    call.solver.require_equal(left[-1], right[-2 if len(right) > 1 else 0])
    batch = broadcast_shapes(call.solver, [left[:-2], right[:-2]])
    return Fact((*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ())))


def gemm(call: Call) -> Fact:
    left, right = (call.maybe_dims(index) or call.fresh_dims(2, index) for index in (0, 1))
    rows, inner = left[::-1] if call.attr("transA", 0) else left
    other_inner, columns = right[::-1] if call.attr("transB", 0) else right
    call.solver.require_equal(inner, other_inner)
    return Fact((rows, columns))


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
    if call.attr("keepdims", 1):
        return tuple(1 if axis in axes else dim for axis, dim in enumerate(call.dims()))
    return tuple(dim for axis, dim in enumerate(call.dims()) if axis not in axes)


def reduce(call: Call) -> Fact:
    source, axes = call.dims(), call.axes()
    if not axes and call.attr("noop_with_empty_axes", 0):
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


def attention(call: Call) -> list[Fact]:
    query, key, value = call.dims(0), call.dims(1), call.dims(2)
    if len(query) == 4:
        output: Dims = (*query[:3], value[3])
    else:
        heads = call.attr("kv_num_heads")
        key, value = (
            (dims[0], heads, dims[1], floor_divide(call.solver, dims[2], heads))
            for dims in (key, value)
        )
        output = (*query[:2], value[3] * call.attr("q_num_heads"))
    if not call.has(4) or call.maybe_dims(4) is None:
        return [Fact(output)]
    length = call.dims(4)[2] + key[2]
    return [Fact(output), *(Fact((query[0], dims[1], length, dims[3])) for dims in (key, value))]


_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"

TRANSFERS: dict[str, Transfer] = {
    "Attention": attention,
    "Einsum": einsum,
    "Gemm": gemm,
    "QLinearMatMul": functools.partial(matmul, second=3),
    **dict.fromkeys(("MatMul", "MatMulInteger"), matmul),
    **dict.fromkeys(("ArgMax", "ArgMin"), arg_reduce),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), recurrent),
    **{f"Reduce{kind}": reduce for kind in _REDUCTIONS.split()},
}
