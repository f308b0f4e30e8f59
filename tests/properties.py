"""The contract as a property of one random program."""

import copy

import numpy as np
import onnx

from onnx_reshape_rules import check, cleanup
from onnx_reshape_rules._backends.profiles import PROFILES
from tests.shapes.claims import all_tensors, assert_claims_hold
from tests.support import ENTRY_POINTS, assert_outputs, feeds_at, runs


def expected_runs(model):
    """The feeds at sizes 0 to 3 on which the model runs. Empty if it is not even valid."""
    feeds = feeds_at(model)
    for default in model.graph.initializer:
        if default.name in {value.name for value in model.graph.input}:
            override = np.flip(onnx.numpy_helper.to_array(default)).copy()
            feeds += [{**feed, default.name: override} for feed in feeds]
    try:
        onnx.checker.check_model(model, full_check=True)
        return runs(model, feeds)
    except Exception:
        return []


def random_options(rng, model, expected):
    """Assumptions, and the runs that they leave under the contract."""
    options = {"backend": rng.choice(["default", *PROFILES])}
    if rng.randrange(4) == 3:
        options["trust_annotations"] = True
    defaults = {tensor.name for tensor in model.graph.initializer}
    with_defaults = [run for run in expected if defaults.isdisjoint(run[0])]
    if rng.randrange(6) == 5:
        options["freeze_initializers"], expected = True, with_defaults
    if rng.randrange(5) == 4 and with_defaults:
        shape = rng.choice(with_defaults)[0]["x0"].shape
        options["input_shapes"] = {"x0": shape}
        expected = [run for run in expected if run[0]["x0"].shape == shape]
        # Sizes at which even an untaken branch fails are refused with an error.
        if any(
            finding.severity == "error" and finding.location
            for finding in check(model, input_shapes={"x0": shape})
        ):
            del options["input_shapes"]
    has_bodies = model.functions or any(n.op_type in ("If", "Loop") for n in model.graph.node)
    if rng.randrange(3) == 2 and not has_bodies:  # what is empty inside a body cannot be seen
        options["assume_nonempty"] = True
        tensors = all_tensors(model, [feed for feed, _ in expected])
        expected = [
            run for run, (_, seen) in zip(expected, tensors) if all(t.size for t in seen.values())
        ]
    return options, expected


def assert_properties(model, expected, options):
    before = copy.deepcopy(model)
    nonempty = options.get("assume_nonempty", False)
    assert_claims_hold(model, [feed for feed, _ in expected], assume_nonempty=nonempty)
    for name, entry_point in ENTRY_POINTS.items():
        try:
            rewritten = entry_point(model, **options)
            onnx.checker.check_model(rewritten, full_check=True)
            assert_outputs(rewritten, expected)
            if "input_shapes" not in options and "freeze_initializers" not in options:
                assert rewritten.graph.input == model.graph.input
                assert rewritten.graph.output == model.graph.output
            if entry_point is cleanup:
                assert model == before
                assert cleanup(rewritten, **options) == rewritten
                assert "fixable" not in {finding.code for finding in check(rewritten, **options)}
        except Exception as error:
            text = onnx.printer.to_text(model)
            raise AssertionError(f"{name} with {options}: {error!r}\n{text}") from error
