"""What is put right after the last rewrite, and the pins that are refused since nothing can."""

import numpy as np
import pytest
from onnxscript import rewriter

from onnx_reshape_rules import cleanup, infer_shapes, optimize, rebatch, relayout, rules
from tests.judge import assert_unharmed, optimised_runs
from tests.rules.layouts.models import build
from tests.runtimes.test_bugs import (
    CLIPPED,
    DENSE,
    HALVES,
    NEIGHBOURS,
    NESTED_IFS,
    NORM,
    RESIZED,
    UNMOVABLE,
    loads_when_optimised,
)
from tests.runtimes.test_guards import each_entry_point, fault
from tests.support import (
    ENTRY_POINTS,
    assert_outputs,
    feeds_at,
    needs_recent_onnxruntime,
    op_types,
    parse,
    runs,
)

pytestmark = needs_recent_onnxruntime
ALL = {**ENTRY_POINTS, "infer_shapes": infer_shapes}
each_with_infer_shapes = pytest.mark.parametrize("entry_point", ALL.values(), ids=ALL)


def assert_right_when_optimised(original, result, feeds):
    expected = runs(original, feeds)
    assert optimised_runs(original, expected) == expected != []
    assert_outputs(result, expected)
    assert_outputs(result, expected, 1e-5, optimised=True)


@pytest.mark.parametrize("batch", ["batch", 2, 4])
def test_rebatch_leaves_no_loose_end(batch):
    model, (feed,) = fault("int8-rebatch-opset21")
    ((_, (expected,)),) = runs(model, [feed])
    times = 1 if batch == 2 else 2
    run = {"x": np.concatenate([feed["x"]] * times)}, [np.concatenate([expected] * times)]
    assert_outputs(rebatch(model, batch), [run], optimised=True)


@each_entry_point
def test_a_pin_leaves_no_loose_end(entry_point):
    model, feeds = fault("int8-pin-opset21")
    assert_right_when_optimised(model, entry_point(model, dims={"N": 2}), feeds)
    assert op_types(entry_point(model)) == op_types(model)


def test_infer_shapes_refuses_that_pin_as_it_changes_no_node():
    with pytest.raises(ValueError, match=r"would not load.*Add y"):
        infer_shapes(fault("int8-pin-opset21")[0], dims={"N": 2})


INT8 = """(float[%s] x) => (float[] y) <float s = {%s}, int8 z = {3}, int64[2] rows = {-1,4},
    float one = {1}, float[4,2] w = {1,2,3,4,5,6,7,8}, float[2] b = {1,2}> { %s }"""
PAIR = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)"
BEHIND_A_PAIR = {
    "an idle Mul": (0.05, "i = Mul(d, one) f = Flatten(i) y = Reshape(f, rows)"),
    "two movers": (0.05, "f = Flatten(d) r = Reshape(f, rows) y = Transpose(r)"),
    "a scale that cannot quantise": (1e-42, "f = Flatten(d) y = Reshape(f, rows)"),
    "a second end": (
        0.05,
        "f = Flatten(d) r = Reshape(f, rows) t = Transpose(r) y = MatMul(r, t)",
    ),
}


@each_entry_point
@pytest.mark.parametrize("case", BEHIND_A_PAIR)
def test_other_loose_ends(entry_point, case):
    scale, nodes = BEHIND_A_PAIR[case]
    model = parse(INT8.replace("float[] y", "float[?,?] y") % ("N,3,4", scale, PAIR + nodes), 21)
    result = entry_point(model)
    assert "Flatten" not in op_types(result)
    assert_right_when_optimised(model, result, feeds_at(model, (1, 2)))
    assert op_types(entry_point(result)) == op_types(result)


@each_with_infer_shapes
def test_sizes_that_become_static_leave_no_loose_end(entry_point):
    nodes = f"""e = Shape(x) t = Abs(e) k = Shape(v) none = Sub(k, k) u = Add(t, none)
        r = Reshape(x, u) {PAIR.replace("(x", "(r")} m = MatMul(d, w) y = Add(m, b)"""
    text = INT8.replace("x) => (float[] y", "x, float[N] v) => (float[?,?,?] y")
    model = parse(text % ("2,3,4", 0.05, nodes), 21)
    assert_right_when_optimised(model, entry_point(model), feeds_at(model, (1,)))


