"""What is remembered for one layer or model holds for the next, or is worked out again."""

import subprocess
import sys

import pytest

from onnx_reshape_rules import cleanup
from onnx_reshape_rules._dims.remembering import remembered_with_bounds
from onnx_reshape_rules._dims.reshape import reshaped_dims
from onnx_reshape_rules._dims.solver import Solver
from tests.support import DATA, assert_contract, feeds_at, load, parse, targets


def solver_with(**bounds):
    solver = Solver()
    return solver, solver.input("N", **bounds)


@pytest.fixture
def asked():
    return []


@pytest.fixture
def span(asked):
    @remembered_with_bounds
    def span(solver, dim):
        asked.append(dim)
        return solver.lower(dim), solver.upper(dim)

    return span


def test_a_result_is_shared_by_solvers_with_the_same_bounds(span, asked):
    assert span(*solver_with(low=1, high=8)) == span(*solver_with(low=1, high=8)) == (1, 8)
    assert len(asked) == 1


def test_and_by_no_other(span):
    for low, high in ((1, 8), (0, 8), (0, 4), (1, 8)):
        assert span(*solver_with(low=low, high=high)) == (low, high)


def test_a_bound_that_the_solver_had_at_hand_counts_too(span):
    solver, size = solver_with(low=1, high=8)
    assert span(solver, size) == (1, 8)
    other, _ = solver_with(high=8)
    assert (other.lower(size), other.upper(size)) == span(other, size) == (0, 8)
    assert span(solver, size) == (1, 8)


def test_so_do_those_of_an_inner_function_that_was_recalled(span):
    outer = remembered_with_bounds(lambda solver, dim: span(solver, dim))
    solver, size = solver_with(low=1, high=8)
    assert span(solver, size) == outer(solver, size) == (1, 8)
    assert outer(*solver_with(high=8)) == (0, 8)


def test_what_a_branch_learns_does_not_leak_through_it(span):
    solver, size = solver_with(high=8)
    branch = solver.fork()
    branch.require_at_least(size, 2, "")
    assert (span(branch, size), span(solver, size)) == ((2, 8), (0, 8))


def test_a_new_fact_renews_what_a_reshape_gives():
    solver, rows = solver_with()
    columns = solver.input("M")

    def swapped():
        return reshaped_dims(solver, (rows, columns), (columns, rows), False, pytest.fail)

    assert swapped() != (columns, rows)  # a 0 among them would copy
    solver.require_at_least(rows, 1, "")
    solver.require_at_least(columns, 1, "")
    assert swapped() == (columns, rows)


def test_a_promise_for_one_run_does_not_reach_the_next():
    model = parse(
        """(float[N,M,6] x) => (float[?,?,2,3] y) <int64[2] tail = {2,3}> {
        t = Transpose<perm=[1,0,2]>(x) n = Shape<end=1>(x) m = Shape<start=1,end=2>(x)
        s = Concat<axis=0>(n, m, tail) y = Reshape(t, s) }"""
    )
    plain = cleanup(model)
    promised = cleanup(model, dims={"M": 2}, assume_nonempty=True)
    assert targets(promised) != targets(plain)
    feeds = [feed for feed in feeds_at(model, (1, 2)) if feed["x"].shape[1] == 2]
    assert_contract(model, promised, feeds, same_interface=False)
    assert cleanup(model) == plain
    assert_contract(model, plain)


def test_a_fresh_process_writes_the_same_model(tmp_path):
    path, out = DATA / "exports" / "gpt2.ts17.onnx", tmp_path / "out.onnx"
    command = [sys.executable, "-m", "onnx_reshape_rules", "clean", path, "-o", out]
    subprocess.run(command, check=True, capture_output=True)
    cleanup(load(path), assume_nonempty=True)
    assert load(out).graph == cleanup(load(path)).graph
