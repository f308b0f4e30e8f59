import errno
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.rules.models import reshape
from tests.support import DATA, assert_outputs, case, feeds_at, load, parse, runs, targets

BERT = DATA / "exports" / "bert.dynamo.onnx"
SMALL = DATA / "cases" / "computed-target-opset13.onnxtxt"


def test_clean_prints_counts(tmp_path):
    arguments = [
        sys.executable,
        "-m",
        "onnx_reshape_rules",
        "clean",
        BERT,
        "-o",
        tmp_path / "o.onnx",
    ]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert ("computed targets 12 0" in rows, "allowzero=1 8 0" in rows, done.stderr) == (
        True,
        True,
        "",
    )


@pytest.mark.parametrize("sizes", ["2,12", "2x12", " 2, 12", "2 12", "[2,12]"])
def test_ways_to_write_a_shape(command, tmp_path, sizes):
    model = reshape("N,12", [-1, 3])
    model.graph.input[0].name = model.graph.node[-1].input[0] = "input:0"
    onnx.save(model, tmp_path / "m.onnx")
    assert (
        command(
            "clean",
            tmp_path / "m.onnx",
            "-o",
            tmp_path / "m.onnx",
            "--input-shape",
            f"input:0:{sizes}",
        )[0]
        == 0
    )
    assert load(tmp_path / "m.onnx").graph.output[0].type.tensor_type.shape.dim[0].dim_value == 8


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input-shape", "x:2,1.5"], "expected NAME:SIZES"),
        (["--input-shape", "z:2,12"], "inputs are: x [N, 12]"),
        (["--backend", "npu"], "helayers"),
        (["--tolerance", "1"], "--verify"),
    ],
)
def test_wrong_flags(command, tmp_path, flags, message):
    code, _, error = command("clean", SMALL, "-o", tmp_path / "o.onnx", *flags)
    assert (code, message in error, list(tmp_path.iterdir())) == (2, True, [])


def test_a_refusal_is_listed_and_the_model_still_written(command, tmp_path):
    code, out, _ = command(
        "clean", SMALL, "-o", tmp_path / "o.onnx", "--backend", "helayers", "--optimize"
    )
    assert (code, "--input-shape" in out, (tmp_path / "o.onnx").exists()) == (1, True, True)


