import json
import re
from pathlib import Path

import onnx
import onnx_ir as ir
import pytest

from onnx_reshape_rules import check, cleanup
from tests.rules.models import chain, reshape
from tests.support import DATA, EXPORTS, case, load, parse


def only(code, model, **options):
    (finding,) = [finding for finding in check(model, **options) if finding.code == code]
    assert f"`{code}`" in (Path(__file__).parents[2] / "docs" / "findings.md").read_text()
    return finding


def test_what_cleanup_would_fix():
    finding = only("fixable", case("split-heads-two-symbols-allowzero"))
    assert (finding.severity, finding.node, finding.op_type) == ("warning", "y", "Reshape")
    assert finding.shapes == "[B, T, 6] -> [B, T, 2, 3]"


def test_an_ir_model_is_not_changed():
    model = ir.from_proto(load(EXPORTS[0]))
    before = ir.to_proto(model)
    assert check(model, input_shapes={"input_ids": (1, 4)}, freeze_initializers=True)
    assert ir.to_proto(model) == before


@pytest.mark.parametrize(
    ("model", "option"),
    [
        (reshape("B,H,W", ["d0", -1], 1), "assume_nonempty"),
        (reshape("A,B,2", [2, "d1", "d0", 1], 1), "assume_nonempty"),
        (reshape("A,B,C", ["d2", "d0", "d1"], 1), "input_shapes"),
        (
            parse(
                """(float[12] x, int64[2] s) => (float[?,?] y) <int64[2] s = {3,4}> {
                y = Reshape(x, s) }"""
            ),
            "freeze_initializers",
        ),
        (
            parse("(float[12] x, int64[2] s) => (float[3,4] y) { y = Reshape(x, s) }"),
            "trust_annotations",
        ),
        (parse("(float[12] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }"), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_computed_target_names_the_option_that_clears_it(model, option):
    finding = only("computed-target", model)
    assert (finding.severity, finding.option) == ("note", option)
    if option is not None:
        value = {"x": (2, 3, 4)} if option == "input_shapes" else True
        assert "computed-target" not in {f.code for f in check(model, **{option: value})}


def test_allowzero_that_must_stay_gives_the_rules_reason():
    finding = only("allowzero", case("computed-swap-needs-allowzero"))
    assert ("B can be 0" in finding.message, finding.option) == (True, "assume_nonempty")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (reshape("N,6", [0, -1], 1), "both 0 and -1"),
        (reshape("2,6", [3, 4], 0, opset=13), "opset 14"),
        (reshape("N,6", [-1, -1]), "more than one -1"),
        (reshape("N,6", [0, 6, 0]), "beyond the input's rank"),
        (reshape("2,6", [5, 2]), "element counts differ"),
        (reshape("2,6", [5, -1]), "element counts differ"),
        (reshape("N,6", [0, 7]), "element counts differ"),
        (reshape("N,6", [5, 7]), "element counts differ"),
        (parse("(float[2,2] x) => (float[] y) <int32[1] t = {4}> { y = Reshape(x, t) }"), "int64"),
        (
            parse("(float[2,2] x) => (float[] y) <int64[1,1] t = {4}> { y = Reshape(x, t) }"),
            "vector",
        ),
        (chain("2,6", ("Squeeze", [0])), "must have size 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_reshapes(model, cause, command, tmp_path):
    finding = only("invalid-reshape", model)
    assert (finding.severity, cause in finding.message) == ("error", True)
    onnx.save(model, tmp_path / "m.onnx")
    code, out, _ = command("clean", tmp_path / "m.onnx", "-o", tmp_path / "m.onnx")
    assert (code, finding.message in out) == (1, True)


def test_another_node_that_cannot_run():
    assert (
        only(
            "always-fails", parse("(float[2] x, float[3] z) => (float[?] y) { y = Add(x, z) }")
        ).op_type
        == "Add"
    )


def test_an_empty_tensor_is_a_warning_only_when_data_can_cause_it():
    assert only("empty-tensor", case("detections-copy-zero-with-minus-one")).severity == "warning"
    assert only("empty-tensor", reshape("N,M,2", [0, -1])).severity == "note"
    assert "changes meaning" in only("empty-tensor", reshape("A,B", ["d1", "d0"])).message
    assert not check(reshape("N,M,2", [0, -1]), assume_nonempty=True)


def test_baked_sizes():
    assert "N is 1" in only("baked-size", case("baked-batch-one-target")).message
    found = [f for f in check(load(DATA / "exports" / "mha.ts17.onnx")) if f.code == "baked-size"]
    assert [(f.severity, "seq is 7" in f.message) for f in found] == [("warning", True)] * 2
    merged = parse("""(float[N,2,3] x, float[6,2] w) => (float[?,?] y) <int64[2] s = {1,-1}> {
        m = Reshape(x, s) y = MatMul(m, w) }""")
    assert "N is 1" in only("baked-size", merged).message


def test_declarations():
    assert "[1, 6]" in only("stale-annotation", case("stale-batch-one-annotation")).message
    assert only("placeholder-dim", case("dim-value-minus-one")).node == "x"


def test_what_the_backend_refuses():
    finding = only("backend-refuses", reshape("B,S,6", [0, 0, 2, 3]), backend="explicit")
    assert (finding.severity, finding.option) == ("error", "input_shapes")


def test_a_finding_says_where_it_sits():
    model = parse("""(float[N,3,4] x, bool c) => (float[?,?] y) { y = local.f(x, c) }
        <domain: "local", opset_import: ["": 18]> f (v, c) => (w) {
        w = If(c) <then_branch = a () => (float[?,?] p) {
                       f = Flatten<axis=2>(v) p = Flatten<axis=0>(f) },
                   else_branch = b () => (float[?,?] q) { q = ReduceSum(v) }> }""")
    assert only("fixable", model).location == "function local.f > then_branch of If w"


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_a_healthy_export_has_only_notes_once_cleaned(path):
    codes = {finding.code for finding in check(cleanup(load(path))) if finding.severity != "note"}
    assert codes == ({"baked-size"} if path.stem == "mha.ts17" else set())


def test_the_command(command, tmp_path):
    path = DATA / "exports" / "gpt2.ts17.onnx"
    code, brief, _ = command("check", path)
    listed = json.loads(command("check", path, "--json")[1])["findings"]
    assert (code, len(brief.splitlines()) <= 32 < len(listed)) == (1, True)
    assert len(re.findall(r"^  (?!next| )", command("check", path, "--all")[1], re.M)) == len(
        listed
    )
    assert list(listed[0]) == [
        "code",
        "severity",
        "node",
        "op_type",
        "location",
        "shapes",
        "message",
        "advice",
        "option",
    ]
    command("clean", path, "-o", tmp_path / "out.onnx")
    assert command("check", tmp_path / "out.onnx")[0] == 0


def test_a_name_that_cannot_be_proven_right_is_not_stale():
    text = """(float[batch,past,4] k, float[batch,seq,4] x, float[batch,total] mask)
        => (float[batch,{},4] present, float[batch,total] m) {{
        present = Concat<axis=1>(k, x) m = Neg(mask) }}"""
    assert not check(parse(text.format("total")))
    assert "past+seq" in only("stale-annotation", parse(text.format("seq"))).message


def test_an_invalid_reshape_gets_no_note_besides():
    model = parse("""(float[N,6] x) => (float[?,?] y) <int64[2] s = {0,-1}> {
        y = Reshape<allowzero=1>(x, s) }""")
    assert [finding.code for finding in check(model)] == ["invalid-reshape"]
