"""The `onnx-reshape-rules` command: its subcommands, and errors as exit codes."""

from __future__ import annotations

import argparse
import gc
import io
import logging
import sys
from collections.abc import Sequence
from typing import NoReturn

from onnx_reshape_rules import __version__
from onnx_reshape_rules._cli import check, clean, rebatch, relayout, resize, shapes, verify
from onnx_reshape_rules._cli.terminal import say, ticking

COMMANDS = {
    "clean": clean,
    "check": check,
    "rebatch": rebatch,
    "relayout": relayout,
    "resize": resize,
    "shapes": shapes,
    "verify": verify,
}
"""Each module has `add_arguments` and `run`, and its docstring is its help."""


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="onnx-reshape-rules",
        description="Tidy the Reshapes of an ONNX model without changing what it computes.",
        epilog="Exit status: 0 all is well, 1 something was found, 2 the command could not run.",
    )
    top.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    return top


def program() -> NoReturn:
    """`main` as a process of its own."""
    # The cycle collector would scan the model again and again, and once more at exit.
    gc.disable()
    code = main()
    gc.freeze()
    sys.exit(code)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Other libraries log names from the model as they are, and repeat what our errors say.
    silence = logging.NullHandler()
    logging.root.addHandler(silence)
    try:
        with ticking():
            return int(COMMANDS[arguments.command].run(arguments))
    except KeyboardInterrupt:
        say("interrupted", stream=sys.stderr)
        return 130
    except (ImportError, ValueError) as error:
        say(f"error: {error}", stream=sys.stderr)
    except Exception as error:  # exit 1 would read as a finding
        while isinstance(error.__cause__, Exception):
            error = error.__cause__
        say(f"error: {arguments.model}: {type(error).__name__}: {error}", stream=sys.stderr)
    finally:
        logging.root.removeHandler(silence)
    return 2