CYCLE = parse("(float[N] x) => (float[N] y) { y = Add(x, m) m = Neg(y) }")
UNDEFINED = parse("(float[N] x) => (float[N] y) { y = Add(x, m) }")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing.onnx", None, "No such file"),
        ("folder.onnx", "folder", "directory"),
        ("empty.onnx", b"", "empty"),
        ("short.onnx", BERT.read_bytes()[:5000], "cut short"),
        ("lfs.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        ("page.onnx", b"<html>Not found</html>", "not an ONNX model"),
        ("text.onnxtxt", b"hello", "not ONNX text"),
        ("cycle.onnx", CYCLE.SerializeToString(), "cycle"),
        ("undefined.onnx", UNDEFINED.SerializeToString(), "nothing defines it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(command, tmp_path, name, content, cause):
    path = tmp_path / name
    if content == "folder":
        path.mkdir()
    elif content is not None:
        path.write_bytes(content)
    for arguments in (
        ["clean", path, "-o", tmp_path / "o.onnx"],
        ["check", path],
        ["verify", SMALL, path],
    ):
        code, out, error = command(*arguments)
        assert (code, out, error.count("\n")) == (2, "", 1)
        assert name in error
        assert cause in error.split(name)[-1]


def test_files_as_people_save_them(command, tmp_path):
    text = tmp_path / "mon modèle.ONNXTXT"
    text.write_bytes(b"\xef\xbb\xbf" + SMALL.read_bytes().replace(b"\n", b"\r\n"))
    assert command("clean", text, "-o", tmp_path / "模型 1.ONNX")[0] == 0
    assert command("clean", tmp_path / "模型 1.ONNX", "-o", tmp_path / "back.onnxtxt")[0] == 0
    assert targets(load(tmp_path / "back.onnxtxt")) == [[-1, 3, 4]]


def test_names_stay_text(command, tmp_path):
    model = case("baked-batch-one-target")
    model.graph.node[0].name = "é\x1b[2J\n\u202e"
    onnx.save(model, tmp_path / "m.onnx")
    assert r"é\x1b[2J\n\u202e" in command("check", tmp_path / "m.onnx")[1]


@pytest.fixture
def external(tmp_path):
    """A model whose weights, and even its target, are in a data file."""
    model = parse(
        "(float[N,2,64] x) => (float[?,?] y) { r = Reshape<allowzero=1>(x, t) y = MatMul(r, w) }"
    )
    weights = np.arange(128 * 8, dtype="f").reshape(128, 8)
    model.graph.initializer.extend(
        map(onnx.numpy_helper.from_array, (weights, np.array([-1, 128])), "wt")
    )
    expected = runs(model, feeds_at(model))
    for folder in ("in", "out"):
        (tmp_path / folder).mkdir()
    path = tmp_path / "in" / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    return path, expected


@pytest.mark.parametrize("flags", [[], ["--optimize"]])
@pytest.mark.parametrize("output", ["in/m.onnx", "in/other.onnx", "out/m.onnx"])
def test_external_weights_stay_in_reach(command, tmp_path, external, output, flags):
    path, expected = external
    data = path.with_name("m.onnx.data").read_bytes()
    for _ in range(2):
        assert command("clean", path, "-o", tmp_path / output, *flags)[0] == 0
    assert path.with_name("m.onnx.data").read_bytes() == data
    assert len(list((tmp_path / "out").iterdir())) in (0, 2)
    rewritten = onnx.load(tmp_path / output)
    assert not rewritten.graph.node[-2].attribute
    assert_outputs(rewritten, expected)


def test_external_weights_can_be_verified(command, tmp_path, external):
    path = tmp_path / "m.onnx"  # onnxruntime loads no model whose target is external
    onnx.save(onnx.load(external[0]), path, save_as_external_data=True, size_threshold=100)
    assert command("clean", path, "-o", tmp_path / "out" / "m.onnx", "--verify")[0] == 0


def test_the_data_file_is_no_place_for_the_output(command, external):
    code, _, error = command("clean", external[0], "-o", external[0].with_name("m.onnx.data"))
    assert (code, "own data file" in error) == (2, True)


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("gone.data", "is missing"),
        ("../out/w.data", "leaves the model's folder"),
        ("link", "leaves"),
        ("short", "cut short"),
    ],
)
def test_bad_external_data(command, tmp_path, external, location, cause):
    path, _ = external
    (tmp_path / "out" / "w.data").write_bytes(bytes(9000))
    path.with_name("link").symlink_to(tmp_path / "out" / "w.data")
    path.with_name("short").write_bytes(bytes(9))
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    code, _, error = command("check", path)
    assert (code, cause in error) == (2, True)


@pytest.mark.parametrize("failing_call", [1, 2])
@pytest.mark.parametrize(
    ("fault", "exit_code"), [(OSError(errno.ENOSPC, "disk full"), 2), (KeyboardInterrupt(), 130)]
)
def test_a_failed_write_leaves_things_as_they_were(
    command, tmp_path, external, monkeypatch, fault, exit_code, failing_call
):
    calls = []

    def fsync(descriptor):
        calls.append(descriptor)
        if len(calls) == failing_call:
            raise fault

    monkeypatch.setattr(os, "fsync", fsync)
    output = tmp_path / "out" / "m.onnx"
    output.write_bytes(b"earlier")
    assert command("clean", external[0], "-o", output)[0] == exit_code
    assert (list(output.parent.iterdir()), output.read_bytes()) == ([output], b"earlier")


