"""Formulas are as a person would say them, and tell exactly the sizes at which a model runs."""

import json
import random

import onnx
import onnx_ir as ir
import pytest

from onnx_reshape_rules import check, cleanup, requirements
from tests.ops.op_models import build
from tests.programs import random_program
from tests.properties import expected_runs
from tests.requirements.judge import broken_by
from tests.support import DATA, feeds_at, load, needs_recent_onnxruntime, parse, runs

UNET = DATA / "wanted" / "unet-skip-needs-multiple.onnxtxt"
ROW = "n = Shape<start=1>(x) count = Squeeze(n)"
TABLE = "t = ConstantOfShape(#[12])"


def fault(name):
    return load(DATA / "faults" / f"{name}.onnxtxt")


def formulas(model, **options):
    return [one.formula for one in requirements(model, **options)]


def unet(levels, batch=1):
    down = [f"d{i + 1} = Conv<strides=[2]>(d{i}, w)" for i in range(levels)]
    up = [
        f"r{i} = Resize(u{i + 1}, , #f[1,1,2]) cat{i} = Concat<axis=1>(r{i}, d{i}) "
        f"u{i} = ReduceSum(cat{i}, #[1])"
        for i in reversed(range(levels))
    ]
    middle = f"u{levels} = Identity(d{levels})"
    body = " ".join(["d0 = Identity(x)", *down, middle, *up, "y = Identity(u0)"])
    return build(f"float[{batch},1,height] x, float[1,1,2] w", body, 18)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (unet(5), ["height % 32 == 0"]),
        (unet(2, "batch"), ["height % 4 == 0 or batch == 0"]),
        (load(UNET), ["height % 4 == 0", "width % 4 == 0"]),
        (fault("length-limited-by-table"), ["seq <= 4"]),
        (fault("length-baked-behind-conv"), ["6 <= samples <= 7"]),
        (fault("size-baked-in-resize"), ["h in (1, 8)", "w in (1, 8)"]),
        (fault("pin-gathers-out-of-range"), ["total >= seq"]),
        (fault("pin-against-weights"), ["C == 3", "H % 2 == 0"]),
        (build("float[1,n] x", "y, at = TopK(x, #[5])"), ["n >= 5"]),
        (build("float[1,n] x", "y, z = Split<axis=1>(x)", 13), ["n % 2 == 0"]),
        (build("float[1,n] x", "a = Pad(x, #[0,0,0,3]) y = Reshape(a, #[-1,8])"), ["n % 8 == 5"]),
        (build("float[h,w] x", "y = Reshape(x, #[12])"), ["h * w == 12", "h >= 1", "w >= 1"]),
        (
            build(
                "float[1,seq] x, float[past] z",
                f"""{ROW} {TABLE} p = Size(z) end = Add(p, count) at = Range(p, end, #1)
                y = Gather(t, at)""",
            ),
            ["past + seq <= 12 or seq == 0"],
        ),
    ],
)
def test_the_formulas_tell_the_sizes_that_run(model, expected):
    found = requirements(model)
    assert ([one.formula for one in found], found.unseen) == (expected, [])
    names = {name for one in found for name in one.dims}
    feeds = feeds_at(model, range(1, 70 if len(names) == 1 and "batch" not in str(found) else 13))
    running = {id(feed) for feed, _ in runs(model, feeds)}
    assert [not broken_by(found, model, feed) for feed in feeds] == [
        id(f) in running for f in feeds
    ]
    assert running


def test_a_requirement_names_its_node_and_its_reason():
    (one,) = requirements(fault("length-limited-by-table"))
    assert (one.node, one.op_type, one.dims) == ("y", "Add", ("seq",))
    assert one.reason == "its inputs' sizes must be equal, or 1 (here seq and min(seq,4))"


def test_a_large_baked_size_is_found():
    model = build("float[n] x, float[480000] z", "y = Add(x, z)")
    assert formulas(model) == ["n in (1, 480000)"]


