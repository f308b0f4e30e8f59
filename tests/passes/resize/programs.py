"""Seeded random programs. Each is traced at any size with the same weights.

Some steps hold a size as a scalar. Others have a number that only equals an exported size.
"""

import numpy as np

from onnx_reshape_rules import requirements, resize
from onnx_reshape_rules._passes.resize.doubts import CannotResize
from tests.passes.resize.tracing import END, Trace, assert_runs_as, named_shapes, shapes_of


def positions(length):
    return np.arange(length, dtype=float)


class Sequence:
    """`x` is `[1, t, d]`."""

    def __init__(self, g, choose, exported, length):
        self.g, self.choose, self.chance = g, choose, exported
        self.t, self.d = length, choose([4, 8, exported[0] + exported[0] % 2])
        self.x, self.outputs = g.input("x", 1, length, self.d), []

    def dense(self):
        g = self.g
        rows = g.Reshape(self.x, self.choose([[self.t, self.d], [-1, self.d]]))
        target = self.choose([[1, self.t, self.d], [-1, self.t, self.d], [1, self.t, -1]])
        self.x = g.Reshape(g.Tanh(g.Gemm(rows, g.weights(self.d, self.d))), target)

    def attention(self):
        g, t, size = self.g, self.t, self.d // 2
        heads = g.Transpose(
            g.Reshape(self.x, [1, t, self.choose([2, -1]), size]), perm=[0, 2, 1, 3]
        )
        scores = g.Mul(g.MatMul(heads, g.Transpose(heads, perm=[0, 1, 3, 2])), size**-0.5)
        steps, width = positions(t) - positions(t)[:, None], self.choose([1, 2])
        bias = self.choose([
            np.where(steps > 0, -1e9, 0),
            np.where(abs(steps) > width, -np.inf, 0),
            -abs(steps) * np.array([0.5, 0.25])[:, None, None],
            np.zeros((1, 1, t)),
            steps / t,
        ])  # fmt: skip
        mixed = g.MatMul(g.Softmax(g.Add(scores, bias)), heads)
        self.x = g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [1, t, self.d])

    def table(self):
        t, rates = self.t, 100.0 ** -(positions(self.d // 2) / (self.d // 2))
        angles, column = positions(t)[:, None] * rates, positions(t)[:, None]
        learned = self.g.weights(256, self.d)
        self.x = self.g.Add(self.x, self.choose([
            np.concatenate([np.sin(angles), np.cos(angles)], 1),
            np.stack([np.sin(angles / t), np.cos(angles / t)], 2).reshape(t, -1),
            learned[:t],
            np.broadcast_to(learned[0], (t, self.d)),
            column, column[::-1], column / t, (column + 0.5) / t, column - t / 2, column * 0.125,
            np.linspace(-1, 1, t)[:, None], np.linspace(0, 3, t)[:, None], np.hanning(t)[:, None],
            np.full((t, 1), 1 / t), column == t - 1, column * t, column + t,
        ]).astype(float))  # fmt: skip

    def lookup(self):
        g, table = self.g, self.g.weights(256, self.d)
        rows = g.Gather(table, np.arange(self.t) + self.choose([0, 2]))
        self.x = g.Add(self.x, self.choose([rows, g.Slice(table, [0], [self.t])]))

    def scalar(self):
        t, chance = self.t, self.chance[0]
        number = self.choose([t, t - 1, 1 / t, t**0.5, chance, chance - 1, 1 / chance, 0.3, 1.7])
        self.x = getattr(self.g, self.choose(["Mul", "Div"]))(self.x, float(number))

    def centre(self):
        g, summed = self.g, self.g.ReduceSum(self.x, [1])
        mean = self.choose([g.Div(summed, float(self.t)), g.Mul(summed, 1 / (self.t - 1))])
        self.x = g.Sub(self.x, mean)

    def cut(self):
        t, chance = self.t, self.chance[0]
        start, end = self.choose(
            [(1, t), (1, END), (0, -1), (0, t - 1), (t // 2, t), (0, t // 2), (0, chance - 1)]
        )
        self.outputs.append(self.g.Slice(self.x, [start], [end], [1]))

    def pick(self):
        index = self.choose([0, -1, 1, self.t - 1, self.t // 2, self.chance[0] // 2])
        self.outputs.append(self.g.Gather(self.x, index, axis=1))

    def shift(self):
        g, t = self.g, self.t
        front = self.choose([g.Slice(self.x, [0], [t - 1], [1]), g.Slice(self.x, [0], [-1], [1])])
        self.x = g.Add(self.x, g.Concat(np.zeros((1, 1, self.d)), front, axis=1))

    def token(self):
        g = self.g
        both = g.Softmax(g.Concat(g.weights(1, 1, self.d), self.x, axis=1), axis=1)
        first, self.x = g.Split(both, [1, self.t], axis=1, outputs=2)
        self.outputs.append(first)

    def spread(self):
        g = self.g
        largest = g.Expand(g.ReduceMax(self.x, [1]), [1, self.t, self.d])
        if self.choose([True, False]):
            self.outputs.append(largest)
        self.x = g.Mul(
            self.x, self.choose([largest, g.Tile(g.ReduceMin(self.x, [1]), [1, self.t, 1])])
        )

    def flip(self):
        self.x = self.g.Gather(self.x, np.arange(self.t)[::-1], axis=1)

    steps = (dense, attention, table, lookup, scalar, centre, cut, pick, shift, token, spread, flip)


class Image:
    """`x` is `[1, 4, h, w]`."""

    def __init__(self, g, choose, exported, height, width):
        self.g, self.choose, self.chance = g, choose, exported
        self.h, self.w = self.sides = height, width
        self.x, self.outputs, self.skips = g.input("x", 1, 4, height, width), [], []

    def down(self):
        if len(self.skips) < 2:
            g = self.g
            self.skips.append((self.x, self.h, self.w))
            self.x = self.choose([
                g.Conv(self.x, g.weights(4, 4, 3, 3), strides=[2, 2], pads=[1] * 4),
                g.MaxPool(self.x, kernel_shape=[2, 2], strides=[2, 2]),
            ])  # fmt: skip
            self.h, self.w = self.h // 2, self.w // 2

    def up(self):
        if self.skips:
            skip, self.h, self.w = self.skips.pop()
            self.x = self.g.Resize(self.x, "", "", [1, 4, self.h, self.w], mode="linear")
            self.x = self.choose([self.x, self.g.Add(self.x, skip)])

    def gate(self):
        g, sides = self.g, [self.h, self.w]
        whole = self.choose([
            g.AveragePool(self.x, kernel_shape=sides, strides=sides),
            g.MaxPool(self.x, kernel_shape=[1, self.w]),
            g.Div(g.ReduceSum(self.x, [2, 3]), float(self.h * self.w)),
        ])  # fmt: skip
        self.x = g.Add(self.x, self.choose([whole, g.Resize(whole, "", "", [1, 4, *sides])]))

    def tokens(self):
        g, order = self.g, self.choose([[0, 1, 2, 3], [0, 1, 3, 2]])
        flat = g.Reshape(
            g.Transpose(self.x, perm=order), [1, 4, self.choose([-1, self.h * self.w])]
        )
        mixed = g.MatMul(g.weights(4, 4), g.Softmax(flat))
        sides = [[1, 4, self.h, self.w][axis] for axis in order]
        self.x = g.Transpose(g.Reshape(mixed, sides), perm=order)

    def shuffle(self):
        g = self.g
        groups = g.Transpose(g.Reshape(self.x, [1, 2, 2, self.h, self.w]), perm=[0, 2, 1, 3, 4])
        self.x = g.Reshape(groups, [1, -1, self.h, self.w])

    def fold(self):
        g, h, w = self.g, self.h, self.w
        cells = g.Transpose(g.Reshape(self.x, [4, h // 2, 2, w // 2, 2]), perm=[0, 2, 4, 1, 3])
        self.outputs.append(
            g.Conv(g.Reshape(cells, [1, 16, h // 2, w // 2]), g.weights(2, 16, 1, 1))
        )

    def halves(self):
        target = self.choose([[1, 4, 2, self.h // 2, self.w], [1, 4, self.h // 2, 2, self.w]])
        self.outputs.append(self.g.ReduceMean(self.g.Reshape(self.x, target), [3]))

    def adaptive(self):
        kernel = [self.h // 2, self.w // 2]
        self.outputs.append(self.g.AveragePool(self.x, kernel_shape=kernel, strides=kernel))

    def grid(self):
        g, h, w = self.g, self.h, self.w
        cells, sides = (
            np.stack(np.meshgrid(positions(w), positions(h))),
            np.array([w, h])[:, None, None],
        )
        stride = self.sides[0] // h
        table = self.choose([
            cells, cells + 0.5, (cells + 0.5) * stride, (cells + 0.5) / sides, cells / sides,
            cells / (sides - 1) * 2 - 1, cells - sides / 2, cells[:1] + cells[1:] * w + 0 * cells,
            0 * cells + 1 / sides, 0 * cells + sides, cells * 0.25,
        ])  # fmt: skip
        moved = g.Add(g.Reshape(self.x, [2, 2, h * w]), table.reshape(2, -1).astype(float))
        self.outputs.append(g.Mul(moved, float(self.choose([1, stride]))))

    def scalar(self):
        (height, width), chance = self.sides, self.chance[0]
        number = self.choose(
            [height, width, 1 / width, self.h, self.h * self.w, chance, chance / 2, 0.3]
        )
        self.x = getattr(self.g, self.choose(["Mul", "Div"]))(self.x, float(number))

    def boxes(self):
        height, width = self.sides
        rows = self.g.Reshape(self.g.Transpose(self.x, perm=[0, 2, 3, 1]), [-1, 4])
        sides = np.array([width, height] * 2, float)
        self.outputs.append(self.g.Mul(rows, self.choose([sides, 1 / sides, 1 / (sides - 1)])))

    def padded(self):
        zeros = self.choose(
            [np.zeros((1, 2, self.h, self.w)), self.g.ConstantOfShape([1, 2, self.h, self.w])]
        )
        self.x = self.g.Conv(self.g.Concat(self.x, zeros, axis=1), self.g.weights(4, 6, 1, 1))

    steps = (
        down,
        down,
        up,
        gate,
        tokens,
        shuffle,
        fold,
        halves,
        adaptive,
        grid,
        scalar,
        boxes,
        padded,
    )


def program(seed):
    """The exported sizes, two wanted ones, and a function that traces the program at any."""
    rng = np.random.default_rng(seed)
    kind = (Sequence, Image)[seed % 2]
    if kind is Image:
        sizes = [[(16, 16), (32, 32), (16, 24)][rng.integers(3)], (24, 40), (48, 16)]
    else:
        sizes = [(int(rng.choice([8, 9, 12, 16])),), (7,), (21,)]

    def build(*wanted):
        choices = np.random.default_rng(seed)

        def choose(options):
            return options[choices.integers(len(options))]

        state = kind(Trace(seed), choose, sizes[0], *wanted)
        for _ in range(choose([2, 3, 4])):
            choose(state.steps)(state)
        return state.g.model(state.g.Neg(state.x), *state.outputs)

    return sizes, build


def verdict(seed):
    """One program in three is made dynamic. Past a table's end, `requirements` has to say so."""
    sizes, build = program(seed)
    model, twin = build(*sizes[0]), build(*sizes[1 + seed // 2 % 2])
    is_dynamic = seed % 3 == 0
    try:
        result = resize(model, named_shapes(model, twin) if is_dynamic else shapes_of(twin))
    except CannotResize:
        return "refused"
    wanted = {f"x_{at}": size for at, size in enumerate(shapes_of(twin)["x"])}
    if not all(eval(need.formula, dict(wanted)) for need in requirements(result)):
        return "refused"
    try:
        for trace in [twin, model][: 1 + is_dynamic]:
            assert_runs_as(result, trace)
    except AssertionError:
        return "wrong"
    except Exception:
        return "fails"
    return "right"
