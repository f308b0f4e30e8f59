"""What `verify` returns, and how it prints."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from onnx_reshape_rules._verify.inputs import Shapes

_MAX_LISTED = 6


@dataclass
class Verification:
    """The outcome of `verify`. It is true only if the status is "same"."""

    status: Literal["same", "different", "not verified"] = "not verified"
    detail: str = ""
    """How the models differ, why they could not be compared, or what limits a "same"."""
    input_shapes: Shapes | None = None
    """The first input on which they differ."""
    output: str | None = None
    """The first output that differs there. None if the rewritten model did not run."""
    compared: list[Shapes] = field(default_factory=list)
    """The inputs on which both gave the same outputs."""
    refused: list[Shapes] = field(default_factory=list)
    """The inputs on which the original itself failed."""
    untaken: list[str] = field(default_factory=list)
    """The branches and loop bodies that no comparison covers."""

    def __bool__(self) -> bool:
        return self.status == "same"

    def __str__(self) -> str:
        if self.status == "same":
            empty = sum(any(0 in shape for shape in shapes.values()) for shapes in self.compared)
            lines = [f"same outputs on {_inputs(self.compared)}, {empty} of them empty"]
            lines += [self.detail] if self.detail else []
        else:
            at = "" if self.input_shapes is None else f" at {shapes_text(self.input_shapes)}"
            lines = [f"{self.status}{at}: {self.detail}"]
        if self.untaken:
            lines += _listing("branches never taken, and so not verified:", self.untaken)
        if self.refused:
            title = f"the original itself refused {_inputs(self.refused)}:"
            lines += _listing(title, map(shapes_text, self.refused), _MAX_LISTED)
        return "\n".join(lines)


def _inputs(listed: list[Shapes]) -> str:
    return f"{len(listed)} input{'s' * (len(listed) != 1)}"


def _listing(title: str, items: Iterable[str], limit: int | None = None) -> list[str]:
    lines = [f"  {item}" for item in items]
    return [title, *lines[:limit], *["  ..."] * (len(lines) > (limit or len(lines)))]


def shapes_text(shapes: Shapes) -> str:
    return ", ".join(f"{name}={list(shape)}" for name, shape in shapes.items()) or "no inputs"
