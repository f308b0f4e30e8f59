"""The ops that hold sizes of their own, or that build an axis from parts."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import NotKnown
from onnx_reshape_rules._passes.resize.axes import SizedAxes
from onnx_reshape_rules._passes.resize.holders import (
    bodies,
    cuts,
    fused,
    indices,
    layouts,
    repeats,
    reshapes,
    spatial,
    windows,
)
from onnx_reshape_rules._passes.resize.holders.general import by_shape_function, computed
from onnx_reshape_rules._passes.resize.walk import Holder, Visit

HOLDERS: dict[str, Holder] = {
    name: holder
    for family in (bodies, cuts, fused, indices, layouts, repeats, reshapes, spatial, windows)
    for name, holder in family.HOLDERS.items()
}


def results_of(visit: Visit) -> Sequence[SizedAxes | None]:
    if visit.node in visit.walk.constants.shape_arithmetic:
        return computed(visit)
    if visit.node.domain and graphs.subgraphs(visit.node):
        raise NotKnown
    return HOLDERS.get(graphs.qualified_op(visit.node), by_shape_function)(visit)
