"""Declaring a program's shapes as real files do: exactly, stale, misnamed, as -1, or as
PyTorch's two exporters do."""

import copy
import itertools

import numpy as np
import onnx

from tests.analysis.claims import all_tensors


def redeclared(rng, model, feeds):
    """A copy that takes the same feeds. What it declares may be true for one of them only."""
    model, style = copy.deepcopy(model), rng.randrange(10)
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
    if style in (8, 9):
        _as_pytorch_does(model, feeds, is_dynamo=style == 8)
    return model


def _as_pytorch_does(model, feeds, is_dynamo):
    """Both exporters take each dynamic size for 2 or more, and declare what holds then.

    The newer one declares every value, with formulas and `u0` for the sizes that vary. The older
    one declares the outputs, with names of its own making.
    """
    axes = {
        dim.dim_param: (value.name, axis)
        for value in model.graph.input
        for axis, dim in enumerate(_dims(value))
        if dim.dim_param
    }
    large = [feed for feed in feeds if all(feed[n].shape[axis] > 1 for n, axis in axes.values())]
    observed = list(all_tensors(model, large[:8]))
    sizes = {d: np.array([f[n].shape[a] for f, _ in observed]) for d, (n, a) in axes.items()}
    formulas = dict(sizes)
    for (a, first), (b, second) in itertools.combinations(sizes.items(), 2):
        formulas |= {f"{a}*{b}": first * second, f"{a} + {b}": first + second}
    for (name, size), factor in itertools.product(sizes.items(), (2, 3, 4, 6)):
        formulas |= {f"{factor}*{name}": factor * size, f"({name}//{factor})": size // factor}
    outputs, unbacked = {value.name: value for value in model.graph.output}, {}
    for op, name in ((node.op_type, name) for node in model.graph.node for name in node.output):
        arrays = [seen.get(name) for _, seen in observed]
        if not arrays or not all(isinstance(array, np.ndarray) for array in arrays):
            continue
        shapes, dims = [a.shape for a in arrays if a.ndim == arrays[0].ndim], []
        for axis, column in enumerate(zip(*shapes)):
            known = (text for text, size in formulas.items() if np.array_equal(size, column))
            if len(set(column)) == 1:
                dims.append(column[0])
            elif is_dynamo:
                dims.append(next(known, None) or unbacked.setdefault(column, f"u{len(unbacked)}"))
            else:
                dims.append(f"{op}{name}_dim_{axis}")
        dtype = onnx.helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
        declared = onnx.helper.make_tensor_value_info(name, dtype, dims)
        if name in outputs:
            outputs[name].CopyFrom(declared)
        elif is_dynamo:
            model.graph.value_info.append(declared)


def _dims(value):
    return value.type.tensor_type.shape.dim
