"""Printing: long lines are wrapped, and control characters in a model's names are escaped."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TextIO

_WIDEST_LINE = 200
_status, _started, _drawing = "", 0.0, threading.RLock()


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
    except BrokenPipeError:  # as after `| head`: the work goes on, without its output
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def progress(text: str) -> None:
    """Rewrites one status line, on a terminal only. An empty text clears it."""
    global _status
    if sys.stderr.isatty():
        with _drawing:
            _status, width = text, shutil.get_terminal_size().columns - 1
            line = text and f"{time.monotonic() - _started:.0f} s: {escaped(text)}"
            print(f"\r\x1b[K{line[:width]}", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def ticking() -> Iterator[None]:
    """Keeps the seconds in the status line running, also during one long step."""
    global _started
    _started, done = time.monotonic(), threading.Event()

    def tick() -> None:
        while not done.wait(1):
            with _drawing:
                if _status:
                    progress(_status)

    threading.Thread(target=tick, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        progress("")
