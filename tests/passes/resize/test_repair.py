"""`repair=True`, and what `check` says of the models that it is for."""

import logging

import numpy as np
import onnx
import pytest

from onnx_reshape_rules import check, cleanup
from tests.passes.rebatch.test_ops import shapes
from tests.support import (
    DATA,
    ENTRY_POINTS,
    EXPORTS,
    assert_contract,
    assert_outputs,
    feeds_at,
    load,
    parse,
    rewrite,
    runs,
    stored_feeds,
)

WANTED = [
    "baked-batch-channel-shuffle",
    "baked-sequence-length-attention",
    "empty-past-unmerge-heads",
]
MHA = DATA / "exports" / "mha.ts17.onnx"


def wanted(name):
    return load(DATA / "wanted" / f"{name}.onnxtxt")


def reshapes(inputs, *targets, rest="y = Neg(r)", output="", constants=""):
    """A chain of Reshapes from `x` to `r`."""
    names = ["x", *(f"r{index}" for index in range(len(targets) - 1)), "r"]
    held = [f"int64[{len(t)}] s{i} = {{{str(t)[1:-1]}}}" for i, t in enumerate(targets)]
    lines = " ".join(f"{names[i + 1]} = Reshape({names[i]}, s{i})" for i in range(len(targets)))
    output = output or f"float[{','.join('?' * len(targets[-1]))}] y"
    listed = ", ".join([*held, *filter(None, [constants])])
    return parse(f"({inputs}) => ({output}) <{listed}> {{ {lines} {rest} }}")


@pytest.fixture
def repaired(caplog):
    """Gives the result and its report, having checked that it keeps what the original did."""

    def run(model, **options):
        with caplog.at_level(logging.WARNING, "onnx_reshape_rules"):
            result = cleanup(model, repair=True, **options)
        feeds = feeds_at(model, range(1, 7))
        assert_contract(model, result, feeds, same_interface=False)
        return result, caplog.messages

    return run


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("name", WANTED)
def test_the_result_runs_as_its_wanted_twin(name, entry, caplog):
    result = ENTRY_POINTS[entry](wanted(name), repair=True)
    onnx.checker.check_model(result, full_check=True)
    feeds = stored_feeds(DATA / "wanted" / f"{name}.onnxtxt")
    expected = runs(wanted(f"{name}.wanted"), feeds)
    assert len(runs(wanted(name), feeds)) < len(expected) == len(feeds)
    assert_outputs(result, expected)
    assert len(caplog.messages) == (1 if "empty" in name else 2)
    assert all(line.startswith("repaired Reshape") for line in caplog.messages)


def test_attention_agrees_with_the_other_exporter_at_every_length():
    feeds = feeds_at(load(MHA), (1, 2, 7, 13))
    expected = runs(load(MHA.with_name("mha.dynamo.onnx")), feeds)
    assert len(expected) == len(feeds)
    assert_outputs(cleanup(load(MHA), repair=True), expected, tolerance=1e-5)


@pytest.mark.parametrize("path", EXPORTS[::3], ids=lambda path: path.stem)
def test_a_healthy_model_is_left_as_without_the_option(path):
    assert path == MHA or cleanup(load(path), repair=True) == cleanup(load(path))


def test_empty_batches_still_run():
    assert_contract(load(MHA), cleanup(load(MHA), repair=True), stored_feeds(MHA))


@pytest.mark.parametrize(
    ("source", "targets", "fed", "expected"),
    [
        ("N,4,4", [[4, 4, 2, 2]], [3, 4, 4], [3, 4, 2, 2]),
        ("2,T,3", [[2, 5, 3, 1]], [2, 4, 3], [2, 4, 3, 1]),
        ("2,T,3", [[10, 3]], [2, 4, 3], [8, 3]),
        ("N,1,6", [[1, 1, 2, 3]], [2, 1, 6], [2, 1, 2, 3]),
        ("N,2,H,W", [[0, 2, 6]], [2, 2, 4, 5], [2, 2, 20]),
        ("N,6", [[1, -1, 2], [1, 2, 3]], [2, 6], [2, 2, 3]),
        ("N,T,4", [[0, 3, 2, 2], [-1, 3, 4]], [2, 5, 4], [2, 5, 4]),
        ("T,T", [[1, 3, 3]], [4, 4], [1, 4, 4]),
    ],
)
def test_a_size_is_found_by_its_place_and_not_its_value(source, targets, fed, expected, repaired):
    model = reshapes(f"float[{source}] x", *targets)
    if source == "T,T":  # On an input, a repeated name does not stand for one size.
        model = parse("""(float[T,2] v) => (float[?,?,?] y) <int64[3] s = {1,3,3}>
            { t = Transpose(v) x = MatMul(v, t) r = Reshape(x, s) y = Neg(r) }""")
    result, report = repaired(model)
    x = np.arange(np.prod(fed), dtype=np.float32).reshape(fed)
    feed = {"v": x[:, :2].copy()} if source == "T,T" else {"x": x}
    x = x[:, :2] @ x[:, :2].T if source == "T,T" else x
    assert_outputs(result, [(feed, [-x.reshape(expected)])])
    assert report and all(line.startswith("repaired") for line in report)


