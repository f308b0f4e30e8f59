"""Where onnx's inference must learn nothing new, because a runtime would go wrong with it.

A wrong shape flows on until a node forgets it. Telling the inference more about any value that
leads there could start that flow, or let it meet a right shape. And after a Loop that ran no trip,
onnxruntime gives the empty scan outputs the dims that it inferred (seen in 1.23 to 1.32).
"""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._analysis.view import is_constant
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._runtimes.onnx_wrong_shapes import wrongly_inferred
from onnx_reshape_rules._runtimes.onnxruntime_loading import readings

_CLEAR = frozenset(
    [
        "Add",
        "BatchNormalization",
        "Cast",
        "Clip",
        "Constant",
        "Conv",
        "ConvTranspose",
        "Div",
        "Dropout",
        "Identity",
        "Max",
        "Min",
        "Mul",
        "Pad",
        "Relu",
        "Sub",
    ]
)
"""The inference follows these ops exactly, so fusing them tells it nothing new."""


class BlindSpots:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, main = analysis, analysis.model.graph
        self._held_back: dict[ir.Value, str] = {}
        """The values of which the inference must learn nothing new, and why."""
        self._misled = misled(analysis, until_forgotten=True)
        if culprits := analysis.derived(wrongly_inferred):
            first, is_nested = next(iter(culprits)), any(n.graph is not main for n in culprits)
            reached = [
                out for value in self._misled for n in value.consumers() for out in n.outputs
            ]
            held = graphs.upstream({*self._misled, *reached})
            for graph in analysis.all_graphs:
                held.update(graphs.values_of(graph) if graph is not main or is_nested else ())
            reason = (
                f"onnx infers a wrong shape for {first.op_type} {graphs.label(first)!r}, "
                "and a rewrite could expose that at load"
            )
            self._held_back = dict.fromkeys(held, reason)
        reason = "after a Loop that runs no trip, onnxruntime would make up other dims"
        self._held_back |= dict.fromkeys(_shaping_empty_scans(analysis), reason)

    def require_kept(self, patch: Patch) -> None:
        if not self._held_back:
            return
        touched = [*patch.replacements, *self._misled.intersection(patch.existing_values())]
        touched += [value for draft in patch.drafts if draft.like for value in draft.like.outputs]
        for value in filter(self._held_back.__contains__, touched):
            if not self._tells_nothing(patch):
                raise Declined(self._held_back[value])
            self._held_back |= dict.fromkeys(patch.replacements.values(), self._held_back[value])
            self._misled.update(
                new for old, new in patch.replacements.items() if old in self._misled
            )
            return

    def _tells_nothing(self, patch: Patch) -> bool:
        """As fusing a BatchNormalization into a Conv does."""
        kept, model = set(patch.existing_values()), self._analysis.model
        gone = graphs.upstream(patch.replacements, kept.__contains__) - kept
        return all(draft.op_type in _CLEAR for draft in patch.drafts) and all(
            is_constant(value, model)
            or (
                self._analysis.current_fact(value).elements is None
                and (node := value.producer()) is not None
                and node.op_type in _CLEAR
            )
            for value in gone
        )


def misled(analysis: Analysis, *, until_forgotten: bool = False) -> set[ir.Value]:
    """The values of the main graph that a wrongly inferred shape reaches."""
    culprits, found = analysis.derived(wrongly_inferred), set[ir.Value]()
    for node in analysis.model.graph if culprits else ():
        is_reached = node in culprits or not found.isdisjoint(graphs.read_by(node))
        if is_reached and not (until_forgotten and _forgets(analysis, node)):
            found.update(node.outputs)
    return found


def _forgets(analysis: Analysis, node: ir.Node) -> bool:
    """Whether the sizes that are inferred for the output do not depend on the input's."""
    target = node.inputs[-1] if node.op_type == "Reshape" else None
    if target is None or not is_constant(target, analysis.model):
        return False
    return min(static(analysis.fact(target).elements) or [0]) > 0


def empty_scans(analysis: Analysis) -> list[ir.Value]:
    """The scan outputs, inside the bodies of the Loops that may run no trip."""
    return [
        inner
        for call in analysis.calls_of(["Loop"])
        for _, body in graphs.subgraphs(call.node)
        for inner, outer in list(zip(body.outputs[1:], call.node.outputs))[len(body.inputs) - 2 :]
        if analysis.fact(outer).dims is None and not graphs.is_idle(outer)
    ]


def _shaping_empty_scans(analysis: Analysis) -> set[ir.Value]:
    def proven(value: ir.Value) -> tuple[int | None, ...] | None:
        dims = analysis.fact(value).dims
        return None if dims is None else tuple(d if isinstance(d, int) else None for d in dims)

    def is_seen(value: ir.Value) -> bool:
        is_tensor = analysis.fact(value).elements is None and proven(value) is not None
        return is_tensor and inferred.get(str(value.name)) == proven(value)

    scans = [v for v in empty_scans(analysis) if static(declared_dims(v)) is None]
    inferred = readings(analysis.model, exact=True).runtime.shapes() if scans else {}
    return {value for value in graphs.upstream(scans, is_seen) if not is_seen(value)}
