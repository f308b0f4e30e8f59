from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from onnx_reshape_rules._analysis.constants import stored_tensor
from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.builder import Builder
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.steps import Declined, Step
from onnx_reshape_rules.rules._layouts.links import Surroundings


class FlattenScatter(Rule):
    """A high ScatterND with constant coordinates can scatter the rows of a matrix.

    That is how exporters write an assignment to a slice. `LowerRank` then removes the Reshapes.
    """

    op_types = ("ScatterND",)

    def propose(self, site: Site) -> Patch:
        data, indices, updates = site.node.inputs
        assert data and indices and updates
        if not any(map(Surroundings(site).is_high, (data, indices, updates))):
            raise Declined("it is within the rank limit")
        dims, tensor = static(site.shape(data)), stored_tensor(indices, site.analysis.model)
        if dims is None or tensor is None or 0 in dims or not tensor.size:
            raise Declined("the sizes or the coordinates are not constant, or a tensor is empty")
        places = tensor.numpy().reshape(-1, tensor.numpy().shape[-1])
        outer, width = dims[: places.shape[1]], math.prod(dims[places.shape[1] :])
        if np.any(places >= outer) or np.any(places < np.negative(outer)):
            raise Declined("a coordinate is out of range")
        rows = np.ravel_multi_index(tuple(places.T), outer, mode="wrap")

        def build(builder: Builder) -> ir.Value:
            def reshaped(value: ir.Value, *target: int) -> ir.Value:
                return builder.steps(value, [Step("Reshape", target, None, None)])

            matrix, new = reshaped(data, -1, width), reshaped(updates, -1, width)
            (result,) = builder.restated(site.node, [matrix, builder.constant(rows, (-1, 1)), new])
            return reshaped(result, *dims)

        return site.replace(build)
