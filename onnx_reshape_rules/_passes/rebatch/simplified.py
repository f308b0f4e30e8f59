"""Making the copy of a model in which the samples are followed."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._engine.prepare import prepare
from onnx_reshape_rules._engine.sweep import settle
from onnx_reshape_rules._layouts.backend import ANY_BACKEND
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.protos import private_copy
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._passes.rebatch.dependence import batched_values
from onnx_reshape_rules._passes.rebatch.expansions import groups
from onnx_reshape_rules._passes.rebatch.expansions.expansion import Expansion, replace_nodes
from onnx_reshape_rules._passes.rebatch.expansions.own_rows import count_within_samples
from onnx_reshape_rules._passes.rebatch.expansions.run import expand_awkward_nodes
from onnx_reshape_rules._passes.rebatch.following import Follower
from onnx_reshape_rules._passes.rebatch.inputs import freeze_defaults_that_are_sizes, how_to_say
from onnx_reshape_rules._passes.rebatch.refusal import (
    AlongSamples,
    CannotRun,
    Mixing,
    Refused,
    SamplesMix,
    naming,
)
from onnx_reshape_rules.rules._arithmetic.inline_decided_if import InlineDecidedIf

_OLDEST_OPSET = 7


def followed(model: ir.Model, axes: Mapping[str, int], count: int) -> tuple[Follower, list[str]]:
    """A simplified copy with its samples followed, and the names of the inputs that it lost."""
    copy, inputs = private_copy(model), {}
    prepare(copy, Assumptions())
    if copy.opset_imports.get("", 0) < _OLDEST_OPSET:
        raise ValueError(f"rebatch needs opset {_OLDEST_OPSET} or later; convert the model first")
    if copy.functions:
        try:
            ir.passes.common.InlinePass()(copy)
        except (ValueError, ir.passes.PassError) as error:
            raise ValueError(f"rebatch cannot inline the model's functions: {error}") from error
    for value in copy.graph.inputs:
        if (axis := axes.get(str(value.name))) is not None:
            inputs[value], value.shape = axis, with_size(value, axis, count)
    frozen = freeze_defaults_that_are_sizes(copy)
    analysis = settle(copy, [InlineDecidedIf()], Assumptions(), ANY_BACKEND).analysis
    for node, cause in analysis.failures.items():
        reason = f"it fails with a batch of {count}: {cause}. {how_to_say(copy)}"
        raise CannotRun(node, reason)
    for node in graphs.all_nodes(copy):
        if (call := analysis.call(node)) and _is_random(call):
            raise Refused(node, "it draws random numbers, which would depend on the batch")
    while expand_awkward_nodes(analysis, batched := batched_values(copy.graph, inputs)):
        analysis = Analysis(copy, Assumptions())
    within_samples = count_within_samples(analysis, batched, count)
    analysis = Analysis(copy, Assumptions()) if within_samples else analysis
    while True:
        batched = batched_values(copy.graph, inputs)
        follower = Follower(analysis, batched, count, inputs, within_samples)
        try:
            follower.follow(copy.graph)
            return follower, frozen
        except SamplesMix as error:
            if not _regrouped(follower, error.cause):
                raise
        analysis = Analysis(copy, Assumptions())


def _is_random(call: Call) -> bool:
    if call.node.op_type == "Dropout":
        return call.has(2) and call.elements(2) != (0,)
    return call.node.op_type in graphs.RANDOM_OPS


def _regrouped(follower: Follower, cause: Mixing) -> bool:
    """Only where the samples are can tell whether an op cuts between whole batches."""
    if (
        not isinstance(cause, AlongSamples)
        or graphs.qualified_op(cause.call.node) not in groups.OPS
    ):
        return False
    at = Expansion(cause.call, follower.batched, follower.first_samples.contents)
    with naming(cause.call.node):
        outputs = groups.by_whole_batches(at, cause.index, cause.place)
    return bool(outputs and replace_nodes(follower.analysis.model, [(at, outputs)]))


def with_size(value: ir.Value, axis: int, size: str | int | None) -> ir.Shape:
    assert value.shape is not None
    shape = value.shape.copy()  # A copy keeps the denotations.
    shape[axis] = size
    return shape
