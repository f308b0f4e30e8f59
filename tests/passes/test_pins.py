"""`dims` and `input_shapes`."""

import numpy as np
import onnx_ir as ir
import pytest
from onnxscript.rewriter import RewritePass

from onnx_reshape_rules import (
    ReshapeCleanupPass,
    check,
    cleanup,
    infer_shapes,
    optimize,
    reshape_rules,
    rules,
)
from tests.analysis.claims import assert_claims_hold
from tests.support import (
    DATA,
    assert_contract,
    assert_outputs,
    feeds_at,
    load,
    needs_recent_onnxruntime,
    op_types,
    parse,
    runs,
    stored_feeds,
    targets,
)


def rewrite(model, **options):
    """Without the pass manager of `onnxscript.rewriter.rewrite`, which wraps errors."""
    editable = model if isinstance(model, ir.Model) else ir.from_proto(model)
    return ir.to_proto(RewritePass(reshape_rules(**options))(editable).model)


each_entry_point = pytest.mark.parametrize("entry_point", [cleanup, rewrite, optimize])
CACHE = DATA / "wanted" / "pin-dims-by-name-kv-cache.onnxtxt"


def interface(model):
    graph = ir.from_proto(model).graph
    return " ".join(str(value.shape) for value in (*graph.inputs, *graph.outputs))


@each_entry_point
@pytest.mark.parametrize(
    "options",
    [
        {"dims": {"seq": 1, "past": 7}},
        {"dims": {"seq": range(1, 2)}, "input_shapes": {"k0": ["batch", 2, 7, None]}},
        {"input_shapes": {"x": [None, 1, 8], "k1": [None, None, 7, None]}},
    ],
)
def test_a_name_is_pinned_everywhere(entry_point, options):
    result = entry_point(load(CACHE), **options)
    assert interface(result) == "[batch,1,8] [batch,2,7,4] [batch,2,7,4] [batch,8,8]"
    assert None not in targets(result)
    assert_contract(load(CACHE), result, stored_feeds(CACHE), same_interface=False)


HALVE = """(float[N,H] x) => (float[?,?,?] y) <int64[1] two = {2}> {
    n = Shape<end=1>(x) h = Shape<start=1>(x) half = Div(h, two)
    t = Concat<axis=0>(n, half, two) y = Reshape<allowzero=1>(x, t) }"""
LIMIT = """(float[S] x) => (float[?] y) <int64[1] zero = {0}, int64[1] most = {3}> {
    c = Slice(x, zero, most) t = Shape(c) y = Reshape(x, t) }"""


@each_entry_point
@pytest.mark.parametrize(
    ("text", "dims", "sizes"),
    [
        (HALVE, {"N": range(1, 9)}, (1, 2, 4)),
        (HALVE, {"H": range(8, 0, -2), "N": range(1, 2**70)}, (2, 4)),
        (LIMIT, {"S": range(4)}, (0, 1, 3)),
    ],
)
def test_a_range_frees_a_target_and_keeps_the_interface(entry_point, text, dims, sizes):
    model = parse(text)
    result = entry_point(model, dims=dims)
    assert None not in targets(result)
    assert_contract(model, result, feeds_at(model, sizes))


def test_a_name_in_input_shapes_renames_a_dim():
    model = parse("(float[?,n] x, float[m,n] z) => (float[m,n] y) { y = Add(x, z) }")
    result = cleanup(model, input_shapes={"x": ["batch", None], "z": ["batch", "w"]}, dims={"w": 3})
    assert interface(result) == "[batch,3] [batch,3] [batch,3]"


def test_a_wrong_name_on_an_output_becomes_no_wrong_size():
    model = parse("(float[S] x, float[P] z) => (float[S] y) { y = Concat<axis=0>(x, z) }")
    assert interface(cleanup(model, dims={"S": 1})) == "[1] [P] [S]"


def test_a_name_that_repeats_is_pinned_each_time():
    model = parse("(float[N,S,S] x) => (float[N,K] y) { y = Flatten(x) }")
    assert interface(cleanup(model, dims={"S": 3})) == "[N,3,3] [N,9]"


