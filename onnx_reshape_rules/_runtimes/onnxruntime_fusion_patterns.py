"""The nodes by which onnxruntime and its `transformers.optimizer` find their way in a model.

They match op for op, so one node fewer in a mask costs the user every fused Attention. Seen
in 1.32. tests/integration/test_onnxruntime_tools.py shows what each guard is worth.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Protocol

import onnx_ir as ir

from onnx_reshape_rules._analysis.analysis import Analysis
from onnx_reshape_rules._layouts.backend import Backend
from onnx_reshape_rules._model.graphs import constant_tensor, is_hub
from onnx_reshape_rules._runtimes.paths import after, before, ends

# From the mask to the scores, as transformers 5 exports them, with and without a mask input.
_MASK_PATHS = (
    ("Flatten", "Gather", "Reshape", "Reshape", "And", "Expand", "Where"),
    ("Range", "Unsqueeze", "Unsqueeze", "Unsqueeze", "GreaterOrEqual", "Expand", "Where"),
)
_IN_A_PATH = frozenset().union(*_MASK_PATHS)
_PLACES = {
    kept: [
        (path[:index][::-1], path[index + 1 :])
        for path in _MASK_PATHS
        for index, op_type in enumerate(path)
        if op_type == kept
    ]
    for kept in ("Gather", "Reshape", "Unsqueeze", "And", "GreaterOrEqual")
}
"""For each op that a rewrite could remove, the ops that lead away from it on both sides."""
_TO_THE_VALUES = ("Add", "Softmax", "MatMul")
_VALUES = ("Transpose", "Reshape", "Add", "MatMul")
_NORMALISATIONS = ("LayerNormalization", "SimplifiedLayerNormalization", "ReduceMean", "Pow")
_WIDENINGS = ([(1,), (2,)], [(0,), (1,)])
"""`mask[:, None, None, :]` and `mask[None, None, :, :]`, with which all older masks begin."""


class Neighbourhood(Protocol):
    analysis: Analysis
    backend: Backend
    node: ir.Node


def shapes_a_mask(site: Neighbourhood, node: ir.Node) -> bool:
    places = _PLACES.get(node.op_type)
    if not places or not site.backend.keeps_landmarks:
        return False
    earlier = {other.op_type for other in before(node)}
    if (node.op_type != "Unsqueeze" and earlier.isdisjoint(_IN_A_PATH)) or is_hub(node):
        return False
    if node.op_type == "Unsqueeze" and _widens_a_matrix(site, node):
        return True
    return any(
        head[0] in earlier
        and ends(node, head, before)
        and any(map(_is_fusable, ends(node, tail, after)))
        for head, tail in places
    )


def expands_a_mask_input(site: Neighbourhood) -> bool:
    """Under static sizes such an Expand does nothing, and must stay all the same."""
    node = site.node
    if not site.backend.keeps_landmarks:
        return False
    *head, expand, tail = _MASK_PATHS[0]
    starts = ends(node, head[::-1], before) if node.op_type == expand else []
    reads_an_input = any(not before(start) for start in starts)
    return reads_an_input and any(map(_is_fusable, ends(node, [tail], after)))


def masks_a_softmax(site: Neighbourhood) -> bool:
    """Most of its patterns for a mask list the Expand before the Where or the Add."""
    paths = (("Where", "Softmax"), ("Add", "Softmax"), ("Where", "Add", "Softmax"))
    return site.backend.keeps_landmarks and any(ends(site.node, path, after) for path in paths)


def follows_a_normalised_gemm(site: Neighbourhood, node: ir.Node) -> bool:
    """The pass for GPT-2 crashes unless a Reshape stands between such a Gemm and this node."""
    starts = ends(node, ("Reshape", "Gemm", "Reshape"), before)
    return site.backend.keeps_landmarks and any(
        ends(start, normalisation, before)
        for start in starts
        for normalisation in (("LayerNormalization",), ("Add", "Mul", "Div"))
    )


def is_skip_connection(site: Neighbourhood, node: ir.Node) -> bool:
    """It finds attention, and fuses its normalisation, from an Add of rank 3 before the latter."""
    return (
        node.op_type == "Add"
        and any(user.op_type in _NORMALISATIONS for user in node.successors())
        and all(len(site.analysis.current_fact(v).dims or ()) == 3 for v in node.inputs if v)
    )


def splits_a_gelu(nodes: Collection[ir.Node]) -> bool:
    """Whether a product with an Erf or a Tanh is among the nodes and its halving is not, or the
    reverse. The runtime's own optimiser fuses a Gelu only if nothing stands between the two."""
    for node in nodes:
        if node.op_type == "Mul":
            pairs = [(node, user) for user in ends(node, ["Mul"], ir.Node.successors)]
            pairs += [(maker, node) for maker in ends(node, ["Mul"], ir.Node.predecessors)]
            if any(not (a in nodes and b in nodes) and _ends_a_gelu(a, b) for a, b in pairs):
                return True
    return False


def _ends_a_gelu(product: ir.Node, scaling: ir.Node) -> bool:
    factors = [constant_tensor(value) for value in scaling.inputs if value is not None]
    return any(factor is not None and factor.size == 1 for factor in factors) and any(
        ends(product, ("Add", curve), before) for curve in ("Erf", "Tanh")
    )


def _is_fusable(mask: ir.Node) -> bool:
    """It fuses only an attention whose values come straight from a projection with a bias."""
    return any(ends(end, _VALUES, before) for end in ends(mask, _TO_THE_VALUES, after))


def _widens_a_matrix(site: Neighbourhood, node: ir.Node) -> bool:
    pairs = [(first, node) for first in ends(node, ["Unsqueeze"], ir.Node.predecessors)]
    pairs += [(node, second) for second in ends(node, ["Unsqueeze"], ir.Node.successors)]
    for pair in pairs:
        first, second = (site.analysis.view(one) for one in pair)
        if first and second and [first.entries, second.entries] in _WIDENINGS:
            is_start = not ends(first.node, ["Unsqueeze"], ir.Node.predecessors)
            return is_start and len(first.source or ()) == 2
    return False


def keep_quantised_sums_unfused(model: ir.Model) -> None:
    """Drops the inner annotations of a model that quantises at run time.

    Given them, onnxruntime 1.32 fuses an Add and a LayerNormalization into an op that rounds
    otherwise. The next quantisation turns that last bit into a whole step, and later layers magnify
    it: to 0.2 in the outputs of all-MiniLM-L6-v2.
    """
    if any(node.op_type in _ON_OWN_SCALES for node in model.graph.all_nodes()):
        for node in model.graph:
            for value in node.outputs if not node.domain else ():
                if not value.is_graph_output():
                    value.type = value.shape = None


_ON_OWN_SCALES = ("ConvInteger", "DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat")
