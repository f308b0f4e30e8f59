"""Saying which input sizes a model accepts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import onnx
import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import AssumptionKeywords, Assumptions
from onnx_reshape_rules._engine.prepare import prepare
from onnx_reshape_rules._model.protos import private_copy
from onnx_reshape_rules._passes.options import lists_options
from onnx_reshape_rules._requirements.result import Requirements
from onnx_reshape_rules._requirements.run import requirements_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


@lists_options(Assumptions)
def requirements(
    model: onnx.ModelProto | ir.Model, **options: Unpack[AssumptionKeywords]
) -> Requirements:
    """What the inputs' dims must satisfy for a model to run, such as `height % 32 == 0`.

    A size at which the model runs satisfies every formula. The list's `unseen` names the nodes
    that may demand more. The model is not changed. The options are those of `infer_shapes`.
    """
    assumptions, copy = Assumptions(**options), private_copy(model)
    prepare(copy, assumptions, must_run=False)
    return requirements_of(copy, assumptions)
