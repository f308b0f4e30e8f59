"""How many random programs each optimiser breaks, at sizes 0 to 4."""

import argparse
import itertools
import logging
import multiprocessing
import os
import random
import sys
from collections import Counter

import onnx

from benchmarks.common import print_header, print_row, require_installed
from benchmarks.tools import OURS, PEERS
from tests.judge import FUSION_TOLERANCE
from tests.programs import random_program
from tests.properties import expected_runs
from tests.support import assert_outputs

TOOLS = {**PEERS, **OURS}
UNBROKEN, BROKEN = 0, 3


def runnable_programs():
    """No feed overrides a default, since onnxslim and onnxsim freeze those by design."""
    for seed in itertools.count():
        model = random_program(random.Random(seed))
        defaults = {tensor.name for tensor in model.graph.initializer}
        if expected := [run for run in expected_runs(model) if defaults.isdisjoint(run[0])]:
            yield model, expected


def judge(tool, model, expected):
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    rewritten = tool(model)
    kept = {value.name for value in rewritten.graph.input}  # onnxslim drops unused ones by design
    expected = [({n: feed[n] for n in feed.keys() & kept}, outputs) for feed, outputs in expected]
    try:
        onnx.checker.check_model(rewritten)
        assert_outputs(rewritten, expected, FUSION_TOLERANCE)
    except Exception:
        sys.exit(BROKEN)


def outcome(tool, model, expected):
    """In a process of its own, which the tool may crash."""
    child = multiprocessing.get_context("fork").Process(target=judge, args=(tool, model, expected))
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=500)
    count = parser.parse_args().count
    require_installed(*PEERS)
    logging.disable()
    for tool in TOOLS.values():
        tool(next(runnable_programs())[0])  # imported once, not in each child
    tallies = {name: Counter() for name in TOOLS}
    for model, expected in itertools.islice(runnable_programs(), count):
        for name, tool in TOOLS.items():
            tallies[name][outcome(tool, model, expected)] += 1
    print_header("Tool", f"Broken, of {count}", "Raised or crashed")
    for name, tally in tallies.items():
        print_row(name, tally[BROKEN], count - tally[BROKEN] - tally[UNBROKEN])


if __name__ == "__main__":
    main()