def test_a_model_that_has_a_loose_end_gets_no_further_nodes():
    model = parse(INT8 % ("N,3,4", 0.05, f"{PAIR} t = Transpose(d) y = Identity(t)"), 21)
    assert op_types(cleanup(model)) == ["QuantizeLinear", "DequantizeLinear", "Transpose"]


@each_entry_point
def test_an_identity_that_gives_an_output_hides_no_loose_end_of_the_original(entry_point):
    text = INT8.replace("float[] y", "float[?,?,?] o, float[?,?] y")
    model = parse(text % ("N,3,4", 0.05, f"{PAIR} o = Identity(d) y = Reshape(o, rows)"), 21)
    assert_right_when_optimised(model, entry_point(model), feeds_at(model, (1, 2)))


@each_entry_point
def test_a_loose_end_that_loses_its_second_reader_is_tied(entry_point):
    text = INT8.replace("float[] y", "float[?,?] y, int64[2] e")
    text = text.replace("float one", "int64[1] rest = {-1}, float one")
    nodes = f"""{PAIR} f = Reshape(d, rows) k = Shape<start=1>(f) t = Concat<axis=0>(k, rest)
        y = Reshape(f, t) n = Shape<end=1>(y) e = Concat<axis=0>(n, k)"""
    model = parse(text % ("N,3,4", 0.05, nodes), 21)
    assert_right_when_optimised(model, entry_point(model), feeds_at(model, (1, 2)))


@each_entry_point
def test_an_output_is_set_apart_once_a_layout_has_moved_up_to_it(entry_point):
    model = parse("""(float[N,3,4] x) => (float[N,3,4] y, float[?,?,?] z)
        <float s = {0.1}, uint8 o = {100}> {
        y = Sin(x) a = Transpose<perm=[1,0,2]>(y) n = Neg(a) b = Transpose<perm=[0,2,1]>(n)
        m = Neg(b) q = QuantizeLinear(m, s, o) z = DequantizeLinear(q, s, o) }""")
    assert_unharmed(model, entry_point(model), feeds_at(model))


@each_entry_point
def test_a_target_is_wrapped_where_onnxruntime_would_write_a_minus_one(entry_point):
    model, feeds = fault("target-with-one-dynamic-piece")
    result = entry_point(model)
    assert op_types(result)[-3:] == ["Concat", "Concat", "Reshape"]
    assert_right_when_optimised(model, result, feeds)
    assert op_types(entry_point(result)) == op_types(result)
    assert op_types(entry_point(model, assume_nonempty=True)).count("Concat") == 0


def test_a_dead_reshape_is_no_obstacle_to_that():
    model = parse("""(float[N,4,M] x) => (float[?,?,?] y)
        <int64[1] zero = {0}, int64[1] two = {2}> {
        c = Shape<start=1,end=2>(x) h = Div(c, two) m = Shape<start=2>(x) w = Mul(m, two)
        n = Shape<end=1>(x) t = Concat<axis=0>(n, h, w) g = Concat<axis=0>(zero, h, w)
        a = Reshape(x, g) y = Neg(a) dead = Reshape(x, t) }""")
    result = rewriter.rewrite(model, [rules.ResolveInferredDim.rule()])
    assert_right_when_optimised(model, result, feeds_at(model))


@each_entry_point
def test_so_is_one_whose_pieces_it_can_read_once_it_knows_a_shape(entry_point):
    model = parse("""(float[B,S,4] x, int64[1] given) => (float[?,?,?] y, float[?,?,?] r)
        <int64 first = {0}, int64[1] zero = {0}, int64[1] two = {2}> {
        s = Shape(x) a = Abs(s) r = Reshape<allowzero=1>(x, a) e = Exp(r)
        g = Gather(s, first) n = Unsqueeze(g, zero)
        t = Concat<axis=0>(n, given, two) y = Reshape(e, t) }""")
    feeds = [{"x": np.ones((n, 3, 4), "f"), "given": np.array([6])} for n in (0, 2)]
    assert_right_when_optimised(model, entry_point(model), feeds)


