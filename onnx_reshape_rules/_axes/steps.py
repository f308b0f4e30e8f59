"""The vocabulary of the encoder: one planned node, and a refusal."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_reshape_rules._shapes.poly import Dims


class Declined(Exception):
    """A rewrite cannot be proven, or is not called for. The message says why."""


@dataclass(frozen=True, slots=True)
class Step:
    op_type: str
    entries: tuple[int, ...] | None
    """The target, the axes, or the axis. None for a computed target."""
    source: Dims | None
    result: Dims | None
    allowzero: bool | None = False


SCALAR_TO_VECTOR = Step("Unsqueeze", (0,), (), (1,))
