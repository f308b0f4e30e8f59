"""Checking every claim of the shape analysis against the tensors that onnxruntime computes."""

import copy

import numpy as np
import onnx
import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._analysis.assumptions import Assumptions
from onnx_reshape_rules._ops.facts import INTEGER_RANGES
from tests.support import runs


def all_tensors(model, feeds):
    """For each feed on which the model runs, the feed and every value of the main graph."""
    exposed = copy.deepcopy(model)
    names = [name for node in model.graph.node for name in node.output if name]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return [(feed, {**feed, **dict(zip(names, outputs))}) for feed, outputs in runs(exposed, feeds)]


class Valuation:
    """The unknowns in one run. One without a meaning takes the first size that it is seen at."""

    def __init__(self, solver):
        self.solver, self.values = solver, {}

    def check(self, claimed, actual, what):
        for dim in (claimed, self.solver.resolve(claimed)):
            assert self.solver.lower(dim) <= actual <= self.solver.upper(dim), what
            if (value := self.solver.evaluate(dim, self.values)) is not None:
                assert value == actual, what
            elif dim.sole_unknown is not None:
                self.values[dim.sole_unknown] = actual


def assert_claims_hold(model, feeds, spells_corners=False, **options):
    """Returns the analysis, after checking it on each feed that runs. At least one must."""
    analysis = Analysis(ir.from_proto(model), Assumptions(**options), spells_corners=spells_corners)
    graph = analysis.model.graph
    values = [*graph.inputs, *(value for node in graph for value in node.outputs)]
    observed = all_tensors(model, feeds)
    assert observed, "the model ran on no feed"
    assert not [node for node in analysis.failures if node.graph is graph]
    for feed, tensors in observed:
        valuation = Valuation(analysis.scope(graph).solver)
        at = {name: np.shape(array) for name, array in feed.items()}
        for index, (value, axis) in analysis.input_axes.items():
            if value.name in at:
                valuation.values[index] = at[value.name][axis]
        for value in values:
            fact, tensor = analysis.fact(value), tensors.get(value.name)
            if isinstance(tensor, np.ndarray) and fact.dtype is not None:
                assert fact.dtype.numpy() == tensor.dtype, f"{value.name} is {tensor.dtype}"
            if fact.dims is None or tensor is None:
                continue
            what = f"{value.name} is {tensor.shape} at {at}, against {fact.dims}, {fact.elements}"
            assert len(fact.dims) == tensor.ndim, what
            for dim, size in zip(fact.dims, tensor.shape):
                valuation.check(dim, size, what)
            if fact.elements is not None:
                assert fact.dtype is not None, what
                for element, actual in zip(fact.elements, tensor.ravel().tolist(), strict=True):
                    if fact.dtype in INTEGER_RANGES:
                        valuation.check(element, int(actual), what)
                    elif isinstance(element, float):
                        assert element == actual, what
    return analysis
