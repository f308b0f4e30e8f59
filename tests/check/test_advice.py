"""Advice is the mildest option that clears a finding, and following it does."""

import re
import shlex
from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnxscript.rewriter import RewriteRule

from onnx_reshape_rules import check, cleanup, verify
from onnx_reshape_rules._check.advice import choice, trials
from tests.rules.models import reshape
from tests.support import DATA, load, parse

LEFT = ("computed-target", "allowzero", "backend-refuses")
TENSORDOT = parse("""(float[B,S,2] x) => (float[B,S,3] y)
    <float[2,3] w = {1,2,3,4,5,6}, int64[2] rows = {-1,2}, int64[1] width = {3}> {
    r = Reshape(x, rows) m = MatMul(r, w)
    front = Shape<end=2>(x) t = Concat<axis=0>(front, width) y = Reshape<allowzero=1>(m, t) }""")
WINDOWS = parse("""(float[B,H,3] x, float[B,H] z) => (float[?,?,?,?] y)
    <int64[1] four = {4}, int64[2] rest = {4,3}> {
    b = Shape<end=1>(x) h = Shape<start=1, end=2>(x) n = Div(h, four)
    t = Concat<axis=0>(b, n, rest) y = Reshape(x, t) }""")
UNNAMED = parse("""(float[?,?,?] x) => (float[?,?,?] y) <int64[3] order = {2,0,1}> {
    s = Shape(x) t = Gather(s, order) y = Reshape(x, t) }""")
SWAP = reshape("A,B,C", ["d2", "d0", "d1"], 1)
TWICE = RewriteRule(lambda op, x: op.Mul(x, 2.0), lambda op, x: op.Add(x, x))


def left(model, **options):
    return [finding for finding in check(model, **options) if finding.code in LEFT]


def flags_in(advice):
    """The flags that a user would copy from it."""
    spelled = advice.split("; --assume-nonempty covers")[0].split(", as in ")[-1]
    flags = re.findall(r"--(?:dim|input-shape) (?:'[^']*'|[^\s;]+)|--[a-z-]+", spelled)
    return shlex.split(" ".join(flags))


@pytest.mark.parametrize(
    ("model", "option", "flags"),
    [
        (TENSORDOT, "optimize", "--optimize"),
        (reshape("B,H,W", ["d0", -1], 1), "assume_nonempty", "--dim B=1.."),
        (reshape("A,B,2", [2, "d1", "d0", 1], 1), "assume_nonempty", "--dim B=1.."),
        (SWAP, "input_shapes", "--dim B=32 --dim C=32"),
        (UNNAMED, "input_shapes", "--input-shape x:-1,32,32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_mildest_way_out(model, option, flags):
    finding = left(model)[0]
    assert (finding.code, finding.option) == ("computed-target", option)
    assert flags_in(finding.advice) == flags.split()


@pytest.mark.parametrize(
    ("model", "backend"),
    [
        (TENSORDOT, "constant"),
        (WINDOWS, "default"),
        (UNNAMED, "default"),
        (SWAP, "explicit"),
        (reshape("N,24", [-1, 4, 6], 1), "helayers"),
        (reshape("N,6", [1, -1]), "helayers"),
        (load(DATA / "exports" / "mha.dynamo.onnx"), "default"),
        (load(DATA / "exports" / "yolohead.ts13.onnx"), "explicit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_following_the_advice_clears_the_finding(model, backend, command, tmp_path):
    source, result = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(model, source)
    findings = left(model, backend=backend)
    assert findings
    for (code, advice), count in Counter((f.code, f.advice) for f in findings).items():
        flags = flags_in(advice)
        assert flags, advice
        assert command("clean", source, "-o", result, "--backend", backend, *flags)[0] < 2
        after = [f.node for f in left(onnx.load(result), backend=backend) if f.code == code]
        assert len(after) <= sum(f.code == code for f in findings) - count, advice
        assert not {f.node for f in findings if (f.code, f.advice) == (code, advice)} & set(after)


def test_a_promise_that_was_given_is_not_advised_again():
    (finding,) = left(reshape("B,H,W", ["d1", "d0", "d2"]), dims={"B": range(1, 9)})
    assert "--dim B=1.." not in finding.advice


def test_a_skipped_rule_is_the_first_suspect():
    (finding,) = left(reshape("N,12", ["d0", 3, 4]), skip=["MaterializeReshapeShape"])
    assert (finding.option, finding.advice) == ("skip", "skip no rule")


def test_a_model_with_sparse_weights_gets_advice_and_is_verified():
    model = parse("""(float[A,B,C] x) => (float[?,?,?] y, float[4] u) <int64[3] order = {2,0,1}> {
        s = Shape(x) t = Gather(s, order) y = Reshape(x, t) u = Neg(w) }""")
    parts = map(onnx.numpy_helper.from_array, (np.ones(1, "f"), np.array([1])), "wi")
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [4]))
    assert left(model)[0].option == "input_shapes"
    assert verify(model, cleanup(model))


def test_stale_annotations_are_not_advised_as_trustworthy():
    text = """(float[N,12] x, int64[2] s) => (float[3,4] y) <float[{}] m> {{
        m = Neg(x) y = Reshape(m, s) }}"""
    options = [left(parse(text.format(shape)))[0].option for shape in ("N,12", "5,5")]
    assert options == ["trust_annotations", None]


def test_trying_optimize_leaves_no_trace_on_the_model():
    proto = onnx.ModelProto.FromString(TENSORDOT.SerializeToString())
    model = ir.from_proto(proto)
    before = ir.to_proto(model)
    assert left(model)[0].option == left(proto)[0].option == "optimize"
    assert (ir.to_proto(model), proto) == (before, TENSORDOT)


@pytest.mark.parametrize("backend", [None, "constant"])
def test_a_large_model_gets_the_same_advice_from_fewer_copies(backend, monkeypatch):
    copied, copy = [], trials.private_copy
    monkeypatch.setattr(trials, "private_copy", lambda m: copied.append(m) or copy(m))
    models = TENSORDOT, WINDOWS, UNNAMED, SWAP
    thorough, copies = [left(model, backend=backend) for model in models], len(copied)
    copied.clear()
    monkeypatch.setattr(choice, "_MANY_NODES", 0)
    assert [left(model, backend=backend) for model in models] == thorough
    assert len(models) <= len(copied) < copies


@pytest.mark.parametrize("extra_rules", [[], [TWICE]])
def test_trials_leave_the_callers_model_alone(extra_rules):
    model = parse("""(float[B,S,2] x) => (float[B,S,3] y) {
        w = Constant<value = float[2,3] weights {1,2,3,4,5,6}>()
        rows = Constant<value = int64[2] {-1,2}>() width = Constant<value = int64[1] {3}>()
        r = Reshape(x, rows) m = MatMul(r, w) front = Shape<end=2>(x)
        t = Concat<axis=0>(front, width) y = Reshape<allowzero=1>(m, t) }""")
    before = model.SerializeToString()
    assert "optimize" in {finding.option for finding in left(model, extra_rules=extra_rules)}
    assert model.SerializeToString() == before
