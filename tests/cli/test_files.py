"""Files as people really have them: caches of links, text formats, closed pipes."""

import hashlib
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from packaging.version import Version

from onnx_reshape_rules import cleanup, optimize, verify
from onnx_reshape_rules._model import weights
from tests.support import DATA, assert_outputs, feeds_at, load, op_types, parse, runs

SMALL = DATA / "cases" / "computed-target-opset13.onnxtxt"
RNG = np.random.default_rng(0)


def tensor(name, *shape):
    return onnx.numpy_helper.from_array(RNG.integers(-4, 5, shape).astype("f"), name)


def save_external(model, path, threshold=1):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    location = f"{path.name}.data"
    onnx.save(copy, path, save_as_external_data=True, location=location, size_threshold=threshold)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def dense():
    model = parse("""(float[N,2,16] x) => (float[N,8] y) <int64[2] t = {-1,32}> {
        r = Reshape<allowzero=1>(x, t) m = MatMul(r, w) n = Neg(b) y = Add(m, n) }""")
    model.graph.initializer.extend([tensor("w", 32, 8), tensor("b", 8)])
    return model


@pytest.fixture
def cached(tmp_path, dense):
    """Hugging Face's layout: the model and its data are links into one folder of blobs."""
    snapshot, blobs = tmp_path / "snapshots" / "main", tmp_path / "blobs"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    save_external(dense, snapshot / "m.onnx")
    for name, blob in (("m.onnx", "1a"), ("m.onnx.data", "2b")):
        (snapshot / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    return snapshot / "m.onnx"


@pytest.mark.parametrize("flags", [[], ["--optimize"]])
@pytest.mark.parametrize("output", ["o.onnx", "snapshots/main/o.onnx", "snapshots/main/m.onnx"])
def test_a_cached_model_is_cleaned_and_its_blobs_kept(
    command, tmp_path, dense, cached, output, flags
):
    blobs = contents(tmp_path / "blobs")
    assert command("clean", cached, "-o", tmp_path / output, *flags)[0] == 0
    assert contents(tmp_path / "blobs") == blobs
    assert ("Neg" in op_types(onnx.load(tmp_path / output))) == (not flags)
    assert_outputs(tmp_path / output, runs(dense, feeds_at(dense)))


@pytest.mark.parametrize("blob", ["1a", "2b"])
def test_a_blob_is_no_place_for_the_output(command, tmp_path, cached, blob):
    blobs = contents(tmp_path / "blobs")
    assert command("clean", cached, "-o", tmp_path / "blobs" / blob)[0] == 2
    assert contents(tmp_path / "blobs") == blobs


def test_a_cached_model_is_verified(command, tmp_path, cached):
    assert command("clean", cached, "-o", tmp_path / "o.onnx", "--optimize", "--verify")[0] == 0
    assert verify(cached, optimize(ir.load(cached)))


def test_a_cached_link_may_lead_nowhere_else(command, tmp_path, cached):
    (tmp_path / "blobs" / "2b").rename(tmp_path / "elsewhere")
    (tmp_path / "blobs" / "2b").symlink_to(tmp_path / "elsewhere")
    code, _, error = command("clean", cached, "-o", tmp_path / "o.onnx")
    assert (code, "leaves the model's folder" in error) == (2, True)


@pytest.mark.parametrize("output", ["o.onnx", "other/o.onnx"])
def test_a_data_file_with_hard_links(command, tmp_path, dense, output):
    save_external(dense, tmp_path / "m.onnx")
    (tmp_path / "other").mkdir()
    os.link(tmp_path / "m.onnx.data", tmp_path / "twin")
    assert command("clean", tmp_path / "m.onnx", "-o", tmp_path / output, "--optimize")[0] == 0
    (tmp_path / "twin").unlink()
    assert_outputs(tmp_path / output, runs(dense, feeds_at(dense)))


@pytest.mark.parametrize(("name", "flags"), [("o.onnx", ["--share-weights"]), ("m.onnx", [])])
def test_data_in_a_subfolder_can_stay_there(command, tmp_path, dense, name, flags):
    (tmp_path / "weights").mkdir()
    expected = runs(dense, feeds_at(dense))
    onnx.save(dense, tmp_path / "m.onnx", save_as_external_data=True, location="weights/all")
    out = command("clean", tmp_path / "m.onnx", "-o", tmp_path / name, *flags)[1]
    assert ("in weights/all" in out, list(tmp_path.glob("*.data"))) == (True, [])
    assert_outputs(tmp_path / name, expected)


@pytest.mark.parametrize("verb", ["clean", "rebatch"])
@pytest.mark.parametrize("data", ["m.onnx.data", "o.onnx.data"])
def test_an_output_outlives_the_next_export(command, tmp_path, verb, data):
    model = parse("(float[1,32] x) => (float[1,8] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(tensor("w", 32, 8))
    expected = runs(model, feeds_at(model))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location=data)
    assert command(verb, tmp_path / "m.onnx", "-o", tmp_path / "o.onnx")[0] == 0
    (tmp_path / data).write_bytes(bytes(1024))
    assert_outputs(tmp_path / "o.onnx", expected)


def test_weights_outside_the_folder_cannot_be_shared(command, tmp_path, cached):
    output = cached.with_name("o.onnx")
    code, _, error = command("clean", cached, "-o", output, "--share-weights")
    assert (code, "cannot share" in error, output.exists()) == (2, True, False)


@pytest.mark.parametrize("flags", [[], ["--share-weights"]])
def test_alignment_ties_and_checksums(command, tmp_path, flags):
    model = parse("""(float[N,9] x) => (float[N,9] y, float[0] e) {
        a = Add(x, b) m = MatMul(a, w) y = MatMul(m, tied) e = Neg(none) }""")
    model.graph.initializer.extend([tensor("b", 9), tensor("w", 9, 9), tensor("none", 0)])
    save_external(model, tmp_path / "m.onnx")
    model = onnx.load(tmp_path / "m.onnx", load_external_data=False)
    model.graph.initializer.append(model.graph.initializer[1])
    model.graph.initializer[-1].name = "tied"
    digest = hashlib.sha1((tmp_path / "m.onnx.data").read_bytes()).hexdigest()
    for weight in weights.external_tensors(model):
        weight.external_data.add(key="checksum", value=digest)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())

    assert command("clean", tmp_path / "m.onnx", "-o", tmp_path / "o.onnx", *flags)[0] == 0
    written = onnx.load(tmp_path / "o.onnx", load_external_data=False)
    found = {t.name: weights.entries(t) for t in weights.external_tensors(written)}
    digest = hashlib.sha1((tmp_path / found["w"]["location"]).read_bytes()).hexdigest()
    assert {entries["checksum"] for entries in found.values()} == {digest}
    offsets = [int(found[name]["offset"]) for name in ("b", "w", "tied")]
    assert offsets == ([0, 36, 36] if flags else [0, 4096, 4096])
    assert_outputs(tmp_path / "o.onnx", runs(onnx.load(tmp_path / "m.onnx"), feeds_at(model)))


