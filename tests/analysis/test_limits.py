"""Past a limit the analysis says "unknown", or the tool refuses."""

import onnx
import pytest

from onnx_reshape_rules import check, cleanup
from onnx_reshape_rules._model.limits import MAX_NESTING
from onnx_reshape_rules.rules import Flatten2Reshape
from tests.analysis import hard_models
from tests.ops.op_models import build
from tests.support import op_types, parse, targets


@pytest.mark.parametrize(
    "make", [hard_models.huge_constant, hard_models.squarings, hard_models.nested_halvings]
)
def test_a_size_past_the_limits_is_unknown(make):
    assert targets(cleanup(make())) == [None]
    assert "computed-target" in {finding.code for finding in check(make())}


@pytest.mark.parametrize(
    "body",
    [
        "y = Reshape(x, t)",
        "s = SplitToSequence(x) p = SequenceAt(s, #0) n = Shape(p) y = Reshape(t, n)",
        "s = SplitToSequence<keepdims=0>(x) p = SequenceAt(s, #0) n = Shape(p) y = Reshape(t, n)",
    ],
)
def test_a_huge_target_or_sequence_is_not_followed(body):
    assert targets(cleanup(build(f"float[{2**40},1] x, int64[{2**40}] t", body))) == [None]


def test_calls_past_the_limit_and_recursion_are_not_followed():
    for count, last in ((500, "Relu(v)"), (1, "local.f0(v)")):
        bodies = [*(f"local.f{index + 1}(v)" for index in range(count)), last]
        header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
        functions = " ".join(
            f"{header} f{i} (v) => (w) {{ w = {b} }}" for i, b in enumerate(bodies)
        )
        main = "(float[N,2,3] x) => (float[?,?] y) { m = local.f0(x) y = Flatten(m) }"
        assert "Flatten" in op_types(cleanup(parse(f"{main} {functions}")))


def test_a_product_beyond_int64_is_never_written():
    assert targets(cleanup(hard_models.beyond_int64())) == [[-1]]


def test_a_long_chain_needs_no_recursion():
    assert targets(cleanup(hard_models.nested_halvings(500))) == [None]
    assert targets(cleanup(hard_models.long_chain(3000))) == [[-1, 3]]


def test_nested_loops_and_calls_end():
    assert op_types(cleanup(hard_models.nested_loops())).count("Loop") == 25
    assert "Flatten" in op_types(cleanup(hard_models.doubling_calls()))


def test_nesting_up_to_the_limit_is_rewritten():
    model = onnx.parser.parse_model(hard_models.nested_ifs(MAX_NESTING))
    assert targets(cleanup(model, extra_rules=[Flatten2Reshape])) == [[0, 6]] * (MAX_NESTING + 1)


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 200, 5000])
def test_deeper_nesting_is_refused(command, tmp_path, depth):
    (tmp_path / "deep.onnxtxt").write_text(hard_models.nested_ifs(depth))
    code, _, error = command("check", tmp_path / "deep.onnxtxt")
    assert (code, "deep.onnxtxt" in error) == (2, True)
