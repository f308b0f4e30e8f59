from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import AssumptionKeywords, Assumptions
from onnx_reshape_rules._engine.prepare import prepare
from onnx_reshape_rules._model.protos import ModelT, from_proto, require_model, to_proto
from onnx_reshape_rules._passes.annotate.claims import Claims, declare
from onnx_reshape_rules._passes.annotate.rewrapping import Rewrapper, can_rewrap
from onnx_reshape_rules._passes.options import lists_options
from onnx_reshape_rules._runtimes.onnx_load_faults import declare_what_loads
from onnx_reshape_rules._runtimes.onnxruntime_loading import Serialiser

if TYPE_CHECKING:
    from typing_extensions import Unpack


@lists_options(Assumptions)
def infer_shapes(model: ModelT, **options: Unpack[AssumptionKeywords]) -> ModelT:
    """Writes the element type and shape of each value that can be proven, and changes no node.

    A dim is a number, a formula in the inputs' dim names such as `batch*(height//4)`, or a name
    of its own. A ModelProto is left alone, and an ir.Model is changed in place. The options are
    those of `cleanup` that say what may be assumed.
    """
    assumptions = Assumptions(**options)
    require_model(model)
    if isinstance(model, ir.Model):
        prepare(model, assumptions)
        annotate(model, assumptions)
        return model
    editable = from_proto(model)
    serialise: Serialiser = functools.partial(to_proto, original=model)
    if not prepare(editable, assumptions) and can_rewrap(editable):
        serialise = Rewrapper(model)
    annotate(editable, assumptions, serialise)
    return serialise(editable)


def annotate(
    model: ir.Model, assumptions: Assumptions, serialise: Serialiser = ir.to_proto
) -> set[ir.Value]:
    """Annotates a model that is sorted and pinned already. Returns the values held back."""
    claims = Claims(model, assumptions)
    listed = claims.all()

    def write(values: Iterable[ir.Value], proven: bool) -> None:
        for value in values:
            claim = listed[value]
            declare(value, claim.type, claim.proven if proven else claim.least)

    write(listed, True)
    news = [value for value, claim in listed.items() if claim.proven != claim.least]
    return declare_what_loads(claims.analysis, news, write, serialise)