def test_infer_shapes_gives_it_no_name_to_read_a_piece_by():
    model = parse("""(float[K,1] x) => (float[?,?] y)
        <int64 first = {0}, int64 second = {1}, int64[1] zero = {0}, int64[1] flat = {-1}> {
        s = Shape(x) k = Gather(s, first) rows = Unsqueeze(k, zero)
        n = Gather(s, second) columns = Reshape(n, flat) t = Concat<axis=0>(rows, columns)
        f = Reshape(x, flat) r = Reshape(f, t) y = Neg(r) }""")
    annotated = infer_shapes(model)
    assert_right_when_optimised(model, annotated, feeds_at(model))
    assert annotated.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "K"


def test_infer_shapes_gives_it_no_formula_to_read_a_piece_by():
    model = parse("""(float[N,T,4] x) => (float[?,?,?] y) <int64 first = {0}, int64 second = {1},
        int64[1] zero = {0}, int64[1] one = {1}, int64[2] rows = {-1,4}> {
        r = Reshape(x, rows) p = Transpose(r) m = MatMul(r, p) u = Unsqueeze(m, one) s = Shape(m)
        a = Gather(s, first) h = Unsqueeze(a, zero) b = Gather(s, second) w = Unsqueeze(b, zero)
        t = Concat<axis=0>(h, one, w) y = Reshape(u, t) }""")
    assert_right_when_optimised(model, infer_shapes(model), feeds_at(model, (0, 2)))


def test_infer_shapes_does_not_name_the_dims_of_the_tensor_that_a_piece_reads():
    model = parse("""(float[N,4,T] x) => (float[?,?,?] y, float[?,?,?] r) <int64 first = {0},
        int64[1] zero = {0}, int64[1] four = {4}> { s = Shape(x) a = Abs(s)
        r = Reshape<allowzero=1>(x, a) n = Neg(r) e = Shape(n) g = Gather(e, first)
        h = Unsqueeze(g, zero) w = Shape<start=2>(x) t = Concat<axis=0>(h, four, w)
        y = Reshape(x, t) }""")
    assert_right_when_optimised(model, infer_shapes(model), feeds_at(model, (0, 2)))


IDLE = "t = Shape(a) b = Reshape(a, t)"


@each_entry_point
@pytest.mark.parametrize("pair", NEIGHBOURS)
def test_ops_that_would_be_fused_wrongly_stay_apart(entry_point, pair):
    model = parse(NEIGHBOURS[pair] % IDLE)
    result = entry_point(model)
    assert "Reshape" not in op_types(result)
    assert_right_when_optimised(model, result, feeds_at(model, (0, 1, 3)))
    assert op_types(entry_point(result)) == op_types(result)


@each_entry_point
@pytest.mark.parametrize("scalar", [False, True])
def test_so_do_a_relu_and_a_clip_that_ends_below_it(entry_point, scalar):
    text = CLIPPED.replace("[N]", "").replace("[?]", "") if scalar else CLIPPED
    model = parse(text % "u = Unsqueeze<axes=[0]>(a) b = Squeeze<axes=[0]>(u)", opset=10)
    result = entry_point(model)
    assert "Squeeze" not in op_types(result)
    assert_right_when_optimised(model, result, feeds_at(model, (1, 3)))


@pytest.mark.parametrize("pair", NEIGHBOURS)
def test_ops_that_were_fused_in_the_original_stay_neighbours_unless_axes_are_lost(pair):
    text = NEIGHBOURS[pair] % "b = Identity(a)"
    assert ("Concat" in op_types(cleanup(parse(text)))) == ("[1,1,1]" in text)


@pytest.mark.parametrize(
    "text", [NORM, NEIGHBOURS["two quantised pairs"].replace("0.3", "0.05")], ids=["norm", "pairs"]
)
def test_ops_that_are_fused_rightly_become_neighbours(text):
    model = parse(text % IDLE)
    result = cleanup(model)
    assert not {"Concat", "Reshape"} & {*op_types(result)}
    assert_right_when_optimised(model, result, feeds_at(model, (1, 3)))


@pytest.mark.parametrize("pair", ["a mean less the data", "two quantised pairs"])
def test_infer_shapes_refuses_a_pin_that_makes_them_neighbours(pair):
    model = parse(NEIGHBOURS[pair] % "t = Shape(a) b = Expand(a, t)")
    with pytest.raises(ValueError, match=r"would fuse the ops at \w+ wrongly"):
        infer_shapes(model, dims={"N": 2})
    assert_right_when_optimised(model, cleanup(model, dims={"N": 2}), feeds_at(model, (2,)))


