"""The entry point."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from onnx_reshape_rules._analysis.assumptions import Assumptions, ShapeFunctions
from onnx_reshape_rules._analysis.batch import BATCH_NAME
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._model.limits import INT64_MAX
from onnx_reshape_rules._model.protos import SPARSE, ModelT, private_copy, transformed
from onnx_reshape_rules._passes.annotate.run import annotate
from onnx_reshape_rules._passes.cleanup import run_cleanup
from onnx_reshape_rules._passes.options import Options
from onnx_reshape_rules._passes.outcome import Outcome
from onnx_reshape_rules._passes.rebatch.dynamic import DynamicBatch, is_stamped, stamp
from onnx_reshape_rules._passes.rebatch.inputs import (
    Axes,
    batch_axes,
    checked_batch,
    exported_batch,
)
from onnx_reshape_rules._passes.rebatch.main_graph import lifted_model
from onnx_reshape_rules._passes.rebatch.outputs import OutputPlaces
from onnx_reshape_rules._passes.rebatch.working_copy import followed, with_size
from onnx_reshape_rules._passes.rebuilding import adopt, why_onnx_refuses
from onnx_reshape_rules._runtimes.onnxruntime_fusion_patterns import keep_quantised_sums_unfused


@dataclass(frozen=True)
class Rebatched:
    """How the samples of the result relate to those of the original."""

    count: int
    """The samples in one run of the original."""
    axes: Mapping[str, int]
    """The batch axis of each input that has one."""
    outputs: OutputPlaces
    """Empty if the model needed no change."""
    counts: Mapping[str, str]
    """For each output whose size depends on the data, the new output with each sample's size."""
    outcome: Outcome


def rebatch(
    model: ModelT,
    batch: str | int = "batch",
    *,
    axes: Axes | None = None,
    from_batch: int | None = None,
    loops: bool = True,
    trust_annotations: bool = False,
    shape_functions: ShapeFunctions | None = None,
) -> ModelT:
    """Frees the batch that an export baked in. Each sample gets what the original gives it.

    Args:
        model: A ModelProto, which is left alone, or an ir.Model, which is changed in place.
        batch: A dim name for a dynamic batch, or a number for a fixed one.
        axes: An input's batch axis, or None for one that all samples share. The default is 0,
            and None for a scalar or an input with a default.
        from_batch: The batch for which a model that declares a dynamic one was meant. What it
            gives at other batches is then given up.
        loops: Whether a part that cannot be batched, such as NonMaxSuppression, may run once for
            each sample in a Loop. Each such part is logged as a warning.
        trust_annotations: Believe declared shapes where the analysis knows nothing, so that the
            Loop around an unknown op can end right behind it.
        shape_functions: The shapes of custom ops. Samples cross those that are declared
            `elementwise` or `batched`.

    Raises:
        ValueError: If that cannot be proven. It names the node, and the model is untouched.
    """

    def change(editable: ir.Model) -> None:
        assumptions = Assumptions(
            trust_annotations=trust_annotations, shape_functions=shape_functions
        )
        run_rebatch(editable, batch, axes, from_batch, loops, assumptions).outcome.log()

    return transformed(model, change)


def run_rebatch(
    model: ir.Model,
    batch: str | int,
    axes: Axes | None,
    from_batch: int | None = None,
    loops: bool = True,
    assumptions: Assumptions | None = None,
) -> Rebatched:
    batch, assumptions = checked_batch(batch), assumptions or Assumptions()
    if not isinstance(loops, bool):
        raise TypeError(f"loops must be True or False, not {loops!r}")
    found = batch_axes(model, axes)
    count = exported_batch(model, found, batch, from_batch)
    named, places = {str(value.name): axis for value, axis in found.items()}, OutputPlaces()
    if count is None and not is_stamped(model, named):
        dynamic = DynamicBatch(model, named, assumptions)
        count = dynamic.only_size()
        places = {} if count else dynamic.output_places()
    is_kept = bool(places)
    # A fixed batch is a dynamic one, pinned.
    name = batch if isinstance(batch, str) else BATCH_NAME
    counts, notices = dict[str, str](), list[str]()
    if count is None or count == batch:
        result = _renamed(model, named, places, name)
    else:
        follower, frozen = followed(model, named, count, assumptions)
        result, places, counts, notices = lifted_model(follower, name, loops)
        notices += [f"no longer inputs, as they hold sizes: {', '.join(frozen)}"] * bool(frozen)
    # A range also says that all inputs have the same batch. A new Loop needs a trip to have shapes.
    least = int(not is_kept and any(node.op_type == "Loop" for node in result.graph.all_nodes()))
    dims = {name: batch if isinstance(batch, int) else range(least, INT64_MAX)}
    outcome = _finish(
        result, model, Options(dims=dims, shape_functions=assumptions.shape_functions)
    )
    outcome.notices += notices
    if isinstance(batch, str) and not is_kept:
        stamp(result, named, assumptions)
    adopt(model, result)
    return Rebatched(count or 1, named, places, counts, outcome)


def _renamed(
    model: ir.Model, axes: Mapping[str, int], places: OutputPlaces, batch: str
) -> ir.Model:
    """A copy that declares the new batch. `annotate` fills in the sizes that are cleared here."""
    result, old = private_copy(model), set[int | str | None]()
    for value in result.graph.inputs:
        if (axis := axes.get(str(value.name))) is not None:
            old.add((declared_dims(value) or ())[axis])
            value.shape = with_size(value, axis, batch)
    for value in result.graph.outputs:
        place = places.get(str(value.name))
        for axis, dim in enumerate(declared_dims(value) or ()):
            is_batch = (place and axis == place.axis) or (isinstance(dim, str) and dim in old)
            if is_batch and dim != batch:
                value.shape = with_size(value, axis, None)
    return result


def _finish(result: ir.Model, original: ir.Model, options: Options) -> Outcome:
    outcome = run_cleanup(result, options, original=original)
    annotate(result, options)
    keep_quantised_sums_unfused(result)
    given = {value.name for value in original.graph.inputs}
    for value in [v for v in result.graph.inputs if SPARSE in v.meta and v.name not in given]:
        result.graph.inputs.remove(value)
    if reason := why_onnx_refuses(result, original):
        raise ValueError(f"cannot change the batch, as onnx would refuse the result: {reason}")
    return outcome