def test_a_pass_can_run_again_on_a_model_that_it_pinned():
    model = ir.from_proto(load(CACHE))
    run = ReshapeCleanupPass(dims={"seq": 1, "batch": 2}, input_shapes={"x": ["batch", None, 8]})
    assert (run(model).modified, run(model).modified) == (True, False)
    with pytest.raises(ValueError, match="already pinned at 1"):
        cleanup(model, dims={"seq": 2})


@pytest.mark.parametrize("entry_point", [cleanup, rewrite, optimize, check])
@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"dims": {"bach": 1}}, ValueError, "no dim named 'bach'.*dims are: batch, seq, past"),
        ({"dims": {"total": 8}}, ValueError, "only an output.*batch, seq, past"),
        ({"dims": {"seq": range(4, 4)}}, ValueError, "empty.*batch, seq, past"),
        ({"dims": {"seq": range(-1, 4)}}, ValueError, "cannot be -1"),
        ({"dims": {"seq": 2**63}}, ValueError, "cannot be"),
        ({"dims": {"past": 0}, "assume_nonempty": True}, ValueError, "assume_nonempty"),
        ({"dims": {"seq": 2}, "input_shapes": {"x": [1, 1, 8]}}, ValueError, "both 1 and 2"),
        ({"dims": {"seq": range(2, 9, 2)}, "input_shapes": {"x": [1, 3, 8]}}, ValueError, "both"),
        ({"dims": {"seq": 1}, "input_shapes": {"x": [1, "s", 8]}}, ValueError, "renames"),
        ({"input_shapes": {"x": [1, 1, "width"]}}, ValueError, "fixed at 8"),
        ({"input_shapes": {"x": [1, "total", 8]}}, ValueError, "already names"),
        ({"input_shapes": {"x": ["1", 1, 8]}}, TypeError, "as ints"),
        ({"dims": {"seq": (1, 8)}}, TypeError, "an int or a range"),
        ({"dims": {"seq": True}}, TypeError, "an int or a range"),
        ({"dims": ["seq"]}, TypeError, "must map"),
    ],
)
def test_a_misfit_changes_nothing(entry_point, options, error, text):
    model = ir.from_proto(load(CACHE))
    before = ir.to_proto(model)
    with pytest.raises(error, match=text):
        entry_point(model, **options)
    assert ir.to_proto(model) == before


@each_entry_point
@pytest.mark.parametrize("sizes", [5, range(5, 9), range(1, 99, 2)])
def test_a_promise_must_let_the_model_run(entry_point, sizes):
    model = parse("(float[N,K] x, float[4,2] w) => (float[N,2] y) { y = MatMul(x, w) }")
    with pytest.raises(
        ValueError, match=r"K must be 4, for MatMul 'y'.*x \[N, K\].*dims are: N, K"
    ):
        entry_point(model, dims={"K": sizes})


@each_entry_point
def test_a_pin_that_would_not_load_is_refused(entry_point):
    path = DATA / "faults" / "pin-gives-lstm-rank4-in-untaken-branch.onnxtxt"
    with pytest.raises(ValueError, match=r"LSTM h fails \(in else_branch"):
        entry_point(load(path), input_shapes={"x": [1, 2, 2]})
    result = entry_point(load(path), dims={"T": 1})
    assert op_types(result).count("If") == 1
    assert_contract(load(path), result, stored_feeds(path)[1:2], same_interface=False)


@each_entry_point
def test_a_pin_is_held_to_checks_that_only_onnx_makes(entry_point):
    model = parse("""(float[2,T] x, bool c) => (float[] y) <int64[1] one = {1}> {
        y = If(c) <then_branch = a () => (float[] p) { p = Neg(x) },
            else_branch = b () => (float[] q) { s = Squeeze(x) q = Softmax<axis=1>(s) }> }""")
    with pytest.raises(ValueError, match="Softmax q fails"):
        entry_point(model, dims={"T": 1})


@needs_recent_onnxruntime
@each_entry_point
def test_a_pin_is_not_blamed_for_what_onnx_refuses_at_every_size(entry_point):
    """Kokoro holds such an STFT."""
    model = parse("""(float[N,16] x) => (float[?,?,?,?] y) <int64 step = {2}, int64 size = {4}> {
        y = STFT(x, step, "", size) }""")
    result = entry_point(model, dims={"N": 2})
    assert interface(result).startswith("[2,16]")
    (expected,) = runs(model, feeds_at(model, (2,)))
    assert_outputs(result, [expected])


