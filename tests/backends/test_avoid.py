"""`avoid`, and the profiles that are built from the same parts."""

import pytest

from onnx_reshape_rules import check, cleanup, optimize
from onnx_reshape_rules._backends.demands import AVOIDABLE
from tests.backends.test_named_profiles import each_entry_point, refusals
from tests.integration.small import fault
from tests.rules.layouts.models import after, build, highest_rank
from tests.support import DATA, assert_contract, load, nodes, op_types, stored_feeds


def ops(model):
    return " ".join(op_types(model))


def lowest_axis(model):
    found = [0]
    for node in nodes(model):
        found += [node.attributes.get_int("axis", 0), *node.attributes.get_ints("axes", ())]
    return min(found)


@each_entry_point
@pytest.mark.parametrize(
    ("shape", "body", "opset", "expected"),
    [
        ("N,3,4", "y = Flatten(x)", 13, "Reshape"),
        ("N,1,3", "y = Squeeze(x, #[1])", 13, "Reshape"),
        ("N,3", "y = Unsqueeze<axes=[0]>(x)", 11, "Reshape"),
        ("A,B,C", "y = Unsqueeze(x, #[0])", 18, "Shape Slice Slice Slice Concat Reshape"),
        ("N,1", "y = Expand(x, #[1,4])", 13, "Tile"),
        ("3,1", "y = Expand(x, #[2,1,4])", 13, "Reshape Tile"),
        (
            "N,5",
            "a, b = Split<axis=-1>(x, #[2,3]) y = Concat<axis=1>(b, a)",
            13,
            "Slice Slice Concat",
        ),
        ("N,4", "a, b = Split<axis=1>(x) y = Sub(b, a)", 9, "Slice Slice Sub"),
        ("N,18,2,3", "y = DepthToSpace<blocksize=3>(x)", 13, "Reshape Transpose Reshape"),
        (
            "N,8,2,3",
            'y = DepthToSpace<blocksize=2, mode="CRD">(x)',
            13,
            "Reshape Transpose Reshape",
        ),
        ("N,3,4,6", "y = SpaceToDepth<blocksize=2>(x)", 13, "Reshape Transpose Reshape"),
    ],
)
def test_each_op_is_respelled(entry_point, shape, body, opset, expected, caplog):
    model = build(f"float[{shape}] x", body, opset)
    assert ops(after(entry_point, model, avoid=op_types(model)[:1])) == expected
    assert not caplog.records


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[N,4] x", "s = Shape(x) y = Expand(#f[1,2,3,4], s)"),
        ("float[N,4] x", "c = Concat<axis=0>(x, x) a, b = Split<num_outputs=2>(c) y = Add(a, b)"),
        ("float[N,8,H,W] x", "y = DepthToSpace<blocksize=2>(x)"),
    ],
)
def test_dynamic_sizes_are_read_from_the_inputs(inputs, body, caplog):
    result = after(cleanup, build(inputs, body), avoid=AVOIDABLE)
    assert AVOIDABLE.keys().isdisjoint(op_types(result))
    assert not caplog.records


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = Concat<axis=-1>(x, x)", 13),
        ("y = Softmax<axis=-2>(x)", 11),
        ("y = ReduceMax<axes=[0,-1]>(x)", 13),
        ("y = ReduceSum(x, #[-2])", 13),
        ("y = Unsqueeze(x, #[-1])", 13),
        ("y = Flatten<axis=-1>(x)", 13),
        ("y = Slice(x, #[1], #[3], #[-1])", 13),
        ("y = Pad(x, #[1,2], , #[-2])", 18),
        ("y = CumSum(x, #-1)", 13),
        ("y = Gather<axis=-1>(x, #[2,0])", 13),
        ("i = Cast<to=7>(x) y = OneHot<axis=-2>(i, #3, #f[0,1])", 13),
        ("y, i = TopK<axis=-1>(x, #[2])", 13),
    ],
)
def test_negative_axes_count_from_the_front(body, opset):
    model, options = build("float[2,3,4] x", body, opset), {"avoid": ["negative-axes"]}
    assert "fixable" in {finding.code for finding in check(model, **options)}
    result = after(cleanup, model, **options)
    assert lowest_axis(result) == 0
    assert not refusals(result, **options, skip=["PositiveAxes"])


@pytest.mark.parametrize(
    ("name", "avoid"),
    [
        ("backend-lacks-squeeze-and-flatten", "Squeeze,Flatten"),
        ("negative-axis-concat", "negative-axes"),
    ],
)
def test_the_command(name, avoid, command, tmp_path):
    source, output = DATA / "wanted" / f"{name}.onnxtxt", tmp_path / "out.onnx"
    assert command("clean", source, "-o", output, "--avoid", avoid)[0] == 0
    assert {"Squeeze", "Flatten"}.isdisjoint(op_types(load(output)))
    assert lowest_axis(load(output)) == 0
    assert_contract(load(source), load(output), stored_feeds(source))


