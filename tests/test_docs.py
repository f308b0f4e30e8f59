"""The README's code runs, and the docs name everything that is public."""

import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_reshape_rules
from onnx_reshape_rules import rules
from onnx_reshape_rules._backends.profiles import PROFILES
from onnx_reshape_rules._cli.main import COMMANDS, parser
from tests.shapes.claims import all_tensors
from tests.support import (
    DATA,
    assert_contract,
    assert_outputs,
    feeds_at,
    op_types,
    parse,
    session,
    stored_feeds,
    targets,
)

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()
BERT = DATA / "exports" / "bert.dynamo.onnx"


def example(page, word):
    """The first Python block that holds the word."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return next(block for block in blocks if word in block)


@pytest.mark.parametrize("word", ["reshape_rules()", "optimize("])
def test_a_readme_example(word, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(BERT, "model.onnx")
    exec(example("README.md", word), {})
    rewritten = onnx.load("out.onnx")
    assert [0, 0, 4, 8] in targets(rewritten)
    assert_contract(onnx.load(BERT), rewritten, stored_feeds(BERT), tolerance=1e-5)


@pytest.fixture
def readme_command(command, tmp_path, monkeypatch):
    """Runs the first command that holds the word, and gives the model and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(word):
        lines = re.findall(r"onnx-reshape-rules (\w+) (tests/\S+)(.*)", README)
        name, model, flags = next(line for line in lines if word in " ".join(line))
        code, printed, errors = command(name, ROOT / model, *flags.split())
        assert (code, errors) == (0, "")
        return ROOT / model, printed

    return run


def test_the_readme_cleans_a_model(readme_command):
    model, printed = readme_command("clean")
    assert printed in README
    assert_contract(onnx.load(model), onnx.load("out.onnx"), stored_feeds(model))


def test_the_readme_frees_a_batch(readme_command):
    original = session(readme_command("rebatch")[0])
    (given,) = original.get_inputs()
    samples = np.random.default_rng(0).normal(size=(3, *given.shape)).astype("f")
    singly = zip(*(original.run(None, {given.name: sample}) for sample in samples))
    stacked = {given.name: np.concatenate(samples)}
    assert_outputs(onnx.load("out.onnx"), [(stacked, map(np.concatenate, singly))], 1e-5)


def test_the_readme_lowers_the_rank(readme_command):
    model, _ = readme_command("--max-rank")
    lowered, feeds = onnx.load("out.onnx"), stored_feeds(model)
    assert max(tensor.ndim for tensor in all_tensors(lowered, feeds)[0][1].values()) == 4
    assert_contract(onnx.load(model), lowered, feeds)


def test_the_readme_shows_shapes(readme_command):
    assert "requires seq <= 64" in readme_command("shapes")[1]


def test_the_readme_suits_a_backend(readme_command):
    model, _ = readme_command("--backend")
    fitted = onnx.load("out.onnx")
    assert None not in targets(fitted)
    assert_contract(onnx.load(model), fitted, feeds_at(fitted), 1e-5, same_interface=False)


@pytest.mark.parametrize(
    ("page", "names"),
    [("rules", rules.__all__), ("api", onnx_reshape_rules.__all__), ("backends", PROFILES)],
)
def test_every_public_name_is_documented(page, names):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    assert [name for name in names if f"`{name}" not in text] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_documented(name, capsys):
    with pytest.raises(SystemExit):
        parser().parse_args([name, "--help"])
    flags = set(re.findall(r"--[a-z][a-z-]*[a-z]\b(?!-)", capsys.readouterr().out)) - {"--help"}
    assert {flag for flag in flags if flag not in (ROOT / "docs/command.md").read_text()} == set()


def extended(word, model):
    names = {"model": model}
    exec(example("docs/extending.md", word), names)
    return names["cleaned"]


@pytest.mark.parametrize(("width", "left"), [(1, ["Neg"]), ("M", ["ReduceSum", "Neg"])])
def test_the_example_of_a_rule(width, left):
    model = parse(f"""(float[N,{width}] x) => (float[N,1] y) <int64[1] axes = {{1}}> {{
        s = ReduceSum(x, axes) y = Neg(s) }}""")
    cleaned = extended("(Rule)", model)
    assert op_types(cleaned) == left
    assert_contract(model, cleaned)


def test_the_example_of_an_op():
    model = parse("""(float[N,3,H,W] x) => (float[N,?,3,4] y)
        <int64[2] cut = {3,4}> { p = local.Patches<size=2>(x) s = Shape<end=2>(p)
        t = Concat<axis=0>(s, cut) y = Reshape<allowzero=1>(p, t) }
        <domain: "local", opset_import: ["": 18]> Patches <size> (a) => (b) {
        d = SpaceToDepth<blocksize=2>(a) c = Transpose<perm=[0,2,3,1]>(d)
        f = Flatten<axis=3>(c) n = Shape<end=1>(c) h = Shape<start=1, end=3>(c)
        m = ReduceProd(h) k = Shape<start=3>(c) t = Concat<axis=0>(n, m, k)
        b = Reshape<allowzero=1>(f, t) }""")
    functions = [model.functions.pop()]  # only the runtime knows what the op does
    assert targets(onnx_reshape_rules.cleanup(model)) == [None]
    cleaned = extended("shape_functions=", model)
    assert targets(cleaned) == [[0, 0, 3, 4]]
    for runnable in (model, cleaned):
        runnable.functions.extend(functions)
    assert_contract(model, cleaned, feeds_at(model, (2, 4)))
