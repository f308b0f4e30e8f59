"""Lifting the ops for which their roles do not say enough."""

from __future__ import annotations

import functools
import math
import string

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.view import VIEW_OPS
from onnx_reshape_rules._dims.poly import Poly, product, static
from onnx_reshape_rules._emit.reshapes import reshape
from onnx_reshape_rules._layouts.factors import IN_FRONT, Place
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import Call, normalized
from onnx_reshape_rules._ops.einsum import einsum_terms
from onnx_reshape_rules._ops.roles import lane
from onnx_reshape_rules._ops.views import allowzero_of
from onnx_reshape_rules._passes.rebatch.lifting import Lift, Lifter
from onnx_reshape_rules._passes.rebatch.refusal import required_roles
from onnx_reshape_rules._passes.rebatch.stacks import Shared, Stack, placed
from onnx_reshape_rules._passes.rebatch.writer import Writer


def view(lifter: Lifter, call: Call) -> None:
    """Writes nothing: whichever op reads the result says what shape it needs."""
    stack, output, writer = lifter.stack(call), call.node.outputs[0], lifter.writer
    dims = lifter.follower.sample_dims(output)
    lifter.tensors[output] = stack.reshaped(writer, dims)
    if static(dims) is not None or call.node.op_type != "Reshape":
        return
    lifter.note_parameters(call, (0,))
    target = lifter.operand(call.node, 1)
    if lifter.follower.count > 1 or not isinstance(target, Shared):
        return

    @functools.cache
    def reshaped(inner: Writer) -> ir.Value:
        """What a 0 or a -1 in the target comes to, only the Reshape itself may tell."""
        (_, source), value = next(iter(stack.forms.items()))
        value = reshape(inner.dims, value, source, (inner.batch, *stack.dims))
        entries = inner.node("Concat", inner.vector((inner.batch,)), target.value, axis=0)
        return inner.node("Reshape", value, entries, allowzero=1 if allowzero_of(call) else None)

    def size(inner: Writer, axis: int) -> ir.Value:
        return inner.dims.axis(reshaped(inner), axis + 1)

    for axis, dim in enumerate(dims):
        if isinstance(dim, Poly):
            writer.dims.last_resorts.setdefault(dim, functools.partial(size, axis=axis))


def expand(lifter: Lifter, call: Call) -> None:
    is_idle = call.dims() == lifter.follower.dims(call.node.outputs[0])
    (view if is_idle else Lifter.by_roles)(lifter, call)


def transpose(lifter: Lifter, call: Call) -> None:
    roles = required_roles(call)
    choice, inputs = lifter.on_best_lane(call, roles)
    perm, at = [lane.inputs[0] or 0 for lane in roles.lanes], choice.lane.inputs[0] or 0
    if choice.extra:
        perm = [axis + (axis >= at) for axis in perm]
        perm.insert(choice.output(0).axis, at)
    lifter.write(call.node, inputs, choice.outputs, perm=perm or None)


def shape(lifter: Lifter, call: Call) -> None:
    """The sizes that the original saw, for they may end up in what it computes."""
    if call.node.op_type == "Shape":
        sizes = lifter.writer.vector(call.dims()[call.attr("start", 0) : call.attr("end", None)])
    else:
        sizes = lifter.writer.step("Squeeze", lifter.writer.vector((product(call.dims()),)), [0])
    lifter.bind(call.node.outputs[0], lifter.writer.node("Identity", sizes), None)


def einsum(lifter: Lifter, call: Call) -> None:
    node, (terms, result) = call.node, einsum_terms(call)
    stacked = {i: 0 for i, value in enumerate(node.inputs) if value in lifter.follower.batched}
    roles = required_roles(call)._replace(openings=(lane(call, stacked, 0),))
    choice, inputs = lifter.on_best_lane(call, roles)
    equation = call.attr("equation")
    if choice.extra:
        new = next(letter for letter in string.ascii_letters if letter not in "".join(terms))
        terms = [new * (index in stacked) + term for index, term in enumerate(terms)]
        equation = f"{','.join(terms)}->{new}{result}"
    lifter.write(node, inputs, choice.outputs, equation=equation)


def resize(lifter: Lifter, call: Call) -> None:
    """Keeps the batch out of `sizes` by exact scales. onnxruntime may overlook `axes`."""
    choice, inputs = lifter.on_best_lane(call, required_roles(call))
    rank, batch_axis = len(call.dims()), choice.output(0).axis
    axes = [normalized(axis, rank) for axis in call.attr("axes", range(rank))]
    if batch_axis in axes and call.has(3) and call.vector(3):
        writer = lifter.writer
        lifter.note_parameters(call, (0,))
        dims = choice.output(0).filled(
            lifter.follower.sample_dims(call.node.outputs[0]), writer.batch
        )
        scales = _exact_scales(static(tuple(call.dims()[a] for a in axes)), static(call.vector(3)))
        if scales:
            inputs[2:] = [writer.constant(scales, dtype=ir.DataType.FLOAT)]
        else:
            inputs[3] = writer.vector(tuple(dims[axis] for axis in axes))
    lifter.write(call.node, inputs, choice.outputs)


def affine_grid(lifter: Lifter, call: Call) -> None:
    stack = lifter.stack(call)
    lifter.note_parameters(call, (0,))
    size = lifter.writer.vector((stack.dims[0] * lifter.writer.batch, *call.vector(1)[1:]))
    lifter.write(call.node, [stack.at(Place(0)), size], [Place(0)] * 2)


