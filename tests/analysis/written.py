"""Judging the shapes that a model declares against the tensors that onnxruntime computes."""

import copy

import numpy as np
import onnx

from tests.analysis.claims import all_tensors
from tests.support import runs

PYTHON = {"min": min, "max": max}


def declared(info):
    """A value's dims: numbers, text and None. None for an unknown rank."""
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [getattr(d, kind) if (kind := d.WhichOneof("value")) else None for d in tensor.shape.dim]


def annotations(model):
    return {info.name: info for info in (*model.graph.value_info, *model.graph.output)}


def without_annotations(model):
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    del bare.graph.value_info[:]
    return bare


def evaluated(dim, sizes, functions=PYTHON):
    """None for a dim that is no formula in the given names."""
    if not isinstance(dim, str) or dim in sizes:
        return sizes.get(dim, dim)
    try:
        return eval(dim, {"__builtins__": functions}, dict(sizes))
    except (NameError, SyntaxError, TypeError):
        return None


def judge(original, annotated, feeds, observed=None, functions=PYTHON):
    """The names of the tensors that are explained, of those with a false claim, and of all.

    What the original declares for its outputs is the user's claim, and is not called false.
    """
    observed = all_tensors(original, feeds) if observed is None else observed
    infos, users = annotations(annotated), {v.name: declared(v) for v in original.graph.output}
    nodes = [node for node in original.graph.node if node.op_type != "Constant"]
    names = [name for node in nodes for name in node.output if name]
    names = [name for name in names if isinstance(observed[0][1][name], np.ndarray)]
    explained, false = set(names) & infos.keys(), set()
    for feed, tensors in observed:
        sizes, own = _sizes(original, feed), {}
        for name in sorted(infos.keys() & names):
            tensor, info, dims = tensors[name], infos[name], declared(infos[name])
            element = info.type.tensor_type.elem_type
            if element and onnx.helper.tensor_dtype_to_np_dtype(element) != tensor.dtype:
                false.add(name)
            if not element or dims is None or len(dims) != tensor.ndim:
                explained.discard(name)
                if dims is not None and len(dims) != tensor.ndim and dims != users.get(name):
                    false.add(name)
                continue
            for dim, size in zip(dims, tensor.shape):
                value = evaluated(dim, sizes, functions)
                if value != size:
                    explained.discard(name)
                if dim is None or dim in (users.get(name) or ()):
                    continue
                if (own.setdefault(dim, size) if value is None else value) != size:
                    false.add(name)
    return explained - false, false, set(names)


def assert_bodies_are_right(original, annotated, feed):
    """Runs the original with nodes in each body that fail where a declared size is wrong."""
    guarded, sizes = copy.deepcopy(original), _sizes(original, feed)
    for body, twin in zip(list(_bodies(guarded)), _bodies(annotated), strict=True):
        infos = [*twin.value_info, *(twin.output if isinstance(twin, onnx.GraphProto) else ())]
        for number, info in enumerate(infos):
            if dims := declared(info):
                claimed = [evaluated(dim, sizes) for dim in dims]
                body.node.extend(_guard(info.name, f"{info.name}_guard{number}", claimed))
    assert guarded == original or runs(guarded, [feed]), "a body declares a wrong shape"


def _bodies(model):
    pending = [model.graph, *model.functions]
    yield from model.functions
    while pending:
        nodes = [node for node in pending.pop().node if not node.domain]  # no claims in the others
        inner = [a.g for node in nodes for a in node.attribute if a.HasField("g")]
        yield from inner
        pending += inner


def _guard(name, stem, claimed):
    """A tensor with a dim of 1 + |actual - claimed| for each axis must hold one element."""
    constants = {
        "claimed": [size or 0 for size in claimed],
        "known": [size is not None for size in claimed],
        "one": [1],
    }
    for key, numbers in constants.items():
        tensor = onnx.numpy_helper.from_array(np.array(numbers, np.int64))
        yield onnx.helper.make_node("Constant", [], [stem + key], value=tensor)
    yield onnx.helper.make_node("Shape", [name], [f"{stem}0"])
    steps = "Sub claimed", "Abs", "Mul known", "Add one", "ConstantOfShape", "Reshape one"
    for index, (op, *keys) in enumerate(map(str.split, steps)):
        inputs = [f"{stem}{index}", *(stem + key for key in keys)]
        yield onnx.helper.make_node(op, inputs, [f"{stem}{index + 1}"])


def _sizes(model, feed):
    return {
        dim: size
        for value in model.graph.input
        if value.name in feed
        for dim, size in zip(declared(value) or (), np.shape(feed[value.name]))
        if isinstance(dim, str)
    }
