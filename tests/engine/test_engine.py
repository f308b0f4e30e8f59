"""Patches of any size, users' rules, the bound on rewrites, and honest results."""

import contextlib
import gc
import re

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnxscript import rewriter

from onnx_reshape_rules import (
    Declined,
    ReshapeCleanupPass,
    Rule,
    check,
    cleanup,
    optimize,
    reshape_rules,
)
from onnx_reshape_rules.rules import Flatten2Reshape
from tests.rules.models import chain
from tests.support import (
    DATA,
    ENTRY_POINTS,
    assert_contract,
    case,
    feeds_at,
    load,
    nodes,
    op_types,
    parse,
    refusal,
)

each_entry_point = pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)


def rule_on(op_type, build, name="Mine"):
    """A rule whose patch is `build(builder, node, values by name)`."""

    def propose(self, site):
        values = ir.convenience.create_value_mapping(site.analysis.model.graph)
        return site.replace_all(lambda builder: build(builder, site.node, values))

    return type(name, (Rule,), {"op_types": (op_type,), "propose": propose})


def swapping(old, new):
    return rule_on(old, lambda b, n, _: {n.outputs[0]: b.node(new, *n.inputs)}, f"{old}To{new}")


class DropUnitSum(Rule):
    """A sum over axes of size 1 can be dropped."""

    op_types = ("ReduceSum",)

    def propose(self, site):
        data, axes = site.node.inputs
        if any(site.shape(data)[axis] != 1 for axis in site.constant(axes)):
            raise Declined("an axis may be longer than 1")
        return site.replace(lambda builder: data)


SUM = """(float[N,{}] x) => (float[N,1] y) <int64[1] axes = {{1}}> {{
    r = Sigmoid(x) s = ReduceSum(r, axes) y = Neg(s) }}"""


@each_entry_point
@pytest.mark.parametrize("make", [lambda rule: rule, lambda rule: rule(), lambda rule: rule.rule()])
def test_a_users_rule_runs_on_proven_shapes(entry_point, make):
    for width, left in ((1, ["Sigmoid", "Neg"]), ("M", ["Sigmoid", "ReduceSum", "Neg"])):
        model = parse(SUM.format(width))
        rewritten = entry_point(model, extra_rules=[make(DropUnitSum)])
        assert op_types(rewritten) == left
        assert_contract(model, rewritten)


def test_its_verdicts_reach_check_and_the_tracer():
    (fired,) = check(parse(SUM.format(1)), extra_rules=[DropUnitSum])
    (declined,) = check(parse(SUM.format("M")), extra_rules=[DropUnitSum])
    assert (fired.code, fired.message) == ("fixable", "A sum over axes of size 1 can be dropped")
    assert (declined.code, declined.severity, declined.node) == ("declined", "note", "s")
    assert declined.message == "DropUnitSum declines: an axis may be longer than 1"
    assert "longer than 1" in refusal(DropUnitSum, parse(SUM.format("M")))


@each_entry_point
def test_onnxscripts_rules_run_too(entry_point):
    twice = rewriter.RewriteRule(lambda op, x: op.Mul(x, 2.0), lambda op, x: op.Add(x, x))
    model = parse("""(float[N] x) => (float[N] y) {
        two = Constant<value = float {2}>() m = Mul(x, two) y = Neg(m) }""")
    rewritten = entry_point(model, extra_rules=[twice])
    assert op_types(rewritten) == ["Add", "Neg"]
    assert_contract(model, rewritten)


def test_a_patterns_initializer_becomes_a_constant():
    def by_product(op, x):
        return op.Mul(x, op.initializer(ir.tensor(np.float32(-1)), name="x"))

    model = parse("(float[N] x) => (float[N] y) { y = Neg(x) }")
    rule = rewriter.RewriteRule(lambda op, x: op.Neg(x), by_product)
    rewritten = cleanup(model, extra_rules=[rule])
    assert op_types(rewritten) == ["Mul"]
    assert_contract(model, rewritten)


def test_a_rule_sees_what_one_of_ours_made_in_the_same_pass():
    model = parse("(float[N] x) => (float[N] y) { y = Abs(x) }")
    rules = [swapping("Neg", "Relu").rule(), swapping("Abs", "Neg").rule()]
    assert op_types(rewriter.rewrite(model, rules)) == ["Relu"]