def test_what_has_to_stay_is_reported_with_its_way_out(command, tmp_path):
    model = build("float[N,M] x", "y = Expand(x, #[2,2])")
    (finding,) = refusals(model, avoid=["Expand"])
    assert "only if it turns out to be 1" in finding.message
    source = tmp_path / "in.onnx"
    source.write_bytes(model.SerializeToString())
    code, text, _ = command("clean", source, "-o", tmp_path / "out.onnx", "--avoid", "Expand")
    assert (code, "still refused by --avoid: 1" in text) == (1, True)


@pytest.mark.parametrize("name", ["bert.dynamo", "gpt2.ts17"])
def test_a_whole_export_does_without_them_all(name):
    path = DATA / "exports" / f"{name}.onnx"
    feed = stored_feeds(path)[0]
    pins = {key: array.shape for key, array in feed.items()}
    result = cleanup(load(path), avoid=AVOIDABLE, input_shapes=pins)
    assert AVOIDABLE.keys().isdisjoint(op_types(result))
    assert lowest_axis(result) == 0
    assert_contract(load(path), result, [feed], same_interface=False)


@pytest.mark.parametrize(("avoid", "error"), [("Squeeze", TypeError), (["Conv"], ValueError)])
def test_a_wrong_name_is_an_error(avoid, error):
    with pytest.raises(error, match="avoid"):
        cleanup(fault("nnapi-scalar"), avoid=avoid)


@pytest.mark.parametrize("options", [{}, {"backend": "coreml"}, {"backend": "nnapi"}])
def test_no_split_is_brought_in_before_opset_13(options):
    assert ops(after(optimize, fault("split-before-opset13"), **options)) == "Slice Slice"


@pytest.mark.parametrize("options", [{}, {"backend": "iree"}])
def test_no_depth_to_space_that_iree_gets_wrong_is_brought_in(options):
    result = after(cleanup, fault("iree-pixel-shuffle-by-three"), max_rank=4, **options)
    assert "DepthToSpace" not in op_types(result)
    assert highest_rank(result) == 4


def test_nnapi_gets_a_split_that_counts_its_parts():
    result = after(cleanup, fault("nnapi-split-with-sizes"), backend="nnapi")
    (split,) = (node for node in nodes(result) if node.op_type == "Split")
    assert (len(split.inputs), split.attributes.get_int("num_outputs")) == (1, 3)


def test_nnapi_gets_slices_for_uneven_parts():
    model = build("float[2,5] x", "a, b = Split<axis=1, num_outputs=2>(x) y = Concat<axis=1>(b, a)")
    assert ops(after(cleanup, model, backend="nnapi")) == "Slice Slice Concat"


def test_nnapi_hears_of_a_scalar_in_any_spelling():
    model = fault("nnapi-scalar")
    assert refusals(model, backend="nnapi")
    assert refusals(cleanup(model), backend="nnapi")


@pytest.mark.parametrize(
    ("bounds", "stays"),
    [
        ("#[1,0], #[99,99], #[2,3], #[2,2]", False),
        ("#[1], #[8], #[3], #[3]", False),
        ("#[2,1], #[6,2], #[2,1], #[2,1]", False),
        ("#[0], #[9], #[1], #[2]", True),
    ],
)
def test_ncnn_gets_slices_without_a_step(bounds, stays):
    model = build("float[N,3,6,10] x", f"y = Slice(x, {bounds})")
    result = after(cleanup, model, backend="ncnn")
    assert any(len(node.inputs) == 5 for node in nodes(result)) == stays
    assert bool(refusals(model, backend="ncnn")) == stays


def test_mnn_gets_a_filler_and_all_outputs_of_an_lstm():
    body = "c = ConstantOfShape(#[3,1,2]) a = Add(x, c) y = LSTM<hidden_size=1>(a, w, r)"
    model = build("float[3,1,2] x", body, w=(1, 4, 2), r=(1, 4, 1))
    filler, _, lstm = nodes(after(cleanup, model, backend="mnn"))
    assert ("value" in filler.attributes, len(lstm.outputs)) == (True, 3)


@pytest.mark.parametrize(
    ("factors", "rank"), [("1,2,2,2,2,3", 4), ("1,1,4,2,2,3", 6), ("2,2,2,2,3", 5)]
)
def test_ncnn_lowers_only_what_is_above_rank_4_besides_the_batch(factors, rank):
    perm = [0, 1, *range(factors.count(","), 1, -1)]
    body = f"r = Reshape(x, #[{factors}]) t = Transpose<perm={perm}>(r) y = Reshape(t, #[1,48])"
    model = build("float[1,48] x", body)
    assert highest_rank(after(cleanup, model, backend="ncnn")) == rank
    assert not refusals(model, backend="ncnn")
