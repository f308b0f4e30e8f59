"""The algebra against numpy, on tensors that count, with dims of 0 and 1."""

import itertools
import math

import numpy as np
import pytest

from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._layouts.factors import (
    Place,
    factor_first,
    overlaps,
    places_after_reshape,
    without_factor,
)
from onnx_reshape_rules._layouts.frames import frame_dims, frame_of, layout_of
from onnx_reshape_rules._layouts.layout import STILL, Layout, Shuffle
from onnx_reshape_rules._layouts.steps import Step
from onnx_reshape_rules._layouts.transposes import fewest_nodes, spell_layout, within_rank
from tests.layouts.small_runs import (
    SIZES,
    SOLVER,
    A,
    B,
    at,
    counting,
    regroupings,
    runs,
    through_layout,
    through_steps,
    transpose,
)


def any_view(source, result):
    return [Step("Reshape", None, source, result)]


def assert_same(actual, expected, what):
    assert actual.shape == expected.shape and np.array_equal(actual, expected), what


def test_every_small_run(whole):
    """It is one layout, which inverts, has a spelling, and survives being read as a frame."""
    joined = framed = 0
    for steps in runs(3) if whole else itertools.islice(runs(3), 0, None, 211):
        layout = Layout.of_steps(steps, SOLVER)
        plan = spell_layout(SOLVER, layout, 4, any_view)
        frame = frame_of(SOLVER, layout)
        assert fewest_nodes(SOLVER, layout) <= len(plan), steps
        assert layout.then(layout.inverse(), SOLVER).is_identity, steps
        for sizes in SIZES if static(layout.source) is None else SIZES[:1]:
            tensor = counting(at(layout.source, sizes))
            expected = through_steps(tensor, steps, sizes)
            assert_same(through_layout(tensor, layout, sizes), expected, steps)
            assert_same(through_layout(expected, layout.inverse(), sizes), tensor, steps)
            assert_same(through_steps(tensor, plan, sizes), expected, steps)
            if frame is not None:
                again = layout_of(frame, layout.source)
                assert_same(through_layout(tensor, again, sizes), expected, steps)
        joined += len(layout.shuffles) < 2
        framed += frame is not None and frame_dims(frame) == layout.result
    assert joined > framed > 300


@pytest.mark.parametrize("rank", [5, 6])
def test_every_permutation_can_be_done_at_rank_4(rank):
    dims = (2, 3, 2, 3, 2, 2)[:rank]
    for perm in list(itertools.permutations(range(rank)))[1:]:
        parts = within_rank(Shuffle.of(dims, perm), 4)
        assert max(len(part.factors) for part in parts) <= 4 and len(parts) <= 3
        layout = Layout(dims, transpose(dims, perm).result, tuple(parts))
        tensor = counting(dims)
        assert_same(through_layout(tensor, layout, ()), tensor.transpose(perm), perm)


@pytest.mark.parametrize(
    ("dims", "perm", "shuffle"),
    [
        ((B, 2, 4, 3, 4, 8), (0, 1, 3, 2, 4, 5), Shuffle((B * 2, 4, 3, 32), (0, 2, 1, 3))),
        ((B, 2, 3, A, 5), (0, 2, 1, 3, 4), Shuffle((B, 2, 3, A * 5), (0, 2, 1, 3))),
        ((A, 1, B), (1, 0, 2), STILL),
        ((2, 0, 3), (2, 1, 0), STILL),
    ],
)
def test_a_transpose_is_held_at_its_lowest_rank(dims, perm, shuffle):
    assert Shuffle.of(dims, perm) == shuffle


def test_cuts_that_do_not_line_up_stay_apart():
    twice = [transpose((2, 3), (1, 0)), *any_view((3, 2), (2, 3)), transpose((2, 3), (1, 0))]
    layout = Layout.of_steps(twice, SOLVER)
    assert len(layout.shuffles) == 2
    assert frame_of(SOLVER, layout) is None


def test_one_factor_lands_where_all_of_them_do():
    """`overlaps`, `places_after_reshape` and numpy agree on each factor of each small shape."""
    compared = 0
    for source in itertools.product((2, 3, 4, 6), repeat=3):
        for result in regroupings(source, 3):
            pieces = overlaps(SOLVER, source, result) or ()
            for index, (size, left, right) in enumerate(pieces):
                old = Place(left, math.prod(p.size for p in pieces[:index] if p.left == left))
                new = Place(right, math.prod(p.size for p in pieces[:index] if p.right == right))
                found = places_after_reshape(without_factor(source, left, size), old, result, size)
                assert [place for place, _ in found] == [new]
                before, after = (
                    factor_first(counting(dims), place, size).reshape(size, -1)
                    for dims, place in ((source, old), (result, new))
                )
                assert_same(after, before, (source, result))
                compared += 1
    assert compared > 1000