@pytest.mark.parametrize(
    ("step", "count"), [("fsync", 1), ("fsync", 2), ("replace", 1), ("replace", 2)]
)
def test_sigterm_leaves_all_or_nothing(command, tmp_path, dense, monkeypatch, step, count):
    save_external(dense, tmp_path / "m.onnx")
    (folder := tmp_path / "out").mkdir()
    owner, calls = os if step == "fsync" else Path, itertools.count(1)
    real = getattr(owner, step)

    def then_terminate(*arguments):
        real(*arguments)
        if next(calls) == count:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(owner, step, then_terminate)
    assert command("clean", tmp_path / "m.onnx", "-o", folder / "o.onnx")[0] == 143
    is_done = (step, count) == ("replace", 2)
    assert sorted(os.listdir(folder)) == ["o.onnx", "o.onnx.data"] * is_done


def test_the_file_is_what_protobuf_would_write(command, tmp_path):
    source = DATA / "exports" / "bert.dynamo.onnx"
    assert command("clean", source, "-o", tmp_path / "o.onnx")[0] == 0
    assert (tmp_path / "o.onnx").read_bytes() == cleanup(onnx.load(source)).SerializeToString()


def test_a_result_over_the_limit_of_protobuf_is_not_written(command, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx.checker, "MAXIMUM_PROTOBUF", 100)
    code, _, error = command("clean", SMALL, "-o", tmp_path / "o.onnx")
    assert (code, "2 GiB" in error, contents(tmp_path)) == (2, True, {})


