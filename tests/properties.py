"""The contract as a property of one random program."""

import contextlib
import copy
import random
import re

import numpy as np
import onnx
import onnx_ir as ir
import onnxscript.rewriter

from onnx_reshape_rules import check, cleanup, infer_shapes, optimize, rules
from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import AssumptionKeywords, Assumptions
from onnx_reshape_rules._backends.demands import AVOIDABLE
from onnx_reshape_rules._backends.profiles import PROFILES, RULE_NAMES
from tests.analysis.claims import all_tensors, assert_claims_hold
from tests.analysis.written import assert_bodies_are_right, judge, without_annotations
from tests.judge import FUSION_TOLERANCE, optimised_runs, passes_checker
from tests.ops.op_models import sizes_for
from tests.programs.declarations import redeclared
from tests.support import ENTRY_POINTS, assert_outputs, feeds_at, runs

MAX_FEEDS = 40
BFLOAT16 = onnx.TensorProto.BFLOAT16
"""From this type on, onnxruntime cannot hand a tensor to numpy."""
_BACKENDS = [*["default"] * 8, *PROFILES, *["ggmlr"] * 4]  # it has the most rules of its own
_RANGES = [2, range(1, 4), range(2, 100), range(0, 100, 2), range(2), range(1, 4096, 3)]


def expected_runs(model):
    """Feeds at sizes 0 to 4 on which the model runs. Empty if it is not even valid."""
    text = " ".join(onnx.printer.to_text(node).replace(" <", "<") for node in model.graph.node)
    feeds = feeds_at(model, range(sizes_for(text)[0], 5))
    feeds = random.Random(0).sample(feeds, min(len(feeds), MAX_FEEDS))
    noise = np.random.default_rng(0)
    for feed in feeds:  # whole numbers would hide a change of rounding
        for name, array in feed.items():
            if array.dtype.kind == "f":
                feed[name] = noise.uniform(-2, 2, array.shape).astype(array.dtype)
    for default in model.graph.initializer:
        if default.name in {value.name for value in model.graph.input}:
            override = np.flip(onnx.numpy_helper.to_array(default)).copy()
            feeds += [{**feed, default.name: override} for feed in feeds]
    return _valid_runs(model, feeds)


def _valid_runs(model, feeds):
    try:
        onnx.checker.check_model(model)
        return runs(model, feeds)
    except Exception:
        return []


def random_case(rng, model):
    """A program as it may be declared, the runs that the contract covers, and options."""
    if not (expected := expected_runs(model)):
        return model, [], {}
    declared = redeclared(rng, model, [feed for feed, _ in expected])
    honest = {id(feed): outputs for feed, outputs in expected}
    # Where a false declaration misleads onnxruntime in the original, the fault is not ours.
    expected = [
        (feed, outputs)
        for feed, outputs in _valid_runs(declared, [feed for feed, _ in expected])
        if all(map(_is_same, outputs, honest[id(feed)]))
    ]
    options, expected = random_options(rng, declared, expected) if expected else ({}, [])
    trusting = Analysis(
        ir.from_proto(declared), Assumptions(trust_annotations=True), visits_dead=True
    )
    if declared != model and trusting.uses_annotations:
        options["trust_annotations"] = False  # nothing in the model shows them to be false
    elif rng.randrange(3) == 2:
        options["trust_annotations"] = True
    return declared, expected, options


def _is_same(a, b):
    return np.array_equal(a, b, equal_nan=a.dtype.kind == "f")


