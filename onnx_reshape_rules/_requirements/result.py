"""Requirements as users get them, and what they say of given sizes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from onnx_reshape_rules._requirements.stated import Unseen


@dataclass(frozen=True)
class Requirement:
    """One thing that the inputs' dims must satisfy for the model to run."""

    formula: str
    """A Python expression in the dim names, such as `height % 32 == 0`."""
    node: str
    """The name of the node that demands it, or else that of its first output."""
    op_type: str
    reason: str
    dims: tuple[str, ...] = ()
    """The dims that it is about, spelled as in the formula."""

    def __str__(self) -> str:
        return f"{self.formula}, for {self.op_type} {self.node!r}: {self.reason}"


class Requirements(list[Requirement]):
    """A list. Unless `unseen` is empty, a size that meets all of it may still fail."""

    def __init__(
        self,
        found: Iterable[Requirement] = (),
        unseen: Iterable[Unseen] = (),
        ranges: Mapping[str, range] | None = None,
    ) -> None:
        super().__init__(found)
        self.unseen = list(unseen)
        self.ranges = dict(ranges or {})
        """For some dims, a range that holds each size at which the model runs."""
