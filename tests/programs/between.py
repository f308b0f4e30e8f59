"""Moves that compute: the ops that a layout may have to cross."""

import numpy as np
from onnx import TensorProto

from tests.programs.body import ENDLESS, Tensor
from tests.programs.layouts import cut, is_static, merge, sandwich

_UNARY = """Relu Neg Abs Tanh Sigmoid Erf Sin Cos Softplus Elu Selu LeakyRelu HardSigmoid Softsign
    Atan Identity Dropout Sign Sinh Shrink"""
_NEWER_UNARY = {"Round": 11, "Celu": 12, "HardSwish": 14, "Mish": 18, "Gelu": 20, "Swish": 24}
_REDUCTIONS = "Sum Mean Max Min L1 L2 SumSquare LogSumExp Prod"


def _axis(b, x):
    axis = len(x.shape) - 1 if b.chance(0.4) else b.rng.randrange(len(x.shape))
    return axis, b.signed(axis, len(x.shape))


def _resized(x, name, axis, *size):
    return Tensor(name, (*x.shape[:axis], *size, *x.shape[axis + 1 :]))


def _operand(b, x):
    """A value that broadcasts to `x`."""
    fitting = [
        other.name
        for other in b.tensors
        if len(other.shape) <= len(x.shape)
        and all(size in (1, own) for size, own in zip(other.shape[::-1], x.shape[::-1]))
    ]
    if fitting and b.chance(0.4):
        return b.rng.choice(fitting)
    shape = [size if size < 25 and b.chance(0.5) else 1 for size in x.shape]
    return b.weights(shape[b.rng.randrange(len(shape) + 1) :])


def unary(b, x):
    if b.chance(0.15):
        positive = b.op("Exp", b.op("Tanh", x.name))
        return Tensor(b.op(b.rng.choice(["Log", "Sqrt", "Reciprocal"]), positive), x.shape)
    newer = [op_type for op_type, since in _NEWER_UNARY.items() if since <= b.opset]
    return Tensor(b.op(b.rng.choice([*_UNARY.split(), *newer]), x.name), x.shape)


def elementwise(b, x):
    other, style = _operand(b, x), b.rng.randrange(8)
    if style == 0:
        name = b.op("Where", b.op("Less", other, b.weights([])), x.name, _operand(b, x))
    elif style == 1:
        name = b.op("PRelu", x.name, other)
    elif style == 2:
        name = b.op("Pow", x.name, b.constant(b.rng.choice([2, [3]]), np.float32))
    elif style == 3:
        name = b.op("Div", x.name, b.op("Exp", other))
    elif style == 4:
        name = b.op(b.rng.choice(["Max", "Min", "Sum", "Mean"]), other, x.name, _operand(b, x))
    else:
        name = b.op(b.rng.choice(["Add", "Sub", "Mul"]), *b.rng.sample([x.name, other], 2))
    return Tensor(name, x.shape or (1,) * (style == 2))


def quantised(b, x):
    if b.opset < 10:
        return unary(b, x)
    axis, signed = _axis(b, x) if x.shape else (None, None)
    is_per_axis = b.opset >= 13 and x.shape and x.shape[axis] < 25 and b.chance(0.5)
    shape, axes = ([x.shape[axis]], {"axis": signed}) if is_per_axis else ([], {})
    steps = np.arange(np.prod(shape)).reshape(shape)
    scale = b.constant(0.0173 + steps / 97, np.float32)
    zero = b.constant(steps + 100, b.rng.choice([np.uint8, np.int8]))
    name = b.op("QuantizeLinear", x.name, scale, zero, **axes)
    return Tensor(b.op("DequantizeLinear", name, scale, zero, **axes), x.shape)


def normalisation(b, x):
    if not x.shape:
        return unary(b, x)
    (axis, signed), style = _axis(b, x), b.rng.randrange(6)
    if style == 0 and b.opset >= 17 and all(0 < size < 25 for size in x.shape[axis:]):
        scale = b.weights(x.shape[axis:])
        op_type = "RMSNormalization" if b.opset >= 23 else "LayerNormalization"
        name = b.op(op_type, x.name, scale, axis=signed, epsilon=0.1)
    elif style == 1 and b.opset >= 11:
        name = b.op("CumSum", x.name, b.constant(signed), reverse=b.rng.randrange(2))
    elif style == 2 and b.opset >= 14 and len(x.shape) > 1:
        name = b.op("Trilu", x.name)
    else:
        op_types = ["Softmax", "LogSoftmax"] * 2 + ["Hardmax", "LpNormalization"]
        name = b.op(b.rng.choice(op_types), x.name, axis=signed)
    return Tensor(name, x.shape)


def reduction(b, x):
    if not x.shape:
        return unary(b, x)
    axes, keeps = {_axis(b, x)[0] for _ in range(b.rng.randint(1, 2))}, b.chance(0.7)
    listed = [b.signed(axis, len(x.shape)) for axis in axes]
    if len(axes) == 1 and b.chance(0.2):
        index = b.op("ArgMax", x.name, axis=listed[0], keepdims=keeps)
        name = b.op("Cast", index, to=TensorProto.FLOAT)
    else:
        op_type = f"Reduce{b.rng.choice(_REDUCTIONS.split())}"
        name = b.with_axes(op_type, x.name, listed, keepdims=keeps)
    if keeps and b.chance(0.6):
        return Tensor(b.op("Sub", x.name, name), x.shape)
    sizes = [(axis, 1 if axis in axes else size) for axis, size in enumerate(x.shape)]
    return Tensor(name, tuple(size for axis, size in sizes if keeps or axis not in axes))


