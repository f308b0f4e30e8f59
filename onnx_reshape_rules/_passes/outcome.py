"""What a run did, as data. The command and the logger only print it."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._engine.changes import Change
from onnx_reshape_rules._engine.prepare import prepare
from onnx_reshape_rules._engine.sweep import Settled
from onnx_reshape_rules._layouts.backend import Backend
from onnx_reshape_rules._model.limits import MIN_OPSET
from onnx_reshape_rules._passes.leftovers import Leftover, Leftovers
from onnx_reshape_rules._passes.options import Options
from onnx_reshape_rules._passes.repair.run import repair
from onnx_reshape_rules.rules import InlineDecidedIf

logger = logging.getLogger("onnx_reshape_rules")

# To find the right option takes several more runs, so the log points to `check`, which makes them.
_WAY_OUT = "check finds the mildest way out, such as --assume-nonempty or --input-shape"


@dataclass
class Outcome:
    modified: bool = False
    changes: list[Change] = field(default_factory=list)
    """Each rewrite, if the run was asked to explain."""
    refusals: list[Leftover] = field(default_factory=list)
    """What the backend still refuses, with the reason for which the rules declined."""
    notices: list[str] = field(default_factory=list)
    """Anything else that the user must hear of."""

    def add(self, settled: Settled) -> None:
        self.modified |= settled.modified
        self.changes += settled.changes

    def finished(self, analysis: Analysis, backend: Backend) -> Outcome:
        """Records what the backend still refuses in the rewritten model."""
        self.refusals = list(Leftovers(analysis, backend).refused())
        return self

    def log(self) -> Outcome:
        refusals = list(map(str, self.refusals))
        if refusals:
            refusals[-1] += f". {_WAY_OUT}"
        for line in (*self.notices, *refusals):
            logger.warning("%s", line)
        return self


def start(model: ir.Model, options: Options, *, must_run: bool = True) -> Outcome:
    """Does what comes before the rules: sorts the nodes, applies pins, and runs `repair`."""
    prunes = InlineDecidedIf.__name__ not in options.skip
    outcome = Outcome(prepare(model, options, must_run=must_run, prunes=prunes))
    if options.repair:
        is_repaired, outcome.notices = repair(model, options)
        outcome.modified |= is_repaired
    outcome.notices += opset_notices(model)
    return outcome


def opset_notices(model: ir.Model) -> list[str]:
    if (opset := model.opset_imports.get("", MIN_OPSET)) >= MIN_OPSET:
        return []
    return [
        f"No rule ran to tidy the model: it is at opset {opset}, and the rules need {MIN_OPSET} or "
        "later. Convert it first, as with onnx.version_converter."
    ]