def test_infer_shapes_holds_back_the_rank_by_which_a_normalisation_is_found():
    text = NEIGHBOURS["a fourth power for a square"].replace("last = {-1}", "last = {1}")
    hidden = "(float[N,4] g) => (float[?,?] y)"
    start = "{ s = Shape(g) n = Size(s) r = Range(zero, n, one) t = Gather(s, r) x = Reshape(g, t)"
    text = text.replace("(float[N,4] x) => (float[?,?] y)", hidden).replace("{ m =", f"{start} m =")
    model = parse(
        text.replace("<float", "<int64 zero = {0}, int64 one = {1}, float") % "b = Identity(a)"
    )
    assert_right_when_optimised(model, infer_shapes(model), feeds_at(model, (1, 3)))


def test_a_normalisation_along_a_positive_axis_was_fused_if_its_rank_was_known():
    text = NEIGHBOURS["an epsilon that comes first"].replace("{-1}", "{1}").replace("(b, ", "(a, ")
    model = parse(text % "dead = Neg(x)")
    assert "Concat" not in op_types(cleanup(model))
    pinned = infer_shapes(model, dims={"N": 2}).graph
    assert pinned.output[0].type == pinned.input[0].type


def test_a_transposed_batch_stays_apart_from_a_float16_matmul():
    model = parse(HALVES % IDLE)
    result = cleanup(model)
    assert "Reshape" not in op_types(result)
    assert loads_when_optimised(result)
    assert_right_when_optimised(model, result, feeds_at(model, (1, 3)))


def test_no_copy_comes_in_for_a_type_that_concat_lacks():
    text = """(float[N,3,2] x) => (float[?,?,?] y) <float[2,2] w = {1,2,3,4}> { f = Cast<to=17>(x)
        t = Transpose<perm=[1,0,2]>(f) c = Cast<to=1>(t) y = MatMul(c, w) dead = Neg(x) }"""
    model = parse(text, opset=21)
    assert_outputs(cleanup(model), runs(model, feeds_at(model, (1, 2))))


def test_a_clip_in_a_function_may_take_its_bound_from_the_call():
    model = parse(
        """(float[N] x) => (float[?] y) { dead = Neg(x) y = local.f<top=-1.0>(x) }
        <domain: "local", opset_import: ["": 10]> f <top> (a) => (b) {
        r = Relu(a) b = Clip<min=-2.0, max: float = @top>(r) }""",
        opset=10,
    )
    assert_outputs(cleanup(model), runs(model, feeds_at(model)))


def test_a_range_that_counts_up_from_zero_may_meet_its_gather():
    text = NEIGHBOURS["a Range and a Gather"].replace("last, back, back", "first, n, on")
    text = text.replace("int64 back", "int64 on = {1}, int64 back")
    model = parse(text % IDLE)
    assert op_types(cleanup(model)) == ["Shape", "Gather", "Range", "Gather"]


EXPANDED = """(float[1,4] x, float[N,4] like) => (float[?,?] y) <int64[4] rows = {1,0,1,0}> {
    s = Shape(like) a = Abs(x) e = Expand(a, s) y = Pad(e, rows) }"""


@each_entry_point
def test_an_expand_that_a_pin_makes_empty_is_not_dropped(entry_point):
    model = parse(EXPANDED)
    assert_right_when_optimised(model, entry_point(model, dims={"N": 0}), feeds_at(model, (0,)))
    assert "Slice" not in op_types(entry_point(model, dims={"N": 2}))


def test_infer_shapes_refuses_a_pin_that_would_drop_it():
    with pytest.raises(ValueError, match="would drop Expand e"):
        infer_shapes(parse(EXPANDED), dims={"N": 0})


NO_TRIP = """(float[N,6] x, int64 trips) => (float[?,?,?,?] y)
    <bool yes = {1}, int64[2] cut = {2,3}> {
    n = Shape<end=1>(x) t = Concat<axis=0>(n, cut) r = Reshape(x, t)
    y = Loop(trips, yes) <body = b (int64 i, bool c) => (bool go, float[?,?,?] each) {
        go = Identity(c) %s }> }"""


