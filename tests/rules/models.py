"""Short ways to write a Reshape, or a chain of its kin."""

import onnx

from tests.support import parse


def reshape_lines(source, output, entries, allowzero=None):
    """An entry "d1" is read from dim 1 of the input `x`, which makes the target computed."""

    def constant(name, values):
        listed = ",".join(map(str, values))
        return f"{name} = Constant<value = int64[{len(values)}] {{{listed}}}>()"

    if all(isinstance(entry, int) for entry in entries):
        lines = [constant(f"{output}_t", entries)]
    else:
        lines, pieces = [f"{output}_s = Shape(x)"], [f"{output}_{i}" for i in range(len(entries))]
        for piece, entry in zip(pieces, entries):
            if isinstance(entry, int):
                lines.append(constant(piece, [entry]))
            else:
                lines.append(constant(f"{piece}_i", [int(entry[1:])]))
                lines.append(f"{piece} = Gather({output}_s, {piece}_i)")
        lines.append(f"{output}_t = Concat<axis=0>({', '.join(pieces)})")
    attribute = "" if allowzero is None else f"<allowzero={allowzero}>"
    return " ".join([*lines, f"{output} = Reshape{attribute}({source}, {output}_t)"])


def flat_lines(source, output):
    """`output = source.view(len(source), -1)`, a computed target that becomes `[-1, size]`."""
    return (
        f"{output}_n = Shape<end=1>({source}) {output}_r = Constant<value = int64[1] {{-1}}>() "
        f"{output}_t = Concat<axis=0>({output}_n, {output}_r) "
        f"{output} = Reshape({source}, {output}_t)"
    )


def chain(shape, *steps, opset=18, also=()):
    """A step is ("Reshape", entries[, allowzero]), ("Flatten", axis), ("Squeeze", axes), ..."""
    lines, source, rank = [], "x", len(shape.split(",")) if shape else 0
    ranks = {}
    for index, (op, *arguments) in enumerate(steps):
        output = "y" if index == len(steps) - 1 else f"m{index}"
        if op == "Reshape":
            lines.append(reshape_lines(source, output, *arguments))
            rank = len(arguments[0])
        elif op == "Flatten":
            lines.append(f"{output} = Flatten<axis={arguments[0]}>({source})")
            rank = 2
        elif arguments:
            (axes,) = arguments
            rank += len(axes) if op == "Unsqueeze" else -len(axes)
            listed = ",".join(map(str, axes))
            lines.append(
                f"{output}_a = Constant<value = int64[{len(axes)}] {{{listed}}}>() "
                f"{output} = {op}({source}, {output}_a)"
                if opset >= 13
                else f"{output} = {op}<axes=[{listed}]>({source})"
            )
        else:
            lines.append(f"{output} = {op}({source})")
        source, ranks[output] = output, rank
    model = parse(f"(float{f'[{shape}]' if shape else ''} x) => () {{ {' '.join(lines)} }}", opset)
    for name in ("y", *also):
        info = onnx.helper.make_tensor_value_info(
            name, onnx.TensorProto.FLOAT, [None] * ranks[name]
        )
        model.graph.output.append(info)
    return model


def reshape(shape, entries, allowzero=None, opset=18):
    return chain(shape, ("Reshape", entries, allowzero), opset=opset)
