"""The `rebatch` command, and what the function asks of its caller."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnx_reshape_rules import check, cleanup, rebatch
from onnx_reshape_rules._cli import rebatch as rebatch_command
from tests.passes.rebatch.judge import assert_right
from tests.passes.rebatch.test_ops import ANY_BATCH, X, exported, shapes
from tests.support import DATA, load, parse, targets

STATEFUL = """(float[N,4] x, float[2,N,4] state, float rate) => (y, next) <float[4,300] w = ?>
    { a = Add(x, state) next = Mul(a, rate) y = MatMul(x, w) }"""
AXES = {"state": 1, "rate": None}
FLAGS = "--axis", "state:1", "--axis", "rate:none"


@pytest.fixture
def files(tmp_path):
    def save(model, **options):
        for tensor in model.graph.initializer:  # only raw data is stored outside
            array = onnx.numpy_helper.to_array(tensor)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        onnx.save(model, tmp_path / "in.onnx", **options)
        (tmp_path / "out").mkdir()
        return tmp_path / "in.onnx", tmp_path / "out" / "out.onnx"

    return save


@pytest.mark.parametrize(("count", "batch"), [(1, "n"), (2, "3")])
def test_it_verifies_writes_and_prints_the_interface(count, batch, command, files):
    model = exported(STATEFUL, count)
    source, output = files(exported(STATEFUL, count), save_as_external_data=True)
    code, printed, _ = command(
        "rebatch", source, "-o", output, "--batch", batch, *FLAGS, "--verify"
    )
    assert code == 0 and printed.startswith("same outputs")
    assert f"input  state [2, {batch}, 4]\ninput  rate []\noutput y [{batch}, 300]\n" in printed
    assert output.with_suffix(".onnx.data").exists()
    assert_right(model, onnx.load(output), AXES, batches=[3])


def test_verify_sees_samples_that_mix(command, files, monkeypatch):
    real = rebatch_command.run_rebatch

    def careless(model, *arguments):
        rebatched = real(model, *arguments)
        model.graph[-1].attributes.add(ir.AttrInt64("axis", 0))
        return rebatched

    monkeypatch.setattr(rebatch_command, "run_rebatch", careless)
    source, output = files(exported(f"({X}) => (y) {{ y = Softmax<axis=1>(x) }}"))
    code, printed, _ = command("rebatch", source, "-o", output, "--verify")
    assert (code, output.exists()) == (1, False)
    assert printed.startswith("different at x=[2, 3, 4]")


def test_verify_on_given_feeds_with_samples_inside_an_axis(command, files, tmp_path):
    text = f"""({X}) => (y) <int64[2] s = {{3*N,4}}>
        {{ t = Transpose<perm=[1,0,2]>(x) y = Reshape(t, s) }}"""
    source, output = files(exported(text, 2))
    np.savez(tmp_path / "feed.npz", x=np.arange(60, dtype=np.float32).reshape(5, 3, 4))
    flags = "--verify", "--feeds", tmp_path / "feed.npz"
    code, printed, _ = command("rebatch", source, "-o", output, *flags)
    assert code == 0 and "same outputs on 1 input," in printed and "y [3*batch, 4]" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "rate []. Give each one's batch axis, as in axes={'state': 1}"),
        ((*FLAGS, "--from-batch", "2"), "the inputs declare a batch of 1"),
        (("--axis", "rate:none"), "the batch axes differ in size"),
        (("--axis", "state"), "such as state:1 or rate:none, not 'state'"),
        (("--axis", "z:0"), "no input named 'z'"),
        ((*FLAGS, "--axis", "state:0"), "--axis gives 'state' both 1 and 0"),
        ((*FLAGS, "--batch", "1..8"), "a dim name or a whole number"),
        ((*FLAGS, "--batch", "0"), "batch must be 1 or more"),
    ],
)
def test_a_wrong_request_writes_nothing(flags, message, command, files):
    source, output = files(exported(STATEFUL))
    code, _, error = command("rebatch", source, "-o", output, *flags)
    assert (code, output.exists()) == (2, False)
    assert message in error


@pytest.mark.parametrize(
    "arguments", [{"batch": 2.0}, {"batch": True}, {"axes": [0]}, {"from_batch": "1"}]
)
def test_arguments_of_the_wrong_type(arguments):
    with pytest.raises(TypeError):
        rebatch(exported(ANY_BATCH["class token"]), **arguments)


def test_a_length_is_not_taken_for_the_batch_unasked():
    model = parse("(float[T,1,4] x, float[1,4] h) => (float[T,1,4] y) { y = Add(x, h) }")
    with pytest.raises(ValueError, match="axis 0 of 'x' is dynamic"):
        rebatch(model)
    assert shapes(rebatch(model, axes={"x": 1}).graph.output) == [["T", "batch", 4]]


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("name", ["bert.dynamo", "gpt2.ts17", "mha.ts17", "vit.ts17"])
def test_exports_at_pinned_sizes(name, count):
    model = load(DATA / "exports" / f"{name}.onnx")
    sizes = {"height": 32, "width": 48} if "vit" in name else {"seq": 7}
    model = cleanup(model, dims={"batch": count, **sizes})
    result = rebatch(model)
    assert_right(model, result, ranges={"input_ids": (0, 99)})
    assert None not in targets(result)
    assert not [finding for finding in check(result) if finding.severity != "note"]
    assert {shape[0] for shape in shapes(result.graph.output)} == {"batch"}


def test_other_dims_keep_their_names_and_inner_values_are_annotated():
    model = cleanup(load(DATA / "exports" / "bert.dynamo.onnx"), dims={"batch": 1})
    result = rebatch(model)
    assert_right(model, result, ranges={"input_ids": (0, 99)}, sizes={"seq": 5})
    assert shapes(result.graph.output) == [["batch", "seq", 32]]
    assert ["batch", "seq", 4, 8] in shapes(result.graph.value_info)
