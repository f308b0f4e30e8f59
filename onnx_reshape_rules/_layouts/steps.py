"""A layout node as plain data, so that it can be planned and judged before it is written."""

from __future__ import annotations

from typing import NamedTuple

from onnx_reshape_rules._analysis.view import View
from onnx_reshape_rules._dims.poly import Dims


class Declined(Exception):
    """A rewrite cannot be proven, or is not called for. The message says why."""


class Step(NamedTuple):
    op_type: str
    entries: tuple[int, ...] | None
    """The target, the axes, or the axis. None for a computed target."""
    source: Dims | None
    result: Dims | None
    allowzero: bool | None = False


Plan = list[Step]
"""Nodes to be written, each of which takes the result of the one before."""


def step_of(view: View) -> Step:
    """A node of the model, as the step that it is."""
    entries = view.constant_entries
    if entries is None and not view.computed:
        entries = ()  # constant, though unreadable here
    return Step(view.node.op_type, entries, view.source, view.result, view.allowzero)


SCALAR_TO_VECTOR = Step("Unsqueeze", (0,), (), (1,))