def test_options_that_would_be_lost_are_refused():
    with pytest.raises(TypeError, match="options of Flatten2Reshape to the call"):
        cleanup(
            chain("N,3", ("Flatten", 1)), extra_rules=[Flatten2Reshape.rule(assume_nonempty=True)]
        )


TWO_BRANCHES = """(float[N] x, float[N] w) => (float[N] y, float[N] z) {
    a = Sin(x) u = Neg(a) late = Cos(w) b = Sin(late) z = Abs(b) y = Add(u, w) }"""


@each_entry_point
def test_a_patch_over_many_nodes_leaves_the_graph_sorted(entry_point):
    def both_at_once(builder, node, values):
        if node.outputs[0].name != "b":
            raise Declined("only the later one")
        joined = builder.node("Sin", builder.node("Concat", values["x"], values["late"], axis=0))
        return dict(zip((values["a"], values["b"]), builder.outputs(2, "Split", joined)))

    model = parse(TWO_BRANCHES, 13)
    rewritten = entry_point(model, extra_rules=[rule_on("Sin", both_at_once)])
    assert sorted(op_types(rewritten)) == ["Abs", "Add", "Concat", "Cos", "Neg", "Sin", "Split"]
    assert {"a", "b"} <= {name for node in rewritten.graph.node for name in node.output}
    assert_contract(model, rewritten, feeds_at(model, (1, 2, 3)), tolerance=1e-6)