@each_with_infer_shapes
@pytest.mark.parametrize(
    "body", ["each = Neg(r)", "s = Shape(r) a = Abs(s) each = Reshape<allowzero=1>(r, a)"]
)
def test_a_loop_that_runs_no_trip_keeps_its_empty_shape(entry_point, body):
    model = parse(NO_TRIP % body)
    feeds = [feed for trips in (0, 2) for feed in feeds_at(model, (2,), trips=trips)]
    assert_outputs(entry_point(model), runs(model, feeds))


def test_a_loop_that_declares_its_scan_output_is_rewritten():
    text = NO_TRIP.replace("float[?,?,?] each", "float[2,2,3] each").replace("N,6", "2,6")
    model = parse(text % "each = Neg(r)")
    assert "Concat" not in op_types(cleanup(model))
    assert_outputs(cleanup(model), runs(model, feeds_at(model, trips=0)))


@each_with_infer_shapes
def test_no_shape_lets_onnxruntime_inline_an_if_in_a_loop(entry_point):
    model = parse("""(float[4] x) => (float[?] y) <int64 trips = {2}, int64[1] one = {1}> {
        y = Loop(trips, "", x) <body = b (int64 i, bool c, float[] v) => (bool go, float[] next) {
            s = Shape(v) single = Equal(s, one)
            r, n = If(single)
                <then_branch = a () => (float[] p, float[] q) { p = Abs(v) q = Neg(v) },
                else_branch = e () => (float[] u, float[] w) { u = Exp(v) w = Neg(v) }>
            t = Shape(r) next = Reshape<allowzero=1>(r, t) go = Identity(c) }> }""")
    assert_right_when_optimised(
        model, entry_point(model), [{"x": np.linspace(-1, 0, 4, dtype="f")}]
    )


FATAL_PINS = {
    "HannWindow": """(float[K,N] x) => (float[?] y) {
        s = Shape<end=1>(x) k = Squeeze(s) y = HannWindow(k) }""",
    "QLinearConcat": """(uint8[N,3] x, uint8[K,2] v) => (uint8[?,?] y)
        <float s = {1}, uint8 z = {0}> {
        y = com.microsoft.QLinearConcat<axis=0>(s, z, x, s, z, v, s, z) }""",
    "Squeeze": """(float[N,K] x) => (float[?,?] y) <int64[0] none = {}> {
        e = Neg(x) y = Squeeze(e, none) }""",
    "Reshape": """(float[K,N] x) => (float[?,?] y) <int64[1] rest = {-1}> {
        k = Shape<end=1>(x) t = Concat<axis=0>(k, rest) dead = Reshape<allowzero=1>(x, t)
        y = Neg(x) }""",
}


@pytest.mark.parametrize("op_type", FATAL_PINS)
def test_a_pin_that_only_onnxruntime_trips_over_is_refused(op_type):
    with pytest.raises(ValueError, match=op_type):
        infer_shapes(parse(FATAL_PINS[op_type]), dims={"N": 1, "K": 0})


def test_so_is_one_that_leaves_a_concat_an_empty_input_beside_a_dynamic_one():
    model = parse("""(uint8[N,2] x, uint8[K,3] v) => (int64[2] y) <float s = {1}, uint8 z = {0}> {
        c = com.microsoft.QLinearConcat<axis=1>(s, z, x, s, z, v, s, z) y = Shape(c) }""")
    with pytest.raises(ValueError, match="QLinearConcat"):
        infer_shapes(model, dims={"N": 0})


@pytest.mark.parametrize("entry_point", [cleanup, optimize, infer_shapes])
def test_so_is_one_of_sizes_in_a_matrix(entry_point):
    model, feeds = fault("pin-does-not-load")
    with pytest.raises(ValueError, match=r"would not load.*Mul y"):
        entry_point(model, dims={"N": 2, "M": 3})
    assert_right_when_optimised(model, entry_point(model), feeds)


HIDDEN = "n = Shape(x) t = Concat<axis=0>(n) u = Abs(t) r = Reshape(z, u) s = Add(x, r)"
SPELLED = """m = ReduceMean<axes=[-1]>(s) d = Sub(s, m) p = Pow(d, #f2) v = ReduceMean<axes=[-1]>(p)
    e = Add(v, #f0.00001) q = Sqrt(e) o = Div(d, q) k = Mul(o, one) y = Add(k, one)"""
