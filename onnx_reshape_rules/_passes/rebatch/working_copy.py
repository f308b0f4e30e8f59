"""Making the copy of a model in which the samples are followed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._analysis.declared import declared_dims
from onnx_reshape_rules._engine.sweep import settle
from onnx_reshape_rules._layouts.backend import ANY_BACKEND
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._model.protos import SPARSE, undefined_values
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._ops.op import NoRoles
from onnx_reshape_rules._passes.rebatch.dependence import Dependence
from onnx_reshape_rules._passes.rebatch.expansions.expansion import replace_nodes
from onnx_reshape_rules._passes.rebatch.expansions.own_rows import count_within_samples
from onnx_reshape_rules._passes.rebatch.expansions.run import expand_awkward_nodes
from onnx_reshape_rules._passes.rebatch.following import Follower
from onnx_reshape_rules._passes.rebatch.inputs import freeze_defaults_that_are_sizes, how_to_say
from onnx_reshape_rules._passes.rebatch.refusal import Refused
from onnx_reshape_rules._passes.rebuilding import working_copy
from onnx_reshape_rules.rules._arithmetic.inline_decided_if import InlineDecidedIf
from onnx_reshape_rules.rules._general.sequences import UnpackSequence


class Prepared(NamedTuple):
    """A private copy of a model, with its functions inlined."""

    analysis: Analysis
    inputs: dict[ir.Value, int]
    """The inputs that hold samples, each with its batch axis."""
    frozen: list[str]
    """The inputs whose defaults became constants."""


def prepared(
    model: ir.Model, axes: Mapping[str, int], batch: int | str, assumptions: Assumptions
) -> Prepared:
    copy, inputs, old_names = working_copy(model, "rebatch"), {}, set()
    for value in copy.graph.inputs:
        if (axis := axes.get(str(value.name))) is not None:
            old_names.add((declared_dims(value) or ())[axis])
            inputs[value], value.shape = axis, with_size(value, axis, batch)
    for value in copy.graph.outputs:
        for axis, dim in enumerate(declared_dims(value) or ()):
            if isinstance(dim, str) and dim in old_names:
                value.shape = with_size(value, axis, batch)
    # As inputs, sparse weights have a type and a shape. `run_rebatch` takes them off again.
    for value in undefined_values(copy):
        if SPARSE in value.meta:
            dtype, dims = value.meta[SPARSE]
            value.type, value.shape = value.type or ir.TensorType(dtype), ir.Shape(dims)
            copy.graph.inputs.append(value)
    frozen = freeze_defaults_that_are_sizes(copy)
    rules = InlineDecidedIf(), UnpackSequence()
    analysis = settle(Analysis(copy, assumptions), rules, ANY_BACKEND).analysis
    for node, cause in analysis.failures.items():
        size = f"a batch of {batch}" if isinstance(batch, int) else "any batch"
        raise Refused(node, f"it fails with {size}: {cause}. {how_to_say(model)}")
    for node in graphs.all_nodes(copy):
        if (call := analysis.call(node)) and _is_random(call):
            raise Refused(node, "it draws random numbers, which would depend on the batch")
    return Prepared(analysis, inputs, frozen)


def followed(
    model: ir.Model, axes: Mapping[str, int], count: int, assumptions: Assumptions
) -> tuple[Follower, list[str]]:
    """A simplified copy with its samples followed, and the names of the inputs that it lost."""
    analysis, inputs, frozen = prepared(model, axes, count, assumptions)
    copy = analysis.model
    while expand_awkward_nodes(analysis, dependence := Dependence(analysis, inputs)):
        analysis = Analysis(copy, assumptions)
    if within_samples := count_within_samples(analysis, dependence.batched, count):
        analysis = Analysis(copy, assumptions)
        dependence = Dependence(analysis, inputs)
    while True:
        follower = Follower(analysis, dependence, count, inputs, within_samples)
        follower.follow(copy.graph)
        if not replace_nodes(copy, list(follower.regrouped.values())):
            return follower, frozen
        analysis = Analysis(copy, assumptions)
        dependence = Dependence(analysis, inputs)


def _is_random(call: Call) -> bool:
    if call.node.op_type == "Dropout":
        return call.has(2) and call.elements(2) != (0,)
    return (op := call.op) is not None and op.roles is NoRoles.RANDOM


def with_size(value: ir.Value, axis: int, size: str | int | None) -> ir.Shape:
    assert value.shape is not None
    shape = value.shape.copy()  # A copy keeps the denotations.
    shape[axis] = size
    return shape
