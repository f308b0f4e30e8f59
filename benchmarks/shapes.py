"""`infer_shapes` and three peers on a folder of models: tensors explained, false claims, time."""

import contextlib
import io
import logging
import math
import operator
import time

import onnx
import onnx_ir as ir

from benchmarks.common import corpus_parser, models_in, print_header, print_row, require_installed
from onnx_reshape_rules import infer_shapes
from tests.analysis.claims import all_tensors
from tests.analysis.written import PYTHON, judge, without_annotations
from tests.support import stored_feeds

SYMPY = {**PYTHON, "Min": min, "Max": max, "Mod": operator.mod, "Abs": abs}
SYMPY |= {"floor": math.floor, "ceiling": math.ceil}
"""The functions in the peers' formulas."""


def _onnx(model):
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def _onnx_shape_inference(model):
    from onnx_shape_inference import infer_symbolic_shapes

    return ir.to_proto(infer_symbolic_shapes(ir.from_proto(model)))


def _onnxruntime(model):
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    # As its `infer_shapes` does, which gives nothing at all if one tensor stays unknown.
    inference = SymbolicShapeInference(2**31 - 1, True, False, 0)
    inference._preprocess(model)
    while inference.run_:
        inference._infer_impl()
    inference._update_output_from_vi()
    return inference.out_mp_


TOOLS = {
    "onnx, with data_prop": _onnx,
    "onnx-shape-inference": _onnx_shape_inference,
    "onnxruntime's symbolic_shape_infer": _onnxruntime,
    "infer_shapes": infer_shapes,
}


def timed(tool, model, rounds):
    """The result, or None if the tool raises, and the best time."""
    result, times = None, []
    for _ in range(rounds):
        given, start = without_annotations(model), time.process_time()
        with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
            result = tool(given)
        times.append(time.process_time() - start)
    return result, min(times)


def main():
    parser = corpus_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the best time of these counts")
    arguments = parser.parse_args()
    require_installed("onnx_shape_inference", "sympy")
    logging.disable(logging.CRITICAL)
    totals = {name: [0, 0, 0, 0.0] for name in TOOLS}
    tensors = 0
    for path in models_in(arguments.folder):
        model = without_annotations(onnx.load(path))
        observed = all_tensors(model, stored_feeds(path))
        for name, tool in TOOLS.items():
            result, seconds = timed(tool, model, arguments.rounds)
            functions = PYTHON if tool is infer_shapes else SYMPY
            explained, false, judged = judge(model, result or model, None, observed, functions)
            row = len(explained), len(false), result is None, seconds
            totals[name] = [sum(pair) for pair in zip(totals[name], row)]
        tensors += len(judged)
    print_header("Tool", f"Explained, of {tensors}", "False claims", "Gave up", "Seconds")
    for name, (explained, false, failed, seconds) in totals.items():
        print_row(name, f"{explained / tensors:.1%}", false, failed, f"{seconds:.2f}")


if __name__ == "__main__":
    main()
