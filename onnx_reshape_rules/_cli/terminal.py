"""Output that stays text, whatever names a model holds."""

from __future__ import annotations

import os
import shutil
import sys
from typing import TextIO


def escaped(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(*lines: str, stream: TextIO | None = None) -> None:
    progress("")
    stream = stream or sys.stdout
    try:
        print(*(f"{escaped(line)}\n" for line in lines), sep="", end="", file=stream, flush=True)
    except BrokenPipeError:  # as after `| head`: the work goes on, and the rest is said to no one
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def progress(text: str) -> None:
    """Rewrites one status line, on a terminal only."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(f"\r\x1b[K{escaped(text)[:width]}", end="", file=sys.stderr, flush=True)
