"""Moves that cut, merge and permute axes, and that are right at most sizes.

Here a reference size varies if it has a large prime factor, so a move can tell which are static.
"""

import math
from functools import reduce

from tests.programs.body import MAX_RANK, Tensor

REFERENCE = {"A": 101, "B": 103, "C": 2 * 107}


def is_static(size):
    return math.prod((2, 3, 5, 7, 11, 13)) ** 20 % max(size, 1) == 0


def regrouped(b, x, sizes, read):
    """A Reshape to `sizes`. `read(axis)` computes one of them."""
    allowzero = 1 if b.opset >= 14 and b.chance(0.3) else None
    pieces, is_computed, may_infer = [], b.chance(0.4), b.chance(0.7)
    for axis, size in enumerate(sizes):
        if is_static(size) and not (is_computed and b.chance(0.2)):
            pieces.append(size)
        elif x.shape[axis : axis + 1] == (size,) and not (allowzero or is_computed):
            pieces.append(0)
        elif may_infer and (not is_computed or b.chance(0.3)):
            pieces, may_infer = [*pieces, -1], False
        else:
            pieces.append(read(axis))
    return Tensor(b.op("Reshape", x.name, b.vector(pieces), allowzero=allowzero), tuple(sizes))


def merge(b, x, axis, count=2):
    group = range(axis, axis + count)
    sizes = (*x.shape[:axis], math.prod(x.shape[a] for a in group), *x.shape[group.stop :])
    if len(sizes) == 2 and b.chance(0.4):
        return Tensor(b.op("Flatten", x.name, axis=count if axis == 0 else 1), sizes)

    def read(at):
        axes = group if at == axis else [at if at < axis else at + count - 1]
        return reduce(lambda p, q: b.op("Mul", p, q), [b.dim(x, a) for a in axes])

    return regrouped(b, x, sizes, read)


def cut(b, x, axis, size, is_outer, source=None):
    """One of the two new axes has `size`, which `source` may have to compute."""
    rest = x.shape[axis] // size
    sizes = (*x.shape[:axis], *((size, rest) if is_outer else (rest, size)), *x.shape[axis + 1 :])

    def read(at):
        if at not in (axis, axis + 1):
            return b.dim(x, at - (at > axis))
        given = b.dim(*source) if source else b.constant([size])
        if (at == axis) == is_outer:
            return given
        if source and source[0].shape[at : at + 1] == (rest,) and b.chance(0.8):
            return b.dim(source[0], at)
        return b.op("Div", b.dim(x, axis), given if is_static(size) else b.constant([1]))

    return regrouped(b, x, sizes, read)


def permute(b, x, perm):
    return Tensor(b.op("Transpose", x.name, perm=perm), tuple(x.shape[axis] for axis in perm))


def add_unit(b, x, axis):
    shape = (*x.shape[:axis], 1, *x.shape[axis:])
    if b.chance(0.3):
        return regrouped(b, x, shape, lambda a: b.dim(x, a - (a > axis)) if a != axis else 1)
    return Tensor(b.with_axes("Unsqueeze", x.name, [b.signed(axis, len(shape))]), shape)


def drop_unit(b, x, axis):
    if x.shape[axis] != 1:
        return x
    name = b.with_axes("Squeeze", x.name, [b.signed(axis, len(x.shape))])
    return Tensor(name, x.shape[:axis] + x.shape[axis + 1 :])


def random_step(b, x):
    """Two functions of a tensor: a layout that fits `x`, and its inverse."""
    rank, style = len(x.shape), b.rng.randrange(10)
    cuts = [
        (axis, size)
        for axis, whole in enumerate(x.shape)
        for size in (2, 3, 4)
        if whole > size and whole % size == 0 and rank < MAX_RANK
    ]
    if style < 4 and cuts:
        (axis, size), is_outer = b.rng.choice(cuts), b.chance(0.5)
        return lambda t: cut(b, t, axis, size, is_outer), lambda t: merge(b, t, axis)
    if style in (4, 5) and rank > 1:
        axis = b.rng.randrange(rank - 1)
        size = x.shape[axis + 1]

        def undo(t):
            fits = size and t.shape[axis] % size == 0
            return cut(b, t, axis, size, False, (x, axis + 1)) if fits else add_unit(b, t, axis)

        return lambda t: merge(b, t, axis), undo
    if rank < 2 or (style == 6 and rank < MAX_RANK):
        axis = b.rng.randrange(rank + 1)
        return lambda t: add_unit(b, t, axis), lambda t: drop_unit(b, t, axis)
    perm = b.rng.sample(range(rank), rank)
    inverse = [perm.index(axis) for axis in range(rank)]
    return lambda t: permute(b, t, perm), lambda t: permute(b, t, inverse)


