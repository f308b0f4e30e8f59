"""Moves that write what onnxruntime's optimiser fuses, or nearly that, with idle layouts inside.

Such a layout keeps a fusion from firing. Once a rewrite removes it, a careless fusion goes wrong.
Each move takes a tensor whose last axis has `WIDTH` elements, and keeps its shape.
"""

import numpy as np
from onnx import TensorProto

from tests.programs.body import ENDLESS, Tensor

WIDTH = 4


class Pattern:
    """Writes ops on one tensor, each perhaps followed by a layout that changes nothing."""

    def __init__(self, b, x):
        self.b, self.x, self.shape = b, x.name, x.shape
        self.rank, self.opset, self.chance, self.choice = (
            len(x.shape),
            b.opset,
            b.chance,
            b.rng.choice,
        )
        self._result_rank, self._idle_share = self.rank, b.rng.choice([0.15, 0.3, 0.6])

    def __call__(self, op_type, *inputs, **attributes):
        return self.idle(self.b.op(op_type, *inputs, **attributes))

    def either_way(self, op_type, first, second):
        return self(op_type, *((second, first) if self.chance(0.25) else (first, second)))

    def idle(self, name):
        b, style = self.b, self.b.rng.randrange(6) if self.chance(self._idle_share) else None
        if style in (0, 1):
            return b.op("Reshape", name, b.op("Shape", name))
        if style == 2:
            return b.op("Expand", name, b.op("Shape", name))
        if style == 3:
            return b.op("Transpose", b.op("Transpose", name))
        if style == 4:
            return b.with_axes("Squeeze", b.with_axes("Unsqueeze", name, [0]), [0])
        if style == 5:  # a second reader parts two ops as well
            b.vectors.append(b.op("Shape", name))
        return name

    def number(self, value, dtype=np.float32):
        """Mostly a scalar. Its axes of 1 may outnumber the tensor's."""
        rank = self.choice([0] * 8 + [1, 1, self.rank, self.rank + 1])
        self._result_rank = max(self._result_rank, rank)
        return self.b.constant(np.full((1,) * rank, value), dtype)

    def weights(self, *shape, low=-1):
        return self.idle(self.b.weights(shape, low))

    def row(self):
        """Mostly one weight for each element of the last axis."""
        before = [size if size < 25 else 1 for size in self.shape[-2:-1]]
        unusual = [(), (1,), (1, WIDTH), (*before, 1), (*before, WIDTH)]
        return self.weights(*self.choice([(WIDTH,)] * 6 + unusual))

    def other(self):
        """A computed tensor that broadcasts to this one."""
        name = self("Sin", self.x)
        return self.mean(name, self.b.rng.randrange(self.rank)) if self.chance(0.3) else name

    def mean(self, name, *axes):
        return self.idle(self.b.with_axes("ReduceMean", name, list(axes)))

    def axis(self):
        return self.b.signed(self.choice([self.rank - 1] * 3 + [*range(self.rank)]), self.rank)

    def swapped(self, name):
        perm = [*range(self.rank - 2), self.rank - 1, self.rank - 2]
        return self("Transpose", name, perm=perm)

    def clip(self, name):
        low, high = self.choice([(0.0, 6.0), (-1.0, 0.5), (0.25, 0.75), (-2.0, -0.5)])
        if self.opset < 11:
            return self("Clip", name, min=low, max=high)
        return self("Clip", name, *(self.idle(self.b.constant(v, np.float32)) for v in (low, high)))

    def activation(self, name):
        op_type = self.choice(["Relu", "Relu", "Sigmoid", "LeakyRelu", "HardSigmoid", "Clip", None])
        return self.clip(name) if op_type == "Clip" else self(op_type, name) if op_type else name

    def batch_norm(self, name):
        statistics = [self.weights(WIDTH, low=0.2) for _ in range(4)]
        return self("BatchNormalization", name, *statistics, epsilon=0.1)

    def result(self, name):
        return Tensor(name, (1,) * (self._result_rank - self.rank) + self.shape)


