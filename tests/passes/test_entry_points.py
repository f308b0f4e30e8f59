import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnxscript import rewriter

from onnx_reshape_rules import ReshapeCleanupPass, check, cleanup, optimize, reshape_rules, rules
from tests.rules.models import flat_lines
from tests.support import (
    ENTRY_POINTS,
    EXPORTS,
    assert_contract,
    case,
    feeds_at,
    load,
    op_types,
    parse,
    rewrite,
    targets,
)

each_entry_point = pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)


def test_every_rule_is_one_of_onnxscripts_kind():
    for name in rules.__all__:
        assert issubclass(getattr(rules, name), rewriter.RewriteRuleClassBase)
        assert isinstance(getattr(rules, name).rule(assume_nonempty=True), rewriter.RewriteRule)


@pytest.mark.parametrize("entry_point", [cleanup, optimize, check])
def test_a_proto_is_left_alone(entry_point):
    model = load(EXPORTS[-1])
    before = copy.deepcopy(model)
    assert entry_point(model) is not model
    assert model == before


@each_entry_point
def test_an_ir_model_is_changed_in_place(entry_point):
    model = ir.from_proto(case("computed-target-opset13"))
    assert entry_point(model) is model
    assert targets(ir.to_proto(model)) == [[-1, 3, 4]]


def test_the_pass_says_whether_it_modified():
    model = ir.from_proto(case("computed-target-opset13"))
    assert [ReshapeCleanupPass()(model).modified for _ in range(2)] == [True, False]
    assert not model.graph.initializers


@pytest.mark.parametrize("entry_point", [cleanup, rewrite])
def test_names_and_metadata_are_kept(entry_point):
    model = case("stale-batch-one-annotation")
    model.ir_version, model.doc_string = 10, "model"
    model.metadata_props.add(key="a", value="b")
    node, value = model.graph.node[2], model.graph.value_info[-1]
    node.name, node.doc_string, value.doc_string = "view", "node", "value"
    node.metadata_props.add(key="line", value="7")
    rewritten = ir.from_proto(entry_point(model))
    node = rewritten.graph.node("view")
    assert (rewritten.doc_string, rewritten.metadata_props) == ("model", {"a": "b"})
    assert (node.doc_string, node.metadata_props["line"]) == ("node", "7")
    assert (node.outputs[0].name, node.outputs[0].doc_string) == ("m", "value")


@pytest.mark.parametrize("commute", [False, True])
def test_ours_mix_with_other_rules(commute):
    neg_neg = rewriter.RewriteRule(
        lambda op, x: op.Neg(op.Neg(x)), lambda op, x: op.Abs(op.Relu(x))
    )
    model = parse(f"""(float[N,3,4] x) => (float[?,?] y, float[?,?] z) {{
        {flat_lines("x", "z")} r = Relu(x) a = Neg(r) b = Neg(a) {flat_lines("b", "y")} }}""")
    rewritten = rewriter.rewrite(
        model, rewriter.RewriteRuleSet([neg_neg, *reshape_rules()], commute=commute)
    )
    assert targets(rewritten) == [[-1, 12], [-1, 12]]
    assert_contract(model, rewritten)


def test_a_list_of_rules_serves_no_facts_from_a_run_that_failed():
    def fail(op, x):
        raise RuntimeError("a rule of the user's")

    ours = reshape_rules()
    model = ir.from_proto(
        parse(f"(float[N,M,4] x) => (float[?,?] y) {{ m = Neg(x) {flat_lines('m', 'y')} }}")
    )
    with pytest.raises(RuntimeError):
        rewriter.RewritePass([*ours, rewriter.RewriteRule(lambda op, x: op.Neg(x), fail)])(model)
    model.graph.inputs[0].shape = ir.Shape(["N", 5, 4])
    rewriter.RewritePass(ours)(model)
    assert targets(ir.to_proto(model)) == [[-1, 20]]


@each_entry_point
def test_threads_get_their_own_results(entry_point):
    models = [load(path) for path in EXPORTS[1:7]] * 2
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(entry_point, models)) == [entry_point(model) for model in models]


def test_no_model_stays_alive():
    kept_rules, kept_pass = reshape_rules(), ReshapeCleanupPass()
    for run in (kept_pass, rewriter.RewritePass(kept_rules), optimize, check):
        model = ir.from_proto(load(EXPORTS[0]))
        marker = model.graph.inputs[0].meta["marker"] = np.zeros(1)
        reference = weakref.ref(marker)
        run(model)
        del model, marker
        gc.collect()
        assert reference() is None, run


@pytest.mark.parametrize("entry_point", [cleanup, optimize, check])
@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"backend": "npu"}, ValueError, "default, constant, explicit, helayers"),
        ({"assume_nonempty": "no"}, TypeError, "assume_nonempty"),
        ({"asume_nonempty": True}, TypeError, "asume_nonempty"),
        ({"input_shapes": [1, 12]}, TypeError, "input_shapes"),
        ({"input_shapes": {"x": "1,12"}}, TypeError, "list of ints"),
        ({"input_shapes": {"x": [-1, 12]}}, ValueError, "negative"),
        ({"input_shapes": {"z": [1, 12]}}, ValueError, r"named 'z'.*inputs are: x \[N, 12\]"),
        ({"input_shapes": {"x": [1]}}, ValueError, r"rank 2, not 1.*x \[N, 12\]"),
        ({"input_shapes": {"x": [1, 13]}}, ValueError, r"fixed at 12.*x \[N, 12\]"),
    ],
)
def test_a_wrong_argument_leaves_the_model_untouched(entry_point, options, error, text):
    model = ir.from_proto(case("computed-target-opset13"))
    before = ir.to_proto(model)
    with pytest.raises(error, match=text):
        entry_point(model, **options)
    assert ir.to_proto(model) == before