@pytest.mark.parametrize("condition", ["c", "yes"])
def test_external_weights_inside_branches(command, tmp_path, condition):
    model = parse(f"""(float[N,32] x, bool c) => (float[N,8] y, float[32,8] z) <bool yes = {{1}}> {{
        y, z = If({condition}) <
            then_branch = a () => (float[N,8] p, float[32,8] w) {{ p = MatMul(x, w) }},
            else_branch = b () => (float[N,8] q, float[32,8] n) {{ q = MatMul(x, w) n = Neg(w) }}>
        }}""")
    for branch in model.graph.node[0].attribute:
        branch.g.initializer.append(tensor("w", 32, 8))
    save_external(model, tmp_path / "m.onnx")
    assert command("clean", tmp_path / "m.onnx", "-o", tmp_path / "o.onnx", "--optimize")[0] == 0
    onnx.checker.check_model(tmp_path / "o.onnx", full_check=True)
    feeds = [feed for c in (True, False) for feed in feeds_at(model, c=c)]
    assert_outputs(tmp_path / "o.onnx", runs(model, feeds))


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("name", ["o.json", "o.textproto", "o.pbtxt", "o.onnxtext", "o.pb", "o"])
def test_the_name_gives_the_format(command, tmp_path, name):
    assert command("clean", SMALL, "-o", tmp_path / name)[0] == 0
    assert command("clean", tmp_path / name, "-o", tmp_path / "back.onnx")[0] == 0
    expected = runs(load(SMALL), feeds_at(load(SMALL)))
    for path in (name, "back.onnx"):
        assert_outputs(onnx.load(tmp_path / path), expected)


def test_json_can_refer_to_external_weights(command, tmp_path, dense, cached):
    assert command("clean", cached, "-o", tmp_path / "o.json")[0] == 0
    assert_outputs(onnx.load(tmp_path / "o.json"), runs(dense, feeds_at(dense)))


@pytest.mark.skipif(Version(onnx.__version__) < Version("1.24"), reason="it may print six digits")
def test_text_keeps_odd_floats(command, tmp_path):
    model = parse("(float[4] x) => (float[4] y) { m = Add(x, w) y = Mul(m, k) }")
    odd = np.array([np.nan, -np.inf, -0.0, 1 / 3], "f"), np.array(0.1, "f")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, odd, "wk"))
    onnx.save(model, tmp_path / "m.onnx")
    assert command("clean", tmp_path / "m.onnx", "-o", tmp_path / "o.onnxtxt")[0] == 0
    written = map(onnx.numpy_helper.to_array, load(tmp_path / "o.onnxtxt").graph.initializer)
    assert list(map(str, written)) == list(map(str, odd))


def test_text_that_would_lose_weights_is_not_written(command, tmp_path, cached):
    (tmp_path / "out").mkdir()
    code, _, error = command("clean", cached, "-o", tmp_path / "out" / "o.onnxtxt")
    assert (code, "write .onnx" in error, contents(tmp_path / "out")) == (2, True, {})


@pytest.mark.parametrize("name", ["old.json", "old.textproto"])
def test_binary_under_the_name_of_a_text_still_opens(command, tmp_path, name):
    (tmp_path / name).write_bytes(load(SMALL).SerializeToString())
    assert command("clean", tmp_path / name, "-o", tmp_path / "o.onnx")[0] == 0


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", '{"model_type": "bert"}', "not ONNX JSON"),
        ("list.json", "[1]", "not ONNX JSON"),
        ("caffe.prototxt", "layer { name: 'conv' }", "not protobuf text"),
        ("deep.textproto", "graph { node { attribute {" + " g { node { attribute {" * 999, "deep"),
    ],
    ids=lambda value: value[:16],
)
def test_text_that_is_no_model(command, tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    code, _, error = command("check", tmp_path / name)
    assert (code, cause in error.split(name)[-1]) == (2, True)


def test_a_closed_pipe_is_quiet_and_the_model_is_still_written(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["clean", SMALL, "-o", tmp_path / "o.onnx", "--changes"]
    done = subprocess.run(
        [sys.executable, "-m", "onnx_reshape_rules", *arguments],
        stdout=writer,
        stderr=subprocess.PIPE,
    )
    os.close(writer)
    assert (done.returncode, done.stderr, (tmp_path / "o.onnx").exists()) == (0, b"", True)


def test_a_write_protected_output_is_left_alone(command, tmp_path):
    (output := tmp_path / "out.onnx").write_bytes(b"precious")
    output.chmod(0o444)
    code, _, error = command("clean", SMALL, "-o", output)
    assert (code, contents(tmp_path)) == (2, {"out.onnx": b"precious"})
    assert "is write-protected" in error
