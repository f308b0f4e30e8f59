"""The profiles that bear a backend's name, and what the default spares. tests/integration runs
the backends themselves."""

import numpy as np
import pytest

from onnx_reshape_rules import check, cleanup
from tests.backends.test_profiles import spelled
from tests.integration.small import fault
from tests.rules.models import chain, reshape
from tests.support import (
    CASES,
    ENTRY_POINTS,
    EXPORTS,
    assert_contract,
    feeds_at,
    load,
    op_types,
    parse,
    targets,
)

each_entry_point = pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)


def refusals(model, **options):
    return [finding for finding in check(model, **options) if finding.code == "backend-refuses"]


@each_entry_point
@pytest.mark.parametrize(
    ("backend", "model", "expected"),
    [
        (None, fault("ggmlr-flatten-batch1"), "Flatten 1"),
        (None, fault("iree-flatten-two-dynamic"), "Flatten 2"),
        (None, fault("iree-fused-chain"), "Reshape [0, 0, 32]; Reshape [-1, 32]"),
        (
            None,
            chain("N,M", ("Unsqueeze", [1]), ("Unsqueeze", [2])),
            "Unsqueeze [1]; Unsqueeze [2]",
        ),
        (
            None,
            chain("N,M", ("Unsqueeze", [0]), ("Unsqueeze", [3])),
            "Unsqueeze [0]; Unsqueeze [3]",
        ),
        (None, chain("N,3,4", ("Identity",), ("Flatten", 1)), "Flatten 1"),
        (None, chain("A,B,4", ("Flatten", 2)), "Reshape [-1, 4]"),
        (None, reshape("B,S,4,8", [-1, "d2", 8]), "Reshape [-1, 4, 8]"),
        (None, reshape("B,S,2,3", [-1, "d3"]), "Reshape [-1, 3]"),
        (None, reshape("B,S,6", [-1, 1, "d2"]), "Reshape [-1, 6]; Reshape [-1, 1, 6]"),
        (None, chain("N,4", ("Unsqueeze", [2]), ("Unsqueeze", [3])), "Reshape [-1, 4, 1, 1]"),
        (None, chain("N,3,1,1", ("Squeeze", [2, 3]), ("Flatten", 1)), "Reshape [-1, 3]"),
        (None, chain("N,1,M", ("Squeeze", [1]), ("Flatten", 1)), "Squeeze [1]; Flatten 1"),
        ("iree", reshape("B,S,4,8", [-1, 32]), "Flatten 2"),
        ("iree", reshape("B,S,6", [-1, 3]), "Reshape [-1, 6]; Reshape [-1, 3]"),
        ("iree", reshape("B,S,6", [-1, 6]), "Reshape [-1, 6]"),
        ("ggmlr", reshape("1,3,4", [0, 12]), "Reshape [1, 12]"),
        ("ggmlr", reshape("N,3,4", [0, 12]), "Reshape [-1, 12]"),
        ("ggmlr", reshape("2,S,4", [0, 0, 2, 2]), "Reshape [0, 0, 2, 2]"),
        ("opencv4", chain("N,M", ("Unsqueeze", [0, 2])), "Unsqueeze [0]; Unsqueeze [2]"),
        ("opencv4", chain("N,3,1,1", ("Squeeze", [2, 3])), "Reshape [-1, 3]"),
        ("opencv4", chain("N,3,4", ("Unsqueeze", [1])), "Reshape [-1, 1, 3, 4]"),
        ("opencv4", chain("2,3,1,1", ("Squeeze", [2, 3])), "Squeeze [2, 3]"),
        ("opencv4", chain("N,3,4", ("Flatten", 0)), "Reshape [1, -1]"),
        ("opencv4", reshape("B,S,6", ["d0", "d1", 2, 3]), "Reshape [0, 0, 2, 3]"),
        ("coreml-neuralnetwork", reshape("N,3,4", [0, 12]), "Flatten 1"),
        ("coreml-mlprogram", reshape("N,3", [-1, 1, 3]), "Unsqueeze [1]"),
        ("coreml", reshape("1,1", []), "Squeeze [0, 1]"),
        ("coreml", fault("coreml-unsqueeze"), "Reshape [-1, 1, 6]"),
        ("coreml", chain("2,3,4", ("Flatten", 1)), "Reshape [-1, 12]"),
        ("nnapi", reshape("2,3,4", [0, -1], 0), "Reshape [0, 12]"),
        ("qnn", reshape("2,3,4", [2, "d2", "d1"], 1), "Reshape [2, 4, 3]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_spelling(entry_point, backend, model, expected, caplog):
    rewritten = entry_point(model, backend=backend)
    assert spelled(rewritten) == expected
    assert not caplog.records
    assert_contract(model, rewritten)
    assert spelled(entry_point(rewritten, backend=backend)) == expected


@each_entry_point
@pytest.mark.parametrize(
    "model", [fault("ggmlr-copy-from-leading-one"), reshape("B,S,6", [0, 0, 2, 3])]
)
def test_ggmlr_reads_the_dims_that_it_would_copy_wrongly(entry_point, model, caplog):
    rewritten = entry_point(model, backend="ggmlr")
    assert targets(rewritten) == [None]
    assert not caplog.records
    assert_contract(model, rewritten)


@pytest.mark.parametrize("bounds", ["start=1", "end=-1", "start=-2, end=9", "start=2, end=1"])
def test_ggmlr_gets_a_whole_shape(bounds):
    model = parse(f"(float[A,B,C] x) => (int64[?] y) {{ y = Shape<{bounds}>(x) }}")
    rewritten = cleanup(model, backend="ggmlr")
    assert not any(node.attribute for node in rewritten.graph.node if node.op_type == "Shape")
    assert_contract(model, rewritten)


@each_entry_point
@pytest.mark.parametrize(("axis", "transposes"), [("<axis=1>", 2), ("<axis=-3>", 2), ("", 0)])
def test_ggmlr_gets_a_softmax_that_names_its_last_axis(entry_point, axis, transposes):
    model = parse(f"(float[N,5,M] x) => (float[N,5,M] y) {{ y = Softmax{axis}(x) }}")
    rewritten = entry_point(model, backend="ggmlr")
    (node,) = (node for node in rewritten.graph.node if node.op_type == "Softmax")
    assert (node.attribute[0].i, op_types(rewritten).count("Transpose")) == (-1, transposes)
    assert_contract(model, rewritten, feeds_at(model, (0, 1, 3, 19)))


def test_a_softmax_of_unknown_rank_is_no_obstacle_to_that():
    model = parse("""(float[6] x, int64[K] t) => (float[?,?] y) {
        r = Reshape(x, t) s = Softmax<axis=0>(r) y = Flatten(s) }""")
    result = cleanup(model, backend="ggmlr")
    assert op_types(result)[:2] == ["Reshape", "Softmax"]
    assert_contract(model, result, feeds_at(model, t=[2, 3]))


def test_ggmlr_gets_size_arithmetic_that_it_can_follow():
    model = parse("""(float[N] x) => (int64 n, int64[2] t) <int64[0] none = {}, int64[1] a = {0}> {
        s = Shape(x) n = Squeeze(s, a) t = Concat<axis=0>(s, none, s) }""")
    rewritten = cleanup(model, backend="ggmlr")
    assert op_types(rewritten) == ["Shape", "Gather", "Concat"]
    assert len(rewritten.graph.node[-1].input) == 2
    assert_contract(model, rewritten)


@pytest.mark.parametrize("assume_nonempty", [False, True])
def test_explicit_never_brings_in_a_zero(assume_nonempty):
    def zeros(model):
        return sum((target or []).count(0) for target in targets(model))

    models = [fault("ggmlr-copy-from-leading-one"), reshape("B,S,1,T", [0, -1, 1, 0])]
    for model in (*models, *map(load, CASES + EXPORTS)):
        rewritten = cleanup(model, backend="explicit", assume_nonempty=assume_nonempty)
        assert zeros(rewritten) <= zeros(model), model.graph.name


def test_no_idle_expand_is_written_for_tvm_to_refuse():
    model = parse("""(float[N,1] x) => (float[N,1] y) <int64[1] a = {1}> {
        v = Squeeze(x, a) s = Shape(v) e = Expand(v, s) n = Neg(e) y = Unsqueeze(n, a) }""")
    assert op_types(cleanup(model)) == ["Neg"]
    assert_contract(model, cleanup(model))


def softmax(rank):
    dims = ",".join("2" * rank)
    return parse(f"(float[{dims}] x) => (float[{dims}] y) {{ y = Softmax(x) }}")


@pytest.mark.parametrize(("backend", "limit"), [("qnn", 5), ("coreml", 5), ("nnapi", 4)])
def test_a_rank_above_the_limit_is_reported_for_any_op(backend, limit):
    assert not refusals(softmax(limit), backend=backend)
    (finding,) = refusals(softmax(limit + 1), backend=backend)
    assert (finding.op_type, finding.severity) == ("Softmax", "error")
    assert f"rank {limit + 1}, and the limit is {limit}" in finding.message


def test_a_rank_limit_of_the_users_is_strict():
    assert refusals(softmax(5), backend="qnn", max_rank=4)
    assert refusals(softmax(6), backend="qnn", max_rank=6)


@pytest.mark.parametrize("backend", ["qnn", "nnapi"])
def test_a_dynamic_input_is_reported_once_with_its_way_out(backend):
    model = parse("(float[N,3] x) => (float[N,3] y) { a = Relu(x) b = Neg(x) y = Add(a, b) }")
    (finding,) = refusals(model, backend=backend)
    assert "'x' has no static shape" in finding.message
    assert finding.option == "input_shapes"
    assert not refusals(model, backend=backend, input_shapes={"x": [1, 3]})


def test_a_size_that_depends_on_the_data_has_no_way_out():
    model = parse("(float[2,3] x) => (int64[2,?] y) { n = NonZero(x) y = Neg(n) }")
    (finding,) = refusals(model, backend="qnn")
    assert (finding.op_type, finding.option) == ("NonZero", None)


def test_coreml_needs_static_sizes_for_a_reshape_only():
    flattening = chain("N,3,4", ("Relu",), ("Flatten", 1))
    assert not refusals(flattening, backend="coreml-neuralnetwork")
    assert [finding.option for finding in refusals(flattening, backend="coreml")] == [
        "input_shapes"
    ]
    (finding,) = refusals(reshape("N,12", [-1, 3, 4]), backend="coreml")
    assert finding.option == "input_shapes"


def test_opencv4_hears_of_a_shape_that_it_cannot_read():
    model = parse("(float[N,3] x) => (float[N,3] y) { s = Shape(x) y = ConstantOfShape(s) }")
    (finding,) = refusals(model, backend="opencv4")
    assert (finding.op_type, finding.option) == ("Shape", "input_shapes")


def test_the_command_writes_the_model_and_lists_what_is_refused(command, tmp_path):
    source, output = tmp_path / "in.onnx", tmp_path / "out.onnx"
    source.write_bytes(chain("N,2,2,2,2", ("Softmax",)).SerializeToString())
    code, text, _ = command("clean", source, "-o", output, "--backend", "nnapi")
    assert code == 1
    assert all(word in text for word in ("Softmax", "rank 5", "--dim N="))
    assert_contract(load(source), load(output), feeds_at(load(source), np.arange(2)))


def test_a_refused_node_is_not_mended_by_a_plan_that_holds_it_again():
    model = chain("N,1,0", ("Unsqueeze", [0]))
    assert_contract(model, cleanup(model, backend="opencv4"))