def chain(b, x):
    for _ in range(b.rng.randint(1, 4)):
        x = random_step(b, x)[0](x)
    return x


def sandwich(b, x, fillings, twins=True):
    """A layout, some ops, and the inverse layout, as far as that still fits."""
    twin = Tensor(b.op("Neg", x.name), x.shape) if twins and b.chance(0.3) else None
    inverses = []
    for _ in range(b.rng.randint(1, 3)):
        step, inverse = random_step(b, x)
        x, twin = step(x), twin and step(twin)
        inverses.append((len(x.shape), inverse))
    b.tensors += [twin, x] if twin else [x]
    if twin:
        x = Tensor(b.op(b.rng.choice(["Add", "Mul"]), x.name, twin.name), x.shape)
    for _ in range(b.rng.randrange(4)):
        b.tensors.append(x := b.rng.choice(fillings)(b, x))
    for rank, inverse in reversed(inverses):
        if len(x.shape) == rank:
            x = inverse(x)
        elif len(x.shape) == rank - 1 > 1:
            x = merge(b, x, b.rng.randrange(rank - 2))
    return x


def fused_heads(b, x):
    """Queries, keys and values, picked from one tensor."""
    count = b.rng.choice([2, 3])
    axes = [axis for axis, size in enumerate(x.shape) if size and size % (2 * count) == 0]
    if not axes or len(x.shape) > MAX_RANK - 2:
        return chain(b, x)
    axis = b.rng.choice(axes)
    x = cut(b, cut(b, x, axis, count, True), axis + 1, 2, True)
    perm = b.rng.sample(range(len(x.shape)), len(x.shape))
    x, axis, style = permute(b, x, perm), perm.index(axis), b.rng.randrange(3)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    if style == 0:
        indices = [b.constant(b.signed(index, count)) for index in range(count)]
        names = [b.op("Gather", x.name, index, axis=axis) for index in indices]
        parts = [Tensor(name, x.shape[:axis] + x.shape[axis + 1 :]) for name in names]
    else:
        slices = (b.slice(x.name, index, index + 1, axis) for index in range(count))
        names = list(slices) if style == 1 else b.split(x.name, axis, [1] * count)
        parts = [drop_unit(b, Tensor(name, shape), axis) for name in names]
    b.tensors += parts
    return Tensor(b.op("Sub", parts[0].name, parts[-1].name), parts[0].shape)


def shared_heads(b, x):
    if not 0 < len(x.shape) < MAX_RANK:
        return chain(b, x)
    axis = b.rng.randrange(len(x.shape))
    x = add_unit(b, x, axis + 1)
    pieces = [b.dim(x, a) if b.chance(0.5) else 1 for a in range(len(x.shape))]
    pieces[axis + 1] = 2
    shape = (*x.shape[: axis + 1], 2, *x.shape[axis + 2 :])
    return merge(b, Tensor(b.op("Expand", x.name, b.vector(pieces)), shape), axis)


def pixel_shuffle(b, x):
    if len(x.shape) != 4 or x.shape[1] % 4:
        return chain(b, x)
    is_outer = b.chance(0.5)
    x = cut(b, cut(b, x, 1, 2, is_outer), 1 + is_outer, 2, is_outer)
    perm = [0, 3, 4, 1, 5, 2] if is_outer else [0, 1, 4, 2, 5, 3]
    return merge(b, merge(b, permute(b, x, perm), 4), 2)


MOVES = [chain, chain, fused_heads, shared_heads, pixel_shuffle]
