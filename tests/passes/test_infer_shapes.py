"""`infer_shapes`, `shapes` and `clean --annotate`."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnx_reshape_rules import infer_shapes
from tests.analysis.written import (
    annotations,
    assert_bodies_are_right,
    declared,
    judge,
    without_annotations,
)
from tests.judge import FUSION_TOLERANCE, optimised_runs
from tests.support import (
    CASES,
    DATA,
    EXPORTS,
    assert_outputs,
    case,
    feeds_at,
    load,
    needs_recent_onnxruntime,
    nodes,
    parse,
    runs,
    stored_feeds,
)

CACHE = DATA / "wanted" / "pin-dims-by-name-kv-cache.onnxtxt"


def annotated(model, feeds=None, **options):
    """The result, after checking all that is promised of it."""
    feeds = feeds_at(model) if feeds is None else feeds
    result = infer_shapes(model, **options)
    onnx.checker.check_model(result, full_check=True)
    assert result.graph.input == model.graph.input
    assert [(n.op_type, n.name) for n in nodes(result)] == [
        (n.op_type, n.name) for n in nodes(model)
    ]
    expected = runs(model, feeds)
    assert expected
    assert_outputs(result, expected)
    if optimised := optimised_runs(model, expected):
        assert_outputs(result, optimised, 3 * FUSION_TOLERANCE, optimised=True)
    assert_bodies_are_right(model, result, expected[-1][0])
    assert not judge(without_annotations(model), result, feeds)[1]
    assert infer_shapes(result, **options) == result
    return result


def shape(model, name):
    values = ir.convenience.create_value_mapping(ir.from_proto(model).graph)
    return values[name].shape and str(values[name].shape)


@pytest.mark.parametrize("path", [*CASES, *EXPORTS], ids=lambda path: path.stem)
def test_stored_models(path):
    annotated(load(path), stored_feeds(path)[:3])


@pytest.mark.parametrize("name", ["gpt2.ts17", "window.dynamo"])
def test_an_export_is_explained(name):
    path = DATA / "exports" / f"{name}.onnx"
    model = without_annotations(load(path))
    explained, _, tensors = judge(model, infer_shapes(model), stored_feeds(path)[:2])
    assert tensors - explained <= {output.name for output in model.graph.output}


CONSTANTS = "<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] rest = {-1}>"


def program(inputs, body):
    return parse(f"({inputs}) => (int64 out) {CONSTANTS} {{ {body} out = Size(y) }}")


@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        ("float[seq] a, float[past] b", "y = Concat<axis=0>(a, b)", "[past+seq]"),
        ("float[seq] a, float[past] b", "y = Concat<axis=0>(b, a)", "[past+seq]"),
        ("float[b,s] x", "y = Slice(x, zero, two, one)", "[b,min(s,2)]"),
        ("float[b,s] x", "c = Slice(x, zero, two, one) y = Reshape(c, rest)", "[b*min(s,2)]"),
        ("float[n,2] x", "y = Flatten<axis=0>(x)", "[1,2*n]"),
        ("float[n] a, float[m] b", "y = Add(a, b)", "[max(m,n)*min(m,n,1)]"),
        (
            "float[b,h] x",
            "s = Shape<start=1>(x) q = Div(s, two) c = Slice(x, zero, q, one) y = Reshape(c, rest)",
            "[b*(h//2)]",
        ),
        ("float[n] x", "t = Concat<axis=0>(rest, two) y = Reshape(x, t)", "[n//2,2]"),
        (
            "float[n] x",
            "t = Concat<axis=0>(rest, two) r = Reshape(x, t) y = Reshape(r, rest)",
            "[n]",
        ),
        ("float[n,k] x, float[3,2] w", "m = Neg(x) y = MatMul(m, w)", "[n,2]"),
        ("float[n] x", "y = NonZero(x)", "[1,count_0]"),
        ("float[count_0] x", "y = NonZero(x)", "[1,count_1]"),
        ("float[n,n] x", "y = Transpose(x)", "[size_0,size_1]"),
        ('float["a b",3] x', "y = Neg(x)", "[a b,3]"),
        ('float["a b",3] x', "y = Reshape(x, rest)", "[size_0]"),
        ("float[lambda,3] x", "y = Reshape(x, rest)", "[size_0]"),
        ("float[min] x", "y = Slice(x, zero, two)", "[size_0]"),
        ('float[a] x, float[b] z, float["a+b"] m', "y = Concat<axis=0>(x, z)", "[(a+b)]"),
    ],
)
def test_spellings(inputs, body, expected):
    assert shape(annotated(program(inputs, body)), "y") == expected


POOL = "MaxPool<kernel_shape=[2], strides=[2]>"


@needs_recent_onnxruntime
@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        ("float[b,1,h] x", f"y = {POOL}(x)", "[b,1,max(h//2,min(h,1))]"),
        ("float[1,1,h] x, float[1,1,1] w", f"c = Conv(x, w) y = {POOL}(c)", "[1,1,max(h//2,1)]"),
        (
            "float[b,1,h] x",
            "y = MaxPool<kernel_shape=[3], strides=[2], ceil_mode=1>(x)",
            "[b,1,h//2]",
        ),
        (
            "float[b,s] x",
            "n = Shape<start=1>(x) t = Concat<axis=0>(rest, n) y = Reshape<allowzero=1>(x, t)",
            "[max(1-s,b),s]",
        ),
        (
            "float[n] x, float[k] z",
            "s = Shape(z) f = Neg(s) e = Shape(x) y = Slice(x, f, e)",
            "[max(min(k+n-min(max(k,0),1)*n,n),0)]",
        ),
    ],
)
def test_a_formula_covers_the_corners_as_onnxruntime_computes_them(inputs, body, expected):
    assert shape(annotated(program(inputs, body)), "y") == expected


WINDOWS = """h = Shape<end=1>(x) w = Shape<start=1>(x) a = Div(h, two) b = Div(w, two)
    t = Concat<axis=0>(a, two, b, two) r = Reshape(x, t) y = Flatten<axis=2>(r)"""


@pytest.mark.parametrize(
    "options",
    [{"assume_nonempty": True}, {"dims": dict.fromkeys("HW", range(4, 2049, 4))}],
)
def test_a_promise_makes_windows_exact(options):
    model = program("float[H,W] x", WINDOWS)
    result = annotated(model, feeds_at(model, (4, 8)), **options)
    assert (shape(result, "r"), shape(result, "y")) == ("[H//2,2,W//2,2]", "[H,W]")
    annotated(model, feeds_at(model, range(6)))


HALF = """n = Shape(x) f = Cast<to=1>(n) k = Cast<to=1>(two) q = Div(f, k) c = Ceil(q)
    half = Cast<to=7>(c)"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = ConstantOfShape(half)", "[(N+1)//2]"),
        ("p = Mul(q, k) s = Add(p, q) t = Cast<to=7>(s) y = ConstantOfShape(t)", "[3*N//2]"),
        (
            "z = Sub(k, k) s = Squeeze(z) e = Squeeze(f) d = Squeeze(k) y = Range(s, e, d)",
            "[(N+1)//2]",
        ),
    ],
)
def test_a_size_passes_through_floats_only_under_a_bound(body, expected):
    model = program("float[N] x", f"{HALF} {body}")
    feeds = feeds_at(model, range(8))
    assert shape(annotated(model, feeds, dims={"N": range(4097)}), "y") == expected
    assert shape(annotated(model, feeds, dims={"N": range(2**24 + 2)}), "y") == "[size_0]"


