"""The README's code runs, and the docs name everything that is public."""

import re
import shutil
from pathlib import Path

import onnx
import pytest

import onnx_reshape_rules
from onnx_reshape_rules import rules
from onnx_reshape_rules._backends.profiles import PROFILES
from onnx_reshape_rules._cli.main import COMMANDS, parser
from tests.support import DATA, assert_contract, stored_feeds, targets

ROOT = Path(__file__).parents[1]
BERT = DATA / "exports" / "bert.dynamo.onnx"


def readme_example(word):
    """The first Python block that holds the word."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    return next(block for block in blocks if word in block)


@pytest.mark.parametrize("word", ["reshape_rules()", "optimize("])
def test_a_readme_example(word, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(BERT, "model.onnx")
    exec(readme_example(word), {})
    rewritten = onnx.load("out.onnx")
    assert [0, 0, 4, 8] in targets(rewritten)
    assert_contract(onnx.load(BERT), rewritten, stored_feeds(BERT), tolerance=1e-5)


def test_the_readme_shows_what_the_command_prints(command, tmp_path):
    counts = command("clean", BERT, "-o", tmp_path / "out.onnx")[1].split("wrote")[0]
    assert counts in (ROOT / "README.md").read_text()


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
