"""Rewrite a model, and print counts from before and after."""

from __future__ import annotations

import argparse
from pathlib import Path

import onnx_ir as ir

from onnx_reshape_rules._cli import report
from onnx_reshape_rules._cli.counts import count
from onnx_reshape_rules._cli.loading import load
from onnx_reshape_rules._cli.rule_flags import add_rule_flags, rule_keywords
from onnx_reshape_rules._cli.terminal import progress, say
from onnx_reshape_rules._cli.verify import add_verify_flags, compare
from onnx_reshape_rules._model.protos import to_proto
from onnx_reshape_rules._model.writing import check_destination, write_model
from onnx_reshape_rules._passes.cleanup import run_cleanup
from onnx_reshape_rules._passes.optimize.pipeline import OPTIMIZE_DEFAULTS, Iterations, run_optimize
from onnx_reshape_rules._passes.options import Options
from onnx_reshape_rules._passes.outcome import Outcome
from onnx_reshape_rules._verify.runtime import Runner, require_onnxruntime

OPTIMIZE_TOLERANCE = 1e-4


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, metavar="IN", help="an .onnx or .onnxtxt file")
    command.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="may be IN"
    )
    command.add_argument(
        "--optimize", action="store_true", help="run the whole optimize() pipeline"
    )
    command.add_argument(
        "--verify", action="store_true", help="write only if the outputs are the same"
    )
    command.add_argument("--changes", action="store_true", help="list each rewrite")
    add_rule_flags(command)
    add_verify_flags(command, f"0, or {OPTIMIZE_TOLERANCE} with --optimize")


def run(arguments: argparse.Namespace) -> int:
    if arguments.verify:
        require_onnxruntime()
    elif arguments.feeds or arguments.tolerance is not None:
        raise ValueError("--feeds and --tolerance go with --verify")
    source, output = arguments.model, arguments.output
    proto, model = load(source)
    check_destination(output, source, proto)
    before = count(model)
    progress(f"rewriting {before.nodes} nodes")
    outcome = _rewrite(model, arguments)
    result = to_proto(model, proto)
    say(*report.change_lines(outcome.changes), *outcome.notices)
    if arguments.verify:
        rewritten = Runner(result, str(source.absolute().parent))
        tolerance = OPTIMIZE_TOLERANCE if arguments.optimize else 0
        if code := compare(arguments, Runner(source), rewritten, tolerance):
            say(f"{output} was not written")
            return code
    data_files = write_model(result, output, source.parent, progress)
    say(*report.count_lines(before, count(model)), f"wrote {output}")
    if data_files:
        more = f" and {len(data_files) - 1} more files" if data_files[1:] else ""
        say(f"its weights are beside it, in {data_files[0]}{more}")
    if outcome.refusals:
        limit = f"the {arguments.backend} profile" if arguments.backend else "--max-rank"
        say(f"still refused by {limit}: {len(outcome.refusals)}")
        say(*(f"  {refusal}" for refusal in outcome.refusals))
    return 1 if outcome.refusals else 0


def _rewrite(model: ir.Model, arguments: argparse.Namespace) -> Outcome:
    keywords = rule_keywords(arguments)
    if not arguments.optimize:
        return run_cleanup(model, Options(**keywords), explains=arguments.changes)
    options = Options(**{**OPTIMIZE_DEFAULTS, **keywords})
    return run_optimize(model, options, Iterations(), explains=arguments.changes)
