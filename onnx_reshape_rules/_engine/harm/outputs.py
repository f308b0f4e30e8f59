"""Outputs that must be kept apart from the inside: most because their declaration may be false."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._dims.poly import Dim, Poly
from onnx_reshape_rules._dims.unknowns import UNEXPLAINED
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.harm.preview import MAY_BE_IDLE, UNPATCHED, Preview
from onnx_reshape_rules._engine.harm.quantised import may_get_quantised
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model.editor import Editor
from onnx_reshape_rules._model.names import Names
from onnx_reshape_rules._model.private import has_uses

_VIEWS = ("Reshape", "Squeeze", "Unsqueeze")
_SEEN_THROUGH = (*_VIEWS, *MAY_BE_IDLE)
_REACH, _MAX_RUN = 3, 32


class DoubtfulOutputs:
    """Runtimes believe an output's declared shape, and pass it on to the nodes that read it.

    onnxruntime also carries the quantisation of such nodes back to the output.
    """

    def __init__(self, analysis: Analysis) -> None:
        self._graph = analysis.model.graph
        self._stale = {value.name for value in _doubtful(analysis)}

    def _is_output(self, value: object) -> bool:
        """A user's patch may hold anything. The engine says so later."""
        return (
            isinstance(value, ir.Value) and value.is_graph_output() and value.graph is self._graph
        )

    def _is_doubtful(self, value: ir.Value) -> bool:
        return self._is_output(value) and (value.name in self._stale or may_get_quantised(value))

    def require_apart(self, patch: Patch) -> None:
        """One that is still read inside is no obstacle: `isolate` runs before any patch does."""
        for value in (*patch.existing_values(), *patch.replacements):
            if not self._is_doubtful(value) or has_uses(value):
                continue
            if value not in patch.replacements or _is_read_inside(patch, value):
                raise Declined(
                    f"the declared shape of {value.name!r} may be stale, and would spread"
                    if value.name in self._stale
                    else f"onnxruntime's optimiser would quantise the output {value.name!r}"
                )
        for output in self._outputs_just_after(patch.replacements) if self._stale else ():
            if _ends_two_views(output, Preview(patch)) and not _ends_two_views(output, UNPATCHED):
                raise Declined(
                    f"the declared shape of {output.name!r} may be stale, "
                    "and onnxruntime's optimiser would take it for a target"
                )

    def _outputs_just_after(self, values: Iterable[ir.Value]) -> Iterator[ir.Value]:
        for _ in range(_REACH):
            yield from (v for v in values if v.name in self._stale and self._is_output(v))
            users = (user for value in values for user in value.consumers())
            values = [user.outputs[0] for user in users if user.op_type in _SEEN_THROUGH]

    def read_inside(self) -> Iterator[ir.Value]:
        for value in dict.fromkeys(self._graph.outputs):
            if value.producer() is not None and has_uses(value) and self._is_doubtful(value):
                yield value

    def isolate(self, editor: Editor, names: Names) -> None:
        """Puts an Identity before each that is read inside. The readers keep the same value."""
        outputs = self._graph.outputs
        for inner in self.read_inside():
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


def _ends_two_views(value: ir.Value | None, preview: Preview) -> bool:
    """onnxruntime fuses them into a Reshape to the declared shape."""
    views = 0
    for _ in range(_MAX_RUN):
        node = preview.producer(value)
        if node is None or node.op_type not in _SEEN_THROUGH or not node.inputs:
            return False
        value, views = node.inputs[0], views + (node.op_type in _VIEWS)
        if views == 2:
            return True
    return False


def _is_read_inside(patch: Patch, output: ir.Value) -> bool:
    """Whether the value that would take the output's name has, or gets, a reader."""
    new, producer = patch.replacements[output], output.producer()
    readers = [value for draft in patch.drafts for value in draft.inputs]
    if new in readers or output in readers or list(patch.replacements.values()).count(new) > 1:
        return True
    is_absorbed = new.graph is not None and producer is not None and producer.op_type == "Identity"
    return is_absorbed and list(new.consumers()) != [producer]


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
