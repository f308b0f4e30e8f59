"""Parts that cannot be batched run once for each sample, and the rest stays batched."""

import numpy as np
import onnx
import pytest

from onnx_reshape_rules import cleanup, rebatch
from onnx_reshape_rules._cli import rebatch as rebatch_command
from tests.passes.rebatch.judge import assert_right
from tests.passes.rebatch.test_ops import REFUSED, X, exported, shapes
from tests.support import DATA, load, op_types, parse, session

DETECTOR = """(float[1,6,5] x) => (float[K,4] y)
    <int64[1] zero = {0}, int64[1] two = {2}, int64[1] four = {4}, int64[1] five = {5},
     int64 last = {2}, float[1] iou = {0.5}, float[1] least = {0.6}> {
    a = Abs(x) boxes = Slice(a, zero, four, two) s = Slice(x, four, five, two)
    scores = Transpose<perm=[0,2,1]>(s) picks = NonMaxSuppression(boxes, scores, four, iou, least)
    rows = Gather<axis=1>(picks, last) all = Flatten<axis=2>(boxes) y = Gather(all, rows) }"""
PARTS = {
    # A model, the ops of its own that end up in a Loop, and the shapes of its new outputs.
    "detector": (DETECTOR, "NonMaxSuppression Gather", [["K", 4], ["batch"]]),
    "fused int8": (
        """(float[1,S,2] x) => (float[1,S,3] y) <int8[2,3] w = {1,2,-3,4,5,6}, float s = {0.1}>
        { p = com.microsoft.DynamicQuantizeMatMul(x, w, s) y = Erf(p) }""",
        "com.microsoft.DynamicQuantizeMatMul",
        [["batch", "S", 3]],
    ),
    "columns": (
        f"({X}) => (int64[3,K] y) {{ r = Relu(x) y = NonZero(r) }}",
        "NonZero",
        [[3, "K"], ["batch"]],
    ),
    "a count as a number": (
        f"""({X}) => (float[1,3,4] y)
        {{ r = Relu(x) i = NonZero(r) n = Size(i) f = Cast<to=1>(n) y = Div(x, f) }}""",
        "NonZero Size",
        [["batch", 3, 4]],
    ),
    "a path that leaves the part and comes back": (
        f"""({X}) => (float[3,K] y) {{ r = Relu(x) i = NonZero(r) f = Cast<to=1>(i)
        m = ReduceSum<keepdims=0>(f) t = Sqrt(m) y = Mul(f, t) }}""",
        "NonZero Cast ReduceSum Sqrt Mul",
        [[3, "K"], ["batch"]],
    ),
    "a reader that only gave a shape": (
        """(float[1,4] x) => (float[1,1] y) { r = Relu(x) i = NonZero(r) f = Cast<to=1>(i)
        m = ReduceSum<keepdims=0>(f) k = ReduceSum(f) t = Shape(k) y = Expand(m, t) }""",
        "NonZero Cast ReduceSum",
        [["batch", 1]],
    ),
    "rows beside a length": (
        """(float[1,S,4] x, bool[1,4] m) => (float[1,S,K] y)
        { c = Squeeze(m) y = Compress<axis=2>(x, c) }""",
        "Compress",
        [[1, "S", "K"], ["batch"]],
    ),
    "own branch": (REFUSED["own branch"][1], "If", [["batch"]]),
    "own kernel": (REFUSED["own kernel"][1], "ConvTranspose", [["batch", 1, 3, 3]]),
    "own trips": (
        """(int64[1] n, float[1,4] x) => (float[1,4] y) { l = Loop(n, , x) <body = b (int64 i,
        bool c, float[1,4] h) => (bool d, float[1,4] g) { d = Identity(c) g = Add(h, x) }>
        y = Sin(l) }""",
        "Loop",
        [["batch", 4]],
    ),
}


def looped(model):
    """The ops in the bodies of the main graph's Loops, but those that a Loop itself needs."""
    bodies = [node.attribute[0].g for node in model.graph.node if node.op_type == "Loop"]
    helpers = {"Concat", "Constant", "Gather", "Identity", "Shape", "Unsqueeze"}
    return {node.op_type for body in bodies for node in body.node} - helpers


@pytest.mark.parametrize("name", PARTS)
def test_only_the_part_runs_for_each_sample(name, caplog):
    text, ops, expected = PARTS[name]
    model = exported(text)
    result = rebatch(model)
    assert f"a Loop runs {ops.split()[0]} " in caplog.text
    assert looped(result) == set(ops.removeprefix("com.microsoft.").split()) - {"Gather"}
    assert shapes(result.graph.output) == expected
    assert_right(model, result, sizes={"S": 3})
    assert rebatch(result) == result
    assert_right(model, rebatch(model, 3), batches=[3], sizes={"S": 3})
    with pytest.raises(ValueError, match=f"cannot change the batch at {ops.split()[0]} "):
        rebatch(model, loops=False)


