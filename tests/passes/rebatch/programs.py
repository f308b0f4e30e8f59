"""Seeded random exports. Many mix their samples, since each op may work along any axis."""

import contextlib
import copy
import math
import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_reshape_rules import rebatch
from onnx_reshape_rules._passes.rebatch.refusal import Refused
from tests.passes.rebatch.judge import drawn_feed, fault, is_close
from tests.support import session

OPSETS = (11, 13, 17, 18, 21)
_SIZES = (1, 2, 2, 3, 3, 4, 5)
_MAX_ELEMENTS, _MAX_RANK = 6000, 6
STEPS, PARTS = [], []


class Unfit(Exception):
    """The step does not suit the tensors that it drew."""


def need(condition):
    if not condition:
        raise Unfit


def step(function):
    STEPS.append(function)
    return function


def part(function):
    PARTS.append(function)
    return function


class Program:
    def __init__(self, seed, frees_targets=0.0, has_parts=False):
        """`frees_targets` is the chance that a target has a -1 where the batch may be.

        With `has_parts`, some steps treat each sample as a whole, and most of those need a Loop.
        """
        self.frees_targets = frees_targets
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.count, self.opset = self.random.choice((1, 1, 2, 3, 4)), self.random.choice(OPSETS)
        self.count, self.ragged = 1 if has_parts else self.count, []
        steps = STEPS + PARTS * 3 * has_parts
        self.nodes, self.types, self.constants, self.inputs, self.axes = [], {}, {}, [], {}
        shape = [self.random.choice(_SIZES) for _ in range(self.random.randint(0, 3))]
        for name in "xz"[: self.random.randint(1, 2)]:
            axis = self.axes[name] = self.random.choice((0, 0, self.random.randint(0, len(shape))))
            dims = [*shape[:axis], self.count, *shape[axis:]]
            self.types[name] = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, dims)
            self.inputs.append(helper.make_value_info(name, self.types[name]))
        self.pool = list(self.axes)
        length = len(self.pool) + self.random.randint(1, 8 if self.count == 1 else 4)
        while len(self.pool) < length:
            with contextlib.suppress(Unfit):
                self.pool.append(self.random.choice(steps)(self, self.pick()))

    def model(self):
        results = dict.fromkeys([self.pool[-1], self.random.choice(self.pool[len(self.axes) :])])
        results.update(dict.fromkeys(self.ragged[:2]))
        outputs = [helper.make_value_info(name, self.types[name]) for name in results]
        needed, nodes = set(results), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                inner = [n for attribute in node.attribute for n in attribute.g.node]
                needed.update(name for reader in (node, *inner) for name in reader.input)
                nodes.insert(0, node)
        constants = [tensor for name, tensor in self.constants.items() if name in needed]
        graph = helper.make_graph(nodes, "g", self.inputs, outputs, constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def pick(self):
        return self.pool[-1] if self.chance(0.75) else self.random.choice(self.pool)

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self, name):
        return [dim.dim_value for dim in self.types[name].tensor_type.shape.dim]

    def axis(self, name):
        """Mostly one whose size shows that it cannot hold the samples."""
        shape = self.shape(name)
        need(shape)
        safe = [axis for axis, size in enumerate(shape) if size % self.count]
        axis = self.random.choice(safe if safe and self.chance(0.6) else range(len(shape)))
        return axis - len(shape) * self.chance(0.3)

    def constant(self, array, dtype=np.int64):
        name = f"c{len(self.types)}"
        tensor = self.constants[name] = numpy_helper.from_array(np.asarray(array, dtype), name)
        self.types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        return name

    def weights(self, shape, alike=0.0):
        """`alike` is the chance that nothing changes along an axis."""
        drawn = self.rng.uniform(-1, 1, [1 if self.chance(alike) else size for size in shape])
        return self.constant(np.broadcast_to(drawn, shape), np.float32)

    def outputs(self, count, op, *inputs, **attributes):
        names = [f"v{len(self.types) + index}" for index in range(count)]
        node = helper.make_node(op, inputs, names, **attributes)
        schema = onnx.defs.get_schema(op, self.opset)
        try:
            types = onnx.shape_inference.infer_node_outputs(
                schema,
                node,
                {name: self.types[name] for name in inputs if name},
                {name: self.constants[name] for name in inputs if name in self.constants},
                opset_imports=[helper.make_opsetid("", self.opset)],
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            raise Unfit from None
        self.types.update(types)
        for name in names:
            need(name in types and types[name].tensor_type.HasField("shape"))
            shape = self.shape(name)
            need(min(shape, default=1) > 0 and math.prod(shape) <= _MAX_ELEMENTS)
            need(len(shape) <= _MAX_RANK)
        self.nodes.append(node)
        return names

    def given(self, dtype, shape, op, *inputs, **attributes):
        """A node whose output onnx cannot infer. A size that depends on the data is None."""
        name = f"v{len(self.types)}"
        self.types[name] = helper.make_tensor_type_proto(dtype, shape)
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def op(self, op, *inputs, **attributes):
        return self.outputs(1, op, *inputs, **attributes)[0]

    def with_axes(self, op, x, axes, since=13, **attributes):
        if self.opset < since:
            return self.op(op, x, axes=axes, **attributes)
        return self.op(op, x, self.constant(axes), **attributes)

    def reshape(self, x, shape):
        free = [axis for axis, size in enumerate(shape) if size % self.count == 0]
        if self.frees_targets and free and -1 not in shape and self.chance(self.frees_targets):
            shape = [*shape[: free[0]], -1, *shape[free[0] + 1 :]]
        return self.op("Reshape", x, self.constant(shape))

    def twin(self, x, shape=None):
        """Another tensor of that shape: from the samples if there is one, or else a constant."""
        shape = self.shape(x) if shape is None else shape
        fitting = [v for v in self.pool if math.prod(self.shape(v)) == math.prod(shape)]
        if not fitting or not shape or self.chance(0.3):
            return self.weights(shape, 0.6)
        other = self.random.choice(fitting)
        return self.op("Sin", other if self.shape(other) == shape else self.reshape(other, shape))

    def positions(self, x, axis, keepdims):
        return self.op("ArgMax", self.twin(x), axis=axis, keepdims=keepdims)


def verdict(seed, has_parts=False):
    """Whether the exported batch is above 1, and what came of it. None if it never ran."""
    program = Program(seed, has_parts=has_parts)
    model, options = program.model(), {"batches": [3]} if seed % 5 == 0 else {}
    try:
        session(model).run(None, drawn_feed(model, program.rng))
    except Exception:
        return None
    try:
        result = rebatch(model, 3 if options else "batch", axes=program.axes, loops=has_parts)
    except Refused:
        return program.count > 1, "refused"
    onnx.checker.check_model(result, full_check=True)
    problem = fault(model, result, program.axes, **options)
    return program.count > 1, problem or _second_run(result, options, program.axes) or "right"


def parts_verdict(seed):
    return (found := verdict(seed, has_parts=True)) and found[1]


def _second_run(result, options, axes):
    try:
        again = rebatch(result, 3 if options else "batch", axes=axes)
    except ValueError as error:
        return f"fails: a second run is refused: {error}"
    return None if again == result else "wrong: a second run changes it"


def dynamic_verdict(seed):
    """What came of the program once it declares a dynamic batch. None if it never ran."""
    program = Program(seed, frees_targets=0.8)
    model = copy.deepcopy(static := program.model())
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[program.axes[value.name]].dim_param = "N"
    for value in model.graph.output:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    runs = {}
    for size in range(1, 8):
        feed = drawn_feed(model, program.rng, sizes={"N": size})
        with contextlib.suppress(Exception):
            runs[size] = feed, session(model).run(None, feed)
    if program.count not in runs:
        return None
    try:
        result = rebatch(model, axes=program.axes)
    except ValueError:
        return "refused"
    for size, (feed, outputs) in runs.items() if len(runs) > 1 else ():
        if not all(map(is_close, session(result).run(None, feed), outputs)):
            return f"wrong: other outputs than the original's at a batch of {size}"
    if len(runs) > 1:
        return fault(model, result, program.axes, sizes={"N": 1}) or "right"
    return fault(static, result, program.axes) or "right"


def _factors(size):
    prime = next((p for p in range(2, size + 1) if size % p == 0), None)
    return [prime, *_factors(size // prime)] if prime else []


@step
@step
def regroup(p, x):
    target = [1]
    for size in p.shape(x):
        for factor in p.random.sample(_factors(size), len(_factors(size))) or [1]:
            target[-1:] = [target[-1] * factor] if p.chance(0.5) else [target[-1], factor]
    target = [size for size in target if size > 1 or p.chance(0.4)] or [1]
    if p.chance(0.1):
        p.random.shuffle(target)
    if p.chance(0.4):
        target[p.random.randrange(len(target))] = -1
    return p.reshape(x, target)


@step
@step
def transpose(p, x):
    rank = len(p.shape(x))
    need(rank)
    return p.op("Transpose", x, perm=p.random.sample(range(rank), rank))


@step
def unit_axes(p, x):
    axis = p.random.randint(0, len(p.shape(x)))
    if p.chance(0.3):
        return p.op("Squeeze", x) if p.chance(0.5) else p.op("Flatten", x, axis=axis)
    return p.with_axes(p.random.choice(("Squeeze", "Unsqueeze")), x, [axis])


@step
@step
def combine(p, x):
    shape = [1 if p.chance(0.2) else size for size in p.shape(x)][p.chance(0.2) :]
    other = p.pick() if p.chance(0.3) else p.twin(x, shape)
    if p.chance(0.2):
        return p.op("Where", p.op("Less", other, p.weights([])), x, other)
    return p.op(p.random.choice(("Add", "Mul", "Sub", "Max")), *p.random.sample([x, other], 2))


@step
def reduce(p, x):
    op, keepdims = p.random.choice(("ReduceSum", "ReduceMax", "ReduceMean")), int(p.chance(0.5))
    if p.chance(0.15):
        return p.op(op, x, keepdims=keepdims)
    return p.with_axes(op, x, [p.axis(x)], 13 if op == "ReduceSum" else 18, keepdims=keepdims)


@step
def along(p, x):
    axis = p.axis(x)
    if p.chance(0.3):
        return p.op("CumSum", x, p.constant(axis), reverse=int(p.chance(0.5)))
    if p.opset >= 17 and p.chance(0.4):
        return p.op("LayerNormalization", x, p.weights(p.shape(x)[axis:]), axis=axis, epsilon=0.1)
    return p.op("Softmax", x, axis=axis)


@step
def join(p, x):
    axis, shape = p.axis(x), p.shape(x)
    shape[axis] = p.random.choice((1, shape[axis], shape[axis]))
    return p.op("Concat", *p.random.sample([x, p.twin(x, shape)], 2), axis=axis)


@step
def cut(p, x):
    axis = p.axis(x)
    size = p.shape(x)[axis]
    at = p.random.choice((1, size // 2, p.count))
    if p.chance(0.4):
        need(0 < at < size)
        if p.opset < 13:
            return p.random.choice(p.outputs(2, "Split", x, axis=axis, split=[at, size - at]))
        return p.random.choice(p.outputs(2, "Split", x, p.constant([at, size - at]), axis=axis))
    choices = (0, at, 1), (at, 99, 1), (0, size, 1), (-at, size, 1), (0, 99, 2), (-1, -99, -1)
    start, end, stride = p.random.choice(choices)
    return p.op("Slice", x, *(p.constant([n]) for n in (start, end, axis, stride)))


@step
def grow(p, x):
    shape, axis = p.shape(x), p.axis(x)
    counts = np.eye(len(shape), dtype=int)[axis]
    if p.chance(0.3):
        return p.op("Tile", x, p.constant(1 + counts * p.random.choice((1, p.count - 1))))
    if p.chance(0.4):
        mode = p.random.choice(("constant", "edge"))
        return p.op("Pad", x, p.constant([*counts, *counts * p.chance(0.5)]), mode=mode)
    target = [p.random.choice((1, size if size > 1 else p.count)) for size in [1, *shape]]
    return p.op("Expand", x, p.constant(target[p.chance(0.6) :]))


@step
def multiply(p, x):
    shape = p.shape(x)
    need(shape)
    if p.chance(0.4):
        order = [*range(len(shape) - 2), *reversed(range(len(shape))[-2:])]
        return p.op("MatMul", x, p.op("Transpose", p.twin(x), perm=order))
    size = p.random.choice(_SIZES)
    if len(shape) == 2 and p.chance(0.5):
        turned = int(p.chance(0.3))
        bias = p.weights(p.random.choice(([size], [shape[turned], size])), 0.5)
        return p.op("Gemm", x, p.weights([shape[1 - turned], size]), bias, transA=turned)
    if p.chance(0.3):
        return p.op("MatMul", p.weights([size, shape[-2:][0]]), x)
    return p.op("MatMul", x, p.weights([*shape[:-2] * p.chance(0.3), shape[-1], size], 0.3))


@step
def einsum(p, x):
    need(p.opset >= 12 and p.shape(x))
    letters, axis = "abcdef"[: len(p.shape(x))], p.axis(x)
    kept = [letter for letter in letters if letter != letters[axis]]
    result = "".join(p.random.sample(kept, len(kept)))
    return p.op("Einsum", x, p.twin(x), equation=f"{letters},{letters}->{result}")


@step
def images(p, x):
    shape = p.shape(x)
    need(len(shape) in (3, 4))
    rank, kind = len(shape) - 2, p.random.randrange(5)
    if kind == 0:
        sizes = [shape[0], shape[1], *(p.random.choice(_SIZES) for _ in shape[2:])]
        nothing = p.constant([], np.float32) if p.opset < 13 else ""
        mode = p.random.choice(("nearest", "linear"))
        return p.op("Resize", x, nothing, nothing, p.constant(sizes), mode=mode)
    if kind == 1:
        pooled, at = p.outputs(2, "MaxPool", x, kernel_shape=[1] * (rank - 1) + [2])
        return p.random.choice((pooled, p.op("Cast", at, to=1)))
    groups = p.random.choice((1, shape[1]))
    kernel = [2 * groups, shape[1] // groups, *(min(2, size) for size in shape[2:])]
    weights = p.twin(x, kernel) if kind > 2 else p.weights(kernel)
    pads, strides = p.random.choices((0, 1), k=2 * rank), p.random.choices((1, 2), k=rank)
    return p.op("Conv", x, weights, p.twin(x, kernel[:1]), group=groups, pads=pads, strides=strides)


@step
def gather(p, x):
    axis = p.axis(x)
    size = p.shape(x)[axis]
    if p.chance(0.3):
        return p.op("GatherElements", x, p.positions(x, axis, 1), axis=axis)
    if p.chance(0.3):
        return p.op("Gather", x, p.positions(x, axis, 0), axis=axis)
    drawn = p.rng.integers(-size, size, p.random.choice(([], [2], [p.count, 2])))
    indices = p.random.choice((drawn, np.arange(size), np.arange(0, size, 2)))
    return p.op("Gather", x, p.constant(indices), axis=axis)


def _rows(p, count):
    """Each row's number, or on purpose some other row's."""
    rows = np.arange(count)
    return rows if p.chance(0.7) else p.random.choice((rows[::-1], rows * 0, np.roll(rows, 1)))


@step
def own_rows(p, x):
    shape = p.shape(x)
    need(len(shape) > 1)
    scores = p.twin(x, shape[:2])
    picks, rows = p.op("ArgMax", scores, axis=1), _rows(p, shape[0])[:, None]
    if p.chance(0.4):
        offsets = np.maximum(rows * shape[1] - p.chance(0.1), 0)
        flat = p.reshape(x, [shape[0] * shape[1], *shape[2:]])
        return p.op("Gather", flat, p.op("Add", picks, p.constant(offsets)))
    indices = p.op("Concat", p.constant(rows), picks, axis=1)
    if p.chance(0.5):
        return p.op("GatherND", x, indices)
    need(len(set(rows.flat)) == len(rows))
    return p.op("ScatterND", x, indices, p.twin(x, [shape[0], *shape[2:]]))


@step
def constant_coordinates(p, x):
    shape = p.shape(x)
    need(shape)
    depth = p.random.randint(1, len(shape))
    ranges = [
        p.random.choice((np.arange(n), np.arange(n), np.arange(n // 2, n), np.arange(n)[::-2]))
        for n in shape[:depth]
    ]
    indices = np.stack(np.meshgrid(*ranges, indexing="ij"), -1)
    if p.chance(0.4):
        return p.op("GatherND", x, p.constant(indices))
    updates = p.twin(x, [*indices.shape[:-1], *shape[depth:]])
    return p.op("ScatterND", p.random.choice((x, p.twin(x))), p.constant(indices), updates)


@step
def sizes_as_data(p, x):
    size = p.op("Gather", p.op("Shape", x), p.constant(p.axis(x)))
    return p.op("Mul", x, p.op("Cast", size, to=1))


@step
def computed_constant(p, x):
    """A branch that no sample reaches, but that has their shape."""
    shape = p.shape(x)
    start = p.weights([1 if p.chance(0.7) else size for size in shape])
    value = p.op("Expand", start, p.constant(shape))
    for _ in range(p.random.randint(1, 3)):
        value = p.random.choice((along, regroup, transpose, grow))(p, value)
    need(shape and math.prod(p.shape(value)) == math.prod(shape))
    return p.op("Add", x, p.reshape(value, shape))


FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64


def _to_a_fixed_size(p, x, values):
    """Leads a vector whose length depends on the data back to a tensor like x, or to an output."""
    if p.chance(0.4):
        p.ragged.append(values)
    if p.chance(0.3):
        size = p.op("Cast", p.given(INT64, [], "Size", values), to=FLOAT)
        return p.op("Add", x, size)
    if p.chance(0.5):
        mixed = p.given(FLOAT, [None], "Mul", values, p.op("ReduceMax", p.pick(), keepdims=0))
        values = p.given(FLOAT, [None], "Concat", mixed, values, axis=0)
    padded = p.given(FLOAT, [None], "Concat", values, p.weights([3]), axis=0)
    return p.given(FLOAT, [3], "Slice", padded, p.constant([0]), p.constant([3]))


@part
def selected(p, x):
    flat = p.reshape(x, [-1])
    mask = p.op("Greater", flat, p.weights([]))
    if p.chance(0.5):
        return _to_a_fixed_size(p, x, p.given(FLOAT, [None], "Compress", flat, mask))
    found = p.given(INT64, [1, None], "NonZero", mask)
    if p.chance(0.3):
        p.ragged.append(found)
    indices = p.given(INT64, [None], "Gather", found, p.constant(0))
    return _to_a_fixed_size(p, x, p.given(FLOAT, [None], "Gather", flat, indices))


@part
def suppressed(p, x):
    size = math.prod(p.shape(x))
    scores, boxes = p.reshape(x, [1, 1, size]), p.twin(x, [1, size, 4])
    limits = p.constant([4]), p.constant([0.3], np.float32), p.constant([0.2], np.float32)
    picks = p.given(INT64, [None, 3], "NonMaxSuppression", boxes, scores, *limits)
    return _to_a_fixed_size(p, x, p.given(FLOAT, [None], "GatherND", scores, picks))


@part
def own_branch(p, x):
    def branch(op, *inputs):
        name = f"{op}_{len(p.types)}"
        output = helper.make_value_info(name, p.types[x])
        return helper.make_graph([helper.make_node(op, inputs, [name])], name, [], [output])

    mean = p.op("ReduceMean", p.op("Sin", p.pick()), keepdims=0)
    condition, other = p.op("Less", mean, p.constant(0.03, np.float32)), p.twin(x)
    branches = {"then_branch": branch("Neg", x), "else_branch": branch("Add", x, other)}
    return p.given(FLOAT, p.shape(x), "If", condition, **branches)


@part
def quantised(p, x):
    """Only of an input, since a last bit of a float could move an element by a whole step."""
    x = p.random.choice(list(p.axes))
    values, scale, zero = p.outputs(3, "DynamicQuantizeLinear", x)
    if p.chance(0.3):
        return p.op("DequantizeLinear", values, scale, zero)
    weights = p.constant(p.rng.integers(-9, 9, [p.shape(x)[-1], 2]), np.int8)
    product = p.op("Cast", p.op("MatMulInteger", values, weights, zero), to=FLOAT)
    return p.op("Mul", product, p.op("Mul", scale, p.weights([2])))