def test_a_path_is_no_model():
    with pytest.raises(TypeError, match="not str"):
        cleanup("model.onnx")


TWO_INPUTS = """(float[B,S] x, float[B,T] z) => (float[B,K] y, float[L] u) <int64[1] flat = {-1}> {
    y = Concat<axis=1>(x, x) u = Reshape(z, flat) }"""


@each_entry_point
def test_a_pin_reaches_other_inputs_and_the_outputs(entry_point):
    graph = ir.from_proto(entry_point(parse(TWO_INPUTS), input_shapes={"x": (2, 3)})).graph
    assert [str(v.shape) for v in (*graph.inputs, *graph.outputs)] == [
        "[2,3]",
        "[2,T]",
        "[2,6]",
        "[L]",
    ]


def test_pins_must_agree_and_let_the_model_run():
    with pytest.raises(ValueError, match="'B' is given as both 2 and 3"):
        cleanup(parse(TWO_INPUTS), input_shapes={"x": (2, 3), "z": (3, 3)})
    model = ir.from_proto(case("baked-batch-one-target"))
    with pytest.raises(ValueError, match="N must be 1, for Reshape"):
        cleanup(model, input_shapes={"x": (4, 6, 1, 1)})
    assert model.graph.inputs[0].shape[0] == "N"


@pytest.mark.parametrize(
    ("default", "body", "cause"),
    [
        ("int64[2] d = {0,-1}", "y = Reshape(x, d)", "Reshape y fails"),
        ("float[2,1] d = {1,2}", "y = Add(x, d)", "default of 'd' does not fit"),
    ],
)
def test_pins_must_fit_the_defaults(default, body, cause):
    declared = default.split(" =")[0].replace("[2,1]", "[N,1]")
    model = parse(f"(float[N,6] x, {declared}) => (float[?,?] y) <{default}> {{ {body} }}")
    assert_contract(
        model, cleanup(model, input_shapes={"x": (2, 6)}), feeds_at(model, [2]), 0, False
    )
    with pytest.raises(ValueError, match=cause):
        cleanup(model, input_shapes={"x": (0, 6)})


@each_entry_point
def test_freezing_makes_a_default_constant(entry_point):
    model = case("target-is-overridable-initializer")
    rewritten = entry_point(model, freeze_initializers=True)
    assert ([value.name for value in rewritten.graph.input], targets(rewritten)) == (
        ["x"],
        [[3, 4]],
    )
    assert_contract(model, rewritten, same_interface=False)


@each_entry_point
@pytest.mark.parametrize("opset", [8, 9])
def test_ir_3_lists_its_constants_as_inputs(entry_point, opset):
    model = parse(
        """(float[2,6] x, int64[1] flat, int64[2] s) => (float[?,?] y)
        <int64[1] flat = {-1}, int64[2] s = {3,4}> {
        m = Reshape(x, flat) r = Reshape(m, s) k = Constant<value = float {2}>() y = Mul(r, k) }""",
        opset,
        3,
    )
    rewritten = entry_point(model)
    assert op_types(rewritten).count("Reshape") == (1 if opset == 9 else 2)
    assert_contract(model, rewritten, same_interface=opset == 9)


def test_nodes_out_of_order_are_sorted_and_a_cycle_is_refused():
    model = parse(f"(float[N,3,4] x) => (float[?,?] y) {{ {flat_lines('m', 'y')} m = Neg(x) }}")
    assert targets(cleanup(model)) == [[-1, 12]]
    with pytest.raises(ValueError, match="cycle"):
        cleanup(parse("(float[N] x) => (float[N] y) { y = Add(x, m) m = Neg(y) }"))


@pytest.mark.parametrize("entry_point", [cleanup, optimize])
def test_a_function_that_takes_a_graph_is_refused(entry_point):
    model = parse("""(bool k) => (float y) {
        y = local.f<t = g () => (float p) { p = Constant<value_float=2.0>() }>(k) }
        <domain: "local", opset_import: ["": 18]> f <t> (c) => (b) {
        b = If(c) <then_branch: graph = @t, else_branch: graph = @t> }""")
    with pytest.raises(ValueError, match="f takes a graph as its attribute t"):
        entry_point(model)


@pytest.mark.parametrize("entry_point", [cleanup, optimize])
def test_sparse_weights_survive(entry_point):
    model = parse("(float[N,2,2] x) => (float[?,?] y) { f = Flatten(x) y = Add(f, w) }")
    values = onnx.numpy_helper.from_array(np.array([5], "f"), "w")
    indices = onnx.numpy_helper.from_array(np.array([2]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4]))
    assert entry_point(model).graph.sparse_initializer == model.graph.sparse_initializer


@each_entry_point
@pytest.mark.parametrize("dtype", ["string", "int8", "bool", "float16"])
def test_any_element_type(entry_point, dtype):
    model = parse(f"({dtype}[N,3,4] x) => ({dtype}[?,?] y) {{ {flat_lines('x', 'y')} }}")
    rewritten = entry_point(model)
    assert targets(rewritten) == [[-1, 12]]
    assert_contract(model, rewritten, feeds_at(model))
