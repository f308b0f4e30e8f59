"""Switches off each guard in turn, and lists those that no test misses.

A guard is one alternative in the condition of an `if` that gives up. The suite runs once on a copy
of the package that records which tests trip each guard, and then those tests run without it.
"""

import argparse
import ast
import builtins
import importlib
import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest

from benchmarks.common import print_header, print_row

PACKAGE = Path(__file__).parents[1] / "onnx_reshape_rules"
RAISES = ("raise Declined", "raise NotKnown")
RETURNS = {"_layouts": ("return None",), "optimize": ("return None", "return True")}
MAX_SECONDS, MAX_BYTES = 60, 4 * 2**30  # a test that outgrows these has noticed


class Instrumenter(ast.NodeTransformer):
    """Wraps each guard of one file in a call of `guard(name, condition)`."""

    def __init__(self, path):
        self.path, self.names = path, []
        self.endings = RAISES + RETURNS.get(path.parent.name, ())

    def visit_If(self, node):
        self.generic_visit(node)
        if ast.unparse(node.body[-1]).startswith(self.endings):
            is_or = isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.Or)
            calls = [self.wrapped(part) for part in (node.test.values if is_or else [node.test])]
            node.test = ast.BoolOp(ast.Or(), calls) if is_or else calls[0]
        return node

    def wrapped(self, condition):
        self.names.append(f"{self.path}:{condition.lineno}: {ast.unparse(condition)}")
        return ast.Call(ast.Name("guard"), [ast.Constant(self.names[-1]), condition], [])


def import_instrumented_copy(folder):
    """Returns the guards' names."""
    copy, names = shutil.copytree(PACKAGE, folder / PACKAGE.name), []
    for path in sorted(copy.rglob("*.py")):
        instrumenter = Instrumenter(path.relative_to(copy))
        path.write_text(ast.unparse(instrumenter.visit(ast.parse(path.read_text()))))
        names += instrumenter.names
    sys.path.insert(0, str(folder))
    importlib.import_module(PACKAGE.name)
    return names


def run_tests(guard, arguments, timeout=None):
    """Whether they pass, in a process of their own."""

    def run():
        builtins.guard = guard
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(pytest.main(["-x", "--tb=no", *arguments]) == pytest.ExitCode.TESTS_FAILED)

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    child.join(timeout)
    child.kill()
    return child.exitcode == 0


def tests_that_trip(log):
    seen = set()

    def record(name, condition):
        entry = name, os.environ.get("PYTEST_CURRENT_TEST", "").removesuffix(" (call)")
        if condition and entry not in seen:
            seen.add(entry)
            with log.open("a") as file:
                print(*entry, sep="\t", file=file)
        return condition

    if not run_tests(record, []):
        raise SystemExit("the suite fails with every guard on")
    tests = defaultdict(list)
    for name, test in (line.split("\t") for line in log.read_text().splitlines()):
        tests[name].append(test)
    return tests


def is_missed(name, tests):
    slowest_last = sorted(tests, key=lambda test: "exhaustive" in test or "random" in test)
    return bool(tests) and not run_tests(
        lambda tripped, condition: tripped != name and condition, slowest_last, MAX_SECONDS
    )


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="try the guards whose file or text holds one")
    words = parser.parse_args().only or [""]
    names = [name for name in import_instrumented_copy(folder) if any(w in name for w in words)]
    tests, missed = tests_that_trip(folder / "trips"), 0
    print_header("Guard that no test misses", "Tests that trip it")
    for name in names:
        if is_missed(name, tests[name]):
            missed += 1
        else:
            print_row(name, len(tests[name]))
    print(f"A test goes red without {missed} of {len(names)} guards.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
