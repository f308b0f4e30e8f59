"""A target that was free of the batch stays free of it, so that editing the input frees it."""

import onnx
import pytest

from onnx_reshape_rules import check, cleanup
from tests.rules.models import chain, reshape
from tests.support import (
    DATA,
    ENTRY_POINTS,
    assert_contract,
    assert_outputs,
    feeds_at,
    load,
    op_types,
    parse,
    runs,
    targets,
)

each_entry_point = pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)

HEADS = """(float[1,5,8] x) => (float[?,?,?] y) <int64[1] i = {1}, int64[1] heads = {2},
    int64[1] length = {5}, int64[1] width = {4}> { s = Transpose<perm=[1,0,2]>(x) d = Shape(s)
    b = Gather(d, i) n = Mul(b, heads) t = Concat<axis=0>(length, n, width) y = Reshape(s, t) }"""
MODELS = {
    "the batch leads": (load(DATA / "faults/clean-bakes-static-batch.onnxtxt"), [[-1, 60, 2]]),
    "a batch of 4": (reshape("4,4,6", ["d0", "d1", 2, 3]), [[-1, 4, 2, 3]]),
    "a -1 holds it": (reshape("1,4,6", [-1, "d2"]), [[-1, 6]]),
    "it is merged with the heads": (parse(HEADS), [[5, -1, 4]]),
    "a Reshape is fused": (
        chain("1,12", ("Reshape", ["d0", 3, 4]), ("Unsqueeze", [3])),
        [[-1, 3, 4, 1]],
    ),
    "beside a dynamic dim": (reshape("1,S,6", ["d0", "d1", 2, 3]), [[0, 0, 2, 3]]),
}


def with_named_batch(model):
    """What users do to free the batch."""
    edited = onnx.ModelProto.FromString(model.SerializeToString())
    edited.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    del edited.graph.value_info[:]
    for output in edited.graph.output:
        output.type.tensor_type.ClearField("shape")
    return edited


def assert_same_at_every_batch(model, rewritten):
    freed = with_named_batch(model)
    expected = runs(freed, feeds_at(freed, (1, 2, 3)))
    assert len(expected) >= 3
    assert_outputs(with_named_batch(rewritten), expected)


@each_entry_point
@pytest.mark.parametrize(("model", "expected"), MODELS.values(), ids=MODELS)
def test_a_constant_target_leaves_the_batch_open(entry_point, model, expected):
    rewritten = entry_point(model)
    assert targets(rewritten) == expected
    assert_contract(model, rewritten)
    assert_same_at_every_batch(model, rewritten)


@each_entry_point
@pytest.mark.parametrize(
    "model", [reshape("1,4,S,8", [-1, "d2", 8], 1), reshape("1,S,T", [-1, "d2"], 1)]
)
def test_a_target_stays_computed_if_only_a_baked_one_is_constant(entry_point, model):
    rewritten = entry_point(model)
    assert targets(rewritten) == [None]
    assert_same_at_every_batch(model, rewritten)


@each_entry_point
def test_the_batch_is_not_folded_into_a_target_that_stays_computed(entry_point):
    model = reshape("1,A,B,C", ["d0", "d3", "d1", "d2"], 1)
    assert_same_at_every_batch(model, entry_point(model))


def test_check_says_why_it_stays():
    findings = check(reshape("1,4,S,8", [-1, "d2", 8], 1))
    (finding,) = (finding for finding in findings if finding.code == "computed-target")
    assert "static batch" in finding.message


@pytest.mark.parametrize("pin", [{"input_shapes": {"x": [2, 12]}}, {"dims": {"N": 2}}])
def test_a_pin_is_written_out(pin):
    assert targets(cleanup(reshape("N,12", ["d0", 3, 4]), **pin)) == [[2, 3, 4]]


def test_a_pin_on_another_dim_leaves_the_batch_open():
    model = reshape("1,S,6", ["d0", "d1", 2, 3])
    assert targets(cleanup(model, dims={"S": 5})) == [[-1, 5, 2, 3]]


def test_the_batch_is_folded_where_no_target_needs_it():
    model = parse("(float[2,3] x) => (float[2,3] y) { s = Shape(x) y = ConstantOfShape(s) }")
    assert op_types(cleanup(model)) == ["ConstantOfShape"]


def test_a_static_first_dim_is_not_taken_for_a_dim_named_batch():
    model = parse("""(float[1,S,batch] x) => (float[?,2] y) <int64[1] a = {0}, int64[2] s = {-1,2}>
        { q = Squeeze(x, a) t = Transpose(q) y = Reshape(t, s) }""")
    assert_contract(model, cleanup(model))