UNUSUAL_NORMS = {
    "two axes": "y = LayerNormalization<axis=1>(s, row)",
    "one scale": "y = LayerNormalization(s, one)",
    "one bias": "i = Identity(s) y = LayerNormalization(i, row, one)",
    "spelled out": SPELLED,
}


def normalised(nodes, shape="2,3,8"):
    inputs = f"float[{shape}] x, float[{shape}] z"
    return build(inputs, nodes, 17, row=(8,), one=(1,))


@each_with_infer_shapes
@pytest.mark.parametrize("name", UNUSUAL_NORMS)
def test_a_sum_is_not_fused_with_a_normalisation_that_does_not_fit(entry_point, name):
    model = normalised(f"{HIDDEN} {UNUSUAL_NORMS[name]}", "B,3,8")
    result = entry_point(model)
    assert_right_when_optimised(model, result, feeds_at(model, (2,)))
    assert op_types(entry_point(result)) == op_types(result)


def test_the_usual_one_is_left_to_be_fused():
    model = normalised(f"{HIDDEN} y = LayerNormalization(s, row, row)")
    assert "Sum" not in op_types(cleanup(model))
    assert "r" in {info.name for info in infer_shapes(model).graph.value_info}


def test_a_pin_does_not_let_it_be_fused_either():
    model = normalised(f"s = Add(x, z) {UNUSUAL_NORMS['two axes']}", "B,3,8")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "C"
    pins = {"B": 2, "C": 2}
    assert_right_when_optimised(model, cleanup(model, dims=pins), feeds_at(model, (2,)))
    with pytest.raises(ValueError, match="would fuse Add s wrongly"):
        infer_shapes(model, dims=pins)


@each_entry_point
def test_two_views_before_a_stale_output_do_not_lose_the_reader_that_parts_them(entry_point):
    model = parse("""(float[N,2,3] x) => (float[1,6,1] y)
        <int64[2] t = {-1,6}, int64[1] last = {2}> {
        r = Reshape(x, t) y = Unsqueeze(r, last) dead = Neg(r) }""")
    result = entry_point(model, skip=["FuseReshapes"])
    assert_right_when_optimised(model, result, feeds_at(model, (1, 2)))
    assert "Concat" in op_types(cleanup(model, skip=["FuseReshapes"]))


STALE = """(float[N,3,4] x) => (%s) <int64[1] one = {1}, int64[1] flat = {-1},
    int64[2] rows = {-1,4}, int64[4] cut = {0,0,2,2}> { %s }"""
SPREADING = {
    "to an equal view": (
        "float[12] y, int64[1] s",
        "r = Reshape(x, flat) s = Shape(r) f = Reshape(x, rows) y = Reshape(f, s)",
    ),
    "to an equal op behind equal views": (
        "float[1,12] y, int64[2] s",
        """f = Flatten(x) g = Sigmoid(f) s = Shape(g)
        h = Flatten(x) r = Reshape(h, s) y = Sigmoid(r)""",
    ),
    "past an Identity behind a Transpose": (
        "float[4,1,3] y, int64[4] s",
        """t = Transpose<perm=[2,0,1]>(x) u = Unsqueeze(t, one) s = Shape(u)
        e = Shape(t) y = Reshape(t, e)""",
    ),
    "to an Unsqueeze that a Transpose crosses": (
        "float[4,1,3,1] y, int64[4] s",
        """n = Abs(x) u = Unsqueeze(n, one) t = Transpose<perm=[0,1,3,2]>(u)
        p = Transpose<perm=[3,2,1,0]>(t) y = Transpose<perm=[1,2,0,3]>(p) s = Shape(u)""",
    ),
    "to two views around a Transpose": (
        "float[2,1,3,2,1] y",
        """r = Reshape(x, cut) t = Transpose<perm=[3,1,2,0]>(r) u = Unsqueeze(t, one)
        e = Shape(u) y = Reshape(u, e)""",
    ),
}


@each_entry_point
@pytest.mark.parametrize("way", SPREADING)
def test_the_shape_of_a_stale_output_does_not_spread(entry_point, way):
    model = parse(STALE % SPREADING[way])
    result = entry_point(model)
    assert op_types(result) != op_types(model)
    assert_outputs(result, runs(model, feeds_at(model, (1, 2))), 1e-6, optimised=True)
    assert op_types(cleanup(cleanup(result))) == op_types(cleanup(result))