def dense(p):
    name = p.either_way("Mul", p.x, p.number(0.5)) if p.chance(0.2) else p.x
    weights = p.weights(WIDTH, WIDTH)
    name = p("MatMul", name, p("Transpose", weights) if p.chance(0.2) else weights)
    if p.chance(0.3):
        name = p(p.choice(["Mul", "Div"]), name, p.number(4))
    if p.rank == 2 and p.chance(0.3):
        return p.batch_norm(name)
    return p.activation(p.either_way("Add", name, p.other() if p.chance(0.3) else p.row()))


def gemm(p):
    if p.rank != 2:
        return dense(p)
    is_swapped, bias = p.chance(0.4), [p.row()] if p.opset < 11 or p.chance(0.4) else []
    factors = {name: 0.5 for name in ("alpha", "beta") if p.chance(0.3)}
    data, weights = p.swapped(p.x) if is_swapped else p.x, p.weights(WIDTH, WIDTH)
    name = p("Gemm", data, weights, *bias, transA=is_swapped, transB=p.chance(0.5), **factors)
    if p.chance(0.3):
        name = p.swapped(p("Neg", p.swapped(name)))
    if p.chance(0.6):
        name = p.either_way(p.choice(["Sum", "Add"]), name, p.choice([p.other, p.row])())
    return p.activation(name)


def attention(p):
    scores = p("MatMul", p.x, p.swapped(p("Cos", p.x)))
    scores = p(p.choice(["Mul", "Div"]), scores, p.number(2))
    if p.chance(0.6):
        scores = p.either_way("Add", scores, p.mean(p("Sin", scores), p.axis()))
    return p("MatMul", p("Softmax", scores, axis=p.axis()), p.x)


def softmax(p):
    total = p.either_way("Add", p.x, p.choice([p.other, p.row])())
    return p("Softmax", total, axis=p.axis())


def _padded(p):
    """A tensor and the pads that a window of 3 by 3 still needs to keep its shape."""
    if p.chance(0.5):
        return p.x, [1] * 4
    pads, value = [0, 0, 1, 1] * 2, p.choice([0.0, 0.0, 0.0, 0.5])
    mode = p.choice(["constant"] * 4 + ["edge"])
    if p.opset < 11:
        return p("Pad", p.x, pads=pads, value=value, mode=mode), [0] * 4
    operands = p.idle(p.b.constant(pads)), p.idle(p.b.constant(value, np.float32))
    name = p("Pad", p.x, *operands[: 1 + bool(value or p.chance(0.5))], mode=mode)
    return p("Cast", name, to=TensorProto.FLOAT) if p.chance(0.2) else name, [0] * 4