def learned_positions():
    table = f"float[6,4] w = {{{str(np.random.default_rng(0).random(24).round(3).tolist())[1:-1]}}}"
    return reshapes("float[1,T,4] x", [6, 4], rest="y = Add(r, w)", constants=table)


def beside(rest, constants):
    return reshapes("float[T,2] x", [4, 1, 2], rest=rest, constants=constants)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (reshapes("float[N,6] x", [1, 1, 6]), "no one entry of its target [1, 1, 6] stands for N"),
        (reshapes("float[T,3] x", [2, 2, 3]), "cuts T into 2 parts of 2"),
        (reshapes("float[B,T,4] x", [2, 3, 2, 2]), "would need different repairs"),
        (reshapes("float[B,T,6] x", [1, 120]), "would need different repairs"),
        (reshapes("float[B,T,6] x", [1, 1, 120]), "no one entry of its target"),
        (reshapes("float[B,H,W] x", [2, 3, 4]), "known only by their product"),
        (reshapes("float[N,6] x", [1, 2, 3], [1, 1, 6]), "Reshape 'r': no one entry"),
        (beside("y = Add(r, w)", "float[4,1,1] w = {1,5,3,2}"), "Add 'y': its constant 'w'"),
        (beside("y = Gather(r, i)", "int64[4] i = {2,3,1,0}"), "Gather 'y': its constant 'i'"),
        (beside("y = Slice(r, a, b)", "int64[1] a = {0}, int64[1] b = {4}"), "cuts at 4 of 4"),
        (beside("y, z = Split(r, n)", "int64[2] n = {2,2}"), "Split 'y': it cuts at 2 of 4"),
        (beside("y = Mul(r, k)", "float k = {0.25}"), "its number 0.25 may be 1/T"),
        (reshapes("float[N,6] x", [6], rest="y = Softmax(r)"), "at Softmax 'y', samples mix"),
        (learned_positions(), "would still fail above 6"),
        (reshapes("float[2,T,6] x", [2, 1, 2, 3]), "at a length of 1"),
        (load(DATA / "faults" / "repair-last-token.onnxtxt"), "picks 4 of 5"),
    ],
)
def test_where_it_is_not_sure_it_makes_no_repair_and_says_so(model, reason, repaired):
    result, report = repaired(model)
    assert result == cleanup(model)
    assert all(line.startswith("not repaired") for line in report)
    assert cleanup(result, repair=True) == cleanup(result)
    assert any(reason in line for line in report)
    assert all(finding.option != "repair" for finding in check(model))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("repair-slice-end", lambda x: x[:, 1:].mean(1)),
        ("repair-second-run", lambda x: np.maximum(x + 10 * np.arange(8), 0)[..., None]),
        (
            "repair-length-into-batch",
            lambda x: np.maximum(x + 10 * np.arange(8), 0)[..., None] * [1, 1],
        ),
        ("length-baked-behind-conv", lambda x: np.full((1, 5, 1), 2)),
        (
            "size-baked-in-resize",
            lambda x: x + x.reshape(6, 2, 6, 2).max((1, 3)).repeat(2, 0).repeat(2, 1),
        ),
    ],
)
def test_all_that_holds_the_size_is_repaired_in_one_run(name, expected):
    path = DATA / "faults" / f"{name}.onnxtxt"
    model, (baked, other) = load(path), stored_feeds(path)
    result = cleanup(model, repair=True)
    assert_contract(model, result, [baked], same_interface=False)
    assert_outputs(result, [(other, [np.float32(expected(*other.values()))])], tolerance=1e-5)
    assert cleanup(result, repair=True) == result
    assert "repair" in {finding.option for finding in check(model) if finding.code == "baked-size"}


