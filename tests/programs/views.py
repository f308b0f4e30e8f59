"""Moves that change a shape as exporters do, many of them right at some sizes only."""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper

from tests.programs.body import ENDLESS, MAX_RANK, Tensor


def reshape(b, x):
    groups = [[axis] for axis in range(len(x.shape))]
    for _ in range(b.rng.randrange(4)):
        at, move = b.rng.randrange(len(groups) + 1), b.rng.randrange(3)
        if move == 0 and at + 1 < len(groups):
            groups[at : at + 2] = [groups[at] + groups[at + 1]]
        elif move == 1 and at + 1 < len(groups):
            groups[at], groups[at + 1] = groups[at + 1], groups[at]
        elif len(groups) < MAX_RANK:
            groups.insert(at, [])
    allowzero = b.rng.choice([None, 0, 1, 1]) if b.opset >= 14 else None
    computed, shape, pieces = b.chance(0.65), [], []
    for group in groups:
        size = math.prod(x.shape[axis] for axis in group)
        splits = size and size % 2 == 0 and len(groups) < MAX_RANK and b.chance(0.2)
        if splits:
            shape, pieces, size = [*shape, 2], [*pieces, 2], size // 2
        if group == [len(shape)] and not splits and allowzero != 1 and b.chance(0.5):
            piece = 0
        elif not computed or not group:
            piece = size
        elif b.chance(0.2):
            piece = b.size(size, x)
        else:
            piece = b.dim(x, group[0])
            for axis in group[1:]:
                piece = b.op("Mul", piece, b.dim(x, axis))
            piece = b.op("Div", piece, b.constant([2])) if splits else piece
        shape.append(size)
        pieces.append(piece)
    if pieces and b.chance(0.4 if computed else 0.8) and not (allowzero and 0 in pieces):
        pieces[b.rng.randrange(len(pieces))] = -1
    attributes = {} if allowzero is None else {"allowzero": allowzero}
    name = b.op("Reshape", x.name, b.vector(pieces), **attributes)
    if b.in_function and allowzero is not None and b.chance(0.5):
        reference = helper.make_attribute_ref("allowzero", onnx.AttributeProto.INT)
        reference.ref_attr_name = "zero"
        b.nodes[-1].attribute[0].CopyFrom(reference)
    return Tensor(name, tuple(shape))


def reshape_like(b, x):
    like = b.rng.choice([t for t in b.tensors if math.prod(t.shape) == math.prod(x.shape)])
    attributes = {"allowzero": 1} if b.opset >= 14 and b.chance(0.5) else {}
    return Tensor(b.op("Reshape", x.name, b.op("Shape", like.name), **attributes), like.shape)


def flatten(b, x):
    rank = len(x.shape)
    axis = b.rng.randrange(rank + 1)
    name = b.op("Flatten", x.name, axis=axis if axis == rank else b.signed(axis, rank))
    return Tensor(name, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def unsqueeze(b, x):
    rank = len(x.shape) + b.rng.randint(1, 2)
    if rank > MAX_RANK:
        return flatten(b, x)
    axes, shape = b.rng.sample(range(rank), rank - len(x.shape)), list(x.shape)
    for axis in sorted(axes):
        shape.insert(axis, 1)
    axes = [b.signed(axis, rank) for axis in axes]
    return Tensor(b.with_axes("Unsqueeze", x.name, axes), tuple(shape))


def squeeze(b, x):
    units = [axis for axis, size in enumerate(x.shape) if size == 1]
    if not units or b.chance(0.25):
        squeezed = b.op("Squeeze", x.name)
        b.vectors.append(b.op("Shape", squeezed))
        return Tensor(b.op("Reshape", squeezed, b.constant([-1])), (math.prod(x.shape),))
    axis = b.rng.choice(units)
    name = b.with_axes("Squeeze", x.name, [b.signed(axis, len(x.shape))])
    return Tensor(name, x.shape[:axis] + x.shape[axis + 1 :])


def unary(b, x):
    return Tensor(b.op(b.rng.choice(["Identity", "Neg", "Relu"]), x.name), x.shape)


def transpose(b, x):
    perm = b.rng.sample(range(len(x.shape)), len(x.shape))
    name = b.op("Transpose", x.name, perm=perm) if perm else b.op("Neg", x.name)
    return Tensor(name, tuple(x.shape[axis] for axis in perm))


def broadcast(b, x):
    def fits(other):
        return all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], other.shape[::-1]))

    y = b.rng.choice([t for t in b.tensors if fits(t)])
    shape = np.broadcast_shapes(x.shape, y.shape)
    if b.chance(0.3):
        return Tensor(b.op("Expand", x.name, b.op("Shape", y.name)), shape)
    return Tensor(b.op("Add", x.name, y.name), shape)


def along_axis(b, x):
    if not x.shape:
        return unsqueeze(b, x)
    axis, style = b.rng.randrange(len(x.shape)), b.rng.randrange(8)
    size = x.shape[axis]
    if style < 4:
        start, end = b.rng.choice([0, 0, 1, -1, -2]), b.rng.choice([ENDLESS, 1, 2, -1, 3])
        step = b.rng.choice([1, 1, 1, 2, -1]) if b.opset >= 10 else 1
        start, end = (-1, -ENDLESS) if step < 0 else (start, end)
        size = len(range(size)[start:end:step])
        if b.opset >= 10 and 0 < end < ENDLESS and b.chance(0.5):
            end = b.size(end, x)
        name = b.slice(x.name, start, end, axis, step)
    elif style == 4:
        name = b.op("Concat", x.name, b.slice(x.name, 0, 1, axis), axis=axis)
        size += min(size, 1)
    elif style == 5:
        flat = b.op("Reshape", x.name, b.constant([-1]))
        keep = b.op("Greater", b.slice(flat, 0, 2, 0), b.constant(-3, np.float32))
        name, size = b.op("Compress", x.name, keep, axis=axis), min(size, 2)
    elif style == 6:
        repeats = [b.size(2) if i == axis else 1 for i in range(len(x.shape))]
        name, size = b.op("Tile", x.name, b.vector(repeats)), size * 2
    else:
        first = b.slice(x.name, 0, size // 2, axis)
        b.tensors.append(Tensor(first, (*x.shape[:axis], size // 2, *x.shape[axis + 1 :])))
        name, size = b.slice(x.name, size // 2, size, axis), size - size // 2
    return Tensor(name, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


def scaled_by_a_size(b, x):
    if not x.shape:
        return unary(b, x)
    whole = b.op("Cast", b.op("Mul", x.name, b.constant(3.7, np.float32)), to=TensorProto.INT64)
    size = b.dim(x, b.rng.randrange(len(x.shape)))
    name = b.op(b.rng.choice(["Add", "Sub", "Mul"]), *b.rng.sample([whole, size], 2))
    return Tensor(b.op("Cast", name, to=TensorProto.FLOAT), x.shape)


def matmul(b, x):
    # onnxruntime leaves the product over an empty axis unwritten in some of its paths.
    if len(x.shape) < 2 or not x.shape[-1]:
        return unsqueeze(b, x)
    weights = np.arange(x.shape[-1] * 2).reshape(-1, 2) % 3 - 1
    name = b.op("MatMul", x.name, b.constant(weights, np.float32))
    return reshape(b, Tensor(name, (*x.shape[:-1], 2)))


OF_ANY_TYPE = [reshape] * 5 + [flatten, unsqueeze, squeeze, transpose]
MOVES = [*OF_ANY_TYPE, reshape_like, unary, broadcast, along_axis, along_axis, matmul]
MOVES.append(scaled_by_a_size)
