"""The nodes that onnxruntime's transformer optimiser looks for stay. tests/integration runs it."""

import onnx_ir as ir
import pytest

from onnx_reshape_rules import cleanup
from tests.support import DATA, assert_contract, load, op_types, stored_feeds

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


@pytest.mark.parametrize("options", [{"max_rank": 4}, {"backend": "iree"}])
def test_they_give_way_to_a_rank_limit_or_a_profile(options):
    kept = op_types(cleanup(load(BERT))).count("Reshape")
    assert op_types(cleanup(load(BERT), **options)).count("Reshape") < kept


def test_each_gemm_of_gpt2_keeps_the_reshape_behind_it():
    gemms = [node for node in ir.from_proto(cleanup(load(GPT2))).graph if node.op_type == "Gemm"]
    assert [user.op_type for gemm in gemms for user in gemm.successors()] == ["Reshape"] * 8
