"""What 0.1.0 released. Later releases may add to it, and may take nothing away."""

import dataclasses
import inspect
import json
import re

import onnx
import onnx_ir as ir
import pytest
from onnxscript import rewriter

import onnx_reshape_rules as library
from onnx_reshape_rules import rules
from tests.rules.models import reshape
from tests.support import DATA, case, parse

RULE_OPTIONS = {
    "assume_nonempty": False,
    "trust_annotations": False,
    "input_shapes": None,
    "freeze_initializers": False,
}
OPTIONS = {"backend": None, **RULE_OPTIONS}
SIGNATURES = {
    "cleanup": (["model"], OPTIONS),
    "check": (["model"], OPTIONS),
    "reshape_rules": ([], OPTIONS),
    "ReshapeCleanupPass": ([], OPTIONS),
    "optimize": (
        ["model", "num_iterations"],
        {
            **OPTIONS,
            "num_iterations": 2,
            "onnx_shape_inference": True,
            "stop_if_no_change": True,
            "input_size_limit": 8192,
            "output_size_limit": 512 * 512,
            "inline": True,
            "extra_rules": (),
        },
    ),
    "verify": (
        ["original", "rewritten"],
        {"feeds": None, "tolerance": 0.0, "assume_nonempty": False},
    ),
}
RULES = """BroadcastScalar ExplicitSqueezeAxes Flatten2Reshape FoldShapeArithmetic FuseReshapes
    GatherToSlice InlineDecidedIf MaterializeReshapeShape NormalizeAllowzero ReshapeToUnitAxes
    ResolveCopiedDims ResolveInferredDim ReuseShapeArithmetic UnsqueezeScalar"""
FINDING_FIELDS = "code severity node op_type location shapes message advice option"
RULE_FLAGS = """--backend --assume-nonempty --trust-annotations --no-trust-annotations
    --input-shape --freeze-initializers"""
FLAGS = {
    "clean": f"{RULE_FLAGS} -o --output --optimize --verify --feeds --tolerance",
    "check": f"{RULE_FLAGS} --all --json",
    "verify": "--assume-nonempty --feeds --tolerance",
}
SMALL = DATA / "cases" / "computed-target-opset13.onnxtxt"


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    positional, defaults = SIGNATURES[name]
    parameters = inspect.signature(getattr(library, name)).parameters
    assert name in library.__all__
    assert [n for n, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD] == positional
    assert {keyword: parameters[keyword].default for keyword in defaults} == defaults


def test_result_types():
    def fields(kind):
        return [field.name for field in dataclasses.fields(kind)]

    assert fields(library.Finding)[:9] == FINDING_FIELDS.split()
    verification = "status detail input_shapes output compared refused"
    assert fields(library.Verification)[:6] == verification.split()
    assert issubclass(library.ReshapeCleanupPass, ir.passes.InPlacePass)


@pytest.mark.parametrize("name", RULES.split())
def test_rules(name):
    rule = getattr(rules, name)
    assert name in rules.__all__
    assert issubclass(rule, rewriter.RewriteRuleClassBase)
    assert isinstance(rule.rule(**RULE_OPTIONS), rewriter.RewriteRule)
    assert rule.rule().name == rule(**RULE_OPTIONS).name == name


@pytest.mark.parametrize("backend", ["default", "constant", "explicit", "helayers", "tvm"])
def test_profiles(backend):
    assert all(isinstance(r, rewriter.RewriteRule) for r in library.reshape_rules(backend=backend))


@pytest.mark.parametrize("name", FLAGS)
def test_flags(name, command):
    code, usage, _ = command(name, "--help")
    assert code == 0
    assert set(FLAGS[name].split()) <= set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", usage))


def test_exit_codes(command, tmp_path):
    out, other = tmp_path / "out.onnx", tmp_path / "other.onnx"
    onnx.save(parse("(float[N,12] x) => (float[N,12] y) { y = Neg(x) }"), other)
    expected = [
        (0, "--version"),
        (1, "clean", SMALL, "-o", out, "--backend", "helayers"),
        (0, "clean", SMALL, "-o", out),
        (2, "clean", tmp_path / "missing.onnx", "-o", out),
        (0, "check", out),
        (1, "check", SMALL),
        (2, "check", tmp_path / "missing.onnx"),
        (0, "verify", SMALL, out),
        (1, "verify", SMALL, other),
        (2, "verify", SMALL, tmp_path / "missing.onnx"),
    ]
    assert [(command(*words)[0], *words) for _, *words in expected] == expected


def test_json_keys(command):
    finding = json.loads(command("check", SMALL, "--json")[1])["findings"][0]
    assert set(FINDING_FIELDS.split()) <= finding.keys()


@pytest.mark.parametrize(
    ("code", "severity", "model", "backend"),
    [
        ("invalid-reshape", "error", reshape("2,6", [5, 2]), None),
        (
            "always-fails",
            "error",
            parse("(float[2] x, float[3] z) => (float[?] y) { y = Add(x, z) }"),
            None,
        ),
        ("backend-refuses", "error", reshape("B,S,6", [0, 0, 2, 3]), "explicit"),
        ("fixable", "warning", case("computed-target-opset13"), None),
        ("baked-size", "warning", case("baked-batch-one-target"), None),
        ("empty-tensor", "warning", case("detections-copy-zero-with-minus-one"), None),
        ("stale-annotation", "warning", case("stale-batch-one-annotation"), None),
        ("computed-target", "note", case("computed-swap-needs-allowzero"), None),
        ("allowzero", "note", case("computed-swap-needs-allowzero"), None),
        ("placeholder-dim", "note", case("dim-value-minus-one"), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_finding_codes(code, severity, model, backend):
    findings = library.check(model, backend=backend)
    assert (code, severity) in {(finding.code, finding.severity) for finding in findings}
