"""onnxruntime packs constant weights when it loads a model, and then sums in another order."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._analysis.view import is_constant
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined

_PACKED = {"ConvTranspose": (1,), "Gemm": (1,), "MatMul": (1,), "GRU": (1, 2), "LSTM": (1, 2)}


def require_same_packing(site: Site, patch: Patch) -> None:
    """Weights that are computed, even by an Identity, must not become a constant."""
    if patch.rounds:
        return
    swaps = [
        (user, old, new)
        for old, new in patch.replacements.items()
        for user, index in old.uses()
        if index in _PACKED.get(user.op_type, ())
    ]
    swaps += [
        (draft.like, weights, restated)
        for draft in patch.drafts
        if draft.like
        for index in _PACKED.get(draft.op_type, ())
        if (weights := draft.like.inputs[index]) and (restated := draft.inputs[index])
    ]
    model = site.analysis.model
    for user, old, new in swaps:
        dtype = site.analysis.current_fact(old).dtype
        is_float = dtype is None or dtype.is_floating_point()
        if is_float and not is_constant(old, model) and _is_constant(new, patch, model):
            raise Declined(f"{user.op_type} would get constant weights, and so round otherwise")


def _is_constant(value: ir.Value, patch: Patch, model: ir.Model) -> bool:
    if value.graph is not None:
        return is_constant(value, model)
    return any(draft.op_type == "Constant" and value in draft.outputs for draft in patch.drafts)
