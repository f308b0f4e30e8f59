"""The nodes of a graph, as layouts and as ops that a layout can cross."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.view import view_of
from onnx_reshape_rules._dims.poly import Dims
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.layout import Layout
from onnx_reshape_rules._layouts.steps import Step, step_of
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._runtimes.ncnn_batch import attention_values
from onnx_reshape_rules._runtimes.onnxruntime_fusion_patterns import shapes_a_mask

LAYOUT_OPS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
MAX_RUN = 12
"""Layout nodes in a row that one patch looks at."""

_Reading = TypeVar("_Reading")


class Link(NamedTuple):
    """One layout node of the model, with its input, as a step and as a layout."""

    node: ir.Node
    data: ir.Value
    step: Step
    layout: Layout


def is_layout(node: ir.Node | None) -> bool:
    return node is not None and node.op_type in LAYOUT_OPS and not node.domain


def is_shape(node: ir.Node | None) -> bool:
    return node is not None and node.op_type == "Shape" and not node.domain


def users_of(value: ir.Value) -> list[ir.Node]:
    return [user for user in value.consumers() if not graphs.is_unused(user)]


def sole_tail(run: list[Link]) -> list[Link]:
    """The last nodes of a run that have no other readers, and so go if its end is replaced."""
    for index in reversed(range(len(run) - 1)):
        value = run[index].node.outputs[0]
        if value.is_graph_output() or len(users_of(value)) > 1:
            return run[index + 1 :]
    return run


class _Readings(dict[tuple[object, ...], Any]):
    """What was read off a node holds for as long as the node has the same inputs."""

    def __init__(self, analysis: Analysis) -> None:
        super().__init__()


class Surroundings:
    """Reads the nodes around a site. It gives None for one that is unknown, or that must stay."""

    def __init__(self, site: Site) -> None:
        self.site, self.solver = site, site.solver
        self._readings = site.analysis.derived(_Readings)

    def dims(self, value: ir.Value) -> Dims | None:
        dims = self.site.analysis.current_fact(value).dims
        return None if dims is None else self.solver.resolve_all(dims)

    def is_high(self, value: ir.Value) -> bool:
        limit = self.site.backend.max_rank
        return limit is not None and len(self.site.analysis.current_fact(value).dims or ()) > limit

    def call(self, node: ir.Node | None) -> Call | None:
        analysis = self.site.analysis
        if node is None or node.graph is not self.site.node.graph or node in analysis.failures:
            return None
        backend = self.site.backend
        if node.op_type in backend.kept_ops or shapes_a_mask(self.site, node):
            return None
        if backend.keeps_landmarks and node.outputs[0].name in analysis.derived(attention_values):
            return None
        return analysis.call(node)

    def link(self, node: ir.Node | None) -> Link | None:
        return self.read(Surroundings._link, node) if node and is_layout(node) else None

    def read(
        self, reader: Callable[[Surroundings, ir.Node], _Reading | None], node: ir.Node
    ) -> _Reading | None:
        """The reader's result, which the proposals for a node's neighbours share."""
        if node.graph is not self.site.node.graph:
            return None
        key = reader, node, node.inputs
        if key not in self._readings:
            self._readings[key] = reader(self, node)
        return self._readings[key]

    def _link(self, node: ir.Node) -> Link | None:
        call, data = self.call(node), node.inputs[0] if node.inputs else None
        if (
            call is None
            or data is None
            or (graphs.is_hub(node) and not self.is_high(node.outputs[0]))
        ):
            return None
        if node.op_type != "Transpose":
            view = view_of(call, self.site.analysis.model)
            if view is None or view.source is None or view.result is None:
                return None
            return Link(node, data, step_of(view), Layout(view.source, view.result))
        source, result = call.maybe_dims(), self.dims(node.outputs[0])
        if source is None or result is None:
            return None
        try:
            perm = tuple(call.attr("perm", None) or range(len(source))[::-1])
        except NotKnown:
            return None
        layout = Layout(source, result, Layout.transposing(source, perm).shuffles)
        return Link(node, data, Step("Transpose", perm, source, result), layout)

    def run_to(self, value: ir.Value) -> list[Link]:
        """The layout nodes that lead to a value, in the order in which they run."""
        run: list[Link] = []
        while len(run) < MAX_RUN and (link := self.link(value.producer())):
            run.insert(0, link)
            value = link.data
        return run

    def composed(self, run: Sequence[Link], then: Layout) -> Layout:
        for link in reversed(run):
            then = link.layout.then(then, self.solver)
        return then
