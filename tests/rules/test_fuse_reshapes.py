import pytest

from onnx_reshape_rules import cleanup
from onnx_reshape_rules.rules import FuseReshapes
from tests.rules.models import chain
from tests.support import applied, assert_contract, case, op_types, parse, refusal, targets


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize(
    ("shape", "steps", "op", "target"),
    [
        ("N,6,2", [("Reshape", [0, 3, 2, 2]), ("Reshape", [0, 0, 4])], "Reshape", [0, 3, 4]),
        ("N,6,2", [("Flatten", 2), ("Identity",), ("Reshape", [-1, 4])], "Reshape", [-1, 4]),
        ("N,6", [("Reshape", [-1, 3]), ("Reshape", [0, 3, 1])], "Reshape", [-1, 3, 1]),
        ("N,6", [("Reshape", [-1, 3]), ("Identity",)], "Reshape", [-1, 3]),
        ("N,M", [("Unsqueeze", [0, -1]), ("Unsqueeze", [-3])], "Unsqueeze", None),
        ("1,N,1,M", [("Squeeze", [0]), ("Squeeze", [-2])], "Squeeze", None),
        ("N,1,3", [("Squeeze", [1]), ("Unsqueeze", [2])], "Reshape", [-1, 3, 1]),
        ("N,1,M", [("Squeeze", [1]), ("Unsqueeze", [-2])], "Identity", None),
        ("N,6", [("Reshape", [-1, 6])], "Identity", None),
    ],
)
def test_a_chain_becomes_one_node(shape, steps, op, target, opset):
    rewritten = applied(FuseReshapes, chain(shape, *steps, opset=opset))
    assert (op_types(rewritten), targets(rewritten)) == ([op], [target] if target else [])


def test_a_computed_target_that_cannot_copy_skips_the_middle():
    model = chain("N,M", ("Reshape", [-1]), ("Reshape", ["d1", "d0"], 1))
    assert targets(applied(FuseReshapes, model)) == [None]


def test_literal_zeros():
    rewritten = applied(
        FuseReshapes, chain("2,0", ("Reshape", [0, 7], 1), ("Reshape", [3, 0, 0], 1))
    )
    assert targets(rewritten) == [[3, 0, 0]]


@pytest.mark.parametrize(
    ("shape", "steps", "reason"),
    [
        ("N,M,4", [("Unsqueeze", [0]), ("Reshape", [1, 0, 0, 2, 2])], "only one -1"),
        ("N,M,K", [("Reshape", [-1]), ("Reshape", ["d0", -1], 1)], "undetermined"),
        ("N,6", [("Reshape", [-1, 3])], "shape changes"),
        ("N,M", [("Unsqueeze", [0]), ("Unsqueeze", [2])], "OpenCV 4 refuses an Unsqueeze"),
        ("N,4", [("Unsqueeze", [1]), ("Unsqueeze", [2])], "finds attention"),
        ("B,S,4,8", [("Reshape", [0, 0, 32]), ("Reshape", [-1, 32])], "IREE refuses"),
    ],
)
def test_declines(shape, steps, reason):
    assert reason in refusal(FuseReshapes, chain(shape, *steps))


def test_a_middle_value_stays_for_its_other_users():
    model = chain("N,6", ("Reshape", [-1, 3]), ("Reshape", [-1, 2]), also=["m0"])
    assert [node.input[0] for node in applied(FuseReshapes, model).graph.node if node.input] == [
        "x",
        "x",
    ]


def test_an_unsqueeze_does_not_become_a_reshape_for_nothing():
    model = chain("N,6", ("Reshape", [-1, 3]), ("Unsqueeze", [0]), also=["m0"])
    assert "other users" in refusal(FuseReshapes, model)


def test_a_target_given_at_run_time_may_copy_from_the_middle():
    assert refusal(FuseReshapes, case("target-is-runtime-input"))


def test_a_reshape_that_feeds_a_target_is_no_part_of_the_chain():
    model = parse("""(float[N,6] x, int64[1,2] s) => (float[?,?] y) <int64[1] flat = {-1}> {
        t = Reshape(s, flat) y = Reshape(x, t) }""")
    assert refusal(FuseReshapes, model)


def test_cleanup_leaves_no_node_for_a_round_trip():
    model = chain("N,M", ("Neg",), ("Unsqueeze", [0]), ("Squeeze", [0]))
    rewritten = cleanup(model)
    assert op_types(rewritten) == ["Neg"]
    assert_contract(model, rewritten)


def test_weights_keep_the_identity_that_decides_their_rounding():
    text = "(float[N,2] x) => (float[?,?] y) <float[2,2] w = {1,2,3,4}> { v = Identity(w) y = OP }"
    assert "round differently" in refusal(FuseReshapes, parse(text.replace("OP", "MatMul(x, v)")))
    assert op_types(applied(FuseReshapes, parse(text.replace("OP", "Add(x, v)")))) == ["Add"]


def test_an_identity_of_shape_arithmetic_does_not_repeat_it():
    model = parse("""(float[N] x) => (int64[1,1] v, int64[1,1] y) <int64[1] axes = {0}> {
        s = Shape(x) v = Unsqueeze(s, axes) y = Identity(v) }""")
    assert "would repeat" in refusal(FuseReshapes, model)
