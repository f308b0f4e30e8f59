"""Output that stays text, whatever names a model holds."""

from __future__ import annotations

import shutil
import sys
from typing import TextIO


def escaped(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(*lines: str, stream: TextIO | None = None) -> None:
    progress("")
    for line in lines:
        print(escaped(line), file=stream)


def progress(text: str) -> None:
    """Rewrites one status line, on a terminal only."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(f"\r\x1b[K{escaped(text)[:width]}", end="", file=sys.stderr, flush=True)
