"""How many static exports each tool gives a dynamic batch, and how many it gets wrong."""

import contextlib
import copy
import json
import logging
import time
from collections import Counter
from types import SimpleNamespace

import onnx
import onnx_ir as ir

from benchmarks.common import CORPUS, VERDICTS, corpus_parser, models_in, print_header, print_row
from onnx_reshape_rules import cleanup, rebatch
from tests.passes.rebatch.judge import fault
from tests.passes.rebatch.programs import dynamic_verdict, parts_verdict, verdict
from tests.support import op_types, session, targets


def batch_dims(model, axes):
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    return {v.name: v.type.tensor_type.shape.dim[axes.get(v.name, 0)] for v in inputs}


def renamed(model, axes):
    for dim in batch_dims(model, axes).values():
        dim.dim_param = "batch"
    del model.graph.value_info[:]
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    return model


def with_minus_ones(model, axes):
    """The usual script: targets written out, with -1 for a first entry that is the batch."""
    count = next(iter(batch_dims(model, axes).values())).dim_value
    editable = ir.from_proto(onnx.shape_inference.infer_shapes(model, data_prop=True))
    for number, node in enumerate(editable.graph):
        shape = node.outputs[0].shape
        if node.op_type == "Reshape" and shape and shape.is_static() and shape[0] == count:
            value = ir.val(f"target_{number}", const_value=ir.tensor([-1, *shape[1:]]))
            editable.graph.register_initializer(value)
            node.replace_input_with(1, value)
    return renamed(ir.to_proto(editable), axes)


def sbi4onnx(model, axes):
    from sbi4onnx import initialize

    return initialize(onnx_graph=model, initialization_character_string="batch", non_verbose=True)


def openvino(model, axes):
    """Its result runs on OpenVINO alone."""
    import openvino

    core = openvino.Core()
    converted = core.read_model(model.SerializeToString())
    shapes = {name: converted.input(name).get_partial_shape() for name in batch_dims(model, axes)}
    for name, shape in shapes.items():
        shape[axes.get(name, 0)] = openvino.Dimension.dynamic()
    converted.reshape(shapes)
    compiled = core.compile_model(converted, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return SimpleNamespace(run=lambda _, feed: list(compiled(feed).to_tuple()))


def ours(model, axes):
    return rebatch(model, axes=axes)


TOOLS = {
    "Renaming the inputs' batch": renamed,
    "That, and -1 in the targets": with_minus_ones,
    "sbi4onnx": sbi4onnx,
    "OpenVINO's `reshape`": openvino,
    "`rebatch`": ours,
}


def judged(tool, model, spec):
    axes, ranges = spec.get("batch_axes", {}), spec["inputs"]
    ranges = {name: (kind["low"], kind["high"]) for name, kind in ranges.items()}
    try:
        result = tool(copy.deepcopy(model), axes)
    except ImportError:
        raise
    except (Exception, SystemExit):
        return "refused"
    load = session if isinstance(result, onnx.ModelProto) else lambda loaded: loaded
    return (fault(model, result, axes, ranges=ranges, load=load) or "right").split(":")[0]


def print_costs(models):
    totals = Counter()
    for model, spec in models:
        with contextlib.suppress(ValueError):
            start = time.process_time()
            result = ours(model, spec.get("batch_axes", {}))
            totals["CPU seconds"] += time.process_time() - start
            totals["Nodes, original"] += len(op_types(model))
            totals["Nodes, `cleanup`"] += len(op_types(cleanup(model)))
            totals["Nodes, `rebatch`"] += len(op_types(result))
            if result.ir_version > 3:  # before, every constant is an input too
                totals["Computed targets"] += targets(result).count(None)
    print_header(*totals)
    print_row(*(round(total, 1) for total in totals.values()))


def print_programs(count):
    tally = Counter(
        (above, kind.split(":")[0]) for above, kind in filter(None, map(verdict, range(count)))
    )
    print_header("Random programs", *map(str.capitalize, VERDICTS))
    for is_above in (False, True):
        title = "From a batch of 2 to 4" if is_above else "From a batch of 1"
        print_row(title, *(tally[is_above, kind] for kind in VERDICTS))
    others = {"With a dynamic batch": dynamic_verdict, "With parts for a Loop": parts_verdict}
    for title, judge in others.items():
        kinds = Counter(kind.split(":")[0] for kind in filter(None, map(judge, range(count // 2))))
        print_row(title, *(kinds[kind] for kind in VERDICTS))


def export(folder):
    from benchmarks.static_exports import export_static

    export_static(folder)


def main():
    parser = corpus_parser(__doc__)
    parser.add_argument("--programs", type=int, default=1000, help="how many random programs")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    models = [
        (onnx.load(path), json.loads(path.with_suffix(".feeds.json").read_text()))
        for path in models_in(arguments.folder, CORPUS.with_name("corpus-static"), export)
    ]
    print_header(f"{len(models)} models", *map(str.capitalize, VERDICTS))
    for name, tool in TOOLS.items():
        tally = Counter(judged(tool, model, spec) for model, spec in models)
        print_row(name, *(tally[kind] for kind in VERDICTS))
    print()
    print_costs(models)
    if arguments.programs:
        print()
        print_programs(arguments.programs)


if __name__ == "__main__":
    main()