GUARDED = """(float[2,T] x) => (float[?] y) <int64[1] one = {1}, int64[1] flat = {-1}> {
    n = Shape<start=1>(x) c = Equal(n, one)
    y = If(c) <then_branch = a () => (float[?] p) { p = Squeeze(x, one) },
        else_branch = b () => (float[?] q) { q = Reshape(x, flat) }> }"""


@each_entry_point
def test_a_branch_that_the_pin_rules_out_must_go_or_load(entry_point):
    model = parse(GUARDED)
    result = entry_point(model, dims={"T": 3})
    assert "If" not in op_types(result)
    assert_contract(model, result, feeds_at(model, (3,)), same_interface=False)
    with pytest.raises(ValueError, match=r"Squeeze p fails \(in then_branch"):
        entry_point(model, dims={"T": 3}, skip=["InlineDecidedIf"])
    with pytest.raises(ValueError, match=r"Squeeze p fails \(in then_branch"):
        infer_shapes(model, dims={"T": 3})


POOLED = "p = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)"


@each_entry_point
@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("q = MaxPool<kernel_shape=[1], strides=[2]>(x) y = Add(p, q)", "would not load.*Add"),
        (
            """s = Shape(x) t = Abs(s) r = Reshape(x, t)
            q = MaxPool<kernel_shape=[1], strides=[2]>(x)
            z = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(r) y = Add(z, q)""",
            "would not load.*Add",
        ),
        ("s = Shape(p) y = ConstantOfShape(s)", "folds into Shape s"),
    ],
)
def test_a_pin_at_which_onnx_infers_wrongly_is_refused(entry_point, body, text):
    model = ir.from_proto(parse(f"(float[1,1,W] x) => (float[1,1,V] y) {{ {POOLED} {body} }}"))
    before = ir.to_proto(model)
    with pytest.raises(ValueError, match=text):
        entry_point(model, dims={"W": 5})
    assert ir.to_proto(model) == before


@each_entry_point
def test_an_output_does_not_follow_where_onnx_would_object(entry_point):
    model = parse(f"(float[1,1,W] x) => (float[1,1,V] p) {{ {POOLED} }}")
    assert interface(entry_point(model, dims={"W": 4})) == "[1,1,4] [1,1,3]"
    result = entry_point(model, dims={"W": 5})
    assert interface(result) == "[1,1,5] [1,1,V]"
    assert_contract(model, result, feeds_at(model, (5,)), same_interface=False)


@each_entry_point
@pytest.mark.parametrize("backend", [None, "tvm"])
def test_assume_nonempty_says_nothing_of_a_constant(entry_point, backend):
    path = DATA / "faults" / "function-called-with-empty.onnxtxt"
    result = entry_point(load(path), assume_nonempty=True, backend=backend)
    assert_contract(load(path), result, stored_feeds(path)[:2])


@needs_recent_onnxruntime
@each_entry_point
@pytest.mark.parametrize(
    "body",
    [
        "n = Shape<end=1>(x) m = Slice(e, n, zero, zero, back)",
        "n = Shape<end=1>(x) k = Sub(n, four) m = Slice(e, k, n)",
        'r = ReduceMax<keepdims=0>(x, back) m = Einsum<equation="ij,i->ij">(e, r)',
        """a = ReduceMax<keepdims=0>(x) b = Cast<to=9>(a) m = If(b) <
        then_branch = t () => (float[?,4] u) { u = Neg(e) },
        else_branch = f () => (float[?,4] v) { v = Neg(x) }>""",
    ],
)
def test_assume_nonempty_says_nothing_of_what_is_made_of_a_constant(entry_point, body):
    model = parse(f"""(float[N,4] x) => (float[?,?] z)
        <float[0,4] e = {{}}, int64[1] four = {{4}}, int64[1] zero = {{0}},
        int64[1] back = {{-1}}> {{
        {body} p = Shape<end=1>(m) s = Concat<axis=0>(four, p) z = Reshape<allowzero=1>(m, s) }}""")
    feeds = feeds_at(model, (1, 2))
    assert_claims_hold(model, feeds, assume_nonempty=True)
    assert_contract(model, entry_point(model, assume_nonempty=True, backend="tvm"), feeds)