@pytest.mark.parametrize(
    ("build", "fault"),
    [
        (lambda b, n, v: {v["a"]: b.node("Neg", v["u"])}, "cycle"),
        (lambda b, n, v: {v["a"]: v["y"]}, "cycle"),
        (
            lambda b, n, v: {v["a"]: v["w"], v["u"]: b.node("Cast", v["x"], to=7)},
            "FLOAT into INT64",
        ),
        (lambda b, n, v: {v["x"]: v["w"]}, "outputs of nodes"),
        (lambda b, n, v: {v["a"]: ir.Value(name="stray")}, "out of reach"),
        (lambda b, n, v: {v["a"]: b.node("Add", v["x"], 1)}, "no value"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_patch_is_an_error_and_changes_nothing(build, fault):
    model = ir.from_proto(parse(TWO_BRANCHES))
    before, uses = ir.to_proto(model), [len(value.uses()) for value in model.graph.inputs]
    with pytest.raises(ValueError, match=f"Mine at Neg 'u'.*{fault}"):
        cleanup(model, extra_rules=[rule_on("Neg", build)])
    assert ir.to_proto(model) == before
    assert [len(value.uses()) for value in model.graph.inputs] == uses


def test_a_rule_must_name_its_ops_and_return_a_patch():
    model = parse(TWO_BRANCHES)
    for op_types_, message in (("Neg", "must list ops"), (("Neg",), "must return site.replace")):
        rule = type("Mine", (Rule,), {"op_types": op_types_, "propose": lambda self, site: None})
        with pytest.raises(TypeError, match=message):
            cleanup(model, extra_rules=[rule])


@contextlib.contextmanager
def unsettled(entry_point, message):
    """onnxscript's `rewrite` wraps any error in one of its own."""
    is_wrapped = entry_point is ENTRY_POINTS["rewrite"]
    with pytest.raises(ir.passes.PassError if is_wrapped else ValueError) as raised:
        yield
    error = raised.value
    while error.__cause__ is not None:
        error = error.__cause__
    assert isinstance(error, ValueError) and re.search(message, str(error))


@pytest.mark.parametrize("entry_point", [*ENTRY_POINTS.values(), check])
def test_rules_that_undo_each_other_are_named(entry_point):
    model = parse("(float[N] x) => (float[N] y) { y = Abs(x) }")
    with unsettled(entry_point, "AbsToNeg and NegToAbs undo each other"):
        entry_point(model, extra_rules=[swapping("Abs", "Neg"), swapping("Neg", "Abs")])


@pytest.mark.parametrize("entry_point", [*ENTRY_POINTS.values(), check])
def test_so_are_onnxscripts(entry_point):
    rules = [
        rewriter.RewriteRule(lambda op, x: op.Abs(x), lambda op, x: op.Neg(x), name="There"),
        rewriter.RewriteRule(lambda op, x: op.Neg(x), lambda op, x: op.Abs(x), name="Back"),
    ]
    with unsettled(entry_point, "Back and There undo each other"):
        entry_point(parse("(float[N] x) => (float[N] y) { y = Abs(x) }"), extra_rules=rules)


@each_entry_point
def test_a_skipped_rule_does_not_run(entry_point):
    model = chain("N,6", ("Reshape", [-1, 3]), ("Reshape", [-1, 2]))
    assert op_types(entry_point(model)) == ["Reshape"]
    assert op_types(entry_point(model, skip=["FuseReshapes"])) == [
        "Reshape",
        "Reshape",
    ]
    assert not check(model, skip=["FuseReshapes"])


@pytest.mark.parametrize(
    ("skip", "error", "text"),
    [(["Fuse"], ValueError, "'Fuse'.*FuseReshapes, "), ("FuseReshapes", TypeError, "must list")],
)
def test_a_wrong_name_to_skip(skip, error, text):
    with pytest.raises(error, match=text):
        reshape_rules(skip=skip)


@pytest.mark.parametrize(
    "make_pass",
    [ReshapeCleanupPass, lambda **options: rewriter.RewritePass(reshape_rules(**options))],
)
@pytest.mark.parametrize("options", [{"input_shapes": {"x": [2]}}, {"freeze_initializers": True}])
def test_a_change_to_the_inputs_alone_counts_as_modified(make_pass, options):
    text = "(float[N] x, float k) => (float[N] y) <float k = {2}> { y = Mul(x, k) }"
    model = ir.from_proto(parse(text))
    assert [make_pass(**options)(model).modified for _ in range(2)] == [True, False]
    assert op_types(ir.to_proto(model)) == ["Mul"]


def test_the_first_node_is_still_rewritten_after_a_pin():
    model = parse("(float[N,1] x) => (float[N,1] y) { r = Identity(x) y = Neg(r) }")
    assert op_types(ENTRY_POINTS["rewrite"](model, input_shapes={"x": [2, 1]})) == ["Neg"]


@each_entry_point
@pytest.mark.parametrize(
    ("branch", "left"),
    [
        ("s@ = Shape<end=1>(x) t@ = Concat<axis=0>(s@, rest) y@ = Reshape(x, t@)", "Reshape"),
        ("r@ = Mul(x, x) i@ = Identity(r@) y@ = Identity(i@)", "Mul"),
    ],
)
@pytest.mark.parametrize("joined", [False, True])
def test_wide_graphs(entry_point, branch, left, joined):
    names = [f"y{index}" for index in range(40)]
    body = " ".join(branch.replace("@", name[1:]) for name in names)
    rank = "?,?,?" if left == "Reshape" else "?,?"
    if joined:
        body, names = f"{body} z = Concat<axis=1>({', '.join(names)}, y0)", ["z", "y1"]
    outputs = ", ".join(f"float[{rank}] {name}" for name in names)
    model = parse(f"(float[N,6] x) => ({outputs}) <int64[2] rest = {{2,3}}> {{ {body} }}")
    rewritten = entry_point(model)
    assert_contract(model, rewritten)
    if entry_point is not optimize:  # it merges the branches
        assert op_types(rewritten) == [left] * 40 + ["Concat"] * joined
        assert all(value.name in names or joined for n in nodes(rewritten) for value in n.outputs)


def test_the_library_leaves_the_cycle_collector_alone():
    seen = []

    def note(builder, node, values):
        seen.append(gc.isenabled())
        raise Declined("only looking")

    cleanup(case("view-batch-minus-one"), extra_rules=[rule_on("Reshape", note)])
    assert seen
    assert all(seen)


def test_an_inlined_branch_leaves_the_callers_weights_as_they_were():
    text = """(float[2] x) => (float[2] y) <bool yes = {1}, float[2] w = {5,6}> {
        m = If(yes) <then_branch = a () => (float[2] p) <float[2] w = {1,2}> { p = Mul(x, w) },
                     else_branch = b () => (float[2] q) { q = Neg(x) }> y = Add(m, w) }"""
    model = parse(text)
    rewritten = cleanup(model)
    assert (model, op_types(rewritten)) == (parse(text), ["Mul", "Add"])
    assert_contract(model, rewritten)


def test_a_model_stays_valid_when_a_rule_raises():
    def fail(builder, node, values):
        raise RuntimeError("a fault of the user's")

    model = ir.from_proto(load(DATA / "exports" / "gpt2.ts17.onnx"))
    with pytest.raises(RuntimeError):
        cleanup(model, extra_rules=[rule_on("Range", fail)])
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
