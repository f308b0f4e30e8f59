"""Users' shape functions."""

import numpy as np
import onnx_ir as ir
import pytest

from onnx_reshape_rules import check, cleanup
from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._dims.naming import shape_text
from tests.support import ENTRY_POINTS, assert_contract, parse, targets

MODEL = """(float[N,H,6] x) => (float[] y, float[] z) {
    y, z = local.Op<block=2, mode="up">(x, "", x) }"""


def shapes(function):
    model = ir.from_proto(parse(MODEL))
    analysis = Analysis(model, Assumptions(shape_functions={"local.Op": function}))
    solver = analysis.scope(model.graph).solver
    return " ".join(shape_text(solver, analysis.fact(v).dims) for v in model.graph.outputs)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, gap, w: x, "[N, H, 6] [unknown rank]"),
        (lambda x, *_: [x[::-1], (None, 2 * x[0] - x[0] + 1)], "[6, H, N] [?, N+1]"),
        (lambda x, *_: ([x[0]], ()), "[N] []"),
        (lambda x, *_: [None, (np.int64(3),)], "[unknown rank] [3]"),
        (lambda x, *_: [None, None], "[unknown rank] [unknown rank]"),
        (lambda x, *_: (None, None), "[?, ?] [unknown rank]"),
        (lambda x, *_: (x[0] * x[1] // x[0], -(-x[1] // 2)), "[H, (H+1)//2] [unknown rank]"),
        (lambda x, *_, block: (x[1] // block, x[2] // block), "[H//2, 3] [unknown rank]"),
        (lambda x, gap, w, mode, other=5: (len(mode), other), "[2, 5] [unknown rank]"),
        (lambda x, gap, w, **given: (len(given), int(gap is None)), "[2, 1] [unknown rank]"),
        (lambda x, gap, w: x[:1] if x == w else None, "[N] [unknown rank]"),
        (lambda x, *_: (ir.DataType.FLOAT, x[1:]), "[H, 6] [unknown rank]"),
    ],
)
def test_what_a_function_may_return(function, expected):
    assert shapes(function) == expected


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x, *_: 3, "must return a tuple of dims"),
        (lambda x, *_: "N,3", "must return a tuple of dims"),
        (lambda x, *_: ("N", 3), "a dim must be an int.*not 'N'"),
        (lambda x, *_: (x[2] / 2,), "not 3.0"),
        (lambda x, *_: (x[0] / 2,), "unsupported operand"),
        (lambda x, *_: (-1, 3), "None stands for an unknown"),
        (lambda x, *_: (1 if x[0] == 1 else 2,), "whether N equals 1 depends on the input"),
        (lambda x, *_: (x[0] or 1,), "depends on the input"),
        (lambda x, *_: x[7], "out of range"),
        (lambda x: x, "positional argument"),
    ],
)
def test_nonsense_names_the_function_and_the_node(function, text):
    with pytest.raises(ValueError, match=rf"shape_functions\['local.Op'\] .* node y.*{text}"):
        shapes(function)


def test_a_dim_of_another_run_is_refused():
    kept = []

    def remember(x, *_):
        kept.append(x)
        return kept[0]

    shapes(remember)
    with pytest.raises(ValueError, match="made of the inputs' dims"):
        shapes(remember)


def test_the_option_takes_functions_only():
    with pytest.raises(TypeError, match="must be a function"):
        Assumptions(shape_functions={"local.Op": (1, 2)})


@pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
def test_a_function_frees_a_target_at_every_entry_point(entry_point):
    model = parse("""(float[N,2,3] x) => (float[?,?] y) <int64[1] two = {2}> {
        m = com.microsoft.ComplexMul(x, x) n = Shape<end=1>(m) k = Shape<start=2>(m)
        r = Mul(k, two) t = Concat<axis=0>(n, r) y = Reshape(m, t) }""")
    options = {"shape_functions": {"com.microsoft.ComplexMul": lambda left, right: left}}
    assert targets(entry_point(model)) == [None]
    assert targets(entry_point(model, **options)) in ([[0, 6]], [[-1, 6]])
    assert not [f for f in check(entry_point(model, **options), **options) if f.severity != "note"]


def test_a_function_overrides_ours():
    model = parse("""(float[N,2,3] x) => (float[?,?] y) {
        m = Flatten(x) r = Relu(m) t = Shape(r) y = Reshape(x, t) }""")
    result = cleanup(model, shape_functions={"Relu": lambda x: None})
    assert (None in targets(result), None in targets(cleanup(model))) == (True, False)
    assert_contract(model, result)
