"""What has to stay after a cleanup: each node, and the rule's own reason."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._backends.tensors import obstacles
from onnx_reshape_rules._emit.node_forms import node_forms
from onnx_reshape_rules._engine.engine import proposal
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.backend import Backend
from onnx_reshape_rules._layouts.forms import Form, Forms, forms_text
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules.rules import MaterializeReshapeShape, NormalizeAllowzero
from onnx_reshape_rules.rules._fitting.fit_backend import FitBackend
from onnx_reshape_rules.rules._fitting.respell_ops import RESPELLINGS, ViewToReshape
from onnx_reshape_rules.rules._layouts.lower_rank import LowerRank


@dataclass(frozen=True)
class Leftover:
    node: ir.Node
    where: str
    forms: Forms
    refused: bool
    """Whether the backend refuses the forms, rather than they merely stay."""
    reason: str

    @property
    def message(self) -> str:
        stays = "the backend refuses {}" if self.refused else "{} has to stay"
        return f"{stays.format(forms_text(self.forms))}: {self.reason}"

    def __str__(self) -> str:
        place = f" in {self.where!r}" if self.where else ""
        node = f"{self.node.op_type} {graphs.label(self.node)!r}{place}"
        return f"{node}: {self.message}"


class Leftovers:
    def __init__(self, analysis: Analysis, backend: Backend) -> None:
        self._analysis, self._backend, self._refused = analysis, backend, backend.refused

    def refused(self) -> Iterator[Leftover]:
        """The nodes that the backend refuses."""
        if not self._backend.has_demands:
            return
        for node, where in graphs.located_nodes(self._analysis.model):
            is_view = node.op_type in FitBackend.op_types and not node.domain
            forms: Forms = frozenset()
            if is_view and self._refused and node not in self._analysis.dead:
                try:
                    forms = Site(self._analysis, node, self._backend).refused_forms
                except Declined:
                    forms = self._visible_forms(node) & self._refused
                if forms:
                    is_lacked = forms & ViewToReshape.forms
                    reason = self._reason(ViewToReshape if is_lacked else FitBackend, node)
                    yield Leftover(node, where, forms, True, reason)
            others = self._refused_node_forms(node) - forms
            for rule in RESPELLINGS if others else ():
                if others & rule.forms:
                    yield Leftover(node, where, others & rule.forms, True, self._reason(rule, node))
            for form, reason in obstacles(self._analysis, node, self._backend):
                if form is Form.HIGH_RANK:
                    reason += f"; it stays since {self._reason(LowerRank, node)}"
                yield Leftover(node, where, frozenset({form}), True, reason)

    def tolerated(self) -> Iterator[Leftover]:
        """The computed targets and `allowzero=1` that stay, and that the backend takes."""
        rules: dict[Form, type[Rule]] = {
            Form.COMPUTED_TARGET: MaterializeReshapeShape,
            Form.ALLOWZERO: NormalizeAllowzero,
        }
        for node, where in graphs.located_nodes(self._analysis.model):
            for form in sorted(self._visible_forms(node) - self._refused, key=list(rules).index):
                reason = self._reason(rules[form], node)
                yield Leftover(node, where, frozenset({form}), False, reason)

    def _refused_node_forms(self, node: ir.Node) -> Forms:
        if not self._refused or node in self._analysis.dead:
            return frozenset()
        opset = self._analysis.model.opset_imports.get("", 0)
        return self._refused & node_forms(node, opset, self._analysis.current_fact)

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
        return "the rule for it is skipped, or not in the profile"
