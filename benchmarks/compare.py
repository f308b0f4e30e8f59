"""Us and the three peers on a folder of models: what breaks, what is left, time and memory."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import onnx_ir as ir

from benchmarks.common import corpus_parser, models_in, print_header, print_row, require_installed
from benchmarks.tools import NONEMPTY, PEERS, TOOLS
from onnx_reshape_rules import verify
from onnx_reshape_rules._cli.counts import Counts, count
from tests.support import assert_outputs, runs, stored_feeds

ROUNDS = 3


def is_unbroken(original, rewritten, tool):
    tolerance = 1e-4 if tool in (*PEERS, "optimize") else 0
    try:
        onnx.checker.check_model(rewritten)
        if not original.with_suffix(".feeds.json").exists():
            options = {"tolerance": tolerance, "assume_nonempty": tool in NONEMPTY}
            return verify(original, rewritten, **options).status != "different"
        feeds = stored_feeds(original)
        if tool in NONEMPTY:
            feeds = [feed for feed in feeds if all(array.size for array in feed.values())]
        assert_outputs(rewritten, runs(original, feeds), tolerance)
    except Exception:
        return False
    return True


def measure(paths, scratch):
    """For each tool: the broken models, the counts, the seconds and the peak megabytes."""
    folders = {tool: Path(tempfile.mkdtemp(dir=scratch)) for tool in TOOLS}
    costs = {tool: [] for tool in TOOLS}
    for _ in range(ROUNDS):  # interleaved, so that a busy spell slows all alike
        for tool, folder in folders.items():
            command = [sys.executable, "-m", "benchmarks.tools", tool, folder, *paths]
            subprocess.run(command, check=True, capture_output=True)
            costs[tool].append(json.loads((folder / "cost.json").read_text()))
    for tool, folder in folders.items():
        broken = [path for path in paths if not is_unbroken(path, folder / path.name, tool)]
        results = [path if path in broken else folder / path.name for path in paths]
        counts = Counts(*map(sum, zip(*(count(ir.load(path)) for path in results))))
        yield tool, broken, counts, *min(costs[tool])


def main():
    parser = corpus_parser(__doc__)
    parser.add_argument("--chart", type=Path, metavar="FILE.png")
    arguments = parser.parse_args()
    require_installed(*PEERS)
    paths = models_in(arguments.folder)
    with tempfile.TemporaryDirectory() as scratch:
        rows = list(measure(paths, scratch))
    print_header("Tool", "Broken", "Nodes", "Computed", "allowzero=1", "Seconds", "Peak MB")
    for tool, broken, counts, seconds, peak in rows:
        left = counts.nodes, counts.computed_targets, counts.allowzero
        print_row(tool, len(broken), *left, f"{seconds:.2f}", peak)
    for tool, broken, *_ in rows:
        if broken:
            print(tool, "broke", ", ".join(path.stem for path in broken))
    if arguments.chart:
        from benchmarks.chart import draw

        draw(rows, len(paths), arguments.chart)


if __name__ == "__main__":
    main()
