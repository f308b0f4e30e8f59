"""Findings and counts as lines of text."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from onnx_reshape_rules._check.findings import SEVERITIES, Finding
from onnx_reshape_rules._cli.counts import Counts
from onnx_reshape_rules._engine.changes import Change

_EXAMPLES_PER_GROUP = 3


def count_lines(before: Counts, after: Counts) -> Iterator[str]:
    yield f"{'':<17}{'before':>7}{'after':>8}"
    for title, old, new in zip(
        ("nodes", "Reshapes", "computed targets", "allowzero=1"), before, after
    ):
        yield f"{title:<17}{old:>7}{new:>8}"


def change_lines(changes: Sequence[Change]) -> Iterator[str]:
    for change in changes:
        inside = f" in {change.location}" if change.location else ""
        yield f"{change.rule} at {change.label}{inside}: {change.before} => {change.after}"


def finding_lines(findings: Sequence[Finding], *, list_all: bool) -> Iterator[str]:
    yield from group_lines(findings, list_all=list_all)
    tally = Counter(finding.severity for finding in findings)
    totals = [f"{tally[s]} {s}{'s' * (tally[s] != 1)}" for s in SEVERITIES]
    is_brief = not list_all and any(
        len(group) > min(len({finding.message for finding in group}), _EXAMPLES_PER_GROUP)
        for group in _grouped(findings).values()
    )
    yield ", ".join(totals) + "; --all lists each" * is_brief


def group_lines(findings: Sequence[Finding], *, list_all: bool) -> Iterator[str]:
    for (severity, code, advice), group in _grouped(findings).items():
        yield f"{severity} [{code}] x{len(group)}"
        if list_all:
            yield from (f"  {_place(finding)}: {finding.message}" for finding in group)
        else:
            yield from _examples(group)
        yield f"  next: {advice}"


def _grouped(findings: Sequence[Finding]) -> dict[tuple[str, str, str], list[Finding]]:
    groups: dict[tuple[str, str, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.severity, finding.code, finding.advice].append(finding)
    return groups


def _examples(group: Sequence[Finding]) -> Iterator[str]:
    commonest = Counter(finding.message for finding in group).most_common(_EXAMPLES_PER_GROUP)
    for message, count in commonest:
        first = next(finding for finding in group if finding.message == message)
        yield f"  {_place(first)}{f' and {count - 1} more' * (count > 1)}: {message}"
    if others := len(group) - sum(count for _, count in commonest):
        yield f"  and {others} others"


def _place(finding: Finding) -> str:
    inside = f" in {finding.location}" if finding.location else ""
    return f"{finding.op_type} {finding.node}{inside} {finding.shapes}".rstrip()
