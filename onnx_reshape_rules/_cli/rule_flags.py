"""The flags that choose what the rules do."""

from __future__ import annotations

import argparse
from typing import Any

from onnx_reshape_rules._backends.demands import AVOIDABLE
from onnx_reshape_rules._backends.profiles import PROFILES
from onnx_reshape_rules._cli.assumption_flags import (
    add_assumption_flags,
    add_repeatable,
    assumption_keywords,
)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def add_rule_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--backend",
        choices=list(PROFILES),
        metavar="NAME",
        help="write only forms that this backend takes: %(choices)s",
    )
    meaning = f"respell what the backend lacks: {', '.join(AVOIDABLE)}"
    add_repeatable(command, "--avoid", "OP", meaning, _names, action="extend")
    command.add_argument("--max-rank", type=int, metavar="N", help="lower inner tensors to rank N")
    add_repeatable(command, "--skip", "RULE", "leave out a rule, by name", _names, action="extend")
    command.add_argument(
        "--repair", action="store_true", help="free the sizes that are baked into a dynamic model"
    )
    add_assumption_flags(command)


def rule_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    names = "backend", "avoid", "max_rank", "repair", "skip"
    return {name: getattr(arguments, name) for name in names} | assumption_keywords(arguments)
