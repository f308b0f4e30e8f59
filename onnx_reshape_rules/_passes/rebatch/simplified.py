"""Making the copy of a model in which the samples are followed."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from onnx_reshape_rules._axes.backend import ANY_BACKEND
from onnx_reshape_rules._model.protos import private_copy
from onnx_reshape_rules._passes.rebatch.dependence import batched_values
from onnx_reshape_rules._passes.rebatch.expansions import expand_awkward_nodes
from onnx_reshape_rules._passes.rebatch.following import Follower
from onnx_reshape_rules._passes.rebatch.inputs import freeze_defaults_that_are_sizes, how_to_say
from onnx_reshape_rules._passes.rebatch.refusal import CannotRun
from onnx_reshape_rules._rewriting.prepare import prepare
from onnx_reshape_rules._rewriting.sweep import settle
from onnx_reshape_rules._shapes.analysis import Analysis
from onnx_reshape_rules._shapes.assumptions import Assumptions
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
    while expand_awkward_nodes(analysis, batched := batched_values(copy.graph, inputs)):
        analysis = Analysis(copy, Assumptions())
    follower = Follower(analysis, batched, count, inputs)
    follower.follow(copy.graph)
    return follower, frozen


def with_size(value: ir.Value, axis: int, size: str | int | None) -> ir.Shape:
    assert value.shape is not None
    shape = value.shape.copy()  # A copy keeps the denotations.
    shape[axis] = size
    return shape
