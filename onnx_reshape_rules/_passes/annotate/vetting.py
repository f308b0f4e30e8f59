"""Holding back the true claims that would make a checker's or a runtime's inference go wrong."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnx_reshape_rules._passes.annotate.claims import Claims, declare
from onnx_reshape_rules._runtimes.onnx_wrong_sizes import exposed, is_fragile, misjudged
from onnx_reshape_rules._runtimes.onnxruntime_loading import Serialiser, readings

_MIN_TRIALS = 24
_MAX_VALUES_TRIED = 100_000


def write_what_runtimes_take(claims: Claims, serialise: Serialiser) -> set[ir.Value]:
    """Declares each value as claimed, and returns those whose proven shape is held back.

    Claims are added by halves, for as long as no inference does worse than without any.
    """
    analysis, listed = claims.analysis, claims.all()

    def write(values: Iterable[ir.Value], proven: bool) -> None:
        for value in values:
            claim = listed[value]
            declare(value, claim.type, claim.proven if proven else claim.least)

    write(listed, proven=True)
    now = readings(analysis.model, serialise=serialise)
    if now.are_clean and not is_fragile(analysis):
        return set()
    groups = [[value for value, claim in listed.items() if claim.proven != claim.least]]
    held = set(groups[0])
    write(held, proven=False)
    before = readings(analysis.model, serialise=serialise)
    known_risks = {risk: risk(analysis, before) for risk in (misjudged, exposed)}
    trials = max(_MIN_TRIALS, _MAX_VALUES_TRIED // (len(listed) + 100))
    for trial, group in zip(range(trials), groups):  # the list grows, the larger groups first
        write(group, proven=True)
        now = readings(analysis.model, serialise=serialise) if trial else now
        is_safe = all(risk(analysis, now) <= known for risk, known in known_risks.items())
        if is_safe and now.new_fault(before) is None:
            held.difference_update(group)
            continue
        write(group, proven=False)
        if middle := len(group) // 2:
            groups += [group[:middle], group[middle:]]
    return held
