"""Layout nodes, computed targets and high ranks, before and after."""

import logging

import numpy as np
import onnx

from benchmarks.common import corpus_parser, models_in, print_header, print_row
from onnx_reshape_rules import cleanup, optimize
from tests.analysis.claims import all_tensors
from tests.support import assert_outputs, runs, stored_feeds, targets

LAYOUT_OPS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
SETTINGS = {
    "As exported": (lambda model: model, {}),
    "`cleanup`": (cleanup, {}),
    "`optimize`": (optimize, {}),
    "`cleanup(max_rank=4)`": (cleanup, {"max_rank": 4}),
    "The same, `assume_nonempty`": (cleanup, {"max_rank": 4, "assume_nonempty": True}),
    "`optimize(max_rank=4)`, pinned": (optimize, {"max_rank": 4, "input_shapes": None}),
}


def measure(path, tool, options):
    """Types and ranks are those of the tensors that onnxruntime makes. A difference raises."""
    original, feeds = onnx.load(path), stored_feeds(path)
    if "input_shapes" in options:
        feeds = feeds[:1]
        options = {**options, "input_shapes": {name: x.shape for name, x in feeds[0].items()}}
    if options.get("assume_nonempty"):
        feeds = [feed for feed in feeds if all(array.size for array in feed.values())]
    model = tool(original, **options)
    assert_outputs(model, runs(original, feeds), 1e-4 if tool is optimize else 0)
    tensors, nodes = all_tensors(model, feeds[:1])[0][1], model.graph.node
    layouts = [tensors[node.output[0]] for node in nodes if node.op_type in LAYOUT_OPS]
    made = [tensors.get(name) for node in nodes for name in node.output]
    return (
        sum(tensor.dtype.kind == "f" for tensor in layouts),
        targets(model).count(None),
        any(isinstance(tensor, np.ndarray) and tensor.ndim > 4 for tensor in made),
    )


def main():
    paths = models_in(corpus_parser(__doc__).parse_args().folder)
    logging.disable(logging.WARNING)
    print_header("Models", "Layout nodes", "Computed targets", "High models")
    for title, (tool, options) in SETTINGS.items():
        print_row(title, *map(sum, zip(*(measure(path, tool, options) for path in paths))))


if __name__ == "__main__":
    main()
