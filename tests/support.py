"""Building, running and comparing models. onnxruntime is the oracle."""

import itertools
import json
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import onnxscript.rewriter
import pytest
from packaging.version import Version

from onnx_reshape_rules import cleanup, optimize, reshape_rules

DATA = Path(__file__).parent / "data"
CASES = sorted((DATA / "cases").glob("*.onnxtxt"))
EXPORTS = sorted((DATA / "exports").glob("*.onnx"))

onnxruntime.set_default_logger_severity(4)

# Python 3.10 gets no onnxruntime past 1.23, which is no oracle for the edges of every op.
IS_RECENT = Version(onnxruntime.__version__) >= Version("1.32")
needs_recent_onnxruntime = pytest.mark.skipif(
    not IS_RECENT,
    reason="older onnxruntime lacks new opsets, and crashes on many empty tensors",
)


def rewrite(model, **options):
    return onnxscript.rewriter.rewrite(model, reshape_rules(**options))


ENTRY_POINTS = {"cleanup": cleanup, "rewrite": rewrite, "optimize": optimize}


def parse(text, opset=18, ir_version=10):
    """`text` is a graph without its name, and then any functions."""
    imports = f'"": {opset}' + "".join(
        f', "{d}": 1' for d in ("local", "com.microsoft") if d in text
    )
    return onnx.parser.parse_model(
        f"<ir_version: {ir_version}, opset_import: [{imports}]> g {text}"
    )


def load(path):
    return (
        onnx.parser.parse_model(path.read_text()) if path.suffix == ".onnxtxt" else onnx.load(path)
    )


def case(name):
    return load(DATA / "cases" / f"{name}.onnxtxt")


def stored_feeds(path):
    """The feeds that the `.feeds.json` beside a model describes."""
    spec = json.loads(path.with_suffix(".feeds.json").read_text())
    rng = np.random.default_rng(0)
    feeds = []
    for shapes, values in itertools.zip_longest(spec["shapes"], spec.get("values", ())):
        feed = {}
        for name, shape in shapes.items():
            kind = spec["inputs"][name]
            drawn = (values or {}).get(name, rng.uniform(kind["low"], kind["high"], shape))
            feed[name] = np.asarray(drawn).astype(kind["dtype"]).reshape(shape)
        feeds.append(feed)
    return feeds


def feeds_at(model, sizes=(0, 1, 2, 3), **fixed):
    """A feed for each way to give the named dims these sizes."""
    inputs = [v for v in ir.from_proto(model).graph.inputs if not v.is_initializer()]
    inputs = [value for value in inputs if value.name not in fixed]
    names = sorted(
        {str(dim) for value in inputs for dim in value.shape if not isinstance(dim, int)}
    )
    rng = np.random.default_rng(0)
    feeds = []
    for chosen in itertools.product(sizes, repeat=len(names)):
        size = dict(zip(names, chosen))
        feed = {name: np.asarray(array) for name, array in fixed.items()}
        for value in inputs:
            shape = [dim if isinstance(dim, int) else size[str(dim)] for dim in value.shape]
            drawn = (
                rng.integers(-8, 9, shape)
                if value.dtype.is_floating_point()
                else rng.integers(0, 2, shape)
            )
            feed[value.name] = np.asarray(drawn).astype(value.dtype.numpy())
        feeds.append(feed)
    return feeds


def session(model, optimised=False):
    options = onnxruntime.SessionOptions()
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def runs(model, feeds, optimised=False):
    """Each feed on which the model runs, with its outputs."""
    runner, results = session(model, optimised), []
    for feed in feeds:
        try:
            results.append((feed, runner.run(None, feed)))
        except Exception:
            continue
    return results


def assert_outputs(rewritten, expected_runs, tolerance=0, optimised=False):
    runner = session(rewritten, optimised)
    for feed, expected in expected_runs:
        at = {name: np.shape(array) for name, array in feed.items()}
        for wanted, actual in zip(expected, runner.run(None, feed), strict=True):
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), at
            if tolerance and wanted.dtype.kind == "f":
                np.testing.assert_allclose(actual, wanted, tolerance, tolerance, err_msg=str(at))
            else:
                np.testing.assert_array_equal(actual, wanted, err_msg=str(at))


def assert_contract(original, rewritten, feeds=None, tolerance=0, same_interface=True):
    onnx.checker.check_model(rewritten, full_check=True)
    assert rewritten.ir_version == original.ir_version
    if same_interface:
        assert rewritten.graph.input == original.graph.input
        assert rewritten.graph.output == original.graph.output
    expected = runs(original, feeds_at(original) if feeds is None else feeds)
    assert expected, "the original ran on no feed"
    assert_outputs(rewritten, expected, tolerance)


def applied(rule, model, feeds=None, **options):
    """The model after one rule alone, which must fire and keep the contract."""
    editable = ir.from_proto(model)
    assert rule.rule(**options).apply_to_model(editable) > 0, "the rule did not fire"
    rewritten = ir.to_proto(editable)
    if feeds is None and options.get("assume_nonempty"):
        feeds = feeds_at(model, (1, 2, 3))
    assert_contract(model, rewritten, feeds)
    return rewritten


def refusal(rule, model, **options):
    """The reasons with which one rule alone declines. It must leave the model as it is."""
    editable, tracer = ir.from_proto(model), onnxscript.rewriter.MatchingTracer()
    assert rule.rule(**options).apply_to_model(editable) == 0, "the rule fired"
    assert op_types(ir.to_proto(editable)) == op_types(model)
    rule.rule(**options).apply_to_model(editable, tracer=tracer)
    matches = itertools.chain(*tracer.best_matches_map.values())
    return " | ".join(match.match_result.reason for match in matches)


def nodes(model):
    model = ir.from_proto(model)
    bodies = [model.graph, *model.functions.values()]
    return [node for body in bodies for node in body.all_nodes() if node.op_type != "Constant"]


def op_types(model):
    return [node.op_type for node in nodes(model)]


def targets(model):
    """Each Reshape's target as a list, or None if it is computed."""
    values = [node.inputs[1] for node in nodes(model) if node.op_type == "Reshape"]
    tensors = [None if v.is_graph_input() else ir.convenience.get_const_tensor(v) for v in values]
    return [None if tensor is None else tensor.numpy().tolist() for tensor in tensors]


def allowzeros(model):
    """Each Reshape's `allowzero`: None, a number, or the name that it refers to."""
    attrs = [node.attributes.get("allowzero") for node in nodes(model) if node.op_type == "Reshape"]
    return [attr and (attr.ref_attr_name or attr.value) for attr in attrs]
