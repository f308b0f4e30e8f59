"""Random programs: of reshape-like ops, of layouts, of any op, and of what onnxruntime fuses."""

import functools

import onnx
from onnx import TensorProto, helper

from tests.programs import between, control, fusable, layouts, views
from tests.programs.body import Body, Tensor, info
from tests.programs.borrowed import around_an_op
from tests.programs.element_types import retyped

NEWEST_OPSET = 26
"""That onnxruntime runs."""
OPSETS = [18, *range(9, NEWEST_OPSET + 1), 13, 14, 17, 18, 21]

_VIEWS = [*views.MOVES, *control.MOVES, between.between_layouts, layouts.chain]
_VIEWS.append(functools.partial(retyped, moves=views.OF_ANY_TYPE))
_LAYOUTS = [between.between_layouts] * 24 + [*layouts.MOVES * 4, *between.OPS, control.call]
_LAYOUTS.append(functools.partial(retyped, moves=[layouts.chain, layouts.pixel_shuffle]))


def _from_inputs(rng, moves, reference, dims, ranks):
    shapes = [
        [rng.choice(dims) for _ in range(rng.choice(ranks))] for _ in range(rng.randint(1, 2))
    ]
    # A name that repeats within one input is not believed, which would blunt most programs.
    shapes = [
        [2 if d in shape[:i] and d in reference else d for i, d in enumerate(shape)]
        for shape in shapes
    ]
    tensors = [Tensor(f"x{i}", tuple(reference.get(d, d) for d in s)) for i, s in enumerate(shapes)]
    body = Body(rng, rng.choice(OPSETS), tensors, moves)
    inputs = [info(tensor.name, shape) for tensor, shape in zip(tensors, shapes)]
    return body, inputs, [helper.make_opsetid("", body.opset)]


def of_views(rng):
    dims = ["A", "B", "A", "B", "C", 1, 2, 3, 4, 1, 2] * 4 + [0]
    start = _from_inputs(rng, _VIEWS, {"A": 2, "B": 3, "C": 2}, dims, [1, 2, 3, 4])
    return _grown(*start, steps=rng.randint(1, 7))


def of_layouts(rng):
    dims = ["A", "B", "C"] * rng.randrange(3) + [1, 2, 3, 4, 4, 6, 12]
    start = _from_inputs(rng, _LAYOUTS, layouts.REFERENCE, dims, [2, 3, 3, 4, 4, 4, 5])
    return _grown(*start, steps=rng.randint(1, 3))


def of_any_op(rng):
    start = around_an_op(rng, [*views.MOVES, between.between_layouts])
    return _grown(*start, steps=rng.randint(1, 2)) if start else of_views(rng)


def of_fusions(rng):
    outer = [rng.choice([name, name, 1, 2, fusable.WIDTH]) for name in "AB"]
    shape = [
        *rng.choice([outer[:1], outer, outer, [outer[0], fusable.WIDTH, outer[1]]]),
        fusable.WIDTH,
    ]
    tensor = Tensor("x", tuple(layouts.REFERENCE.get(dim, dim) for dim in shape))
    body = Body(rng, rng.choice(OPSETS), [tensor], fusable.MOVES)
    imports = [helper.make_opsetid("", body.opset)]
    return _grown(body, [info("x", shape)], imports, steps=rng.randint(1, 2))


def _grown(body, inputs, imports, steps):
    last = body.grow(steps)
    made = {name for node in body.nodes for name in node.output}
    share = body.rng.choice([0, 0.1, 0.3])
    kept = {t.name: t for t in body.tensors if t.name in made and body.chance(share)}
    outputs = [info(t.name, [None] * len(t.shape)) for t in (kept | {last.name: last}).values()]
    outputs += [
        info(name, [None], TensorProto.INT64) for name in body.vectors if body.chance(share)
    ]
    defaults = [tensor for tensor in body.initializers if tensor.name.startswith("v")]
    if defaults and body.chance(0.1):
        default = body.rng.choice(defaults)
        inputs.append(info(default.name, default.dims, default.data_type))
    domains = {"local", *(node.domain for node in body.nodes)} - {one.domain for one in imports}
    imports = [*imports, *(helper.make_opsetid(domain, 1) for domain in sorted(domains))]
    return onnx.helper.make_model(
        body.graph(inputs, outputs), opset_imports=imports, functions=body.functions, ir_version=10
    )


KINDS = {"views": of_views, "layouts": of_layouts, "any op": of_any_op, "fusions": of_fusions}
"""Each takes a `random.Random`, or Hypothesis's stand-in for one, which shrinks."""


def random_program(rng):
    return rng.choice([of_views, of_layouts, of_views, of_layouts, of_any_op])(rng)
