from __future__ import annotations

import math

import numpy as np

from onnx_reshape_rules._dims.poly import static
from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._layouts.plans import spell_view
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops.call import normalized
from onnx_reshape_rules._runtimes.onnxruntime_annotations import require_distinct_names
from onnx_reshape_rules.rules._general.constants import array_of
from onnx_reshape_rules.rules._layouts.links import Surroundings


class GatherToReshape(Rule):
    """A Gather or GatherND whose constant indices take every element in order is a Reshape.

    That is how exporters write `mask[batch_index, position]` once the sizes are static.
    """

    op_types = ("Gather", "GatherND")

    def propose(self, site: Site) -> Patch:
        node, (data, indices) = site.node, site.node.inputs
        if site.analysis.knows_elements(node) or graphs.has_reference(node):
            raise Declined("it is shape arithmetic, or its function sets the axis")
        assert data is not None and indices is not None
        source, index_dims = site.shape(data), site.shape(indices)
        if node.op_type == "Gather":
            start, depth = normalized(site.call.attr("axis", 0), len(source)), 1
            picks = index_dims
        else:
            start, depth = site.call.attr("batch_dims", 0), (static(index_dims[-1:]) or (0,))[0]
            picks = index_dims[start:-1]
            if source[:start] != index_dims[:start]:
                raise Declined("the data may have another batch than the indices")
        sizes, counts = static(source[start : start + depth]), static(picks)
        if not sizes or counts is None or not 0 < math.prod(sizes) == math.prod(counts):
            raise Declined("it does not take each index of static axes once")
        if sizes == (1,) and (start == 0 or not picks):
            raise Declined("it picks one index, as of a batch that may grow")
        given = array_of(site, indices).reshape(-1, math.prod(sizes), depth)
        in_order = np.indices(sizes).reshape(depth, -1).T
        if not np.all((given == in_order) | (given == in_order - sizes)):
            raise Declined("the indices change the order")
        if Surroundings(site).call(node) is None:
            raise Declined("onnxruntime finds an attention mask by this node")
        plan = spell_view(site.solver, source, site.shape(node.outputs[0]), site.backend)
        if plan is None or len(plan) > 1:
            raise Declined("no one node with a constant target gives the same shape")
        require_distinct_names(site.analysis, site.node, plan)
        return site.replace_by_steps(data, plan)
