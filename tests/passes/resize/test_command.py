"""The `resize` command."""

import numpy as np
import onnx
import pytest

from tests.passes.resize.test_evidence import decoded, image, sequence
from tests.passes.resize.tracing import assert_runs_as, feed_for
from tests.support import load, session

BUILD = image(decoded)


@pytest.fixture
def files(tmp_path):
    onnx.save(BUILD(16, 16), tmp_path / "in.onnx", save_as_external_data=True, size_threshold=200)
    return tmp_path / "in.onnx", "-o", tmp_path / "out.onnx"


def test_it_says_what_had_no_reference(command, files):
    code, printed, _ = command("resize", *files, "--input-shape", "x:1,4,12,24", "--verify")
    assert code == 0
    assert "at the exported size: same outputs" in printed and "had no reference" in printed
    assert "output mul" in printed and "[90, 4]" in printed
    stored = onnx.load(files[-1], load_external_data=False)
    assert any(map(onnx.external_data_helper.uses_external_data, stored.graph.initializer))
    assert_runs_as(load(files[-1]), BUILD(12, 24))


@pytest.mark.parametrize("error", [0, 1])
def test_feeds_may_bring_the_expected_outputs(command, files, tmp_path, error):
    twin = BUILD(12, 24)
    feed, (output,) = feed_for(twin), twin.graph.output
    np.savez(tmp_path / "f.npz", **feed, **{output.name: session(twin).run(None, feed)[0] + error})
    flags = "--input-shape", "x:1,4,h,w", "--verify", "--feeds", tmp_path / "f.npz"
    code, printed, _ = command("resize", *files, *flags)
    assert (code, files[-1].exists()) == (error, not error)
    assert ("different" if error else "the expected values") in printed


def test_a_refusal_lists_its_places_and_the_flags_settle_them(command, tmp_path):
    build = sequence(lambda g, x, t: g.Gather(g.Mul(x, 12.0, name="k"), t - 1, axis=1, name="last"))
    onnx.save(build(12), tmp_path / "in.onnx")
    arguments = (
        "resize",
        tmp_path / "in.onnx",
        "-o",
        tmp_path / "out.onnx",
        "--input-shape",
        "x:1,5,8",
    )
    code, _, errors = command(*arguments)
    assert (code, errors.count("\n- "), (tmp_path / "out.onnx").exists()) == (2, 2, False)
    assert command(*arguments, "--follow", "last", "--keep", "k")[0] == 0
    assert_runs_as(load(tmp_path / "out.onnx"), build(5))


def test_a_pin_of_a_fixed_size_points_here(command, files):
    code, _, errors = command("clean", *files, "--input-shape", "x:1,4,12,24")
    assert code == 2 and "use resize" in errors
