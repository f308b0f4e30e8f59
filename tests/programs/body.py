"""A graph under construction. A *move* takes one and a tensor, and gives a new tensor.

Shapes are followed at one reference size only. They steer the choices toward programs that run;
at other sizes a program may fail, and such a feed is skipped.
"""

import itertools
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

ENDLESS = 2**63 - 1
MAX_RANK = 6


def info(name, shape=None, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


class Tensor(NamedTuple):
    name: str
    shape: tuple


class Body:
    """A graph or a function under construction."""

    def __init__(self, rng, opset, tensors, moves, outer=None):
        self.rng, self.opset, self.tensors, self.moves = rng, opset, list(tensors), moves
        self.depth = outer.depth + 1 if outer else 0
        self.counter = outer.counter if outer else itertools.count()
        self.functions = outer.functions if outer else []
        self.in_function = bool(outer and outer.in_function)
        self.nodes, self.initializers, self.vectors = [], [], []

    def inner(self, tensors):
        return Body(self.rng, self.opset, tensors, self.moves, self)

    def grow(self, steps):
        for _ in range(steps):
            self.tensors.append(self.rng.choice(self.moves)(self, self.pick()))
        return self.tensors[-1]

    def graph(self, inputs, outputs):
        return helper.make_graph(self.nodes, self.name(), inputs, outputs, self.initializers)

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
        if self.opset >= 12 and dtype is np.int64 and np.shape(value) == (1,) and self.chance(0.1):
            return self.op("Constant", value_ints=list(map(int, value)))
        if self.in_function or self.chance(0.5):
            return self.op("Constant", value=tensor)
        self.initializers.append(tensor)
        return tensor.name

    def weights(self, shape, low=-1):
        rng = np.random.default_rng(next(self.counter))
        return self.constant(rng.uniform(low, 1, shape), np.float32)

    def with_axes(self, op_type, name, axes, **attributes):
        since = 18 if op_type.startswith("Reduce") and op_type != "ReduceSum" else 13
        if self.opset >= since:
            return self.op(op_type, name, self.constant(axes), **attributes)
        return self.op(op_type, name, axes=axes, **attributes)

    def signed(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance(0.3) else axis

    def slice(self, name, start, end, axis, step=1):
        if self.opset < 10:
            return self.op("Slice", name, starts=[start], ends=[end], axes=[axis])
        bounds = [x if isinstance(x, str) else self.constant([x]) for x in (start, end, axis, step)]
        return self.op("Slice", name, *bounds[: 3 if step == 1 and self.chance(0.5) else 4])

    def split(self, name, axis, sizes):
        if self.opset < 13:
            return self.op("Split", name, axis=axis, split=sizes, outputs=len(sizes))
        return self.op("Split", name, self.constant(sizes), axis=axis, outputs=len(sizes))

    def pick(self):
        return self.tensors[-1] if self.chance(0.6) else self.rng.choice(self.tensors)

    def dim(self, tensor, axis):
        """One dim as a vector of length 1, read in one of the ways that exporters have."""
        style = self.rng.randrange(5)
        if style == 0 and self.opset >= 15:
            one = self.op("Shape", tensor.name, start=axis, end=axis + 1)
            if self.chance(0.3):
                return self.op("Reshape", self.op("Squeeze", one), self.constant([-1]))
            return one
        shape = self.op("Shape", tensor.name)
        if style == 1:
            return self.slice(shape, axis, axis + 1, 0)
        if style == 2:
            index = self.constant([self.signed(axis, len(tensor.shape))])
            return self.op("Gather", shape, index, axis=self.rng.choice([None, 0]))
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
        if self.chance(0.1):
            names.insert(self.rng.randrange(len(names)), self.constant([]))
        self.vectors.append(self.op("Concat", *names, axis=0))
        return self.vectors[-1]
