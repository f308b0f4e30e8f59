"""The flags that say what may be taken for granted about a model."""

from __future__ import annotations

import argparse
import re
from typing import Any


def add_assumption_flags(command: argparse.ArgumentParser) -> None:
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


def assumption_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    shapes: dict[str, list[int]] = {}
    for name, shape in arguments.input_shape:
        if shapes.setdefault(name, shape) != shape:
            raise ValueError(f"--input-shape gives {name!r} both {shapes[name]} and {shape}")
    options = {
        "assume_nonempty": arguments.assume_nonempty,
        "trust_annotations": arguments.trust_annotations,
        "input_shapes": shapes,
        "freeze_initializers": arguments.freeze_initializers,
    }
    return {name: value for name, value in options.items() if value is not None}


def _input_shape(text: str) -> tuple[str, list[int]]:
    name, _, shape = text.rpartition(":")
    sizes = re.split(r"\s*[,xX\N{MULTIPLICATION SIGN}]\s*|\s+", shape.strip(" \t[](),"))
    if not name or not (all(size.isdecimal() for size in sizes) or sizes == [""]):
        raise argparse.ArgumentTypeError(
            f"expected NAME:SIZES with whole numbers, such as x:1,3,224,224, not {text!r}"
        )
    return name.strip(), [int(size) for size in sizes if size]
