"""One node, as a rule sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.view import View, view_of
from onnx_reshape_rules._dims.poly import Dim, Dims, Poly, static
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._layouts.backend import ANY_BACKEND, Backend
from onnx_reshape_rules._layouts.forms import Form, Forms, forms_of
from onnx_reshape_rules._layouts.steps import Declined, Step, step_of
from onnx_reshape_rules._model.limits import MIN_OPSET
from onnx_reshape_rules._runtimes.ggmlr_copies import may_run_on_ggmlr
from onnx_reshape_rules._runtimes.onnxruntime_annotations import require_distinct_names


class Proposer(Protocol):
    """What the engine needs of a rule."""

    name: str

    @property
    def op_types(self) -> Sequence[str]: ...

    def propose(self, site: Site) -> Patch: ...


class Site:
    """Raises `Declined` for a node that no rule may touch."""

    def __init__(self, analysis: Analysis, node: ir.Node, backend: Backend = ANY_BACKEND) -> None:
        call = analysis.call(node)
        if call is None:
            raise Declined("the node never runs, or is nested too deeply to analyse")
        if call.opset < MIN_OPSET:
            raise Declined(f"opset {call.opset} is below {MIN_OPSET}")
        if node in analysis.failures:
            raise Declined(f"the node is invalid: {analysis.failures[node]}")
        if analysis.has_failing_body:
            raise Declined("a body fails whenever it runs, and a rewrite could expose that at load")
        if bool(backend.spared) and analysis.derived(may_run_on_ggmlr):
            backend = backend.sparing_ggmlr
        self.analysis, self.node, self.call, self.backend = analysis, node, call, backend
        self.solver, self.refused = call.solver, backend.refused
        self._view: View | None = None

    @property
    def opset(self) -> int:
        return self.call.opset

    def shape(self, value: ir.Value) -> Dims:
        """A value's proven dims. Those that compare equal are equal on every input."""
        dims = self.analysis.current_fact(value).dims
        if dims is None:
            raise Declined(f"the rank of {value.name} is unknown")
        return self.solver.resolve_all(dims)

    def dtype(self, value: ir.Value) -> ir.DataType:
        dtype = self.analysis.current_fact(value).dtype or value.dtype
        if dtype is None:
            raise Declined(f"the element type of {value.name} is unknown")
        return dtype

    def constant(self, value: ir.Value) -> np.ndarray:
        """A value's contents, if it is small and they are the same on every input."""
        fact = self.analysis.current_fact(value)
        elements = None if fact.elements is None else self.solver.resolve_all(fact.elements)
        if elements is None or any(isinstance(element, Poly) for element in elements):
            raise Declined(f"{value.name} is no small constant")
        return np.array(elements, self.dtype(value).numpy()).reshape(static(fact.dims) or ())

    def is_nonzero(self, dim: Dim) -> bool:
        """Whether a dim is proven never to be 0."""
        return self.solver.nonzero(dim)

    @property
    def view(self) -> View:
        view = self._view = self._view or view_of(self.call, self.analysis.model)
        if view is None:
            raise Declined("the node lacks an input")
        return view

    def producer_view(self, value: ir.Value) -> View | None:
        """The view in this graph that produces a value."""
        node = value.producer()
        if node is None or node.graph is not self.node.graph or node in self.analysis.failures:
            return None
        return self.analysis.view(node)

    @property
    def step(self) -> Step:
        return step_of(self.view)

    @functools.cached_property
    def refused_forms(self) -> Forms:
        """What the backend refuses about this node."""
        if not self.refused:
            return self.refused
        forms = set(forms_of([self.step]))
        if "allowzero" in self.node.attributes:
            forms.add(Form.ALLOWZERO_ATTRIBUTE)
        return self.refused & forms

    def replace(self, build: Callable[[Builder], ir.Value], *, rounds: bool = False) -> Patch:
        """The patch that replaces the node's first output by what `build` returns."""
        return self.replace_all(
            lambda builder: {self.node.outputs[0]: build(builder)}, rounds=rounds
        )

    def replace_all(
        self, build: Callable[[Builder], Mapping[ir.Value, ir.Value]], *, rounds: bool = False
    ) -> Patch:
        """The patch that replaces each key of what `build` returns, on any nodes of this graph."""
        builder = Builder(self.opset)
        replacements = build(builder)
        return Patch(builder.drafts, replacements, rounds=rounds)

    def replace_by_steps(self, data: ir.Value, plan: Sequence[Step]) -> Patch:
        if self.node.op_type == "Reshape" or data is not self.node.inputs[0]:
            require_distinct_names(self.analysis, self.node, plan)
        return self.replace(lambda builder: builder.steps(data, plan))
