"""How many static exports each tool gives another size, and how many it gets wrong."""

import copy
import json
import logging
from collections import Counter
from types import SimpleNamespace

import numpy as np
import onnx

from benchmarks.common import (
    CORPUS,
    VERDICTS,
    corpus_parser,
    models_in,
    print_header,
    print_row,
    require_installed,
)
from onnx_reshape_rules import requirements, resize
from tests.passes.resize.programs import verdict
from tests.support import session, stored_feeds


def shapes_in(feed):
    return {name: list(array.shape) for name, array in feed.items()}


def edited(model, feed, _):
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, np.shape(feed.get(value.name))):
            dim.dim_value = size
    del model.graph.value_info[:]
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    return model


def simplified(model, feed, feeds):
    import onnxsim

    return onnxsim.simplify(edited(model, feed, feeds))[0]


def openvino(model, feed, _):
    """Its result runs on OpenVINO alone."""
    import openvino

    core = openvino.Core()
    converted = core.read_model(model.SerializeToString())
    converted.reshape(shapes_in(feed))
    compiled = core.compile_model(converted, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return SimpleNamespace(run=lambda _, feed: list(compiled(feed).to_tuple()))


def fixed(model, feed, _):
    return resize(model, shapes_in(feed))


def dynamic(model, feed, feeds):
    """A size that the result's requirements rule out counts as refused."""
    shapes = {
        name: [
            size if all(other[name].shape[at] == size for other in feeds) else f"dim{at}"
            for at, size in enumerate(array.shape)
        ]
        for name, array in feed.items()
    }
    result = resize(model, shapes)
    sizes = {f"dim{at}": size for array in feed.values() for at, size in enumerate(array.shape)}
    if not all(eval(need.formula, dict(sizes)) for need in requirements(result)):
        raise ValueError("past the end of a table")
    return result


TOOLS = {
    "Editing the inputs' dims": edited,
    "That, then onnxsim": simplified,
    "OpenVINO's `reshape`": openvino,
    "`resize`, to each size": fixed,
    "`resize`, to dynamic dims": dynamic,
}


def are_close(expected, actual):
    pairs = zip(expected, actual, strict=True)
    return all(a.shape == b.shape and np.allclose(b, a, 2e-4, 2e-4) for a, b in pairs)


def judged(tool, path, index):
    model, feeds = onnx.load(path), stored_feeds(path)
    try:
        result = tool(copy.deepcopy(model), feeds[index], feeds)
    except Exception:
        return "refused"
    try:
        runner = session(result, optimised=True) if isinstance(result, onnx.ModelProto) else result
        actual = runner.run(None, feeds[index])
    except Exception:
        return "fails"
    if (twin := path.parent / "twins" / f"{path.name.split('.')[0]}.onnx").exists():
        return "right" if are_close(session(twin).run(None, feeds[index]), actual) else "wrong"
    shapes = json.loads(path.with_suffix(".feeds.json").read_text())["outputs"]
    dims = (pair for shape, output in zip(shapes, actual) for pair in zip(shape, output.shape))
    is_right = all(wanted in (None, size) for wanted, size in dims)
    if is_right and tool in (fixed, dynamic):
        back = session(resize(result, shapes_in(feeds[0]))).run(None, feeds[0])
        is_right = are_close(session(model).run(None, feeds[0]), back)
    return "right" if is_right else "wrong"


def export(folder):
    from benchmarks.resize_exports import export_sizes

    export_sizes(folder)


def main():
    parser = corpus_parser(__doc__)
    parser.add_argument("--programs", type=int, default=2000, help="how many random programs")
    arguments = parser.parse_args()
    require_installed("onnxsim", "openvino")
    logging.disable(logging.WARNING)
    paths = models_in(arguments.folder, CORPUS.with_name("corpus-sizes"), export)
    cases = [(path, index) for path in paths for index in range(1, len(stored_feeds(path)))]
    print_header(f"{len(cases)} sizes", *map(str.capitalize, VERDICTS))
    for name, tool in TOOLS.items():
        tally = Counter(judged(tool, *case) for case in cases)
        print_row(name, *(tally[kind] for kind in VERDICTS))
    if arguments.programs:
        tally = Counter(map(verdict, range(arguments.programs)))
        print_row(f"{arguments.programs} random programs", *(tally[kind] for kind in VERDICTS))


if __name__ == "__main__":
    main()
