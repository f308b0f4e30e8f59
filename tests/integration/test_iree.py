"""IREE, through its ONNX importer and its CPU backend."""

import pytest

from tests.integration.backends import run_iree
from tests.integration.small import fault, verdicts
from tests.rules.layouts.models import build
from tests.rules.models import reshape

PROFILE = {"backend": "iree"}


@pytest.mark.parametrize(
    "model",
    [fault("iree-flatten-two-dynamic"), fault("iree-fused-chain"), reshape("B,S,6", [-1, 1, "d2"])],
    ids=["Flatten", "chain", "computed target"],
)
def test_the_default_and_the_profile_run(model):
    assert verdicts(run_iree, model, {}, PROFILE)[1:] == [True, True]


@pytest.mark.parametrize(("shape", "target"), [("B,S,4,8", [-1, 32]), ("B,S,6", [-1, 3])])
def test_a_merge_is_wrong_before_and_right_after(shape, target):
    assert verdicts(run_iree, reshape(shape, target), PROFILE) == [False, True]


def test_a_depth_to_space_by_three_is_neither_brought_in_nor_left():
    assert verdicts(run_iree, fault("iree-pixel-shuffle-by-three"), {"max_rank": 4}) == [True, True]
    model = build("float[1,18,2,4] x", 'y = DepthToSpace<blocksize=3, mode="CRD">(x)', 13)
    assert verdicts(run_iree, model, PROFILE) == [False, True]