def test_a_slice_of_a_shape_misleads_no_runtime():
    """PyTorch's `unflatten` writes this, and onnx's data propagation gets it wrong."""
    model = program(
        "float[N,6] x",
        """s = Shape(x) e = Reshape(one, one) h = Slice(s, zero, e)
        t = Concat<axis=0>(h, two, rest) y = Reshape(x, t)""",
    )
    assert shape(annotated(model), "y") == "[N,2,3]"


def test_an_unnamed_dim_gets_one_name_throughout():
    model = program("float[?,?] x", "t = Transpose(x) y = Flatten<axis=0>(t) u = Neg(x)")
    result = annotated(model, [{"x": np.ones((2, 3), "f")}])
    assert [shape(result, name) for name in "tu"] == ["[size_0,size_1]", "[size_1,size_0]"]


def test_outputs_keep_their_names_and_lose_stale_sizes():
    model = parse("""(float[N,3] x) => (float[rows,?] a, float[1,3] b, int64[2,found] c, float[] d)
        { a = Neg(x) b = Abs(x) n = NonZero(x) c = Neg(n) d = Transpose(x) }""")
    result = infer_shapes(model)
    assert [shape(result, name) for name in "abncd"] == (
        ["[rows,3]", "[N,3]", "[2,found]", "[2,found]", "[3,N]"]
    )


def test_an_output_loses_a_size_that_holds_for_long_inputs_only():
    model = parse(f"(float[S] x) => (float[2] y) {CONSTANTS} {{ y = Slice(x, zero, two) }}")
    assert shape(annotated(model), "y") == "[min(S,2)]"


def test_a_stale_annotation_is_replaced():
    model = case("stale-batch-one-annotation")
    assert declared(model.graph.value_info[0])[0] == 1
    assert declared(annotations(infer_shapes(model))[model.graph.value_info[0].name])[0] == "N"


