"""Written dims and Reshapes, against the solver's own arithmetic and numpy."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnx_reshape_rules import rebatch
from onnx_reshape_rules._dims import arithmetic, operations
from onnx_reshape_rules._dims.solver import Solver
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.dims import DimWriter, Source
from onnx_reshape_rules._emit.formulas import FORMULAS
from onnx_reshape_rules._emit.reshapes import reshape
from onnx_reshape_rules._layouts.steps import Declined
from tests.support import parse, session


def writer_over(solver, dims, opset, **options):
    x = ir.val("x", ir.DataType.FLOAT, ir.Shape([None] * len(dims)))
    return x, DimWriter(Builder(opset), solver, [Source(x, dims)], **options)


def runner(writer, x, output):
    drafts = writer.builder.drafts
    nodes = [ir.Node("", d.op_type, d.inputs, d.attributes, outputs=d.outputs) for d in drafts]
    graph = ir.Graph([x], [output], nodes=nodes, opset_imports={"": writer.builder.opset}, name="g")
    run = session(ir.to_proto(ir.Model(graph, ir_version=8))).run
    return lambda array: run(None, {"x": array})[0]


def test_every_formula_can_be_written():
    formulas = {v for v in vars(operations).values() if isinstance(v, operations.Formula)}
    assert formulas == FORMULAS.keys()


@pytest.mark.parametrize("options", [{}, {"scalars": True}, {"shape_ranges": True}], ids=str)
@pytest.mark.parametrize("opset", [9, 11, 18])
def test_each_operation_gives_the_solvers_value(opset, options):
    solver = Solver()
    a, b = solver.input("a"), solver.input("b")
    dims = (
        7,
        3 * a * a * b - 2 * b + 1,
        arithmetic.floor_divide(solver, a + 1, 2) * 2,
        solver.unknown(operations.FLOOR, a - b, 3),
        arithmetic.truncating_divide(solver, a - 3, b + 1),
        arithmetic.modulo(solver, a - 3, b + 1),
        arithmetic.modulo(solver, a - 3, -b - 1),
        arithmetic.minimum(solver, a, b),
        arithmetic.maximum(solver, a, 3),
        arithmetic.broadcast(solver, a, b),
        solver.unknown(operations.OR_COPY, a, b),
        arithmetic.is_equal(solver, a, b),
        arithmetic.select(solver, arithmetic.is_less(solver, a, b), a + 10, b),
    )
    x, writer = writer_over(solver, (a, b), opset, **options)
    run = runner(writer, x, writer.vector(dims))
    for sizes in itertools.product(range(6), repeat=2):
        given = {a.sole_unknown: sizes[0], b.sole_unknown: sizes[1]}
        expected = [solver.evaluate(dim, given) for dim in dims]
        assert run(np.zeros(sizes, np.float32)).tolist() == expected, sizes


def test_a_dim_is_solved_from_a_multiple_or_a_sum():
    solver = Solver()
    a, b, c = solver.input("a"), solver.input("b"), solver.input("c", low=1)
    x, writer = writer_over(solver, (4 * a + 6, b * c, c), 18)
    run = runner(writer, x, writer.vector((a, b, a * b)))
    assert run(np.zeros((18, 10, 2), np.float32)).tolist() == [3, 5, 15]


def test_nothing_is_divided_by_a_dim_that_can_be_0():
    solver = Solver()
    a, b = solver.input("a"), solver.input("b")
    _, writer = writer_over(solver, (a * b, b), 18)
    assert not writer.can_write((a,))
    with pytest.raises(Declined, match="no value at hand gives a"):
        writer.vector((a,))


@pytest.mark.parametrize("opset", [7, 9, 13, 14])
def test_a_reshape_is_right_on_empty_tensors(opset):
    solver = Solver()
    a, b, c = solver.input("a"), solver.input("b"), solver.input("c", low=1)
    results = [(b, a, 2 * c), (2 * a * c, b), (c, a * b, 2), (a, 2, b * c), (1, c, 2, b, a)]
    for result in results:
        x, writer = writer_over(solver, (2, a, b, c), opset)
        run = runner(writer, x, reshape(writer, x, (2, a, b, c), result))
        for sizes in itertools.product((0, 1, 3), (0, 1, 2), (1, 5)):
            given = dict(zip((dim.sole_unknown for dim in (a, b, c)), sizes))
            array = np.arange(2 * np.prod(sizes), dtype=np.float32).reshape(2, *sizes)
            expected = array.reshape([solver.evaluate(dim, given) for dim in result])
            np.testing.assert_array_equal(run(array), expected, strict=True)


@pytest.mark.parametrize("opset", [11, 13, 14])
def test_rebatch_writes_no_0_that_copies(opset):
    model = parse(
        "(float[2,A,B,4] x) => (float[?,?] y) { f = Flatten<axis=2>(x) y = Relu(f) }", opset
    )
    result = rebatch(model)
    onnx.checker.check_model(result, full_check=True)
    for optimised in (False, True):
        run = session(result, optimised).run
        for n, a, b in itertools.product((1, 2, 3), (0, 2), (0, 3)):
            x = np.arange(n * a * b * 4, dtype=np.float32).reshape(n, a, b, 4)
            np.testing.assert_array_equal(
                run(None, {"x": x})[0], x.reshape(n * a, b * 4), strict=True
            )
