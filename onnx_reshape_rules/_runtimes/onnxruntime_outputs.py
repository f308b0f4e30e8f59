"""Outputs that onnxruntime's optimiser must not see being read (seen in 1.23 to 1.32).

It believes an output's declared shape, as `[1,4]` for `[N,4]`, and passes that on to the readers.
It also carries their quantisation back to the output. An Identity before the output stops both.
Where the shape would spread past an Identity, a Concat of one input stops it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._dims.poly import Dim, Poly
from onnx_reshape_rules._dims.unknowns import UNEXPLAINED
from onnx_reshape_rules._emit.nodes import describe_like
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model.editor import Editor
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._model.private import has_uses
from onnx_reshape_rules._runtimes.onnxruntime_kernels import has_kernel
from onnx_reshape_rules._runtimes.onnxruntime_quantisation import may_get_quantised
from onnx_reshape_rules._runtimes.onnxruntime_stale_shapes import (
    MAY_GO,
    VIEWS,
    Spread,
    ends_in_two_views,
)
from onnx_reshape_rules._runtimes.paths import is_copy

_REACH = 3


class DoubtfulOutputs:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._graph = analysis, analysis.model.graph
        made = [value for value in self._graph.outputs if value.producer() is not None]
        self._unproven = {value.name for value in made if _has_unproven_size(analysis, value)}
        self._stale = self._unproven | {value.name for value in _misnamed(analysis, made)}

    def _is_output(self, value: ir.Value) -> bool:
        return value.is_graph_output() and value.graph is self._graph

    def require_apart(self, patch: Patch) -> None:
        """Keeps the node that `isolate` would only put back, and gives it no cause for another."""
        for output in filter(self._is_output, patch.replacements):
            maker = output.producer()
            inner = maker.inputs[0] if maker and maker.op_type == "Identity" else None
            if output.name in self._stale and (is_copy(maker) or (inner and len(inner.uses()) > 1)):
                raise Declined(
                    f"the declared shape of {output.name!r} may be stale, and would spread"
                )
            if inner and may_get_quantised(self._analysis, inner):
                raise Declined(f"onnxruntime's optimiser would quantise the output {output.name!r}")
        values = list(patch.replacements) if self._stale else []
        for _ in range(_REACH):
            for output in (v for v in values if v.name in self._stale and self._is_output(v)):
                if ends_in_two_views(output, patch) and not ends_in_two_views(output):
                    raise Declined(
                        f"the declared shape of {output.name!r} may be stale, "
                        "and onnxruntime's optimiser would take it for a target"
                    )
            users = (user for value in values for user in value.consumers())
            values = [user.outputs[0] for user in users if user.op_type in (*VIEWS, *MAY_GO)]

    def isolate(self, editor: Editor, names: Names) -> bool:
        """Puts an Identity or a Concat before each output that needs one, and says if any did."""
        outputs, spread = self._graph.outputs, Spread(self._analysis) if self._unproven else None
        needs = {value: self._barrier(value, spread) for value in outputs}
        barriers = {value: barrier for value, barrier in needs.items() if barrier}
        for inner, (op_type, attributes) in barriers.items():
            producer = inner.producer()
            assert producer is not None
            name, inner.name = inner.name, names.new(f"{inner.name}_inner")
            output = ir.Value(name=name, type=inner.type, shape=inner.shape)
            describe_like(inner, output)
            inner.doc_string, inner.shape = None, None
            node = ir.Node("", op_type, [inner], attributes, outputs=[output])
            node.name = names.new_node(f"node_{name}")
            editor.insert_after(producer, [node])
            for slot in [slot for slot, value in enumerate(outputs) if value is inner]:
                outputs[slot] = output
        return bool(barriers)

    def _barrier(self, output: ir.Value, spread: Spread | None) -> tuple[str, list[ir.Attr]] | None:
        maker, is_read = output.producer(), has_uses(output)
        if maker is None:
            return None
        fact, opset = self._analysis.current_fact(output), self._graph.opset_imports.get("", 0)
        # A false dim name is never folded into a constant, so the Identity is enough for it.
        if spread and output.name in self._unproven and (is_read or not is_copy(maker)):
            can_copy = fact.dims and has_kernel("Concat", fact.dtype, opset)
            if can_copy and spread.reaches_inward(output):  # ncnn fails along axis 0
                return "Concat", [ir.AttrInt64("axis", len(fact.dims or ()) - 1)]
        if is_read and (output.name in self._stale or may_get_quantised(self._analysis, output)):
            return "Identity", []
        return None


def _has_unproven_size(analysis: Analysis, output: ir.Value) -> bool:
    declared, dims = declared_dims(output), analysis.fact(output).dims
    if declared is None or (dims is not None and len(dims) != len(declared)):
        return declared is not None
    pairs = zip(declared, dims or [None] * len(declared))
    return any(isinstance(said, int) and said != dim for said, dim in pairs)


def _misnamed(analysis: Analysis, outputs: list[ir.Value]) -> Iterator[ir.Value]:
    """The outputs with a dim name that stands for several sizes."""
    graph = analysis.model.graph
    scope = analysis.scope(graph)
    assert scope is not None
    meanings: defaultdict[str, set[Dim]] = defaultdict(set)
    on_inputs = {said for value in graph.inputs for said in declared_dims(value) or ()}
    for value in (*graph.inputs, *graph.outputs):
        for said, dim in zip(declared_dims(value) or (), analysis.fact(value).dims or ()):
            if not said or isinstance(said, int) or scope.solver.origin([dim]) & UNEXPLAINED:
                continue
            # A decoder's cache is declared as long as its mask, and an Identity would copy it.
            is_sum = isinstance(dim, Poly) and len(dim.unknowns) > 1
            if not (is_sum and said in on_inputs) or value in analysis.stale_values:
                meanings[said].add(dim)
    for value in outputs:
        names = (said for said in declared_dims(value) or () if isinstance(said, str))
        if any(len(meanings[name]) > 1 for name in names):
            yield value
