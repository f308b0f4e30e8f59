"""Every small run of Transposes and Reshapes, and what numpy makes of a tensor that counts."""

import itertools
import math

import numpy as np

from onnx_reshape_rules._dims.poly import product
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._layouts.layout import permuted
from onnx_reshape_rules._layouts.steps import Step

SOLVER = Solver()
A, B = SOLVER.input("A"), SOLVER.input("B")
SIZES = list(itertools.product((0, 1, 2, 3), repeat=2))
PRIMES = {4: (2, 2), 6: (2, 3)}


def at(dims, sizes):
    return tuple(SOLVER.evaluate(dim, dict(enumerate(sizes))) for dim in dims)


def counting(shape):
    return np.arange(math.prod(shape)).reshape(shape)


def sources(longest):
    """No dynamic dim repeats, as a name that repeats within an input is not believed."""
    for rank in range(1, longest + 1):
        for dims in itertools.product((0, 1, 2, 3, 6, A, B), repeat=rank):
            if dims.count(A) <= 1 and dims.count(B) <= dims.count(A):
                yield dims


def regroupings(dims, longest):
    """Each shape that cuts the dims and joins neighbours, and some whose cuts do not line up."""
    factors = [f for dim in dims if dim != 1 for f in PRIMES.get(dim, (dim,))]
    found = {}
    for order in (factors, factors[::-1]):
        for count in range(longest):
            for cuts in itertools.combinations_with_replacement(range(len(order) + 1), count):
                ends = itertools.pairwise((0, *cuts, len(order)))
                found[tuple(product(order[start:end]) for start, end in ends)] = None
    return list(found)


def transpose(dims, perm):
    return Step("Transpose", perm, dims, permuted(dims, perm))


def runs(longest):
    """Transpose, Reshape, Transpose."""
    for source in sources(longest):
        for perm in itertools.permutations(range(len(source))):
            first = transpose(source, perm)
            for middle in regroupings(first.result, longest):
                for second in itertools.permutations(range(len(middle))):
                    reshape = Step("Reshape", None, first.result, middle)
                    yield [first, reshape, transpose(middle, second)]


def through_steps(tensor, steps, sizes):
    for step in steps:
        assert tensor.shape == at(step.source, sizes)
        is_transpose = step.op_type == "Transpose"
        tensor = (
            tensor.transpose(step.entries)
            if is_transpose
            else tensor.reshape(at(step.result, sizes))
        )
    return tensor


def through_layout(tensor, layout, sizes):
    assert tensor.shape == at(layout.source, sizes)
    for shuffle in layout.shuffles:
        tensor = tensor.reshape(at(shuffle.factors, sizes)).transpose(shuffle.perm)
    return tensor.reshape(at(layout.result, sizes))