def random_options(rng, model, expected):
    """Options, and the runs that they leave under the contract."""
    options = {"backend": rng.choice(_BACKENDS)}
    if rng.randrange(3) == 2:
        options["max_rank"] = rng.choice([4, 4, 4, 5])
    if rng.randrange(4) == 3:  # so that no rule always hides another
        options["skip"] = rng.sample(sorted(RULE_NAMES), 4)
    defaults = {tensor.name for tensor in model.graph.initializer}
    with_defaults = [run for run in expected if defaults.isdisjoint(run[0])]
    if rng.randrange(6) == 5:
        options["freeze_initializers"] = True
        expected = _valid_runs(_frozen(model), [feed for feed, _ in with_defaults])
    pins, kept = _random_pins(rng, model, with_defaults, expected) if with_defaults else ({}, [])
    frozen = {"freeze_initializers": options.get("freeze_initializers", False)}
    # Sizes at which even an untaken branch fails are refused with an error.
    if pins and kept and not _is_refused(model, pins | frozen, kept):
        options, expected = options | pins, kept
    has_bodies = model.functions or any(n.op_type in ("If", "Loop") for n in model.graph.node)
    if rng.randrange(3) == 2 and not has_bodies:  # what is empty inside a body cannot be seen
        options["assume_nonempty"] = True
        tensors = all_tensors(model, [feed for feed, _ in expected])
        full = [id(feed) for feed, seen in tensors if all(map(np.size, _flat(seen.values())))]
        expected = [run for run in expected if id(run[0]) in full]
    if rng.randrange(5) == 4:
        options["avoid"] = rng.sample(sorted(AVOIDABLE), 4)
    return options, expected


def _frozen(model):
    """onnxruntime packs weights once they are constants, which can change their rounding."""
    frozen, defaults = copy.deepcopy(model), {tensor.name for tensor in model.graph.initializer}
    del frozen.graph.input[:]
    frozen.graph.input.extend(value for value in model.graph.input if value.name not in defaults)
    return frozen


def _flat(values):
    return [t for value in values for t in (value if isinstance(value, list) else [value])]


def _random_pins(rng, model, with_defaults, expected):
    first, style = model.graph.input[0], rng.randrange(6)
    names = [dim.dim_param for dim in first.type.tensor_type.shape.dim]
    if style == 5:
        shape = rng.choice(with_defaults)[0][first.name].shape
        kept = [run for run in expected if run[0][first.name].shape == shape]
        return {"input_shapes": {first.name: shape}}, kept
    if style == 4 and any(names):
        name, sizes = rng.choice([name for name in names if name]), rng.choice(_RANGES)
        allowed, axis = [sizes] if isinstance(sizes, int) else sizes, names.index(name)
        kept = [run for run in expected if run[0][first.name].shape[axis] in allowed]
        is_run = any(run[0][first.name].shape[axis] in allowed for run in with_defaults)
        return {"dims": {name: sizes}}, kept * is_run
    return {}, []


def _is_refused(model, pins, kept):
    try:
        infer_shapes(model, **pins)
    except ValueError as error:
        # A range may end beyond the sizes that work, and empty inputs do not save a pin.
        is_range = any(isinstance(sizes, range) for sizes in pins.get("dims", {}).values())
        if not is_range and any(all(map(np.size, feed.values())) for feed, _ in kept):
            reasons = "runtime checks|would not load|runtime folds|`cleanup` prevents"
            assert re.search(reasons, str(error)), error
        return True
    return False


def _undeclared(model):
    model = copy.deepcopy(model)
    del model.graph.value_info[:]
    for value in model.graph.output:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return model


def rules_alone(model):
    """The public rules take turns at running by themselves. One is in no profile."""
    name = rules.__all__[len(model.graph.node) % len(rules.__all__)]
    return [getattr(rules, name), rules.ResolveCopiedDims]


def _alone(rule):
    def entry_point(model, **options):
        kept = options.keys() - {"backend", "avoid", "max_rank", "skip"}
        return onnxscript.rewriter.rewrite(model, [rule.rule(**{k: options[k] for k in kept})])

    return entry_point


