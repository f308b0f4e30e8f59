"""Rewrite a model, and print counts from before and after."""

from __future__ import annotations

import argparse

import onnx_ir as ir

from onnx_reshape_rules._check.run import errors_left
from onnx_reshape_rules._cli import report
from onnx_reshape_rules._cli.counts import count
from onnx_reshape_rules._cli.editing import ROUNDING_TOLERANCE, Edit, add_edit_arguments
from onnx_reshape_rules._cli.rule_flags import add_rule_flags, rule_keywords
from onnx_reshape_rules._cli.terminal import progress, say
from onnx_reshape_rules._cli.verify import promise_of
from onnx_reshape_rules._passes.annotate.run import annotate
from onnx_reshape_rules._passes.cleanup import run_cleanup
from onnx_reshape_rules._passes.optimize.pipeline import Iterations, run_optimize
from onnx_reshape_rules._passes.options import Options
from onnx_reshape_rules._passes.outcome import Outcome
from onnx_reshape_rules._verify.runner import Runner


def add_arguments(command: argparse.ArgumentParser) -> None:
    tolerance = f"0, or {ROUNDING_TOLERANCE} with --optimize"
    add_edit_arguments(command, "the outputs are the same", tolerance)
    command.add_argument("--optimize", action="store_true", help="fold constants and fuse ops too")
    command.add_argument("--changes", action="store_true", help="list each rewrite")
    command.add_argument(
        "--annotate", action="store_true", help="write the proven shapes into the result"
    )
    add_rule_flags(command)


def run(arguments: argparse.Namespace) -> int:
    options = Options(**rule_keywords(arguments))
    edit = Edit(arguments, ROUNDING_TOLERANCE if arguments.optimize else 0)
    before = count(edit.model)
    progress(f"rewriting {before.nodes} nodes")
    outcome = _rewrite(edit.model, options, arguments)
    say(*report.change_lines(outcome.changes), *outcome.notices)
    counts = report.count_lines(before, count(edit.model))
    code = edit.save(counts, edit.same_as(Runner, promise_of(arguments)))
    if outcome.refusals:
        limits = {
            f"the {arguments.backend} profile": arguments.backend,
            "--avoid": arguments.avoid,
            "--max-rank": arguments.max_rank and not arguments.backend,
        }
        say(f"still refused by {' and '.join(filter(limits.get, limits))}: {len(outcome.refusals)}")
    progress("checking the result")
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