def max_pool(lifter: Lifter, call: Call) -> None:
    """Its indices count through the whole tensor, and so through all earlier samples."""
    node, writer = call.node, lifter.writer
    if all(map(graphs.is_idle, node.outputs[1:])) or writer.opset < 10:
        return lifter.by_roles(call)
    stack = lifter.stack(call)
    lifter.write(node, [stack.at(Place(0))], [Place(0)] * 2)
    size = writer.vector((product(stack.dims),))
    indices = placed(lifter.tensors[node.outputs[1]], writer, Place(0))
    indices.name = None
    lifter.bind(node.outputs[1], writer.node("Mod", indices, size), Place(0))


def max_unpool(lifter: Lifter, call: Call) -> None:
    """Adds to each sample's indices the position at which its result starts."""
    node, writer = call.node, lifter.writer
    data, indices = lifter.operand(node, 0), lifter.operand(node, 1)
    dims = lifter.follower.sample_dims(node.outputs[0])
    if writer.opset < 11 or dims[0] != 1 or not lifter.follower.batched.isdisjoint(node.inputs[2:]):
        return lifter.by_roles(call)
    starts = writer.node("Mul", _sample_numbers(writer, len(dims)), writer.vector((product(dims),)))
    moved = writer.node("Add", placed(indices, writer, Place(0)), starts)
    sizes = [writer.vector(Place(0).filled(dims, writer.batch))] * call.has(2)
    lifter.write(node, [placed(data, writer, Place(0)), moved, *sizes], [Place(0)] * 2)


def _sample_numbers(writer: Writer, rank: int) -> ir.Value:
    count = writer.step("Squeeze", writer.vector((writer.batch,)), [0])
    numbers = writer.node("Range", writer.constant(0, ()), count, writer.constant(1, ()))
    return writer.step("Unsqueeze", numbers, range(1, rank))


def _exact_scales(old: tuple[int, ...] | None, new: tuple[int, ...] | None) -> list[float]:
    """Scales that say the same as the sizes, to the last bit. Empty if there are none."""
    if old is None or new is None or 0 in old or any(16 * n % o for o, n in zip(old, new)):
        return []
    return [n / o for o, n in zip(old, new)]


def gather_nd(lifter: Lifter, call: Call) -> None:
    data, indices = lifter.operand(call.node, 0), lifter.operand(call.node, 1)
    if isinstance(data, Stack) and isinstance(indices, Stack) and call.opset < 12:
        lifter.write(call.node, [data.at(IN_FRONT), _with_samples(lifter, indices)], [IN_FRONT])
    elif not (isinstance(data, Stack) and _gathered_flat(lifter, call, data)):
        lifter.by_roles(call)


def _gathered_flat(lifter: Lifter, call: Call, data: Stack) -> bool:
    """Constant coordinates become positions in each sample, as in a transformer's mask."""
    node, first = call.node, lifter.follower.first_samples
    assert node.inputs[1] is not None
    indices = first.found.get((node, 1), first.contents.of(node.inputs[1]))
    if not isinstance(indices, np.ndarray) or call.attr("batch_dims", 0) or not indices.size:
        return False
    depth, dims = indices.shape[-1], lifter.follower.sample_dims(node.outputs[0])
    sizes = static(data.dims[:depth])
    if sizes is None or (indices >= sizes).any() or (indices + sizes < 0).any():
        return False
    flat = np.ravel_multi_index(tuple(indices.reshape(-1, depth).T), sizes, mode="wrap")
    writer, count, rest = lifter.writer, math.prod(sizes), data.dims[depth:]
    if not np.array_equal(flat, np.arange(count)):
        if data.leads[0] != 1:
            return False
        rows = data.reshaped(writer, (count, *rest)).at(IN_FRONT)
        picked = writer.node("Gather", rows, writer.constant(flat), axis=1)
        data = Stack.of(writer, picked, (flat.size, *rest), IN_FRONT, data.dtype)
    lifter.tensors[node.outputs[0]] = data.reshaped(writer, dims)
    return True


def scatter_nd(lifter: Lifter, call: Call) -> None:
    data, indices, updates = (lifter.operand(call.node, index) for index in range(3))
    if isinstance(indices, Stack):
        stacked = [placed(tensor, lifter.writer, IN_FRONT) for tensor in (data, updates)]
        lifter.write(
            call.node, [stacked[0], _with_samples(lifter, indices), stacked[1]], [IN_FRONT]
        )
    else:
        lifter.by_roles(call)


def _with_samples(lifter: Lifter, indices: Stack) -> ir.Value:
    """Each sample's coordinates, led by the number of the sample."""
    writer, picks = lifter.writer, indices.dims[:-1]
    numbers = _sample_numbers(writer, len(picks) + 2)
    numbers = writer.node("Expand", numbers, writer.vector((1, *picks, 1)))
    return writer.node("Concat", numbers, indices.at(IN_FRONT), axis=len(picks) + 1)


LIFTS: dict[str, Lift] = {
    **dict.fromkeys(VIEW_OPS, view),
    "AffineGrid": affine_grid,
    "Einsum": einsum,
    "Expand": expand,
    "GatherND": gather_nd,
    "MaxPool": max_pool,
    "MaxUnpool": max_unpool,
    "Resize": resize,
    "ScatterND": scatter_nd,
    "Shape": shape,
    "Size": shape,
    "Transpose": transpose,
}
