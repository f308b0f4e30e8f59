"""What every entry point does to a model before any rule sees it."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._engine.pins import apply_input_options
from onnx_reshape_rules._model.opsets import align_opsets
from onnx_reshape_rules._model.protos import sort_nodes


def prepare(
    model: ir.Model, assumptions: Assumptions, *, must_run: bool = True, prunes: bool = False
) -> bool:
    """Says whether anything changed. `must_run` refuses pins at which the model cannot run."""
    modified = sort_nodes(model)
    modified |= apply_input_options(model, assumptions, must_run=must_run, prunes=prunes)
    return align_opsets(model) or modified