@pytest.mark.parametrize("way", SPREADING)
def test_an_output_that_is_declared_truly_is_not_copied(way):
    outputs, nodes = SPREADING[way]
    model = parse(STALE % (outputs, nodes))
    for dim in model.graph.output[0].type.tensor_type.shape.dim:
        dim.Clear()
    assert "Concat" not in op_types(cleanup(model))


def test_nor_does_it_become_the_target_of_a_view_in_a_function():
    model = parse("""(float[N,3] x) => (float[6] y) <int64[1] last = {2}> {
        u = Unsqueeze(x, last) r = local.flat(u) y = Transpose<perm=[0]>(r) }
        <domain: "local", opset_import: ["": 18]> flat (a) => (b) {
        t = Constant<value = int64[1] {-1}>() b = Reshape(a, t) }""")
    result = cleanup(model, avoid=["Unsqueeze"])
    assert_right_when_optimised(model, result, feeds_at(model, (1, 2, 3)))


@each_entry_point
def test_a_target_behind_a_dense_layer_does_not_come_to_copy_another_tensors_dim(entry_point):
    model = parse(DENSE % "r")
    result = entry_point(model)
    assert_right_when_optimised(model, result, feeds_at(model, (1, 2)))
    assert op_types(entry_point(result)) == op_types(result)


@each_entry_point
def test_no_rewrite_decides_a_nested_if_that_stays(entry_point):
    hidden = "size = Shape<end=1>(h) target = Abs(size) x = Reshape(given, target) s = Shape(x)"
    text = NESTED_IFS.replace("[2] x", "[2,N] h, float[2] given").replace("s = Shape(x)", hidden)
    model = parse(text)
    result = entry_point(model, skip=["InlineDecidedIf", "FoldShapeArithmetic", "FoldConstants"])
    assert_right_when_optimised(model, result, feeds_at(model, (2,)))
    assert "If" not in op_types(entry_point(model))


WITH_AXES = [f"Resize<axes=[-1,2]>(t, , {way})" for way in (", sizes", "scales", "computed")]


@pytest.mark.parametrize("size", [2, "N"])
@pytest.mark.parametrize("resize", [*WITH_AXES, *UNMOVABLE])
def test_a_resize_that_transposes_come_to_surround_still_runs(resize, size):
    nodes = f"computed = Abs(scales) t = Neg(x) y = {resize}"
    model = parse(RESIZED.replace("N,", f"{size},") % nodes)
    result = relayout(model, {"x": ("NCHW", "NHWC"), "y": ("NCHW", "NHWC")})
    for feed, (y,) in runs(model, feeds_at(model, (1, 2))):
        run = {"x": feed["x"].transpose(0, 2, 3, 1)}, [y.transpose(0, 2, 3, 1)]
        assert_outputs(result, [run])
        assert_outputs(result, [run], optimised=True)


@each_entry_point
@pytest.mark.parametrize("resize", UNMOVABLE)
def test_the_reshape_that_holds_such_a_resize_stays(entry_point, resize):
    nodes = f"""t = Transpose<perm=[0,3,1,2]>(x) r = {resize} s = Shape(r) h = Reshape(r, s)
        y = Transpose<perm=[0,2,3,1]>(h)"""
    model = parse(RESIZED % nodes)
    result = entry_point(model)
    assert_right_when_optimised(model, result, feeds_at(model, (1, 2)))
    assert op_types(entry_point(result)) == op_types(result)


def test_rebatch_gives_a_resize_between_transposes_no_axes():
    model = parse("""(float[1,3,4,2] x) => (float[1,5,7,2] y) <int64[4] sizes = {1,2,5,7}> {
        t = Transpose<perm=[0,3,1,2]>(x) r = Resize(t, , , sizes)
        y = Transpose<perm=[0,2,3,1]>(r) }""")
    ((feed, (y,)),) = runs(model, feeds_at(model))
    run = {"x": np.concatenate([feed["x"], -feed["x"]])}, [np.concatenate([y, -y])]
    assert_outputs(rebatch(model), [run], optimised=True)
