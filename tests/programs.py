"""Random programs of reshape-like ops.

Shapes are followed at one reference size only. They steer the choices toward programs that run;
at other sizes a program may fail, and such a feed is skipped.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

REFERENCE = {"A": 2, "B": 3, "C": 2}
ENDLESS = 2**63 - 1


class Tensor(NamedTuple):
    name: str
    shape: tuple


class Body:
    """A graph or a function under construction."""

    def __init__(self, rng, opset, tensors, outer=None):
        self.rng, self.opset, self.tensors = rng, opset, list(tensors)
        self.depth = outer.depth + 1 if outer else 0
        self.counter = outer.counter if outer else itertools.count()
        self.functions = outer.functions if outer else []
        self.in_function = bool(outer and outer.in_function)
        self.nodes, self.initializers, self.vectors = [], [], []

    def chance(self, probability):
        return self.rng.randrange(100) >= 100 - probability * 100

    def name(self):
        return f"v{next(self.counter)}"

    def op(self, op_type, *inputs, outputs=1, **attributes):
        names = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def constant(self, value, dtype=np.int64):
        tensor = onnx.numpy_helper.from_array(np.array(value, dtype), self.name())
        if self.in_function or self.chance(0.5):
            return self.op("Constant", value=tensor)
        self.initializers.append(tensor)
        return tensor.name

    def with_axes(self, op_type, name, axes):
        if self.opset >= 13:
            return self.op(op_type, name, self.constant(axes))
        return self.op(op_type, name, axes=axes)

    def signed(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance(0.3) else axis

    def slice(self, name, start, end, axis, step=1):
        if self.opset < 10:
            return self.op("Slice", name, starts=[start], ends=[end], axes=[axis])
        bounds = [x if isinstance(x, str) else self.constant([x]) for x in (start, end, axis, step)]
        return self.op("Slice", name, *bounds[: 3 if step == 1 and self.chance(0.5) else 4])

    def pick(self):
        return self.tensors[-1] if self.chance(0.6) else self.rng.choice(self.tensors)

    def dim(self, tensor, axis):
        """One dim as a vector of length 1, read in one of the ways that exporters have."""
        style = self.rng.randrange(5)
        if style == 0 and self.opset >= 15:
            return self.op("Shape", tensor.name, start=axis, end=axis + 1)
        shape = self.op("Shape", tensor.name)
        if style == 1:
            return self.slice(shape, axis, axis + 1, 0)
        if style == 2:
            return self.op("Gather", shape, self.constant([self.signed(axis, len(tensor.shape))]))
        scalar = self.op("Gather", shape, self.constant(axis))
        if style == 3:
            return self.op("Reshape", scalar, self.constant([-1]))
        return self.with_axes("Unsqueeze", scalar, [0])

    def size(self, wanted, near=None):
        """A vector of length 1 that is `wanted` at the reference size, and varies elsewhere."""
        tensor = near if near and self.chance(0.7) else self.rng.choice(self.tensors)
        if not tensor.shape or self.chance(0.2):
            return self.constant([wanted])
        matching = [axis for axis, size in enumerate(tensor.shape) if size == wanted]
        axis = self.rng.choice(matching or range(len(tensor.shape)))
        dim, size = self.dim(tensor, axis), tensor.shape[axis]
        if size and wanted > size and wanted % size == 0:
            return self.op(
                "Mul", dim, self.size(wanted // size, near) if size > 1 else self.constant([wanted])
            )
        if 0 < wanted < size and size % wanted == 0:
            return self.op("Div", dim, self.constant([size // wanted]))
        if size != wanted:
            dim = self.op("Add", dim, self.constant([wanted - size]))
        return self.disguise(dim, wanted) if self.chance(0.2) else dim

    def disguise(self, dim, value):
        style = self.rng.randrange(6)
        if style == 0 and value >= 0:
            return self.op("Abs", dim)
        if style == 1 and self.opset >= 12:
            return self.op(self.rng.choice(["Min", "Max"]), dim, self.constant([value]))
        if style == 2 and self.opset >= 10 and value >= 0:
            return self.op("Mod", dim, self.constant([value + 1]))
        if style == 3 and self.opset >= 11:
            is_zero = self.op("Equal", dim, self.constant([self.rng.choice([0, -1])]))
            return self.op("Where", is_zero, self.constant([1]), dim)
        via = TensorProto.INT32 if style == 4 else TensorProto.FLOAT
        return self.op("Cast", self.op("Cast", dim, to=via), to=TensorProto.INT64)

    def vector(self, pieces):
        if all(isinstance(piece, int) for piece in pieces):
            return self.constant(pieces)
        names = [self.constant([p]) if isinstance(p, int) else p for p in pieces]
        self.vectors.append(self.op("Concat", *names, axis=0))
        return self.vectors[-1]

    def reshape(self, x):
        groups = [[axis] for axis in range(len(x.shape))]
        for _ in range(self.rng.randrange(4)):
            at, move = self.rng.randrange(len(groups) + 1), self.rng.randrange(3)
            if move == 0 and at + 1 < len(groups):
                groups[at : at + 2] = [groups[at] + groups[at + 1]]
            elif move == 1 and at + 1 < len(groups):
                groups[at], groups[at + 1] = groups[at + 1], groups[at]
            elif len(groups) < 5:
                groups.insert(at, [])
        allowzero = self.rng.choice([None, 0, 1, 1]) if self.opset >= 14 else None
        computed, shape, pieces = self.chance(0.65), [], []
        for group in groups:
            size = math.prod(x.shape[axis] for axis in group)
            splits = size and size % 2 == 0 and len(groups) < 5 and self.chance(0.2)
            if splits:
                shape, pieces, size = [*shape, 2], [*pieces, 2], size // 2
            if group == [len(shape)] and not splits and allowzero != 1 and self.chance(0.5):
                piece = 0
            elif not computed or not group:
                piece = size
            elif self.chance(0.2):
                piece = self.size(size, x)
            else:
                piece = self.dim(x, group[0])
                for axis in group[1:]:
                    piece = self.op("Mul", piece, self.dim(x, axis))
                piece = self.op("Div", piece, self.constant([2])) if splits else piece
            shape.append(size)
            pieces.append(piece)
        if pieces and self.chance(0.4 if computed else 0.8) and not (allowzero and 0 in pieces):
            pieces[self.rng.randrange(len(pieces))] = -1
        attributes = {} if allowzero is None else {"allowzero": allowzero}
        name = self.op("Reshape", x.name, self.vector(pieces), **attributes)
        if self.in_function and allowzero is not None and self.chance(0.5):
            reference = helper.make_attribute_ref("allowzero", onnx.AttributeProto.INT)
            reference.ref_attr_name = "zero"
            self.nodes[-1].attribute[0].CopyFrom(reference)
        return Tensor(name, tuple(shape))

    def reshape_like(self, x):
        like = self.rng.choice(
            [t for t in self.tensors if math.prod(t.shape) == math.prod(x.shape)]
        )
        attributes = {"allowzero": 1} if self.opset >= 14 and self.chance(0.5) else {}
        return Tensor(
            self.op("Reshape", x.name, self.op("Shape", like.name), **attributes), like.shape
        )

    def flatten(self, x):
        rank = len(x.shape)
        axis = self.rng.randrange(rank + 1)
        name = self.op("Flatten", x.name, axis=axis if axis == rank else self.signed(axis, rank))
        return Tensor(name, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))

    def unsqueeze(self, x):
        rank = len(x.shape) + self.rng.randint(1, 2)
        if rank > 5:
            return self.flatten(x)
        axes, shape = self.rng.sample(range(rank), rank - len(x.shape)), list(x.shape)
        for axis in sorted(axes):
            shape.insert(axis, 1)
        axes = [self.signed(axis, rank) for axis in axes]
        return Tensor(self.with_axes("Unsqueeze", x.name, axes), tuple(shape))

    def squeeze(self, x):
        units = [axis for axis, size in enumerate(x.shape) if size == 1]
        if not units or self.chance(0.25):
            squeezed = self.op("Squeeze", x.name)
            self.vectors.append(self.op("Shape", squeezed))
            return Tensor(self.op("Reshape", squeezed, self.constant([-1])), (math.prod(x.shape),))
        axis = self.rng.choice(units)
        name = self.with_axes("Squeeze", x.name, [self.signed(axis, len(x.shape))])
        return Tensor(name, x.shape[:axis] + x.shape[axis + 1 :])

    def unary(self, x):
        return Tensor(self.op(self.rng.choice(["Identity", "Neg", "Relu"]), x.name), x.shape)

    def transpose(self, x):
        perm = self.rng.sample(range(len(x.shape)), len(x.shape))
        name = self.op("Transpose", x.name, perm=perm) if perm else self.op("Neg", x.name)
        return Tensor(name, tuple(x.shape[axis] for axis in perm))

    def broadcast(self, x):
        def fits(other):
            return all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], other.shape[::-1]))

        y = self.rng.choice([t for t in self.tensors if fits(t)])
        shape = np.broadcast_shapes(x.shape, y.shape)
        if self.chance(0.3):
            return Tensor(self.op("Expand", x.name, self.op("Shape", y.name)), shape)
        return Tensor(self.op("Add", x.name, y.name), shape)

    def along_axis(self, x):
        if not x.shape:
            return self.unsqueeze(x)
        axis, style = self.rng.randrange(len(x.shape)), self.rng.randrange(8)
        size = x.shape[axis]
        if style < 4:
            start, end = self.rng.choice([0, 0, 1, -1, -2]), self.rng.choice([ENDLESS, 1, 2, -1, 3])
            step = self.rng.choice([1, 1, 1, 2, -1]) if self.opset >= 10 else 1
            start, end = (-1, -ENDLESS) if step < 0 else (start, end)
            size = len(range(size)[start:end:step])
            if self.opset >= 10 and 0 < end < ENDLESS and self.chance(0.5):
                end = self.size(end, x)
            name = self.slice(x.name, start, end, axis, step)
        elif style == 4:
            name = self.op("Concat", x.name, self.slice(x.name, 0, 1, axis), axis=axis)
            size += min(size, 1)
        elif style == 5:
            flat = self.op("Reshape", x.name, self.constant([-1]))
            keep = self.op("Greater", self.slice(flat, 0, 2, 0), self.constant(-3, np.float32))
            name, size = self.op("Compress", x.name, keep, axis=axis), min(size, 2)
        elif style == 6:
            repeats = [self.size(2) if i == axis else 1 for i in range(len(x.shape))]
            name, size = self.op("Tile", x.name, self.vector(repeats)), size * 2
        else:
            first = self.slice(x.name, 0, size // 2, axis)
            self.tensors.append(Tensor(first, (*x.shape[:axis], size // 2, *x.shape[axis + 1 :])))
            name, size = self.slice(x.name, size // 2, size, axis), size - size // 2
        return Tensor(name, (*x.shape[:axis], size, *x.shape[axis + 1 :]))

    def matmul(self, x):
        # onnxruntime leaves the product over an empty axis unwritten in some of its paths.
        if len(x.shape) < 2 or not x.shape[-1]:
            return self.unsqueeze(x)
        weights = np.arange(x.shape[-1] * 2).reshape(-1, 2) % 3 - 1
        name = self.op("MatMul", x.name, self.constant(weights, np.float32))
        return self.reshape(Tensor(name, (*x.shape[:-1], 2)))

    def grow(self, steps):
        kinds = [self.reshape] * 5 + [self.flatten, self.unsqueeze, self.squeeze, self.unary]
        kinds += [self.transpose, self.broadcast, self.along_axis, self.along_axis, self.matmul]
        kinds += [self.reshape_like] + [self.branch, self.loop, self.call] * (self.depth < 2)
        for _ in range(steps):
            self.tensors.append(self.rng.choice(kinds)(self.pick()))
        return self.tensors[-1]

    def graph(self, inputs, outputs):
        return helper.make_graph(self.nodes, self.name(), inputs, outputs, self.initializers)

    def body_like(self, x, tensors, rank=None):
        """A body that starts from `x`, and whose result has the given rank."""
        inner = Body(self.rng, self.opset, [*tensors, x], self)
        y = inner.grow(self.rng.randint(1, 2))
        if rank is not None and len(y.shape) != rank:
            target = inner.constant([1] * (rank - 1) + [-1])
            y = Tensor(inner.op("Reshape", y.name, target), (*[1] * (rank - 1), math.prod(y.shape)))
        return inner, y

    def branch(self, x):
        if not x.shape or self.opset < 11:
            return self.unsqueeze(x)
        dim = self.dim(x, self.rng.randrange(len(x.shape)))
        condition = self.op("Equal", dim, self.constant([self.rng.choice([1, 2, 3])]))
        branches = {}
        for name in ("then_branch", "else_branch"):
            inner, y = self.body_like(x, self.tensors, len(x.shape))
            branches[name] = inner.graph([], [_info(y.name), _info(inner.op("Neg", x.name))])
        result, negated = self.op("If", condition, outputs=2, **branches)
        self.tensors.append(Tensor(negated, x.shape))
        return Tensor(result, y.shape)

    def loop(self, x):
        if not x.shape or self.opset < 11:
            return self.unsqueeze(x)
        counter, going, carried = self.name(), self.name(), Tensor(self.name(), x.shape)
        inner, y = self.body_like(carried, self.tensors, len(x.shape))
        still_going = inner.op("Identity", going)
        body = inner.graph(
            [
                _info(counter, [], TensorProto.INT64),
                _info(going, [], TensorProto.BOOL),
                _info(carried.name),
            ],
            [_info(still_going, [], TensorProto.BOOL), _info(y.name)],
        )
        trips = self.rng.randrange(3)
        name = self.op("Loop", self.constant(trips), "", x.name, body=body)
        return Tensor(name, y.shape if trips else x.shape)

    def call(self, x):
        if self.in_function:
            return self.unary(x)
        formal = Tensor(self.name(), x.shape)
        inner = Body(self.rng, self.opset, [formal], self)
        inner.in_function, inner.depth = True, 2
        y, name = inner.grow(self.rng.randint(1, 3)), self.name()
        imports = [helper.make_opsetid("", self.opset)]
        self.functions.append(
            helper.make_function(
                "local", name, [formal.name], [y.name], inner.nodes, imports, ["zero"]
            )
        )
        if self.chance(0.5):
            other = self.rng.choice([t for t in self.tensors if t.shape == x.shape])
            again = self.op(name, other.name, domain="local", zero=self.rng.randrange(2))
            self.tensors.append(Tensor(again, y.shape))
        return Tensor(self.op(name, x.name, domain="local", zero=self.rng.randrange(2)), y.shape)


def _info(name, shape=None, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def random_program(rng):
    """`rng` is a `random.Random`, or Hypothesis's stand-in for one, which shrinks."""
    opset = rng.choice([18, 9, 11, 13, 14, 15, 18, 21, 23])
    shapes = [
        [
            rng.choice(
                ["A", "B", "A", "B", "C", 1, 2, 3, 4, 1, 2, 0][: 11 + (rng.randrange(4) == 3)]
            )
            for _ in range(rng.randint(1, 4))
        ]
        for _ in range(rng.randint(1, 2))
    ]
    # A name that repeats within one input is not believed, which would blunt most programs.
    shapes = [
        [2 if d in shape[:i] and d in REFERENCE else d for i, d in enumerate(shape)]
        for shape in shapes
    ]
    tensors = [Tensor(f"x{i}", tuple(REFERENCE.get(d, d) for d in s)) for i, s in enumerate(shapes)]
    body = Body(rng, opset, tensors)
    last = body.grow(rng.randint(1, 7))
    kept = [tensor for tensor in body.tensors[len(shapes) : -1] if body.chance(0.3)] + [last]
    outputs = [_info(tensor.name, [None] * len(tensor.shape)) for tensor in kept]
    outputs += [_info(name, [None], TensorProto.INT64) for name in body.vectors if body.chance(0.2)]
    inputs = [_info(tensor.name, shape) for tensor, shape in zip(tensors, shapes)]
    if body.initializers and body.chance(0.15):
        default = rng.choice(body.initializers)
        inputs.append(_info(default.name, default.dims, default.data_type))
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    model = helper.make_model(
        body.graph(inputs, outputs), opset_imports=imports, functions=body.functions, ir_version=10
    )
    return onnx.shape_inference.infer_shapes(model) if body.chance(0.25) else model
