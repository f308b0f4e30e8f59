"""Small models for real backends, and the verdict on one."""

import itertools
import random

import numpy as np

from onnx_reshape_rules import cleanup
from tests.integration.backends import is_right
from tests.rules.models import chain
from tests.support import DATA, feeds_at, load, runs

SHAPES = "N,3,4 N,4,1,1 1,3,4 2,1,6 N,6 1,6 B,S,4 B,S,2,4 N,1,S B,4,H,W 2,3,1,2"
SIZES = {"N": 2, "B": 2, "S": 3, "H": 3, "W": 5}


def fault(name):
    return load(DATA / "faults" / f"{name}.onnxtxt")


def sample(model, **sizes):
    """A feed whose dims differ where they can, with onnxruntime's outputs."""
    sizes, feed = {**SIZES, **sizes}, {}
    for value in model.graph.input:
        shape = [dim.dim_value or sizes[dim.dim_param] for dim in value.type.tensor_type.shape.dim]
        feed[value.name] = np.linspace(-1, 2, np.prod(shape, dtype=int), dtype="f").reshape(shape)
    return runs(model, [feed])[0]


def verdicts(run, model, *ways, **sizes):
    """Whether the backend gets the model right as it is, and after `cleanup` in each way."""
    feed, expected = sample(model, **sizes)
    versions = [model, *(cleanup(model, **options) for options in ways)]
    return [is_right(run, version, feed, expected) for version in versions]


def chains(count, seed=0):
    """Seeded runs of one to three view ops between two others, that work at every size."""
    rng, made = random.Random(seed), {}
    while len(made) < count:
        shape, steps = rng.choice(SHAPES.split()), []
        for _ in range(rng.choice((1, 2, 2, 3))):
            (before,) = sample(chain(shape, ("Relu",), *steps))[1]
            steps.append(rng.choice(_steps(rng, before.shape, shape.count(",") + 1)))
            model = chain(shape, ("Relu",), *steps, ("Sigmoid",))
            feeds = feeds_at(model, (2, 7))
            if not _loads(model) or len(runs(model, feeds)) < len(feeds):
                steps.pop()
        if steps:
            made[f"{shape} {steps}"] = chain(shape, ("Relu",), *steps, ("Sigmoid",))
    return made


def _steps(rng, dims, input_rank):
    rank, units = len(dims), [axis for axis, dim in enumerate(dims) if dim == 1]
    kept = rng.randrange(min(rank, 3) + 1)
    head = rng.choice(([0] * kept, [f"d{axis}" for axis in range(min(kept, input_rank))]))
    tail = rng.choice(([-1], [-1, 2], [1, -1], [-1, dims[-1]], [2, 2]))
    options = [("Reshape", head + tail), ("Reshape", head + tail), ("Flatten", rng.randrange(rank))]
    options += [("Unsqueeze", [rng.randrange(rank + 1)])] if rank < 5 else []
    for count in range(1, min(len(units), rank - 1, 2) + 1):
        options.append(("Squeeze", list(rng.choice([*itertools.combinations(units, count)]))))
    return options


def _loads(model):
    try:
        runs(model, [])
    except Exception:
        return False
    return True