@pytest.mark.parametrize("flags", [[], ["--optimize"]])
@pytest.mark.parametrize("name", ["rank2-target", "branch-always-fails"])
def test_clean_prints_the_errors_that_check_finds(command, tmp_path, name, flags):
    path = DATA / "faults" / f"{name}.onnxtxt"
    title, place, advice = command("check", path)[1].splitlines()[:3]
    code, out, _ = command("clean", path, "-o", tmp_path / "o.onnx", *flags)
    assert (code, title) == (1, "error [invalid-reshape] x1")
    assert all(part in out for part in (title, place.partition(": ")[2], advice))
    assert "None" not in out
    assert (tmp_path / "o.onnx").exists()


def test_a_rewrite_is_found_with_changes_and_left_out_with_skip(command, tmp_path):
    clean = "clean", SMALL, "-o", tmp_path / "o.onnx", "--changes"
    change = command(*clean)[1].splitlines()[0]
    assert change.startswith("MaterializeReshapeShape at y: ")
    assert change.endswith("Reshape computed [N, 3, 4] => Reshape [-1, 3, 4]")
    assert "Materialize" not in command(*clean, "--skip", "MaterializeReshapeShape")[1]
    assert targets(load(tmp_path / "o.onnx")) == [None]
    code, _, error = command(*clean, "--skip", "Materialise")
    assert (code, "are MaterializeReshapeShape, " in error, len(error) < 300) == (2, True, True)


def test_missing_feeds_stop_a_command_before_its_work(command, tmp_path):
    flags = "-o", tmp_path / "o.onnx", "--changes", "--verify", "--feeds", tmp_path / "no.npz"
    code, printed, error = command("clean", SMALL, *flags)
    assert (code, printed, "no.npz: No such file" in error) == (2, "", True)


@pytest.mark.parametrize(("shape", "is_idle"), [("x:1,3,-1,-1", True), ("x:1,3,-1,64", False)])
def test_resize_says_when_no_size_changed(command, tmp_path, shape, is_idle):
    model = DATA / "static" / "yolohead.dynamo.b1.onnx"
    code, printed, _ = command("resize", model, "-o", tmp_path / "o.onnx", "--input-shape", shape)
    assert (code, "no size changed" in printed) == (0, is_idle)


@pytest.mark.parametrize(
    ("words", "step"),
    [
        ("clean -o o.onnx --verify", "loading both models"),
        ("relayout -o o.onnx --layout x:NC:CN", "moving the Transposes"),
        ("check", "reading"),
    ],
)
def test_a_terminal_shows_each_step_and_is_left_clear(command, monkeypatch, tmp_path, words, step):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    status = command(*words.split(), SMALL)[2]
    assert (f" s: {step}" in status, status.endswith("\r\x1b[K")) == (True, True)


def test_check_says_that_an_old_opset_was_not_tidied(command, tmp_path):
    model = parse("(float[2,3] x) => (float[2,3] y) { y = Relu(x) }")
    model.opset_import[0].version = 8
    onnx.save(model, tmp_path / "m.onnx")
    assert command("check", tmp_path / "m.onnx")[1].startswith("No rule ran")


def test_check_offers_all_only_if_it_left_something_out(command):
    assert "--all" in command("check", BERT)[1]
    assert "--all" not in command("check", DATA / "wanted" / "unet-skip-needs-multiple.onnxtxt")[1]


def test_shapes_groups_places_that_are_alike(command, tmp_path):
    model = parse("""(float[N] x) => (int64[1,?] a, int64[1,?] b)
        { a = NonZero(x) n = Relu(x) b = NonZero(n) }""")
    onnx.save(model, tmp_path / "m.onnx")
    printed = command("shapes", tmp_path / "m.onnx")[1]
    assert (printed.count("first lost at"), "lost at NonZero a and 1 more" in printed) == (1, True)
