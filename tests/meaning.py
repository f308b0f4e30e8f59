"""What the view ops do to a concrete shape, stated apart from the library. None is a failure."""

import math


def reshaped(shape, target, allowzero):
    if target.count(-1) > 1 or min(target, default=0) < -1:
        return None
    if not allowzero:
        if 0 in target[len(shape) :]:
            return None
        target = [entry or shape[axis] for axis, entry in enumerate(target)]
    if -1 in target:
        others = [entry for entry in target if entry != -1]
        count, divisor = math.prod(shape), math.prod(others)
        if allowzero and count == divisor == 0:  # the spec forbids it; onnxruntime skips the zeros
            count, divisor = math.prod(filter(None, shape)), math.prod(filter(None, others))
        if divisor == 0 or count % divisor:
            return None
        target = [count // divisor if entry == -1 else entry for entry in target]
    return tuple(target) if math.prod(target) == math.prod(shape) else None


def flattened(shape, axis):
    return math.prod(shape[:axis]), math.prod(shape[axis:])


def squeezed(shape, axes):
    axes = [i for i, size in enumerate(shape) if size == 1] if axes is None else axes
    if any(shape[axis] != 1 for axis in axes):
        return None
    return tuple(s for i, s in enumerate(shape) if i not in axes and i - len(shape) not in axes)


def unsqueezed(shape, axes):
    rank, sizes = len(shape) + len(axes), iter(shape)
    return tuple(1 if i in axes or i - rank in axes else next(sizes) for i in range(rank))


def output_shape(model, shape):
    """The shape of a one-input model's output. Data keep their order through all these ops."""
    shapes, contents = {model.graph.inputs[0]: shape}, {}
    for node in model.graph:
        (output,), inputs = node.outputs, node.inputs
        attributes = {name: attr.value for name, attr in node.attributes.items()}
        if node.op_type == "Constant":
            contents[output] = attributes["value"].numpy().ravel().tolist()
        elif node.op_type == "Shape":
            contents[output] = list(shapes[inputs[0]])
        elif inputs[0] in contents:
            contents[output] = _ARITHMETIC[node.op_type](*(contents[value] for value in inputs))
        else:
            second = contents[inputs[1]] if len(inputs) > 1 else attributes.get("axes")
            shapes[output] = _VIEWS[node.op_type](shapes[inputs[0]], second, attributes)
            if shapes[output] is None:
                return None
    return shapes[model.graph.outputs[0]]


_VIEWS = {
    "Reshape": lambda shape, target, attrs: reshaped(shape, target, attrs.get("allowzero")),
    "Flatten": lambda shape, _, attrs: flattened(shape, attrs["axis"]),
    "Squeeze": lambda shape, axes, _: squeezed(shape, axes),
    "Unsqueeze": lambda shape, axes, _: unsqueezed(shape, axes),
    "Identity": lambda shape, *_: shape,
}
_ARITHMETIC = {
    "Add": lambda a, b: [a[0] + b[0]],
    "Concat": lambda *pieces: [element for piece in pieces for element in piece],
    "Div": lambda a, b: [a[0] // b[0]],
    "Gather": lambda data, picks: [data[pick] for pick in picks],
    "Identity": lambda data: data,
    "Mul": lambda a, b: [a[0] * b[0]],
    "Slice": lambda data, start, end: data[start[0] : end[0]],
    "Unsqueeze": lambda data, *_: data,
}
