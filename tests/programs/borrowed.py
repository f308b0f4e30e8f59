"""Starting a program from one of the tiny models that cover each op with a shape function.

Its inputs come through Reshapes with computed targets, which blind onnx's inference until a rule
makes them constant.
"""

import math
import re

import numpy as np
from onnx import TensorProto

from onnx_reshape_rules._ops import RANDOM_OPS
from tests.ops.edge_models import EDGES
from tests.ops.op_models import FAMILIES, build
from tests.programs.body import Body, Tensor, info
from tests.support import feeds_at, runs

_FAMILIES = [*FAMILIES.values(), *EDGES.values()]
# Only their shapes are judged. With an empty input, onnxruntime may leave their output unwritten.
_UNDEFINED = re.compile("|".join([*RANDOM_OPS, "Concat", "MatMul", "Gemm"]))


def around_an_op(rng, moves):
    """A body, its inputs and the opsets that it needs. None if the model runs at no size tried."""
    row = rng.choice(rng.choice(_FAMILIES))
    model = build(*row)
    if any(node.op_type == "Attention" and node.input[4:] for node in model.graph.node):
        return None  # a known exception: onnxscript's rewrite trims the unused cache
    names = sorted({d.dim_param for v in model.graph.input for d in v.type.tensor_type.shape.dim})
    feeds = feeds_at(model, (1, 2, 3, 5) if len(names) < 5 else (2, 3))
    try:
        found = runs(model, [rng.choice(feeds) for _ in range(8)])
    except Exception:
        return None
    if not found or not isinstance(result := found[0][1][0], np.ndarray):
        return None
    feed, b = found[0][0], Body(rng, model.opset_import[0].version, [], moves)
    varying = rng.sample(names, min(len(names), rng.randrange(4)))
    inputs = []
    for value in model.graph.input:
        sizes, tensor_type = feed[value.name].shape, value.type.tensor_type
        dims = [
            dim.dim_param if dim.dim_param and dim.dim_param in varying else size
            for dim, size in zip(tensor_type.shape.dim, sizes)
        ]
        inputs.append(info(f"{value.name}_given", dims, tensor_type.elem_type))
        given = Tensor(inputs[-1].name, sizes)
        pieces = [
            b.dim(given, axis) if isinstance(dim, str) or b.chance(0.3) else dim
            for axis, dim in enumerate(dims)
        ]
        flat = b.op("Reshape", given.name, b.constant([-1])) if b.chance(0.5) else given.name
        b.op("Reshape", flat, b.vector(pieces))
        b.nodes[-1].output[0] = value.name
    b.nodes += model.graph.node
    b.initializers += model.graph.initializer
    if result.dtype == object or _UNDEFINED.search(row[1]):
        name = b.op("ConstantOfShape", b.op("Shape", "y"))
    else:
        name = b.op("Cast", "y", to=TensorProto.FLOAT)
    b.tensors.append(Tensor(name, result.shape))
    if math.prod(result.shape) < 500 and b.chance(0.5):  # a size that a wrong inference would meet
        b.tensors.append(Tensor(b.op("Add", name, b.weights(result.shape)), result.shape))
    return b, inputs, model.opset_import
