"""Outputs that onnxruntime's optimiser must not see being read (seen in 1.23 to 1.32).

It believes an output's declared shape, as `[1,4]` for `[N,4]`, and passes that on to the readers.
It also carries their quantisation back to the output. An Identity before the output stops both.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._dims.poly import Dim, Poly
from onnx_reshape_rules._dims.unknowns import UNEXPLAINED
from onnx_reshape_rules._emit.builder import Builder, Draft
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model.editor import Editor
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._model.private import has_uses
from onnx_reshape_rules._runtimes.onnxruntime_quantisation import may_get_quantised
from onnx_reshape_rules._runtimes.paths import MAY_BE_IDLE

_VIEWS = ("Reshape", "Squeeze", "Unsqueeze")
_SEEN_THROUGH = (*_VIEWS, *MAY_BE_IDLE)
_REACH, _MAX_RUN = 3, 32


class DoubtfulOutputs:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._graph = analysis, analysis.model.graph
        self.stale = {value.name for value in _doubtful(analysis)}

    def _is_output(self, value: ir.Value) -> bool:
        return value.is_graph_output() and value.graph is self._graph

    def require_apart(self, patch: Patch) -> None:
        """Keeps the Identity that `isolate` would only put back."""
        for output in filter(self._is_output, patch.replacements):
            maker = output.producer()
            if maker and maker.op_type == "Identity" and (inner := maker.inputs[0]):
                if output.name in self.stale and len(inner.uses()) > 1:
                    raise Declined(
                        f"the declared shape of {output.name!r} may be stale, and would spread"
                    )
                if may_get_quantised(self._analysis, inner):
                    raise Declined(
                        f"onnxruntime's optimiser would quantise the output {output.name!r}"
                    )
        values = list(patch.replacements) if self.stale else []
        for _ in range(_REACH):
            for output in (v for v in values if v.name in self.stale and self._is_output(v)):
                if _two_views(output, patch) and not _two_views(output, Patch((), {})):
                    raise Declined(
                        f"the declared shape of {output.name!r} may be stale, "
                        "and onnxruntime's optimiser would take it for a target"
                    )
            users = (user for value in values for user in value.consumers())
            values = [user.outputs[0] for user in users if user.op_type in _SEEN_THROUGH]

    def isolate(self, editor: Editor, names: Names) -> bool:
        """Puts an Identity before each that is read inside, and says whether there was one."""
        outputs = self._graph.outputs
        read = [
            value
            for value in dict.fromkeys(outputs)
            if value.producer() is not None and has_uses(value)
            if value.name in self.stale or may_get_quantised(self._analysis, value)
        ]
        for inner in read:
            producer = inner.producer()
            assert producer is not None
            name, inner.name = inner.name, names.new(f"{inner.name}_inner")
            output = ir.Value(name=name, type=inner.type, shape=inner.shape)
            output.doc_string, inner.doc_string, inner.shape = inner.doc_string, None, None
            output.metadata_props.update(inner.metadata_props)
            output.meta.update(inner.meta)
            node = ir.Node("", "Identity", [inner], outputs=[output])
            node.name = names.new_node(f"node_{name}")
            editor.insert_after(producer, [node])
            for slot in [slot for slot, value in enumerate(outputs) if value is inner]:
                outputs[slot] = output
        return bool(read)


class SeparateViews:
    """Puts a Concat between two views before such an output, once their other readers are gone."""

    name = "SeparateViews"

    def __init__(self, original: Analysis) -> None:
        self._fused_before = {output.name for output, _ in _fused_views(original, ())}

    def patches(self, analysis: Analysis) -> Iterator[tuple[ir.Node, Patch]]:
        for output, node in _fused_views(analysis, analysis.dead):
            data, *others = node.inputs
            if output.name not in self._fused_before and data and analysis.current_fact(data).dims:
                builder = Builder(0)
                (new,) = builder.restated(node, [builder.node("Concat", data, axis=0), *others])
                yield node, Patch(builder.drafts, {node.outputs[0]: new})


def _fused_views(
    analysis: Analysis, gone: Collection[ir.Node]
) -> Iterator[tuple[ir.Value, ir.Node]]:
    """Each doubtful output behind two views that nothing else reads, and the second of those."""
    for output in list(analysis.model.graph.outputs):
        run = _two_views(output, Patch((), {}))
        if run and output.name in analysis.derived(DoubtfulOutputs).stale:
            second = next(node for node in run if node.op_type in _VIEWS)
            inner = run[run.index(second) + 1 :]
            readers = [n for node in inner for n in node.outputs[0].consumers() if n not in gone]
            if isinstance(second, ir.Node) and len(readers) == len(inner):
                yield output, second


def _two_views(value: ir.Value | None, patch: Patch) -> list[ir.Node | Draft]:
    """The nodes back to the second view before a value, or none.

    The optimiser fuses them into a Reshape to the declared shape (seen in 1.32).
    """
    run: list[ir.Node | Draft] = []
    views, drafts = 0, {value: draft for draft in patch.drafts for value in draft.outputs}
    while views < 2 and len(run) < _MAX_RUN:
        value = value and patch.replacements.get(value, value)
        node = drafts.get(value) or value.producer() if value else None
        if node is None or node.op_type not in _SEEN_THROUGH or not node.inputs:
            break
        run.append(node)
        value, views = node.inputs[0], views + (node.op_type in _VIEWS)
    return run if views == 2 else []


def _doubtful(analysis: Analysis) -> Iterator[ir.Value]:
    """The outputs with a size that is not proven, or with a name that stands for several."""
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
    for value in graph.outputs:
        declared, dims = declared_dims(value), analysis.fact(value).dims
        if declared is None or value.producer() is None:
            continue
        if (dims is not None and len(dims) != len(declared)) or any(
            len(meanings[said]) > 1 if isinstance(said, str) else said not in (None, dim)
            for said, dim in zip(declared, dims or [None] * len(declared))
        ):
            yield value