def test_what_an_unknown_op_declares_is_kept_but_not_believed():
    model = parse("""(float[N] x) => (float[?,?] y) <float[N,7] m, float[N,7] r> {
        m = local.Mystery(x) r = Relu(m) y = Neg(r) }""")
    assert [shape(infer_shapes(model), name) for name in "mr"] == ["[N,7]", None]
    assert shape(infer_shapes(model, trust_annotations=True), "y") == "[N,7]"
    functions = {"local.Mystery": lambda x: (x[0] // 2, 7)}
    assert shape(infer_shapes(model, shape_functions=functions), "y") == "[N//2,7]"


def test_bodies_are_annotated_and_a_size_that_changes_gets_no_name():
    model = parse("""(float[N,2] x, bool c) => (float[?,?] y, float[?,?] z) <int64 trips = {2}> {
        y = If(c) <then_branch = a () => (float[] p) { t = Transpose(x) p = Neg(t) },
            else_branch = b () => (float[] q) { q = Neg(x) }>
        z = Loop(trips, "", x) <body = l (int64 i, bool go, float[] s) => (bool on, float[] g) {
            on = Identity(go) g = Concat<axis=0>(s, x) }> }""")
    result = annotated(model)
    assert [shape(result, name) for name in "ty"] == ["[2,N]", "[size_0,size_1]"]
    assert declared(result.graph.node[1].attribute[0].g.output[1]) == [None, 2]


def test_a_function_is_annotated_with_what_all_its_calls_share():
    model = parse("""(float[N,2] x, float[M,2] z) => (float[?,?] y) {
        y = local.f(x) unused = local.f(z) }
        <domain: "local", opset_import: ["": 18]> f (a) => (b) { n = Neg(a) b = Abs(n) }""")
    result = annotated(model)
    assert (shape(result, "y"), shape(result, "unused")) == ("[N,2]", "[M,2]")
    assert [None, 2] in map(declared, result.functions[0].value_info)


@pytest.mark.parametrize(
    "name", ["maxpool-ceil-inference", "negative-dim-fails-checker", "stale-output-feeds-reshape"]
)
def test_a_claim_that_onnx_would_trip_on_is_held_back(name):
    path = DATA / "faults" / f"{name}.onnxtxt"
    annotated(load(path), stored_feeds(path))


def test_a_branch_that_never_runs_still_loads():
    model = parse("""(float[3,2] x) => (float[?] y, float[?,?] z)
        <int64[1] one = {1}, int64[1] flat = {-1}> {
        s = Shape(x) t = Abs(s) r = Reshape(x, t) n = Shape<start=1>(r) c = Equal(n, one) z = Neg(x)
        y = If(c) <then_branch = a () => (float[?] p) { p = Squeeze(r, one) },
            else_branch = b () => (float[?] q) { q = Reshape(r, flat) }> }""")
    result = annotated(model)
    assert [shape(result, name) for name in "rz"] == [None, "[3,2]"]


@pytest.mark.parametrize(
    "body",
    [
        """p = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(r)
        q = MaxPool<kernel_shape=[1], strides=[2]>(x) y = Add(p, q)""",
        """y = If(c) <then_branch = a () => (float[?,?,?] p) { p = Neg(x) },
        else_branch = b () => (float[?,?,?] q) { u = Squeeze(r, two) q = Unsqueeze(u, two) }>""",
    ],
)
def test_no_shape_lets_an_optimiser_fold_its_way_into_a_fault(body):
    """onnxruntime cannot tell that `g` is static, and onnx's inference does not follow Abs."""
    model = parse(f"""(float[1,1,5] x, float[1,1,N] v, bool c) => (float[?,?,?] y) {CONSTANTS} {{
        n = Shape<start=2>(v) none = Sub(n, n) g = Slice(x, none, five, two)
        s = Shape(g) t = Abs(s) r = Reshape(g, t) {body} }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([5]), "five"))
    feeds = feeds_at(model, (2,), c=True)
    assert optimised_runs(model, runs(model, feeds))
    result = annotated(model, feeds)
    assert [shape(result, name) for name in "gs"] == [None, "[3]"]


def test_an_ir_model_is_changed_in_place_and_a_proto_is_not():
    proto = load(CACHE)
    model = ir.from_proto(proto)
    assert infer_shapes(model) is model
    assert annotations(ir.to_proto(model)) == annotations(infer_shapes(proto)) != annotations(proto)
    assert proto == load(CACHE)
    with pytest.raises(TypeError, match="backend"):
        infer_shapes(proto, backend="tvm")


def test_a_proto_keeps_all_but_its_shapes():
    model = load(DATA / "exports" / "window.dynamo.onnx")
    model.doc_string = model.graph.doc_string = model.graph.value_info[-1].doc_string = "kept"
    model.graph.value_info[-2].type.denotation = "IMAGE"
    model.graph.value_info[-3].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    result = infer_shapes(model)
    assert ir.to_proto(ir.from_proto(result)) == ir.to_proto(infer_shapes(ir.from_proto(model)))
    for proto in (model, result):
        del proto.graph.value_info[:], proto.graph.output[:]
    assert result == model


def test_weights_are_never_read(tmp_path):
    model = parse("(float[N,64] x) => (float[?,?] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((64, 8), "f"), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "m.data").unlink()
    assert str(infer_shapes(ir.load(tmp_path / "m.onnx")).graph.outputs[0].shape) == "[N,8]"


def test_a_sequence_gets_the_shape_that_its_items_share():
    model = parse("""(float[N,3] x) => (float[?,?] y) <int64[2] parts = {1,2}, int64 i = {1}> {
        s = SplitToSequence<axis=1>(x, parts) y = SequenceAt(s, i) }""")
    items = annotations(annotated(model))["s"].type.sequence_type.elem_type
    assert items == onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, ["N", None])


def test_claims_are_vetted_after_an_op_that_onnx_does_not_know():
    model = parse("""(float[1,1,5] x) => (float[?,?,?] y) <int64[3] one = {1,1,1}> {
        g = com.microsoft.Gelu(x) s = Shape(g) t = Div(s, one) r = Reshape(g, t)
        p = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(r)
        q = MaxPool<kernel_shape=[1], strides=[2]>(x) y = Add(p, q) }""")
    result = annotated(model)
    assert [shape(result, name) for name in "rq"] == [None, "[1,1,3]"]


def test_the_table(command):
    code, out, _ = command("shapes", CACHE, "--dim", "batch=1")
    assert ["all", "Concat", "float", "[1,", "2,", "past+seq,", "4]"] in map(
        str.split, out.split("\n")
    )
    assert (code, "10 of 10 tensors" in out) == (0, True)


@pytest.mark.parametrize(
    ("inputs", "body", "op_type", "advice"),
    [
        ("float[N] x", "m = local.Mystery(x) y = Neg(m)", "local.Mystery", "shape_functions"),
        ("float[N] x", "m = NonZero(x) y = Neg(m)", "NonZero", "nothing can"),
        (
            "float[N] x",
            "m = NonZero(x) s = Shape(m) t = Div(s, two) y = ConstantOfShape(t)",
            "NonZero",
            "nothing can",
        ),
        ("float[N] x, int64[2] t", "m = Reshape(x, t) y = Neg(m)", "Reshape", "constants"),
        ("float[N,2] x, int64[1] one", "m = ReduceSum(x, one) y = Neg(m)", "ReduceSum", "--freeze"),
        ("float[N,1] x", "m = Squeeze(x) y = Neg(m)", "Squeeze", "--dim N=2.."),
        ("float[N] x", f"{HALF} y = ConstantOfShape(half)", "ConstantOfShape", "N=0..65536"),
        ("float[?,3] x", "y = Neg(x)", "input", "--input-shape x:dim0,3"),
        ("float[] x", "y = Neg(x)", "input", "give its shape"),
    ],
)
def test_the_first_loss_is_named(command, tmp_path, inputs, body, op_type, advice):
    onnx.save(program(inputs, body), tmp_path / "m.onnx")
    (loss,) = json.loads(command("shapes", tmp_path / "m.onnx", "--json")[1])["losses"]
    assert loss["op_type"] == op_type
    assert advice in loss["advice"]
    assert f"what would help: {loss['advice']}" in command("shapes", tmp_path / "m.onnx")[1]


def test_the_table_says_when_a_promise_would_shorten_it(command, tmp_path):
    onnx.save(program("float[n] a, float[m] b", "y = Add(a, b)"), tmp_path / "m.onnx")
    hint = "1 of them would be shorter with --assume-nonempty"
    assert hint in command("shapes", tmp_path / "m.onnx")[1]
    assert "shorter" not in command("shapes", tmp_path / "m.onnx", "--assume-nonempty")[1]


@pytest.mark.parametrize("more", [[], ["--optimize"]])
def test_clean_annotates(command, tmp_path, more):
    flags = "--annotate", "--dim", "seq=1", "--verify", *more
    assert command("clean", CACHE, "-o", tmp_path / "o.onnx", *flags)[0] == 0
    result = load(tmp_path / "o.onnx")
    explained, false, tensors = judge(result, result, stored_feeds(CACHE))
    assert (tensors - explained, false) == ({"y"}, set())  # it keeps the name `total`


def test_a_float16_constant_that_is_cast_to_an_integer_is_known():
    model = parse("""(float[2] x) => (int64[?] y) <float16 one = {15360}, int64 end = {5}> {
        step = CastLike(one, end) y = Range(step, end, step) }""")
    (dim,) = infer_shapes(model).graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_value] == [len(y) for _, (y,) in runs(model, feeds_at(model))] == [4]
