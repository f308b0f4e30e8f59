"""The places that the file alone cannot settle, and what the user says of them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

import onnx_ir as ir

from onnx_reshape_rules._model import graphs

_T = TypeVar("_T")


class Spot(NamedTuple):
    """A number in the file: in a node or an input, perhaps in a constant that the node reads."""

    owner: ir.Node | ir.Value
    constant: ir.Value | None = None
    entry: int | None = None

    @property
    def names(self) -> list[str]:
        """What `follow` and `keep` may call it, the most exact first."""
        owner = self.owner
        own = [graphs.label(owner), owner.outputs[0].name] if isinstance(owner, ir.Node) else []
        values = (owner, self.constant)
        whole = [str(n) for n in (*own, *(v.name for v in values if isinstance(v, ir.Value))) if n]
        return [f"{name}[{self.entry}]" for name in whole if self.entry is not None] + whole

    def __str__(self) -> str:
        if isinstance(self.owner, ir.Value):
            return f"input {self.owner.name!r}"
        return f"{graphs.qualified_op(self.owner)} {graphs.label(self.owner)!r}"


class CannotResize(ValueError):
    """The model cannot be resized. `reasons` has a line for each place."""

    def __init__(self, reasons: Sequence[str]) -> None:
        self.reasons = list(reasons)
        super().__init__("cannot resize the model:" + "".join(f"\n- {line}" for line in reasons))

    def __reduce__(self) -> tuple[type[CannotResize], tuple[list[str]]]:
        return CannotResize, (self.reasons,)


class Doubts:
    def __init__(
        self, follow: Collection[str] = (), keep: Collection[str] = (), *, asks: bool = True
    ) -> None:
        self._asks = asks
        """Whether the user has a way to answer."""
        self._follow, self._keep = set(follow), set(keep)
        self._reasons: dict[str, None] = {}
        self.notices: dict[str, None] = {}

    def refuse(self, spot: Spot, reason: str) -> None:
        """For a place that no answer of the user's could settle."""
        self._reasons[f"{spot}: {reason}"] = None

    def refuse_sizes(self, reason: str) -> None:
        self._reasons[reason] = None

    def raise_any(self) -> None:
        if self._reasons:
            raise CannotResize(list(self._reasons))

    def answer(self, spot: Spot, kept: _T, readings: Mapping[str, _T]) -> _T | None:
        """What the user chose for a place, if anything."""
        for name in spot.names:
            if name in self._keep:
                return kept
            for text, reading in readings.items():
                if f"{name}={text}" in self._follow or (
                    name in self._follow and len(readings) == 1
                ):
                    return reading
        return None

    def settle(self, spot: Spot, doubt: str, kept: _T, readings: Mapping[str, _T]) -> _T:
        """The user's choice between a number as it is, and the sizes that it may stand for.

        Without one the doubt is noted, and a reading is returned so that the search can go on.
        """
        if (chosen := self.answer(spot, kept, readings)) is not None:
            if chosen is kept:
                self.notices[f"kept {spot} as it is, though {doubt}"] = None
            return chosen
        name, prefixes = spot.names[0], tuple(f"{name}=" for name in spot.names)
        for answer in sorted(self._follow):
            if answer.startswith(prefixes) or answer in spot.names:
                doubt += f". To follow {answer!r} does not settle that"
        choices = [f"{name}={text}" for text in readings] if len(readings) > 1 else [name]
        follow = f"follow {' or '.join(map(repr, choices))}, or " if readings else ""
        self.refuse(spot, doubt + f". If you know, {follow}keep {name!r}" * self._asks)
        return next(iter(readings.values()), kept)
