"""What has to stay after a cleanup: each node, the rule's own reason, and the way out."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._axes.backend import Backend
from onnx_reshape_rules._axes.forms import Form, Forms, forms_text
from onnx_reshape_rules._axes.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._rewriting.engine import proposal
from onnx_reshape_rules._rewriting.rule import Rule
from onnx_reshape_rules._rewriting.site import Site
from onnx_reshape_rules._shapes.analysis import Analysis
from onnx_reshape_rules._shapes.poly import TooLarge
from onnx_reshape_rules._shapes.solver import FROM_SIZES
from onnx_reshape_rules._shapes.view import is_constant
from onnx_reshape_rules.rules import MaterializeReshapeShape, NormalizeAllowzero, ReshapeToUnitAxes
from onnx_reshape_rules.rules._fitting.fit_backend import FitBackend, fitting_plan

_ADVICE = {
    "freeze_initializers": "make the defaults constant with --freeze-initializers",
    "assume_nonempty": "if no tensor is ever empty, say so with --assume-nonempty",
    "trust_annotations": "if the declared shapes are right, use them with --trust-annotations",
    "input_shapes": "pin the batch and the other dynamic dims with --input-shape",
    None: "no option clears this; it takes a change to the model",
}


@dataclass(frozen=True)
class Leftover:
    node: ir.Node
    where: str
    forms: Forms
    refused: bool
    """Whether the backend refuses the forms, rather than they merely stay."""
    reason: str
    option: str | None

    @property
    def message(self) -> str:
        stays = "the backend refuses {}" if self.refused else "{} has to stay"
        return f"{stays.format(forms_text(self.forms))}: {self.reason}"

    @property
    def advice(self) -> str:
        return _ADVICE[self.option]

    def __str__(self) -> str:
        place = f" in {self.where!r}" if self.where else ""
        node = f"{self.node.op_type} {graphs.label(self.node)!r}{place}"
        return f"{node}: {self.message}. Way out: {self.advice}."


class Leftovers:
    def __init__(self, analysis: Analysis, backend: Backend) -> None:
        self._analysis, self._backend, self._refused = analysis, backend, backend.refused
        self._suppositions: dict[str, Analysis] = {}

    def refused(self) -> Iterator[Leftover]:
        """The nodes that the backend refuses."""
        if not self._refused:
            return
        for node, where in graphs.located_nodes(self._analysis.model):
            is_view = node.op_type in FitBackend.op_types and not node.domain
            if is_view and node not in self._analysis.dead:
                try:
                    forms = Site(self._analysis, node, self._backend).refused_forms
                except Declined:
                    forms = self._visible_forms(node) & self._refused
                if forms:
                    reason = self._reason(FitBackend, node)
                    yield Leftover(node, where, forms, True, reason, self._option(node, _fits))

    def tolerated(self) -> Iterator[Leftover]:
        """The computed targets and `allowzero=1` that stay, and that the backend takes."""
        rules: dict[Form, tuple[type[Rule], ...]] = {
            Form.COMPUTED_TARGET: (MaterializeReshapeShape, ReshapeToUnitAxes),
            Form.ALLOWZERO: (NormalizeAllowzero, MaterializeReshapeShape, ReshapeToUnitAxes),
        }
        for node, where in graphs.located_nodes(self._analysis.model):
            for form in sorted(self._visible_forms(node) - self._refused, key=list(rules).index):
                option = self._option(node, functools.partial(_any_fires, rules[form]))
                reason = self._reason(rules[form][0], node)
                yield Leftover(node, where, frozenset({form}), False, reason, option)

    def _visible_forms(self, node: ir.Node) -> Forms:
        if node.op_type != "Reshape" or node.domain or len(node.inputs) < 2:
            return frozenset()
        allowzero = node.attributes.get("allowzero")
        present = {
            Form.COMPUTED_TARGET: not is_constant(node.inputs[1], self._analysis.model),
            Form.ALLOWZERO: allowzero is not None and allowzero.value != 0,
        }
        return frozenset(form for form in present if present[form])

    def _reason(self, rule: type[Rule], node: ir.Node) -> str:
        try:
            proposal(rule(), Site(self._analysis, node, self._backend))
        except Declined as cause:
            return str(cause)
        return "the profile does not run the rule for it"

    def _option(self, node: ir.Node, clears: Callable[[Site], bool]) -> str | None:
        """The first option under which the very same rules would clear the node."""
        try:
            site = Site(self._analysis, node, self._backend)
            for option in ("freeze_initializers", "assume_nonempty", "trust_annotations"):
                if clears(Site(self._supposing(option), node, self._backend)):
                    return option
            return "input_shapes" if _pinning_helps(site) else None
        except (Declined, TooLarge):
            return None

    def _supposing(self, option: str) -> Analysis:
        if option not in self._suppositions:
            assumptions = dataclasses.replace(self._analysis.assumptions, **{option: True})  # type: ignore[arg-type]
            self._suppositions[option] = Analysis(self._analysis.model, assumptions)
        return self._suppositions[option]


def _any_fires(rules: tuple[type[Rule], ...], site: Site) -> bool:
    for rule in rules:
        try:
            proposal(rule(), site)
        except Declined:
            continue
        return True
    return False


def _fits(site: Site) -> bool:
    plan = fitting_plan(site)
    return plan is not None and not site.backend.refusals(plan)


def _pinning_helps(site: Site) -> bool:
    """Whether the node waits for nothing but the sizes of the model's inputs."""
    view, solver = site.view, site.solver
    if view.result is None:
        return any(value.shape is None for value in site.analysis.model.graph.inputs)
    dynamic = [dim for dim in view.result if not isinstance(dim, int)]
    from_sizes = [dim for dim in dynamic if solver.origin([dim]) == FROM_SIZES]
    return (
        bool(from_sizes)
        and len(dynamic) - len(from_sizes) <= 1
        and Form.BATCH_CHANGE not in site.refused_forms
    )
