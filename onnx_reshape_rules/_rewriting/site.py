"""One node, as a rule sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnx_reshape_rules._axes.forms import Form, Forms, forms_of
from onnx_reshape_rules._axes.steps import Declined, Step
from onnx_reshape_rules._model.limits import MIN_OPSET
from onnx_reshape_rules._rewriting.builder import Builder, Patch
from onnx_reshape_rules._shapes.analysis import Analysis
from onnx_reshape_rules._shapes.view import View, view_of


class Site:
    """Raises `Declined` for a node that no rule may touch."""

    def __init__(self, analysis: Analysis, node: ir.Node, refused: Forms = frozenset()) -> None:
        call = analysis.call(node)
        if call is None:
            raise Declined("the node never runs, or is nested too deeply to analyse")
        if call.opset < MIN_OPSET:
            raise Declined(f"opset {call.opset} is below {MIN_OPSET}")
        if node in analysis.failures:
            raise Declined(f"the node is invalid: {analysis.failures[node]}")
        if analysis.has_failing_body:
            raise Declined("a body fails whenever it runs, and a rewrite could expose that at load")
        self.analysis, self.node, self.call, self.refused = analysis, node, call, refused
        self.solver = call.solver

    @functools.cached_property
    def view(self) -> View:
        view = view_of(self.call, self.analysis.model)
        if view is None:
            raise Declined("the node lacks an input")
        return view

    def producer_view(self, value: ir.Value) -> View | None:
        """The view in this graph that produces a value."""
        node = value.producer()
        if node is None or node.graph is not self.node.graph or node in self.analysis.failures:
            return None
        call = self.analysis.call(node)
        return view_of(call, self.analysis.model) if call else None

    @property
    def step(self) -> Step:
        view = self.view
        entries = view.constant_entries
        if entries is None and not view.computed:
            entries = ()  # constant, though unreadable here
        return Step(self.node.op_type, entries, view.source, view.result, view.allowzero)

    @functools.cached_property
    def refused_forms(self) -> Forms:
        """What the backend refuses about this node."""
        if not self.refused:
            return self.refused
        forms = set(forms_of(self.step))
        if "allowzero" in self.node.attributes:
            forms.add(Form.ALLOWZERO_ATTRIBUTE)
        return self.refused & forms

    def replace(self, build: Callable[[Builder], ir.Value]) -> Patch:
        return Patch(self.node.outputs[:1], lambda builder: [build(builder)])

    def replace_by_steps(self, data: ir.Value, plan: Sequence[Step]) -> Patch:
        if self.node.op_type == "Reshape" or data is not self.node.inputs[0]:
            self.require_distinct_names(plan)
        return self.replace(lambda builder: builder.steps(data, plan))

    def require_distinct_names(self, plan: Sequence[Step]) -> None:
        """onnxruntime shares one buffer among tensors whose inferred dims have the same names."""
        if not self.analysis.confusable_dims or any(
            step.op_type == "Reshape" and 0 not in (step.entries or ()) for step in plan
        ):
            return
        dims = self.solver.resolve_all(self.analysis.fact(self.node.outputs[0]).dims or ())
        if self.analysis.confusable_dims.intersection(dims):
            raise Declined("it would pass on a dim name that stands for different sizes")
