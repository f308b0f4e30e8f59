"""Rewrite a model, and print counts from before and after."""

from __future__ import annotations

import argparse
import functools

import onnx_ir as ir

from onnx_reshape_rules._check.run import errors_left
from onnx_reshape_rules._cli import report
from onnx_reshape_rules._cli.counts import count
from onnx_reshape_rules._cli.editing import Edit, add_file_arguments
from onnx_reshape_rules._cli.rule_flags import add_rule_flags, rule_keywords
from onnx_reshape_rules._cli.terminal import progress, say
from onnx_reshape_rules._cli.verify import (
    ROUNDING_TOLERANCE,
    add_verify_flags,
    compare,
    wants_verifying,
)
from onnx_reshape_rules._passes.annotate.run import annotate
from onnx_reshape_rules._passes.cleanup import run_cleanup
from onnx_reshape_rules._passes.optimize.pipeline import Iterations, run_optimize
from onnx_reshape_rules._passes.options import Options
from onnx_reshape_rules._passes.outcome import Outcome


def add_arguments(command: argparse.ArgumentParser) -> None:
    add_file_arguments(command)
    command.add_argument(
        "--optimize", action="store_true", help="run the whole optimize() pipeline"
    )
    command.add_argument(
        "--verify", action="store_true", help="write only if the outputs are the same"
    )
    command.add_argument("--changes", action="store_true", help="list each rewrite")
    command.add_argument(
        "--annotate", action="store_true", help="write the proven shapes into the result"
    )
    add_rule_flags(command)
    add_verify_flags(command, f"0, or {ROUNDING_TOLERANCE} with --optimize")


def run(arguments: argparse.Namespace) -> int:
    tolerance = ROUNDING_TOLERANCE if arguments.optimize else 0
    verify = functools.partial(compare, arguments, default_tolerance=tolerance)
    verifies = wants_verifying(arguments)
    options = Options(**rule_keywords(arguments))
    edit = Edit(arguments)
    before = count(edit.model)
    progress(f"rewriting {before.nodes} nodes")
    outcome = _rewrite(edit.model, options, arguments)
    say(*report.change_lines(outcome.changes), *outcome.notices)
    code = edit.save(report.count_lines(before, count(edit.model)), verify if verifies else None)
    if outcome.refusals:
        limits = {
            f"the {arguments.backend} profile": arguments.backend,
            "--avoid": arguments.avoid,
            "--max-rank": arguments.max_rank and not arguments.backend,
        }
        say(f"still refused by {' and '.join(filter(limits.get, limits))}: {len(outcome.refusals)}")
    progress("checking")
    errors = errors_left(
        edit.model, options, outcome.refusals, progress, is_optimized=arguments.optimize
    )
    say(*report.group_lines(errors, list_all=False))
    return code or int(bool(errors))


def _rewrite(model: ir.Model, options: Options, arguments: argparse.Namespace) -> Outcome:
    if arguments.optimize:
        outcome = run_optimize(model, options, Iterations(), explains=arguments.changes)
    else:
        outcome = run_cleanup(model, options, explains=arguments.changes)
    if arguments.annotate and (held := annotate(model, options)):
        notice = f"{len(held)} shapes are held back, since a runtime's inference would trip on them"
        outcome.notices.append(notice)
    return outcome
