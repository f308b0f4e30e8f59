"""What `rebatch` and `resize` share: both work on a copy, so that a refusal leaves no trace."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._engine.prepare import prepare
from onnx_reshape_rules._model.protos import private_copy
from onnx_reshape_rules._runtimes.onnx_ir_inliner import inline_functions
from onnx_reshape_rules._runtimes.onnxruntime_loading import readings

_OLDEST_OPSET = 7


def working_copy(model: ir.Model, command: str) -> ir.Model:
    """A copy with its functions inlined, since each call may need edits of its own."""
    copy = private_copy(model)
    prepare(copy, Assumptions())
    if copy.opset_imports.get("", 0) < _OLDEST_OPSET:
        raise ValueError(f"{command} needs opset {_OLDEST_OPSET} or later; convert the model first")
    inline_functions(copy)
    return copy


def why_onnx_refuses(result: ir.Model, original: ir.Model) -> str | None:
    """Constant targets let onnx's inference see further, and for some ops it is wrong."""
    checker, runtime, _ = readings(result)
    reasons = [*checker.reasons.values(), *runtime.reasons.values()]
    return reasons[0] if reasons and readings(original).are_clean else None


def adopt(model: ir.Model, result: ir.Model) -> None:
    """Gives the caller's model what was made of its copy."""
    model.graph = result.graph
    model.metadata_props.clear()
    model.metadata_props.update(result.metadata_props)
    model.functions.clear()
    model.functions.update(result.functions)
    model.opset_imports.update(result.opset_imports)
