"""The flags that say what may be taken for granted about a model."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterable
from typing import Any

from onnx_reshape_rules._model.limits import INT64_MAX


def add_assumption_flags(command: argparse.ArgumentParser) -> None:
    add_size_flags(command)
    command.add_argument(
        "--trust-annotations",
        action=argparse.BooleanOptionalAction,
        default=False,
        help="believe declared shapes where the analysis knows nothing",
    )
    command.add_argument(
        "--freeze-initializers",
        action="store_true",
        help="take initializers off the inputs, which makes them constants",
    )


def add_size_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--assume-nonempty", action="store_true", help="promise that sizes make no tensor empty"
    )
    add_input_shape_flag(command, "pin an input's dims; -1 or a name leaves one dynamic")
    meaning = (
        "pin a dim (batch=1), or promise a range (seq=1..4096, seq=1..) "
        "with a step (height=32..2048:32)"
    )
    add_repeatable(command, "--dim", "NAME=SIZE", meaning, _dim)


def add_input_shape_flag(command: argparse.ArgumentParser, meaning: str) -> None:
    add_repeatable(command, "--input-shape", "NAME:1,3,224,224", meaning, _input_shape)


def add_repeatable(
    command: argparse.ArgumentParser,
    flag: str,
    metavar: str,
    meaning: str,
    parse: Callable[[str], object] = str,
    **more: Any,
) -> None:
    options = {"action": "append", "default": [], "type": parse, "metavar": metavar, **more}
    command.add_argument(flag, help=f"{meaning}; repeatable", **options)


def input_shapes_of(arguments: argparse.Namespace) -> dict[str, Any]:
    return once_each("--input-shape", arguments.input_shape)


def assumption_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        **size_keywords(arguments),
        "trust_annotations": arguments.trust_annotations,
        "freeze_initializers": arguments.freeze_initializers,
    }


def size_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "assume_nonempty": arguments.assume_nonempty,
        "input_shapes": input_shapes_of(arguments),
        "dims": once_each("--dim", arguments.dim),
    }


def once_each(flag: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A repeatable flag's values by name. Two different values for one name are an error."""
    given: dict[str, Any] = {}
    for name, value in pairs:
        if given.setdefault(name, value) != value:
            raise ValueError(f"{flag} gives {name!r} both {given[name]} and {value}")
    return given


def _input_shape(text: str) -> tuple[str, list[int | str | None]]:
    name, _, shape = text.rpartition(":")
    shape = shape.strip(" \t[](),")
    # An x is a separator only between sizes, since a name may hold one.
    if re.fullmatch(r"[-\d?\s,xX\N{MULTIPLICATION SIGN}]*[\d?]", shape):
        shape = re.sub(r"[xX\N{MULTIPLICATION SIGN}]", ",", shape)
    words = re.split(r"\s*,\s*|\s+", shape) if shape else []
    if not name or not all(re.fullmatch(r"\d+|-1|\?|[^\W\d][\w.]*", word) for word in words):
        raise argparse.ArgumentTypeError(
            "expected NAME:SIZES with whole numbers, -1 or dim names, "
            f"such as x:1,3,224,224, not {text!r}"
        )
    return name.strip(), [
        None if word in ("-1", "?", "None") else int(word) if word.isdecimal() else word
        for word in words
    ]


def _dim(text: str) -> tuple[str, int | range]:
    match = re.fullmatch(r"(.+)=\s*(\d+)(\.\.(\d*)(?::(0*[1-9]\d*))?)?\s*", text)
    if match is None:
        raise argparse.ArgumentTypeError(
            "expected NAME=SIZE, NAME=LOW..HIGH or NAME=LOW..HIGH:STEP, "
            f"such as batch=1 or height=32..2048:32, not {text!r}"
        )
    name, low, dots, high, step = match.groups()
    sizes = range(int(low), int(high) + 1 if high else INT64_MAX, int(step or 1))
    return name.strip(), sizes if dots else int(low)
