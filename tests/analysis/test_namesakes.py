"""One dim name on two inputs is one size only where a node lines the two up."""

import numpy as np
import pytest

from onnx_reshape_rules import cleanup, infer_shapes
from tests.support import (
    DATA,
    ENTRY_POINTS,
    assert_contract,
    load,
    op_types,
    parse,
    stored_feeds,
    targets,
)

ALL = {**ENTRY_POINTS, "infer_shapes": infer_shapes}
each_entry_point = pytest.mark.parametrize("entry_point", ALL.values(), ids=ALL)


def ramps(**shapes):
    return {n: np.arange(1, np.prod(s) + 1, dtype="f").reshape(s) for n, s in shapes.items()}


def reshaped_like_b(nodes):
    return parse(f"""(float[N,M] a, float[N,M] b) => (float[?,?] y, float[?,?] z)
        <int64[2] twice = {{2,2}}, bool no = {{0}}> {{
        s = Shape(b) r = Reshape<allowzero=1>(a, s) y = Neg(r) {nodes} }}""")


@each_entry_point
def test_each_input_is_divided_by_its_own_length(entry_point):
    path = DATA / "faults" / "one-name-two-lengths.onnxtxt"
    assert_contract(load(path), entry_point(load(path)), stored_feeds(path))


@each_entry_point
@pytest.mark.parametrize(
    "nodes",
    [
        "z = Neg(b)",
        "z = MatMul(a, b)",
        "t = Transpose(b) z = Add(a, t)",
        """z = If(no) <then_branch = t () => (float[?,?] p) { p = Add(a, b) },
            else_branch = e () => (float[?,?] q) { q = Neg(b) }>""",
    ],
)
def test_dims_that_no_running_node_lines_up_stay_apart(entry_point, nodes):
    model = reshaped_like_b(nodes)
    assert_contract(model, entry_point(model), [ramps(a=(2, 3), b=(3, 2))], same_interface=False)


@pytest.mark.parametrize(
    "nodes", ["z = Add(a, b)", "u = Concat<axis=0>(a, b) v = Concat<axis=1>(a, b) z = MatMul(u, v)"]
)
def test_dims_that_meet_are_equal(nodes):
    model = reshaped_like_b(nodes)
    assert "Reshape" not in op_types(cleanup(model))
    assert_contract(model, cleanup(model))


def test_formulas_of_such_dims_meet_too():
    model = parse("""(float[N] a, float[N] b) => (float[?] y) <int64[1] twice = {2}> {
        p = Tile(a, twice) q = Tile(b, twice) z = Add(p, q) s = Shape(b)
        r = Reshape<allowzero=1>(a, s) y = Concat<axis=0>(z, r) }""")
    assert "Reshape" not in op_types(cleanup(model))
    assert_contract(model, cleanup(model))


def test_the_user_can_say_that_a_name_is_one_size():
    model = reshaped_like_b("z = Neg(b)")
    result = cleanup(model, dims={"N": range(100), "M": range(100)})
    assert "Reshape" not in op_types(result)
    assert_contract(model, result)


def test_no_rewrite_lets_onnxruntime_share_a_buffer_by_that_name():
    chain = """{0}n = Shape<end=1>({0}) {0}t = Concat<axis=0>({0}n, cut)
        {0}r = Reshape({0}, {0}t) {0}e = Softmax({0}r) {0}f = Softmax<axis=1>({0}e)
        {0}s = ReduceSum<keepdims=0>({0}f)"""
    model = parse(f"""(float[N,6] a, float[N,6] b) => (float y) <int64[2] cut = {{2,3}}> {{
        {chain.format("a")} {chain.format("b")} y = Add(as, bs) }}""")
    assert_contract(model, cleanup(model), [ramps(a=(n, 6), b=(6 - n, 6)) for n in (1, 5)])
    assert None not in targets(cleanup(model, dims={"N": range(9)}))


def test_written_shapes_keep_the_name():
    model = parse("(float[N] a, float[N] b) => (float[?] y, float[?] z) { y = Neg(a) z = Neg(b) }")
    outputs = infer_shapes(model).graph.output
    assert [value.type.tensor_type.shape.dim[0].dim_param for value in outputs] == ["N", "N"]
