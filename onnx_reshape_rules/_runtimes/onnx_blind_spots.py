"""Values that no rewrite may touch, as a runtime works only while it cannot infer their shapes.

In `Reshape(x, computed) -> MaxPool -> Add`, onnx may get the MaxPool's shape wrong, but it cannot
see past the computed target. With a constant target it would, and then refuse the Add. So we freeze
all that leads to such a node, and all that its wrong shape reaches, up to a Reshape to fixed sizes.

Likewise, after a Loop that ran no trip, onnxruntime gives the empty scan outputs the dims that it
inferred (seen in 1.23 to 1.32). So we freeze what would let it infer more of those.
"""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.constants import is_constant
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._runtimes.onnx_wrong_shapes import wrongly_inferred
from onnx_reshape_rules._runtimes.onnxruntime_loading import readings

_EXACT_OPS = """Add BatchNormalization Cast Clip Constant Conv ConvTranspose Div Dropout Identity
    Max Min Mul Pad Relu Sub"""
_INFERRED_EXACTLY = frozenset(_EXACT_OPS.split())
"""The inference follows these ops exactly, so fusing them tells it nothing new."""


class BlindSpots:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, main = analysis, analysis.model.graph
        self._frozen: dict[ir.Value, str] = {}
        """The values of which the inference must learn nothing new, and why."""
        self._misled = misled(analysis, up_to_fixed_sizes=True)
        if culprits := analysis.derived(wrongly_inferred):
            first, is_nested = next(iter(culprits)), any(n.graph is not main for n in culprits)
            reached = [
                out for value in self._misled for n in value.consumers() for out in n.outputs
            ]
            frozen = graphs.upstream({*self._misled, *reached})
            for graph in analysis.all_graphs:
                frozen.update(graphs.values_of(graph) if graph is not main or is_nested else ())
            reason = (
                f"onnx infers a wrong shape for {first.op_type} {graphs.label(first)!r}, "
                "and a rewrite could expose that at load"
            )
            self._frozen = dict.fromkeys(frozen, reason)
        reason = "after a Loop that runs no trip, onnxruntime would make up other dims"
        self._frozen |= dict.fromkeys(_unknown_before_empty_scans(analysis), reason)

    def require_blind(self, patch: Patch) -> None:
        """Declines a patch on frozen values. If it is harmless, its new values are frozen too."""
        if not self._frozen:
            return
        touched = [*patch.replacements, *self._misled.intersection(patch.existing_values())]
        touched += [value for draft in patch.drafts if draft.like for value in draft.like.outputs]
        for value in filter(self._frozen.__contains__, touched):
            if not self._tells_nothing(patch):
                raise Declined(self._frozen[value])
            self._frozen |= dict.fromkeys(patch.replacements.values(), self._frozen[value])
            self._misled.update(
                new for old, new in patch.replacements.items() if old in self._misled
            )
            return

    def _tells_nothing(self, patch: Patch) -> bool:
        """Whether the inference knows no more afterwards, as when a Conv takes in a Pad."""
        kept, model = set(patch.existing_values()), self._analysis.model
        gone = graphs.upstream(patch.replacements, kept.__contains__) - kept
        return all(draft.op_type in _INFERRED_EXACTLY for draft in patch.drafts) and all(
            is_constant(value, model)
            or (
                self._analysis.current_fact(value).elements is None
                and (node := value.producer()) is not None
                and node.op_type in _INFERRED_EXACTLY
            )
            for value in gone
        )


def misled(analysis: Analysis, *, up_to_fixed_sizes: bool = False) -> set[ir.Value]:
    """The values of the main graph that a wrongly inferred shape reaches."""
    culprits, found = analysis.derived(wrongly_inferred), set[ir.Value]()
    for node in analysis.model.graph if culprits else ():
        is_reached = node in culprits or not found.isdisjoint(graphs.read_by(node))
        if is_reached and not (up_to_fixed_sizes and _reshapes_to_fixed_sizes(analysis, node)):
            found.update(node.outputs)
    return found


def _reshapes_to_fixed_sizes(analysis: Analysis, node: ir.Node) -> bool:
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


def _unknown_before_empty_scans(analysis: Analysis) -> set[ir.Value]:
    """The values on the way to those scan outputs of which we know more than the inference."""

    def proven(value: ir.Value) -> tuple[int | None, ...] | None:
        dims = analysis.fact(value).dims
        return None if dims is None else tuple(d if isinstance(d, int) else None for d in dims)

    def is_inferred(value: ir.Value) -> bool:
        is_tensor = analysis.fact(value).elements is None and proven(value) is not None
        return is_tensor and inferred.get(str(value.name)) == proven(value)

    scans = [v for v in empty_scans(analysis) if static(declared_dims(v)) is None]
    inferred = readings(analysis.model, exact=True).runtime.shapes() if scans else {}
    return {value for value in graphs.upstream(scans, is_inferred) if not is_inferred(value)}