def test_a_dim_without_a_usable_name_is_spelled_by_its_input():
    body = "y, a = Split<axis=1>(x) w, b = Split<axis=1>(z)"
    model = parse(f"(float[1,?] x, float[1,?] z) => (y, w) {{ {body} }}", 13)
    model.graph.input[1].name = model.graph.node[1].input[0] = "input:0"
    assert formulas(model) == ["x.shape[1] % 2 == 0", "inputs['input:0'].shape[1] % 2 == 0"]


def test_a_promise_removes_the_case_of_an_empty_input():
    for options in ({"assume_nonempty": True}, {"dims": {"batch": range(1, 9)}}):
        assert formulas(unet(2, "batch"), **options) == ["height % 4 == 0"]


def test_what_holds_in_one_branch_is_no_requirement():
    model = parse("""(float[n] x, bool c) => (float[?] y) <int64[1] t = {4}> {
        y = If(c) <then_branch = a () => (float[?] p) { p = Reshape(x, t) },
                   else_branch = b () => (float[?] q) { q = Identity(x) }> }""")
    found = requirements(model)
    assert (found, [place.op_type for place in found.unseen]) == ([], ["If"])


def test_it_says_where_it_lost_sight():
    model = build("float[n] x", "a = com.microsoft.Odd(x) b = Relu(a) y = Reshape(b, #[4])")
    assert [(p.node, p.reason) for p in requirements(model).unseen] == [("a", "the op is unknown")]
    known = {"com.microsoft.Odd": lambda x: (2 * x[0],)}
    assert formulas(model, shape_functions=known) == ["n == 2"]


def test_an_ir_model_is_not_changed():
    model = ir.from_proto(unet(2))
    before = ir.to_proto(model)
    assert formulas(model, dims={"height": 6}) == ["False"]
    assert ir.to_proto(model) == before


@needs_recent_onnxruntime
def test_no_random_program_is_ruled_out_where_it_runs(request):
    count = 0
    for seed in range(request.config.getoption("--programs")):
        model = random_program(random.Random(seed))
        found = requirements(model)
        for feed, _ in expected_runs(model) if found else ():
            assert not broken_by(found, model, feed), seed
            count += 1
    assert count


@pytest.mark.parametrize(
    ("model", "dims", "message"),
    [
        (
            unet(5, "batch"),
            {"height": 650},
            "height must be a multiple of 32, for Concat 'cat.'; try 640 or 672",
        ),
        (unet(5), {"height": range(33, 60)}, "multiple of 32.*try 32 or 64"),
        (
            fault("length-limited-by-table"),
            {"seq": range(1, 4097)},
            "at most 4, for Add 'y'; try 4",
        ),
        (fault("pin-gathers-out-of-range"), {"seq": 4, "total": 3}, "total >= seq.*total at 4"),
        (fault("pin-gathers-out-of-range"), {"seq": range(1, 9), "total": 3}, "at most 3"),
        (fault("pin-against-weights"), {"C": 5}, "C must be 3, for Conv 'c'; try 3"),
        (fault("pin-against-weights"), {"H": 7}, "multiple of 2, for SpaceToDepth 'y'; try 6 or 8"),
    ],
)
def test_a_pin_that_breaks_a_requirement_is_refused(model, dims, message):
    with pytest.raises(ValueError, match=message):
        cleanup(model, dims=dims)


@pytest.mark.parametrize("sizes", [64, range(1, 2**63), range(1, 1025), range(32, 2049, 32)])
def test_a_pin_or_a_range_with_sizes_that_work_is_taken(sizes):
    cleaned = cleanup(unet(5), dims={"height": sizes})
    assert runs(cleaned, feeds_at(cleaned, (64,)))


@pytest.mark.parametrize(
    ("model", "code", "severity", "words"),
    [
        (fault("length-limited-by-table"), "size-requirement", "note", "seq <= 4"),
        (load(UNET), "size-requirement", "note", "height % 4 == 0"),
        (fault("length-baked-behind-conv"), "baked-size", "warning", "samples is 6 to 7"),
        (fault("size-baked-in-resize"), "baked-size", "warning", "h in (1, 8)"),
        (fault("pin-against-weights"), "baked-size", "warning", "C == 3"),
        (
            build("float[1,4,5] x, float[2,3,1] w", "y = Conv(x, w)"),
            "always-fails",
            "error",
            "4 and 3",
        ),
        (
            build("float[N,T,6] x", "y = Reshape(x, #[-1,1,5,6])"),
            "spills-into-batch",
            "warning",
            "with a larger T",
        ),
    ],
)
def test_check_reports_requirements(model, code, severity, words):
    finding = next(finding for finding in check(model) if finding.code == code)
    assert (finding.severity, words in finding.message) == (severity, True)