def convolution(p):
    if p.rank != 4 or p.shape[1] != WIDTH:
        return dense(p)
    (name, pads), group = _padded(p), p.choice([1, 1, 2, WIDTH])
    operands = p.weights(WIDTH, WIDTH // group, 3, 3), p.weights(WIDTH)
    name = p("Conv", name, *operands[: 1 + p.chance(0.5)], pads=pads, group=group)
    for _ in range(p.b.rng.randrange(3)):
        shape = p.choice([(WIDTH, 1, 1), (1, WIDTH, 1, 1), (WIDTH,), (1,), (), (1, 1, 1)])
        operand = p.other() if p.chance(0.3) else p.weights(*shape)
        op_type = p.choice(["Add", "Mul", None])
        name = p.either_way(op_type, name, operand) if op_type else p.batch_norm(name)
    return p.activation(name)


def pool(p):
    if p.rank != 4:
        return softmax(p)
    (name, pads), op_type = _padded(p), p.choice(["MaxPool", "AveragePool"])
    counts = {"count_include_pad": p.chance(0.5)} if op_type == "AveragePool" else {}
    return p(op_type, name, kernel_shape=[3, 3], pads=pads, **counts)


def normalisation(p):
    name = p.either_way("Add", p.x, p.other()) if p.chance(0.4) else p.x
    name = p.either_way("Add", name, p.row()) if p.chance(0.2) else name
    if p.chance(0.2):
        via = p.choice([TensorProto.DOUBLE, TensorProto.INT32, TensorProto.FLOAT])
        name = p("Cast", p("Cast", name, to=via), to=TensorProto.FLOAT)
    if p.opset >= 17 and p.chance(0.3):
        return p("LayerNormalization", name, *[p.row(), p.row()][: 1 + p.chance(0.7)], epsilon=0.1)
    axes = p.choice([[-1]] * 4 + [[p.axis()], [-2, -1]])
    is_centred = p.chance(0.6)
    name = p("Sub", name, p.mean(name, *axes)) if is_centred else name
    square = p("Pow", name, p.number(p.choice([2] * 7 + [4])))
    variance = p.mean(square, *p.choice([axes] * 7 + [[p.axis()]]))
    name = p("Div", name, p("Sqrt", p.either_way("Add", variance, p.number(0.1))))
    name = p.either_way("Mul", name, p.row())
    return p.either_way("Add", name, p.row()) if is_centred else name


def gelu(p):
    x = p.either_way("Add", p.x, p.row()) if p.chance(0.5) else p.x
    style = p.b.rng.randrange(4)
    if style == 0:
        return p.either_way("Mul", x, p("Sigmoid", p.either_way("Mul", x, p.number(1.702))))
    if style == 1:
        cube = p.either_way("Mul", p("Pow", x, p.number(3)), p.number(0.044715))
        gate = p("Tanh", p.either_way("Mul", p.either_way("Add", x, cube), p.number(0.7978845608)))
    else:
        gate = p("Erf", p("Div", x, p.number(1.4142135)))
    gate = p.either_way("Add", gate, p.number(1))
    if p.chance(0.5):
        return p.either_way("Mul", p.either_way("Mul", x, p.number(0.5)), gate)
    return p.either_way("Mul", p.either_way("Mul", x, gate), p.number(0.5))


def arithmetic(p):
    style = p.b.rng.randrange(5)
    if style == 0:
        return p.either_way("Mul", p("Div", p.number(1), p("Exp", p.other())), p.x)
    if style == 1:
        op_type, neutral = p.choice([("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1)])
        return p("Cos", p.either_way(op_type, p("Exp", p.x), p.idle(p.number(neutral))))
    if style == 2:
        return p.clip(p.activation(p.x))
    if style == 3:
        return p("Where", p("Not", p("Less", p.other(), p.number(0))), p.x, p.row())
    name = p.x
    for _ in range(p.b.rng.randint(1, 3)):
        types = TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL, TensorProto.DOUBLE
        name = p("Cast", name, to=p.choice(types))
    return p("Cast", name, to=TensorProto.FLOAT)


def pieces(p):
    """Gathers and Slices that cover an axis become a Split."""
    if p.opset < 11:
        return arithmetic(p)
    axis, parts = p.b.signed(p.rank - 1, p.rank), []
    for index in p.b.rng.sample(range(WIDTH), WIDTH):
        style, end = p.b.rng.randrange(3), ENDLESS if index == WIDTH - 1 else index + 1
        if style == 0:
            parts.append(p.idle(p.b.slice(p.x, index, end, axis)))
        else:
            indices = np.full((1,) * (style - 1), p.b.signed(index, WIDTH))
            part = p("Gather", p.x, p.idle(p.b.constant(indices)), axis=axis)
            parts.append(part if style == 2 else p.b.with_axes("Unsqueeze", part, [p.rank - 1]))
    return p("Concat", *parts, axis=axis)


def _quantised(p, name, dtype):
    """Scales that are no neat multiples of each other, so that few values fall on a tie."""
    scale = p.b.constant(p.choice([0.0173, 0.0173, 0.0419]), np.float32)
    zero = p.b.constant(p.choice([0, 3, 100]), dtype)
    return p("DequantizeLinear", p("QuantizeLinear", name, scale, zero), scale, zero)


def pairs(p):
    if p.opset < 10:
        return arithmetic(p)
    dtype = p.choice([np.uint8, np.int8])
    name = _quantised(p, p.activation(p.x), dtype)
    return _quantised(p, p.activation(name), dtype) if p.chance(0.7) else name


def _move(write):
    def move(b, x):
        pattern = Pattern(b, x)
        return pattern.result(write(pattern))

    return move


_PATTERNS = dense, gemm, attention, softmax, convolution, pool, gelu, arithmetic, pieces, pairs
MOVES = [_move(write) for write in (*_PATTERNS, convolution, normalisation, normalisation)]
