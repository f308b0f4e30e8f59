"""The whole contract on seeded random programs, and how often each rule was judged."""

import argparse
import contextlib
import logging
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context

import onnx_ir as ir

from benchmarks.common import print_header, print_row
from onnx_reshape_rules._backends.profiles import RULE_NAMES
from onnx_reshape_rules._passes.cleanup import run_cleanup
from onnx_reshape_rules._passes.optimize.pipeline import Iterations, run_optimize
from onnx_reshape_rules._passes.options import Options
from tests.programs import KINDS
from tests.properties import assert_properties, random_case, rules_alone


def fired_rules(model, options):
    chosen = Options(**options)
    outcomes = (
        run_cleanup(ir.from_proto(model), chosen, explains=True),
        run_optimize(ir.from_proto(model), chosen, Iterations(), explains=True),
    )
    fired = {change.rule for outcome in outcomes for change in outcome.changes}
    alone = (
        rule for rule in rules_alone(model) if rule.rule().apply_to_model(ir.from_proto(model))
    )
    return fired | {rule.__name__ for rule in alone}


def judge(kind, seed):
    """A verdict, and the rules that fired."""
    rng = random.Random(seed)
    model, expected, options = random_case(rng, KINDS[kind](rng))
    if not expected:
        return "skipped", set()
    try:
        assert_properties(model, expected, options)
    except AssertionError as error:
        print(f"{kind}, seed {seed}: {str(error).splitlines()[0][:300]}")
        return "broken", set()
    return "held", fired_rules(model, options)


def verdicts(kind, count):
    """In another process, since onnxruntime aborts on some empty tensors."""
    seeds = iter(range(count))
    while True:
        with contextlib.suppress(BrokenProcessPool):
            with ProcessPoolExecutor(1, get_context("fork")) as pool:
                yield from (pool.submit(judge, kind, seed).result() for seed in seeds)
            return
        yield "crashed", set()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=300, help="programs of each kind")
    count = parser.parse_args().count
    logging.disable()
    fired, columns = Counter(), ("held", "broken", "crashed", "skipped")
    print_header("Programs", *map(str.capitalize, columns))
    for kind in KINDS:
        tally = Counter()
        for verdict, rules in verdicts(kind, count):
            tally[verdict] += 1
            fired.update(rules)
        print_row(kind, *(tally[column] for column in columns))
    print()
    print_header("Rule", "Programs in which it fired")
    for name in sorted(RULE_NAMES):
        print_row(name, fired[name])


if __name__ == "__main__":
    main()
