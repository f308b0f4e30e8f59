"""Output that stays text, whatever names a model holds."""

from __future__ import annotations

import dataclasses
import json
import os
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import TextIO

_WIDEST_LINE = 200


def escaped(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(*lines: str, stream: TextIO | None = None) -> None:
    _print([part for line in lines for part in _wrapped(escaped(line))], stream)


def say_json(data: Mapping[str, object]) -> None:
    _print(json.dumps(data, indent=2, default=dataclasses.asdict).splitlines(), None)


def _wrapped(line: str) -> list[str]:
    if len(line) <= _WIDEST_LINE:
        return [line]
    # A path or a name stays whole, so that it can be copied.
    return textwrap.wrap(
        line,
        _WIDEST_LINE,
        subsequent_indent=" " * 6,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _print(lines: Sequence[str], stream: TextIO | None) -> None:
    progress("")
    stream = stream or sys.stdout
    try:
        print(*(f"{line}\n" for line in lines), sep="", end="", file=stream, flush=True)
    except BrokenPipeError:  # as after `| head`: the work goes on, and the rest is said to no one
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def progress(text: str) -> None:
    """Rewrites one status line, on a terminal only."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(f"\r\x1b[K{escaped(text)[:width]}", end="", file=sys.stderr, flush=True)
