"""ggmlR, at a batch of 1. It needs Rscript, with the packages ggmlR and jsonlite."""

import numpy as np
import pytest

from onnx_reshape_rules import cleanup
from tests.integration.backends import is_right, run_ggmlr
from tests.integration.small import fault, verdicts
from tests.rules.models import reshape
from tests.support import DATA, load, runs, stored_feeds

PROFILE = {"backend": "ggmlr"}


@pytest.mark.parametrize("name", ["ggmlr-flatten-batch1", "ggmlr-copy-from-leading-one"])
def test_what_ran_still_runs(name):
    assert all(verdicts(run_ggmlr, fault(name), {}, PROFILE, {"backend": "explicit"}, B=1))


def test_a_copy_beside_a_minus_one_is_wrong_with_no_error():
    outputs = run_ggmlr(reshape("B,6,3,4", [0, 6, -1]), {"x": np.ones((1, 6, 3, 4))})
    assert outputs[0].shape == (6, 6, 2)


@pytest.mark.parametrize(
    ("shape", "target"), [("1,3,4", [0, 12]), ("N,3,4", [0, -1]), ("B,S,6", [0, 0, 2, 3])]
)
def test_a_copy_behind_a_leading_1_is_wrong_before_and_right_after(shape, target):
    assert verdicts(run_ggmlr, reshape(shape, target), PROFILE, N=1, B=1) == [False, True]


def test_a_trailing_1_does_no_harm():
    assert verdicts(run_ggmlr, reshape("2,3,1", [0, -1]), PROFILE) == [True, True]


def test_a_whole_export_comes_to_run():
    path = DATA / "exports" / "yolohead.dynamo.onnx"
    feed, expected = runs(path, [f for f in stored_feeds(path) if len(*f.values()) == 1])[0]
    assert not is_right(run_ggmlr, load(path), feed, expected)
    assert is_right(run_ggmlr, cleanup(load(path), **PROFILE), feed, expected)
