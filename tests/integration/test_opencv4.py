"""OpenCV 4, which cannot share an environment with OpenCV 5. It goes wrong without an error."""

import cv2
import pytest

from onnx_reshape_rules import check, cleanup
from tests.integration.backends import is_right, run_opencv
from tests.integration.small import chains, fault, verdicts
from tests.rules.models import chain, reshape
from tests.support import DATA, load, runs, stored_feeds

PROFILE = {"backend": "opencv4"}


def test_it_is_opencv_4():
    assert cv2.__version__.startswith("4.")


@pytest.mark.parametrize("name", ["opencv4-two-unsqueezes", "opencv4-squeeze-then-flatten"])
def test_what_ran_still_runs(name):
    assert verdicts(run_opencv, fault(name), {}, PROFILE) == [True, True, True]


@pytest.mark.parametrize(
    "model",
    [
        chain("2,4", ("Relu",), ("Unsqueeze", [2, 3])),
        chain("N,3,1,1", ("Relu",), ("Squeeze", [2, 3])),
        chain("N,3,4", ("Relu",), ("Unsqueeze", [1])),
        chain("N,3,4", ("Relu",), ("Flatten", 0)),
        reshape("B,S,6", ["d0", "d1", 2, 3]),
    ],
    ids=["several axes", "Squeeze", "Unsqueeze", "Flatten", "computed target"],
)
def test_each_refused_form_is_wrong_before_and_right_after(model):
    assert verdicts(run_opencv, model, PROFILE) == [False, True]


@pytest.mark.parametrize("batch", [1, 2])
def test_no_chain_is_lost_and_none_is_wrong_unreported(batch):
    for name, model in chains(150).items():
        before, default, fitted = verdicts(run_opencv, model, {}, PROFILE, N=batch, B=batch)
        assert default >= before <= fitted, name
        assert fitted or "backend-refuses" in {f.code for f in check(model, **PROFILE)}, name


@pytest.mark.parametrize("name", ["channelshuffle.ts11", "yolohead.dynamo", "yolohead.ts13"])
def test_a_whole_export_comes_to_run(name):
    path = DATA / "exports" / f"{name}.onnx"
    feed, expected = runs(path, stored_feeds(path)[:1])[0]
    assert not is_right(run_opencv, load(path), feed, expected)
    assert is_right(
        run_opencv, cleanup(load(path), **PROFILE, assume_nonempty=True), feed, expected
    )
