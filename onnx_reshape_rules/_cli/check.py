"""Report on a model's Reshapes, and change nothing."""

from __future__ import annotations

import argparse
from pathlib import Path

from onnx_reshape_rules._check.run import run_check
from onnx_reshape_rules._cli import report
from onnx_reshape_rules._cli.loading import load
from onnx_reshape_rules._cli.rule_flags import add_rule_flags, rule_keywords
from onnx_reshape_rules._cli.terminal import progress, say, say_json
from onnx_reshape_rules._passes.options import Options
from onnx_reshape_rules._passes.outcome import opset_notices


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, metavar="MODEL")
    command.add_argument("--all", action="store_true", help="list each finding, not examples")
    command.add_argument("--json", action="store_true", help="print every finding as JSON")
    add_rule_flags(command)


def run(arguments: argparse.Namespace) -> int:
    _, model = load(arguments.model)
    findings = run_check(model, Options(**rule_keywords(arguments)), progress)
    if arguments.json:
        say_json({"findings": findings})
    else:
        say(*opset_notices(model), *report.finding_lines(findings, list_all=arguments.all))
    return int(any(finding.severity != "note" for finding in findings))
