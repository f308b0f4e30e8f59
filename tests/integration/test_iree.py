"""IREE, through its ONNX importer and its CPU backend."""

import pytest

from tests.integration.backends import run_iree
from tests.integration.small import fault, verdicts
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
