"""The nodes that onnxruntime's transformer optimiser looks for stay. tests/integration runs it."""

import numpy as np
import onnx_ir as ir
import pytest
from onnx import helper, numpy_helper

from onnx_reshape_rules import cleanup, optimize
from tests.support import DATA, assert_contract, assert_outputs, load, op_types, runs, stored_feeds

BERT = DATA / "producers" / "bert_eager.ts17.onnx"
GPT2 = DATA / "exports" / "gpt2.ts17.onnx"


def ops_before(value, *positions):
    """The ops on one path up from a value, without Casts."""
    ops = []
    for position in positions:
        while (node := value.producer()).op_type == "Cast":
            value = node.inputs[0]
        ops.append(node.op_type)
        value = node.inputs[position]
    return " ".join(ops)


def test_a_fusable_attention_keeps_its_mask_and_its_keys():
    rewritten = cleanup(load(BERT))
    scores = [
        node.inputs[0] for node in ir.from_proto(rewritten).graph if node.op_type == "Softmax"
    ]
    masks = [ops_before(value, 1, 0, 0, 1, 0, 0, 0, 0) for value in scores]
    assert masks == ["Add Where Expand And Reshape Reshape Gather Flatten"] * 2
    keys = [ops_before(value, 0, 0, 1, 0, 0, 1, 0) for value in scores]
    assert keys == ["Add Mul MatMul Transpose Reshape Add MatMul"] * 2
    assert_contract(load(BERT), rewritten, stored_feeds(BERT))


@pytest.mark.parametrize(
    ("options", "expands"), [({}, 1), ({"max_rank": 4}, 0), ({"backend": "qnn"}, 0)]
)
def test_optimize_keeps_the_idle_expand_of_a_static_mask(options, expands):
    rewritten = optimize(load(BERT), dims={"batch": 2, "seq": 3}, **options)
    assert op_types(rewritten).count("Expand") == expands
    assert_outputs(rewritten, runs(BERT, stored_feeds(BERT)[:1]), 1e-4)


def test_it_folds_a_mask_that_is_no_input():
    model = load(BERT)
    model.graph.input.remove(next(v for v in model.graph.input if v.name == "attention_mask"))
    ones = numpy_helper.from_array(np.ones(1, np.int64))
    model.graph.node.insert(0, helper.make_node("Shape", ["input_ids"], ["size"]))
    mask = helper.make_node("ConstantOfShape", ["size"], ["attention_mask"], value=ones)
    model.graph.node.insert(1, mask)
    rewritten = optimize(model, dims={"batch": 2, "seq": 3})
    assert "Expand" not in op_types(rewritten)
    feed = stored_feeds(BERT)[0]
    del feed["attention_mask"]
    assert_outputs(rewritten, runs(model, [feed]), 1e-4)


@pytest.mark.parametrize("options", [{"max_rank": 4}, {"backend": "iree"}])
def test_they_give_way_to_a_rank_limit_or_a_profile(options):
    kept = op_types(cleanup(load(BERT))).count("Reshape")
    assert op_types(cleanup(load(BERT), **options)).count("Reshape") < kept


def test_each_gemm_of_gpt2_keeps_the_reshape_behind_it():
    gemms = [node for node in ir.from_proto(cleanup(load(GPT2))).graph if node.op_type == "Gemm"]
    assert [user.op_type for gemm in gemms for user in gemm.successors()] == ["Reshape"] * 8
