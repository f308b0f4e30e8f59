"""What the benchmarks share: the corpus, peak memory, and tables."""

import argparse
import importlib.util
import re
import shutil
from pathlib import Path

CORPUS = Path(__file__).parent / "corpus"
VERDICTS = ("right", "refused", "fails", "wrong")


def corpus_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", nargs="?", type=Path, help="default: export the corpus")
    return parser


def _export_corpus(folder):
    from benchmarks.export import export_corpus

    export_corpus(folder)


def models_in(folder, default=CORPUS, export=_export_corpus):
    if folder is None and not default.exists():
        draft = default.with_suffix(".part")
        shutil.rmtree(draft, ignore_errors=True)
        export(draft)
        draft.rename(default)
    paths = sorted((folder or default).glob("*.onnx"))
    if not paths:
        raise SystemExit(f"{folder} holds no .onnx file")
    return paths


def require_installed(*peers):
    """One that is missing would count as failing on every model."""
    if missing := [name for name in peers if importlib.util.find_spec(name) is None]:
        raise SystemExit(f"{', '.join(missing)}: not installed; see docs/benchmarks.md")


def peak_megabytes():
    """Of this process, on Linux. `ru_maxrss` would count the parent's peak too."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles):
    print_row(*titles)
    print("|" + "---|" * len(titles))
