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


def test_the_readme_cleans_a_model(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, flags = re.search(r"onnx-reshape-rules clean (tests/\S+)(.*)", README).groups()
    code, printed, errors = command("clean", ROOT / model, *flags.split())
    assert (code, errors, printed in README) == (0, "", True)
    assert_contract(onnx.load(ROOT / model), onnx.load("out.onnx"), stored_feeds(ROOT / model))


def test_the_readmes_table_holds_valid_commands():
    lines = re.findall(r"\| \[`(\w+ model\.onnx[^`]*)`\]", README)
    assert {parser().parse_args(line.split()).command for line in lines} == set(COMMANDS)


def test_the_tutorial(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs/tutorial.md").read_text()
    shutil.copy(ROOT / re.search(r"cp (\S+) detector.onnx", text)[1], "detector.onnx")
    for line, shown in re.findall(r"^\$ onnx-reshape-rules (.*)\n([^$`]*)", text, re.MULTILINE):
        printed = command(*line.split())[1]
        pattern = r"(?:.*\n)*".join(map(re.escape, shown.split("...\n")))
        assert re.fullmatch(pattern, printed), printed
    images = np.random.default_rng(0).normal(size=(4, 3, 64, 96)).astype("f")
    larger = session("larger.onnx")
    singly = zip(*(larger.run(None, {"x": image[None]}) for image in images))
    expected = [({"x": images.transpose(0, 2, 3, 1)}, list(map(np.concatenate, singly)))]
    assert_outputs(onnx.load("final.onnx"), expected, 1e-5)
    Path("final.onnx").unlink()
    exec(example("docs/tutorial.md", "resize("), {})
    assert_outputs(onnx.load("final.onnx"), expected, 1e-5)


def test_each_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, name, anchor))
    assert broken == []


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
