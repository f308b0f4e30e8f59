"""Declaring a program's shapes as real files do: exactly, stale, misnamed, or as -1."""

import copy

import onnx

from tests.shapes.claims import all_tensors


def redeclared(rng, model, feeds):
    """A copy that takes the same feeds. What it declares may be true for one of them only."""
    model, style = copy.deepcopy(model), rng.randrange(8)
    if style in (1, 2):
        model = onnx.shape_inference.infer_shapes(model)
    if style in (2, 3, 4):
        seen = next((seen for _, seen in all_tensors(model, rng.sample(feeds, 1))), {})
        names = [dim.dim_param for value in model.graph.input for dim in _dims(value)]
        for value in (*model.graph.output, *model.graph.value_info):
            for dim, size in zip(_dims(value), getattr(seen.get(value.name), "shape", ())):
                if style == 4 and any(names) and rng.randrange(3) == 2:
                    dim.dim_param = rng.choice([name for name in names if name])
                elif rng.randrange(3):
                    dim.dim_value = size
    if style == 5:
        for value in (*model.graph.input, *model.graph.output[: rng.randrange(2)]):
            for dim in _dims(value):
                if not dim.HasField("dim_value") and rng.randrange(4):
                    dim.dim_value = -1
    return model


def _dims(value):
    return value.type.tensor_type.shape.dim