def indexing(b, x):
    if not x.shape or b.opset < 11:
        return unary(b, x)
    (axis, signed), style, rank = _axis(b, x), b.rng.randrange(9), len(x.shape)
    size = x.shape[axis]
    if style == 0:
        return Tensor(b.slice(x.name, -1, -ENDLESS, signed, -1), x.shape)
    if style == 1:
        halves = b.slice(x.name, 1, ENDLESS, signed), b.slice(x.name, 0, 1, signed)
        return Tensor(b.op("Concat", *halves, axis=signed), x.shape)
    if style == 2:
        return _resized(x, b.op("Concat", x.name, unary(b, x).name, axis=signed), axis, 2 * size)
    if style == 3:
        repeats = b.constant([1 + (other == axis) for other in range(rank)])
        return _resized(x, b.op("Tile", x.name, repeats), axis, 2 * size)
    if style == 4:
        pads = b.constant([int(other % rank == axis) for other in range(2 * rank)])
        name = b.op("Pad", x.name, pads, mode=b.rng.choice(["constant", "edge"]))
        return _resized(x, name, axis, size + 2)
    if style == 5 and is_static(size) and size > 1:
        first, rest = b.split(x.name, signed, [size // 2, size - size // 2])
        b.tensors.append(_resized(x, first, axis, size // 2))
        return Tensor(b.op("Concat", rest, first, axis=signed), x.shape)
    if style == 6:
        name, _ = b.op("TopK", x.name, b.constant([1]), axis=signed, outputs=2)
        return _resized(x, name, axis, 1)
    shape = b.rng.choice([(), (2,), (2, 2)][: 2 + (rank < 5)])
    indices = b.constant(-(np.arange(np.prod(shape)) % 3 == 0).astype(int).reshape(shape))
    return _resized(x, b.op("Gather", x.name, indices, axis=signed), axis, *shape)


def by_index(b, x):
    if not x.shape or b.opset < 11 or len(x.shape) > 5:
        return unary(b, x)
    (axis, signed), style = _axis(b, x), b.rng.randrange(5)
    zeros = b.op("Cast", b.op("Mul", x.name, b.constant(0, np.float32)), to=TensorProto.INT64)
    last = b.constant([[-1]])
    if style == 0:
        return Tensor(b.op("GatherElements", x.name, zeros, axis=signed), x.shape)
    if style == 1:
        first = [b.slice(name, 0, 1, axis) for name in (zeros, b.op("Neg", x.name))]
        return Tensor(b.op("ScatterElements", x.name, *first, axis=signed), x.shape)
    if style == 2:
        return _resized(x, b.op("GatherND", x.name, last), 0, 1)
    if style == 3:
        return Tensor(b.op("ScatterND", x.name, last, b.slice(x.name, 0, 1, 0)), x.shape)
    signs = b.op("Cast", b.op("Less", x.name, b.constant(0, np.float32)), to=TensorProto.INT64)
    name = b.op("OneHot", signs, b.constant(2), b.constant([0.5, 1], np.float32), axis=axis)
    return _resized(x, name, axis, 2, x.shape[axis])


def stacked_product(b, x):
    """A MatMul whose leading axes are merged before it, and cut again after it."""
    if len(x.shape) < 3 or not x.shape[1] or not 0 < (size := x.shape[-1]) < 25:
        return product(b, x)
    merged = merge(b, x, 0)
    name = b.op("MatMul", merged.name, b.weights([size, size]))
    return cut(b, Tensor(name, merged.shape), 0, x.shape[1], False, (x, 1))


def einsum(b, x):
    if not x.shape or b.opset < 12:
        return unary(b, x)
    perm = b.rng.sample(range(len(x.shape)), len(x.shape))
    letters = "abcdefg"[: len(perm)]
    name = b.op("Einsum", x.name, equation=f"{letters}->{''.join(letters[a] for a in perm)}")
    return Tensor(name, tuple(x.shape[axis] for axis in perm))


def product(b, x):
    # onnxruntime leaves the product over an empty axis unwritten in some of its paths.
    if not x.shape or not 0 < (size := x.shape[-1]) < 25:
        return unary(b, x)
    if len(x.shape) == 2 and b.chance(0.7):
        bias = b.weights(b.rng.choice([[size], [1, size], []]))
        name = b.op("Gemm", x.name, b.weights([size, size]), bias, transB=b.rng.randrange(2))
    else:
        stack = [count if count < 25 else 1 for count in x.shape[-3:-2] if b.chance(0.3)]
        weights = Tensor(b.weights([*stack, size, size]), (*stack, size, size))
        weights = sandwich(b, weights, [unary], twins=False) if b.chance(0.2) else weights
        name = b.op("MatMul", x.name, weights.name)
    return Tensor(name, x.shape)


OPS = [unary, elementwise] * 2 + [quantised, normalisation, reduction, indexing, indexing, product]
OPS = [*OPS * 2, by_index, by_index, einsum, stacked_product]


def between_layouts(b, x):
    return sandwich(b, x, [*OPS, between_layouts] if b.chance(0.3) else OPS)