def test_a_declaration_settles_a_doubt(repaired):
    model = reshapes("float[N,6] x", [1, 1, 6], rest="", output="float[1,N,6] r")
    assert "[1, N, 6]" in repaired(model)[1][0]


def test_a_pin_settles_a_doubt(repaired):
    result = cleanup(reshapes("float[B,T,4] x", [2, 3, 2, 2]), repair=True, dims={"B": 2})
    assert runs(result, [{"x": np.ones((2, 5, 4), np.float32)}])[0][1][0].shape == (2, 5, 2, 2)


def test_an_output_no_longer_declares_the_one_size(repaired):
    result, _ = repaired(reshapes("float[N,2,3] x", [1, 6], output="float[1,6] y"))
    assert shapes(result.graph.output) == [["N", 6]]


def test_targets_in_a_branch_and_in_a_function(repaired):
    model = parse("""(float[T,4] x, bool c) => (float[?,?] y) <int64[3] s = {3,2,2}> {
        h = If(c) <then_branch = a () => (float[?,?,?] p) { p = Reshape(x, s) },
                   else_branch = b () => (float[?,?,?] q) { n = Neg(x) q = Reshape(n, s) }>
        y = local.Merge(h) }
        <domain: "local", opset_import: ["": 18]> Merge(a) => (b)
        { s = Constant<value_ints=[3,4]>() b = Reshape(a, s) }""")
    result, report = repaired(model)
    x = np.arange(20, dtype=np.float32).reshape(5, 4)
    assert_outputs(result, [({"x": x, "c": np.array(False)}, [-x])])
    assert len(report) == 3
    assert_outputs(rewrite(model, repair=True), [({"x": x, "c": np.array(True)}, [x])])


def test_samples_that_merge_without_an_error_are_not_for_repair():
    model = load(DATA / "faults" / "batch-swallowed-by-minus-one.onnxtxt")
    assert cleanup(model, repair=True) == cleanup(model)
    (finding,) = (finding for finding in check(model) if finding.severity != "note")
    assert (finding.code, finding.severity) == ("merged-samples", "warning")
    assert "rebatch" in finding.advice and "--repair" not in finding.advice


@pytest.mark.parametrize("target", [[-1, 2, 3], [1, -1, 6], [0, -1], [-1]])
def test_an_inferred_dim_that_is_meant_for_the_batch_is_no_hazard(target):
    assert not [f for f in check(reshapes("float[N,6] x", target)) if f.code == "merged-samples"]


@pytest.mark.parametrize("name", WANTED[:2])
def test_check_names_every_baked_target(name):
    found = [finding for finding in check(wanted(name)) if finding.code == "baked-size"]
    assert [finding.node for finding in found] == ["g" if "batch" in name else "h", "y"]
    assert all(f.option == "repair" and "--repair" in f.advice for f in found)
    assert not [f for f in check(wanted(name), repair=True) if f.code == "baked-size"]


def test_check_does_not_blame_a_target_that_reads_a_baked_size():
    rest = "s = Shape(r) y = Reshape(x, s)"
    found = [f for f in check(reshapes("float[T,4] x", [3, 2, 2], rest=rest)) if "baked" in f.code]
    assert [(finding.node, finding.option) for finding in found] == [("r", "repair")]


def test_check_names_repair_for_an_empty_cache():
    (finding,) = (f for f in check(wanted(WANTED[2])) if f.code == "empty-tensor")
    assert "--repair" in finding.advice


def test_check_names_rebatch_where_more_than_targets_hold_the_batch():
    rest, token = "y = Concat<axis=1>(w, r)", "float[1,1,2] w = {1,2}"
    model = reshapes("float[N,6] x", [1, 3, 2], rest=rest, constants=token)
    (finding,) = (finding for finding in check(model) if finding.code == "baked-size")
    assert "rebatch" in finding.advice and "--repair" not in finding.advice


def test_the_flag(command, tmp_path):
    source, output = DATA / "wanted" / f"{WANTED[0]}.onnxtxt", tmp_path / "out.onnx"
    code, printed, _ = command("clean", source, "-o", output, "--repair", "--verify")
    assert (code, printed.count("repaired Reshape")) == (0, 2)
    assert len(runs(load(output), stored_feeds(source))) == 2


def test_the_option_is_a_bool():
    with pytest.raises(TypeError, match="repair must be True or False"):
        cleanup(wanted(WANTED[0]), repair="yes")
