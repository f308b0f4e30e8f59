from __future__ import annotations

import argparse
import importlib.metadata
import re
from pathlib import Path

from onnx_reshape_rules._backends.profiles import PROFILES

OPTIMIZE_TOLERANCE = 1e-4


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="onnx-reshape-rules",
        description="Tidy the Reshapes of an ONNX model without changing what it computes.",
        epilog="Exit status: 0 all is well, 1 something was found, 2 the command could not run.",
    )
    version = importlib.metadata.version("onnx-reshape-rules")
    top.add_argument("--version", action="version", version=f"%(prog)s {version}")
    commands = top.add_subparsers(dest="command", required=True)

    clean = commands.add_parser("clean", help="rewrite a model and print before and after counts")
    clean.add_argument("model", type=Path, metavar="IN", help="an .onnx or .onnxtxt file")
    clean.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="may be IN")
    clean.add_argument("--optimize", action="store_true", help="run the whole optimize() pipeline")
    clean.add_argument(
        "--verify", action="store_true", help="write only if the outputs are the same"
    )
    _add_rule_options(clean)
    _add_verify_options(clean, f"0, or {OPTIMIZE_TOLERANCE} with --optimize")

    check = commands.add_parser("check", help="report on a model's Reshapes, and change nothing")
    check.add_argument("model", type=Path, metavar="MODEL", help="an .onnx or .onnxtxt file")
    check.add_argument("--all", action="store_true", help="list each finding, not examples")
    check.add_argument("--json", action="store_true", help="print every finding as JSON")
    _add_rule_options(check)

    verify = commands.add_parser("verify", help="compare two models on onnxruntime")
    verify.add_argument("model", type=Path, metavar="ORIGINAL")
    verify.add_argument("rewritten", type=Path, metavar="REWRITTEN")
    verify.add_argument("--assume-nonempty", action="store_true", help="try no empty inputs")
    _add_verify_options(verify, "0")
    return top


def _add_rule_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--backend", choices=list(PROFILES), help="the forms to aim for")
    command.add_argument(
        "--assume-nonempty", action="store_true", help="promise that sizes make no tensor empty"
    )
    command.add_argument(
        "--trust-annotations",
        action=argparse.BooleanOptionalAction,
        help="believe declared shapes where the analysis knows nothing (on with --optimize)",
    )
    command.add_argument(
        "--input-shape",
        action="append",
        default=[],
        type=_input_shape,
        metavar="NAME:1,3,224,224",
        help="pin an input's dims; repeatable",
    )
    command.add_argument(
        "--freeze-initializers",
        action="store_true",
        help="take initializers off the inputs, which makes them constants",
    )


def _add_verify_options(command: argparse.ArgumentParser, default: str) -> None:
    command.add_argument("--feeds", type=Path, metavar="FILE.npz", help="verify on these inputs")
    command.add_argument(
        "--tolerance", type=float, help=f"absolute and relative, for floats (default: {default})"
    )


def _input_shape(text: str) -> tuple[str, list[int]]:
    name, _, shape = text.rpartition(":")
    sizes = re.split(r"\s*[,xX\N{MULTIPLICATION SIGN}]\s*|\s+", shape.strip(" \t[](),"))
    if not name or not (all(size.isdecimal() for size in sizes) or sizes == [""]):
        raise argparse.ArgumentTypeError(
            f"expected NAME:SIZES with whole numbers, such as x:1,3,224,224, not {text!r}"
        )
    return name.strip(), [int(size) for size in sizes if size]
