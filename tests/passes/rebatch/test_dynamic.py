"""A model that declares a dynamic batch goes on giving what it gives, wherever it runs."""

import numpy as np
import onnx
import pytest

from onnx_reshape_rules import check, rebatch
from tests.passes.rebatch.judge import assert_right, drawn_feed
from tests.passes.rebatch.test_ops import ANY_BATCH, exported, shapes
from tests.support import DATA, load, parse, session

SIZE = "s = Shape<end=1>(x) f = Cast<to=1>(s)"
TWO_READINGS = {
    "squeeze": """(float[N,1,5,5] x) => (float[N,5] y) <int64[1] a = {1}>
        { s = Squeeze(x) y = ReduceMean<keepdims=0>(s, a) }""",
    "softmax": "(float[N,4] x) => (float[N,4] y) { y = Softmax<axis=0>(x) }",
    "merged heads": """(float[N,4] x) => (float[1,?,2] y) <int64[3] s = {1,-1,2}>
        { a = Reshape(x, s) b = Neg(a) y = Concat<axis=1>(a, b) }""",
    "size as data": f"(float[N,4] x) => (float[N,4] y) {{ {SIZE} y = Div(x, f) }}",
    "size as an output": f"(float[N,4] x) => (float[N,4] y, float[1] f) {{ {SIZE} y = Neg(x) }}",
    "a count of ones": """(float[N,4] x) => (float[N,4] y) { s = Shape<end=1>(x)
        o = ConstantOfShape<value=float[1] {1}>(s) n = ReduceSum(o) y = Div(x, n) }""",
    "the first four": """(float[N,4] x) => (float[?,4] y) <int64[1] z = {0}, int64[1] e = {4}>
        { y = Slice(x, z, e) }""",
    "numbers that wrap": """(float[N,4] x) => (float[N,4] y)
        <int64 z = {0}, int64 one = {1}, int64 k = {4}> { s = Shape(x) n = Gather(s, z)
        r = Range(z, n, one) i = Mod(r, k) y = Gather(x, i) }""",
    "a branch for large batches": """(float[N,4] x) => (float[N,4] y) <int64[1] k = {6}>
        { s = Shape<end=1>(x) c = Less(s, k) y = If(c)
        <then_branch = a () => (float[N,4] p) { p = Neg(x) },
         else_branch = b () => (float[N,4] q) { q = Abs(x) }> }""",
}


@pytest.mark.parametrize("name", TWO_READINGS)
def test_a_model_that_gives_something_else_at_other_batches(name):
    model = parse(TWO_READINGS[name])
    with pytest.raises(ValueError, match=r"two readings.*from_batch=1 or --from-batch 1"):
        rebatch(model)
    result = rebatch(model, from_batch=1)
    assert_right(model, result, sizes={"N": 1})
    assert rebatch(result) == result


@pytest.mark.parametrize(("batch", "rows"), [("n", "6*n"), (3, 18)])
def test_rows_stay_rows(batch, rows):
    model = parse("""(float[N,6,8] x) => (float[M,8] y) <int64[2] t = {-1,8}>
        { y = Reshape(x, t) }""")
    result, feed = (
        rebatch(model, batch),
        drawn_feed(model, np.random.default_rng(0), None, {"N": 3}),
    )
    np.testing.assert_array_equal(session(result).run(None, feed), session(model).run(None, feed))
    assert shapes(result.graph.output) == [[rows, 8]]


@pytest.mark.parametrize("name", ["bert.dynamo", "vit.ts17"])
def test_an_export_that_is_dynamic_already(name):
    model = load(DATA / "exports" / f"{name}.onnx")
    sizes = {"batch": 1, "seq": 5, "height": 32, "width": 32}
    result = rebatch(model, "n")
    assert_right(model, result, ranges={"input_ids": (0, 99)}, sizes=sizes)
    assert (result.metadata_props, rebatch(result, "n")) == (model.metadata_props, result)


@pytest.mark.parametrize(
    "body",
    [
        "half = Constant<value_float=0.5>() h = CastLike(half, x) y = Mul(x, h)",
        """s = Shape(x) n = Gather(s, z) r = Range(z, n, one) w = Slice(r, first, end)
        y = Gather(x, w)""",
    ],
)
def test_what_an_unoptimised_dynamo_export_leaves_is_no_obstacle(body):
    model = parse(f"""(float[N,4] x) => (float[?,4] y) <int64 z = {{0}}, int64 one = {{1}},
        int64[1] first = {{0}}, int64[1] end = {{{2**63 - 1}}}> {{ {body} }}""")
    result = rebatch(model, "n")
    assert_right(model, result, sizes={"N": 1})
    assert shapes(result.graph.output) == [["n", 4]]


def test_a_model_whose_batch_was_only_renamed():
    model, renamed = (exported(ANY_BATCH["inner factor"], 4) for _ in range(2))
    renamed.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    assert_right(model, rebatch(renamed, "n"))


def test_indices_that_were_made_for_two():
    model = parse("(float[B,4] x) => (float[2,4] y) <int64[2] i = {0,1}> { y = Gather(x, i) }")
    with pytest.raises(ValueError, match="two readings"):
        rebatch(model)
    assert_right(model, rebatch(model, from_batch=2), sizes={"B": 2})


def test_the_stamp_of_a_result_holds_only_until_it_is_edited():
    result = rebatch(exported("(float[N,3,4] x) => (y, i) { y, i = MaxPool<kernel_shape=[2]>(x) }"))
    assert result.metadata_props and rebatch(result) == result
    result.graph.node[-1].op_type = "Div"
    with pytest.raises(ValueError, match="two readings"):
        rebatch(result)


def test_the_advice_for_merged_samples_works(command, tmp_path):
    model = parse(TWO_READINGS["merged heads"])
    (finding,) = [finding for finding in check(model) if finding.code == "merged-samples"]
    flags = finding.advice.partition("run rebatch with ")[2].split()
    assert flags == ["--batch", "N", "--from-batch", "1"]
    onnx.save(model, source := tmp_path / "in.onnx")
    assert command("rebatch", source, "-o", source, *flags, "--verify")[0] == 0
    assert shapes(onnx.load(source).graph.output) == [["N", 4, 2]]