@pytest.mark.parametrize("opset", [10, 11, 13])
def test_images_on_which_nothing_is_found(opset):
    model = parse(DETECTOR, opset, ir_version=6)
    before, after = session(model), session(rebatch(model))
    x = np.random.default_rng(0).uniform(0, 1, (4, 6, 5)).astype(np.float32)
    x[[0, 2], :, 4] = 0
    for images in (x, x[[0, 2]]):
        alone = [before.run(None, {"x": image[None]})[0] for image in images]
        rows, counts = after.run(None, {"x": images})
        np.testing.assert_array_equal(rows, np.concatenate(alone), strict=True)
        assert counts.tolist() == list(map(len, alone))
    assert not counts.any() and after.run(None, {"x": x})[1][[1, 3]].all()


@pytest.mark.parametrize("opset", [8, 10])
def test_a_loop_that_carries_nothing_at_an_old_opset(opset):
    model = exported(REFUSED["own kernel"][1], opset=opset, ir_version=4)
    assert_right(model, rebatch(model))


def test_a_detector_that_read_only_its_first_image():
    name = DATA / "wanted" / "nms-first-image-only"
    model, twin = load(name.with_suffix(".onnxtxt")), load(name.with_suffix(".wanted.onnxtxt"))
    feed = {"x": np.random.default_rng(0).uniform(0, 1, (5, 6, 5)).astype(np.float32)}
    for result in (rebatch(cleanup(model, dims={"batch": 1})), rebatch(model, from_batch=1)):
        np.testing.assert_array_equal(
            session(result).run(None, feed), session(twin).run(None, feed)
        )


@pytest.mark.parametrize(
    ("options", "ops"),
    [
        ({}, {"Softmax", "Sin"}),
        ({"trust_annotations": True}, {"Softmax"}),
        ({"shape_functions": {"local.Softmax": lambda x: x}}, {"Softmax"}),
    ],
)
def test_an_unknown_op_takes_along_all_whose_shape_is_unknown(options, ops):
    text = """(float[3,1,4] x) => (float[3,1,4] y) <float[3,1,4] u>
        { a = Neg(x) u = %sSoftmax<axis=1>(a) y = Sin(u) }"""
    result = rebatch(parse(text % "local."), axes={"x": 1}, **options)
    assert (looped(result), shapes(result.graph.output)) == (ops, [[3, "batch", 4]])
    for node in next(n for n in result.graph.node if n.op_type == "Loop").attribute[0].g.node:
        node.domain = ""
    assert_right(parse(text % ""), result, {"x": 1})


def test_a_part_inside_a_branch_that_all_samples_take():
    model = parse("""(float[1,1,2,2] x, bool c) => (float[1,1,3,3] y)
        <int64[8] n = {0,0,0,0,0,0,1,1}>
        { y = If(c) <then_branch = a () => (float[1,1,3,3] p) { p = ConvTranspose(x, x) },
                     else_branch = b () => (float[1,1,3,3] q) { q = Pad(x, n) }> }""")
    result = rebatch(model)
    assert "Loop" in op_types(result) and not looped(result)
    for taken in (0, 1):
        assert_right(model, result, {"c": None}, ranges={"c": (taken, taken + 1)})


def test_the_counts_get_another_name_if_theirs_is_taken():
    model = exported(f"({X}) => (int64[3,K] y) {{ y_counts = Relu(x) y = NonZero(y_counts) }}")
    result = rebatch(model)
    onnx.checker.check_model(result, full_check=True)
    assert [value.name for value in result.graph.output] == ["y", "y_counts_v1"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (
            """(float[1,4] x) => (float[K,K] y) { i = NonZero(x) f = Cast<to=1>(i)
            y = Gemm<transA=1>(f, f) }""",
            "several axes",
        ),
        ("(float[1,4] x) => (seq(float[1,4]) y) { y = SequenceConstruct(x) }", "no tensor"),
        ("(float[2,4] x) => (int64[2,K] y) { y = NonZero(x) }", "a size of its own"),
    ],
)
def test_what_no_loop_mends(text, reason):
    with pytest.raises(ValueError, match=reason):
        rebatch(parse(text))


def test_the_command_reports_verifies_and_refuses(command, tmp_path, monkeypatch):
    onnx.save(parse(DETECTOR), source := tmp_path / "in.onnx")
    flags = "rebatch", source, "-o", tmp_path / "out.onnx"
    assert command(*flags, "--no-loops")[0] == 2
    code, printed, notices = command(*flags, "--verify")
    assert code == 0 and "output y [K, 4]\noutput y_counts [batch]" in printed
    assert "a Loop runs NonMaxSuppression 'picks' and 2 more nodes" in printed + notices
    real = rebatch_command.run_rebatch

    def miscounting(model, *arguments):
        rebatched = real(model, *arguments)
        body = model.graph.outputs[1].producer().attributes["body"].as_graph()
        shape = body.outputs[-1].producer().inputs[0].producer()
        shape.replace_input_with(0, body.outputs[1])
        body.sort()
        return rebatched

    monkeypatch.setattr(rebatch_command, "run_rebatch", miscounting)
    code, printed, _ = command(*flags, "--verify")
    assert code == 1 and "y_counts" in printed
