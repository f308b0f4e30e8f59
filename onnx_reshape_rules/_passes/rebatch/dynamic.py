"""At which batch to take a model that declares a dynamic one."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.view import View
from onnx_reshape_rules._dims.poly import Poly
from onnx_reshape_rules._engine.prepare import prepare
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.protos import private_copy
from onnx_reshape_rules._passes.rebatch.refusal import CannotRun, SamplesMix
from onnx_reshape_rules._passes.rebatch.simplified import followed
from onnx_reshape_rules._passes.repair.targets import FreeBakedSizes

_PIN_IT = "To take the model at the batch of its export, pin that first, as with clean --dim"


def batch_of_a_dynamic_model(model: ir.Model, axes: Mapping[str, int]) -> int:
    if count := _baked_batch(model, axes):
        return count
    # One sample would hide that it mixes several, and two that a constant was made for two.
    for count in (2, 3):
        try:
            followed(model, axes, count)
        except (CannotRun, SamplesMix) as error:
            raise ValueError(f"{error}. {_PIN_IT}") from None
    return 1


def _baked_batch(model: ir.Model, axes: Mapping[str, int]) -> int | None:
    copy = private_copy(model)
    prepare(copy, Assumptions())
    trial = FreeBakedSizes(copy, Assumptions()).run()
    analysis = trial.analysis
    inputs = {value.name: analysis.fact(value).dims or () for value in copy.graph.inputs}
    batches = [inputs[name][axis] for name, axis in axes.items()]
    sizes = list(map(trial.sizes.fixed, batches))
    for node in graphs.all_nodes(copy):
        view = analysis.view(node)
        # A larger number could as well be the batch times the heads.
        if view and merged_batch(view) in [(batch, 1) for batch in batches]:
            sizes.append(1)
    return next((size for size in sizes if isinstance(size, int)), None)


def merged_batch(view: View) -> tuple[Poly, int] | None:
    """A first dim, and the number that a target has for it while a -1 takes up the difference."""
    if view.node.op_type != "Reshape" or not (view.source and view.entries and view.result):
        return None
    batch, first = view.source[0], view.entries[0]
    if not isinstance(batch, Poly) or batch in view.result or -1 not in view.entries:
        return None
    return (batch, first) if isinstance(first, int) and first > 0 else None