@each_entry_point
def test_assume_nonempty_says_nothing_of_a_default(entry_point):
    model = parse("""(float[N,4] x, float[P,4] past) => (float[?,?] y, float[?,?] z)
        <float[0,4] past = {}, int64[1] four = {4}> {
        y = Neg(x) p = Shape<end=1>(past) t = Concat<axis=0>(four, p)
        z = Reshape<allowzero=1>(past, t) }""")
    result = entry_point(model, assume_nonempty=True, backend="tvm")
    assert_contract(model, result, feeds_at(model, (1, 2)))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--dim seq=1 --dim past=7", "[batch,8,8]"),
        ("--input-shape x:-1,1,8 --input-shape k0:batch,2,7,4", "[batch,8,8]"),
        ("--input-shape x:-1x1x8 --dim past=7..7 --dim batch=2..64:2", "[batch,8,8]"),
        ("--input-shape x:max_batch,?,8 --dim seq=1..", "[max_batch,total,8]"),
    ],
)
def test_the_flags(command, tmp_path, flags, expected):
    assert command("clean", CACHE, "-o", tmp_path / "o.onnx", *flags.split())[0] == 0
    assert interface(load(tmp_path / "o.onnx")).endswith(expected)


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("--dim seq", "NAME=LOW..HIGH"),
        ("--dim seq=1..8:0", "NAME=LOW..HIGH"),
        ("--dim seq=8..1", "empty"),
        ("--dim seq=1 --dim seq=2", "both 1 and 2"),
        ("--dim sek=1", "batch, seq, past"),
    ],
)
def test_a_wrong_flag_writes_nothing(command, tmp_path, flags, text):
    code, _, error = command("clean", CACHE, "-o", tmp_path / "o.onnx", *flags.split())
    assert (code, text in error, list(tmp_path.iterdir())) == (2, True, [])


# SampleOp copies its input. onnxruntime runs it, and we have no shape function for it.
STALE_BATCH = """(float[N,4,4] x) => (float[%s,16] y) <%s int64[1] rest = {16}> {
    a = Relu(x) b = com.microsoft.SampleOp(a) n = Shape<end=1>(b) t = Concat<axis=0>(n, rest)
    y = Reshape(b, t) }"""
EXPORTED_AT_1 = "float[1,4,4] a, float[1,4,4] b,"


@each_entry_point
@pytest.mark.parametrize(("output", "inner"), [(1, ""), (1, EXPORTED_AT_1), ("N", EXPORTED_AT_1)])
def test_a_pin_does_not_make_a_stale_batch_believable(entry_point, output, inner):
    pinned = entry_point(parse(STALE_BATCH % (output, inner)), dims={"N": 2})
    honest = parse(STALE_BATCH % ("N", ""))
    assert_outputs(pinned, runs(honest, feeds_at(honest, [2])))


def test_annotations_are_believed_at_the_batch_of_their_export():
    assert targets(
        optimize(parse(STALE_BATCH % (1, EXPORTED_AT_1)), dims={"N": 1}, trust_annotations=True)
    ) == [[1, 16]]


@needs_recent_onnxruntime
def test_a_pin_does_not_make_a_false_annotation_static():
    text = """(float[N,M] x) => (int64[2] y) %s {
        s = Shape(x) r = Reshape(x, s) y = Shape(r) }"""
    rule = rules.UnsqueezeScalar.rule(dims={"M": 2})
    pinned = RewritePass([rule])(ir.from_proto(parse(text % "<float[1,M] r>"))).model
    honest = parse(text % "")
    expected = runs(honest, [{"x": np.ones((3, 2), np.float32)}])
    assert_outputs(ir.to_proto(pinned), expected, optimised=True)


def test_a_pin_is_not_refused_for_the_axes_in_the_branch_that_it_takes():
    model = parse("""(float[N] x) => (float[?,?] y) <int64[1] one = {1}> {
        s = Shape(x) single = Equal(s, one)
        i = If(single) <else_branch = b () => (float[] q) { q = Neg(x) },
            then_branch = a () => (float[] p) <int64[1] first = {0}, int64[1] flat = {-1}> {
            u = Unsqueeze(x, first) p = Reshape(u, flat) }>
        y = Unsqueeze(i, one) }""")
    pinned = cleanup(model, dims={"N": 1})
    assert "If" not in op_types(pinned)
    assert_contract(model, pinned, feeds_at(model, [1]), same_interface=False)