def test_check_is_silent_on_a_target_that_merges_whole_axes():
    assert check(build("float[N,T,30] x", "y = Reshape(x, #[-1,1,5,6])")) == []


def test_shapes_opens_with_the_requirements(command):
    lines = command("shapes", UNET)[1].splitlines()
    assert lines[:4] == [
        "input  x float [1, 1, height, width]",
        "output y float [1, 1, height, width]",
        "",
        "requires height % 4 == 0",
    ]
    listed = json.loads(command("shapes", UNET, "--json")[1])["requirements"]
    assert [(one["formula"], one["node"]) for one in listed][1] == ("width % 4 == 0", "c1")


def test_shapes_gives_long_formulas_short_names(command, tmp_path):
    pools = " ".join(f"p{i + 1} = MaxPool<kernel_shape=[2], strides=[2]>(p{i})" for i in range(3))
    onnx.save(build("float[N,1,height] p0", f"{pools} y = Relu(p3)"), tmp_path / "m.onnx")
    lines = command("shapes", tmp_path / "m.onnx")[1].splitlines()
    assert (lines[1], lines[2][:13]) == ("output y float [N, 1, d1]", "  where d1 = ")
    assert max(map(len, lines)) <= 200


def test_shapes_lists_the_tensors_of_a_large_model_on_request(command):
    path = DATA / "exports" / "bert.dynamo.onnx"
    short, long = (command("shapes", path, *flags)[1].count("\n") for flags in ([], ["--all"]))
    assert short < 20 < 100 < long


CACHED = "all = Concat<axis=1>(cache, x) n = Shape<start=1>(all) total = Squeeze(n)"
POSITIONS = f"{CACHED} r = Range(#0, total, #1) {TABLE} p = Gather(t, r) y = Add(all, p)"
DECODER = "float[batch,past] cache, float[batch,seq] x"


@pytest.mark.parametrize(
    ("inputs", "body", "dims"),
    [
        (DECODER, POSITIONS, {"seq": 12}),
        (DECODER, POSITIONS, {"seq": range(1, 13)}),
        (f"{DECODER}, float[batch,m] mask", f"{CACHED} y = Add(all, mask)", {"seq": 12, "m": 12}),
    ],
)
def test_a_pin_that_needs_an_empty_cache_is_taken(inputs, body, dims):
    cleaned = cleanup(build(inputs, body), dims=dims)
    assert any(outputs[0].size for _, outputs in runs(cleaned, feeds_at(cleaned, (0, 12))))
    assert "always-fails" not in [finding.code for finding in check(cleaned)]


@pytest.mark.parametrize(
    ("model", "dims"),
    [(build(DECODER, POSITIONS), {"seq": 13}), (unet(2, "batch"), {"height": 6})],
)
def test_a_pin_that_needs_an_empty_batch_is_refused(model, dims):
    with pytest.raises(ValueError, match="must"):
        cleanup(model, dims=dims)


def test_sizes_past_those_that_are_tried_count_too():
    model = build("float[n] x, float[134217728] w", "y = Add(x, w)")
    (formula,) = formulas(model, assume_nonempty=True)
    assert [eval(formula, {"n": n}) for n in (1, 2, 2**27)] == [True, False, True]
    far = build("float[1,m] z, float[n] x", f"y = Gather(x, #{2**27})")
    cleanup(far, dims={"m": 2, "n": range(1, 2**28)})


def test_a_dim_named_inputs_does_not_hide_the_inputs():
    model = build("float[inputs,?] x", "y = Reshape(x, #[6])")
    model.graph.input[0].name = model.graph.node[-1].input[0] = "x:0"
    assert not broken_by(requirements(model), model, {"x:0": [[1, 2, 3]] * 2})