def assert_properties(model, expected, options):
    believed = {key: options[key] for key in options.keys() & {"assume_nonempty", "dims"}}
    if not _has_exotic_types(model):
        assert_claims_hold(model, [feed for feed, _ in expected], **believed)
    optimised, judged = optimised_runs(model, expected), [copy.deepcopy(model)]
    if (plain := _undeclared(model)) != model:  # a false shape can hide a fault of the optimiser
        optimised = optimised_runs(plain, optimised)
    alone = {rule.__name__: _alone(rule) for rule in rules_alone(model)}
    with _blaming("infer_shapes", model, options):
        assert_annotated(model, expected, options, optimised)
    for name, entry_point in (ENTRY_POINTS | alone).items():
        with _blaming(name, model, options):
            rewritten = entry_point(model, **options)
            assert model == judged[0] or entry_point not in (cleanup, optimize)
            if rewritten not in judged:
                judged.append(rewritten)
                tolerance = FUSION_TOLERANCE * (entry_point is optimize)
                _assert_valid(model, rewritten, options)
                assert_outputs(rewritten, expected, tolerance)
                _assert_optimised_outputs(rewritten, optimised)
            if entry_point is cleanup:
                _assert_settled(rewritten, options)


@contextlib.contextmanager
def _blaming(name, model, options):
    try:
        yield
    except Exception as error:
        text = onnx.printer.to_text(model)
        raise AssertionError(f"{name} with {options}: {error!r}\n{text}") from error


def assert_annotated(model, expected, options, optimised):
    options = {key: options[key] for key in options.keys() & AssumptionKeywords.__annotations__}
    annotated, feeds = infer_shapes(model, **options), [feed for feed, _ in expected]
    onnx.checker.check_model(annotated, full_check=passes_checker(model))
    assert_outputs(annotated, expected)
    _assert_optimised_outputs(annotated, optimised)
    if not _has_exotic_types(model):
        false = judge(without_annotations(model), annotated, feeds)[1]
        if options.keys() & {"input_shapes", "dims"}:  # an output's dim name follows a pin
            false -= {v.name for v in model.graph.output if "dim_param" in str(v.type)}
        assert not false, "a claim is false"
    assert_bodies_are_right(model, annotated, feeds[-1])
    again = infer_shapes(annotated, **_still_valid(options))
    if again != annotated and options.get("trust_annotations"):  # the stale ones are gone now
        annotated, again = again, infer_shapes(again, **_still_valid(options))
    assert again == annotated, "a second run changes it"


def _has_exotic_types(model):
    return any(attr.name == "to" and attr.i >= BFLOAT16 for attr in _attributes(model))


def _still_valid(options):
    ranges = {name: s for name, s in options.get("dims", {}).items() if isinstance(s, range)}
    return {**options, "dims": ranges}  # a pinned name is gone


def _attributes(model):
    return (attr for node in model.graph.node for attr in node.attribute)


def _foreign_bodies(model):
    for node in model.graph.node:
        for body in (attr.g for attr in node.attribute if node.domain and attr.HasField("g")):
            yield str([*body.input, *body.output, *map(onnx.printer.to_text, body.node)])


def _assert_valid(model, rewritten, options):
    onnx.checker.check_model(rewritten, full_check=passes_checker(model))
    assert set(_foreign_bodies(rewritten)) <= set(_foreign_bodies(model)), "such a body changed"
    if options.keys().isdisjoint({"input_shapes", "dims", "freeze_initializers"}):
        assert rewritten.graph.input == model.graph.input, "the inputs changed"
        assert rewritten.graph.output == model.graph.output, "the outputs changed"


def _assert_optimised_outputs(rewritten, optimised):
    try:
        if optimised:
            assert_outputs(rewritten, optimised, 3 * FUSION_TOLERANCE, optimised=True)
    except Exception as error:
        raise AssertionError(f"with optimisations on: {error}") from error


def _assert_settled(rewritten, options):
    options = _still_valid(options)
    assert cleanup(rewritten, **options) == rewritten, "a second run changes it"
    codes = {finding.code for finding in check(rewritten, **options)}
    assert "fixable" not in codes, "check finds more to fix"
