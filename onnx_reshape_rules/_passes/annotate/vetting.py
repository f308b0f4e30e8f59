"""Holding back the true claims that would make a checker's or a runtime's inference go wrong."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import onnx_ir as ir

from onnx_reshape_rules._model.inference import Reader, readings
from onnx_reshape_rules._passes.annotate.claims import Claim, declare

_MIN_TRIALS = 24
_MAX_VALUES_TRIED = 100_000


def write_what_runtimes_take(
    model: ir.Model, claims: Mapping[ir.Value, Claim], suspects: Collection[ir.Value]
) -> set[ir.Value]:
    """Declares each value as claimed, and returns those whose proven shape is held back.

    `suspects` are the values that an inference is known to get wrong.
    """
    vetting = _Vetting(model, claims, suspects)
    vetting.declare(claims, proven=True)
    first = readings(model, (Reader.CHECKER, Reader.PROPAGATING)).values()
    if not suspects and not any(reading.refusal for reading in first):
        return set()
    return vetting.held_back()


class _Vetting:
    def __init__(
        self, model: ir.Model, claims: Mapping[ir.Value, Claim], suspects: Collection[ir.Value]
    ) -> None:
        self._model, self._claims = model, claims
        self._suspects = {value.name for value in suspects}

    def declare(self, values: Iterable[ir.Value], proven: bool) -> None:
        for value in values:
            claim = self._claims[value]
            declare(value, claim.type, claim.proven if proven else claim.least)

    def held_back(self) -> set[ir.Value]:
        """Adds the claims by halves, for as long as no reader does worse than without any."""
        groups = [[value for value, claim in self._claims.items() if claim.proven != claim.least]]
        held = set(groups[0])
        self.declare(held, proven=False)
        before = self._misjudged(Reader)
        trials = max(_MIN_TRIALS, _MAX_VALUES_TRIED // (len(self._claims) + 100))
        for group, _ in zip(groups, range(trials)):  # the list grows, the larger groups first
            self.declare(group, proven=True)
            now = self._misjudged(before.keys())
            if all(reader in now and now[reader] <= wrong for reader, wrong in before.items()):
                held.difference_update(group)
                continue
            self.declare(group, proven=False)
            if middle := len(group) // 2:
                groups += [group[:middle], group[middle:]]
        return held

    def _misjudged(self, readers: Iterable[Reader]) -> dict[Reader, set[str]]:
        """For each reader that takes the model, the values to which it gives a wrong size."""
        main = self._model.graph
        truth = {
            (value.name, axis): size
            for value, claim in self._claims.items()
            for axis, size in enumerate(claim.proven or () if value.graph is main else ())
            if isinstance(size, int) or value.name in self._suspects
        }
        return {
            reader: {
                name
                for name, axis, size in reading.sizes()
                if truth.get((name, axis), size) != size
            }
            for reader, reading in readings(self._model, readers).items()
            if not reading.refusal
        }
