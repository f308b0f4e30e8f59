"""The nodes by which `onnxruntime.transformers.optimizer` finds its way in a model.

It matches op for op, so one node fewer in a mask costs the user every fused Attention.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

import onnx_ir as ir

from onnx_reshape_rules._model.graphs import is_hub
from onnx_reshape_rules._rewriting.site import Site

# From the mask to the scores, as transformers 5 exports them, with and without a mask input.
_MASK_PATHS = (
    ("Flatten", "Gather", "Reshape", "Reshape", "And", "Expand", "Where"),
    ("Range", "Unsqueeze", "Unsqueeze", "Unsqueeze", "GreaterOrEqual", "Expand", "Where"),
)
_IN_A_MASK = frozenset({"Reshape", "Unsqueeze", "And", "GreaterOrEqual"})
_TO_THE_VALUES = ("Add", "Softmax", "MatMul")
_VALUES = ("Transpose", "Reshape", "Add", "MatMul")
_WIDENINGS = ([(1,), (2,)], [(0,), (1,)])
"""`mask[:, None, None, :]` and `mask[None, None, :, :]`, with which all older masks begin."""

_Neighbours = Callable[[ir.Node], Iterable[ir.Node]]


def shapes_a_mask(site: Site, node: ir.Node) -> bool:
    if node.op_type not in _IN_A_MASK or not site.backend.keeps_landmarks or is_hub(node):
        return False
    if node.op_type == "Unsqueeze" and _widens_a_matrix(site, node):
        return True
    return any(
        any(_ends(node, path[:index][::-1], _before))
        and any(map(_is_fusable, _ends(node, path[index + 1 :], _after)))
        for path in _MASK_PATHS
        for index, op_type in enumerate(path)
        if op_type == node.op_type
    )


def follows_a_normalised_gemm(site: Site, node: ir.Node) -> bool:
    """Its pass for GPT-2 crashes unless a Reshape stands between such a Gemm and this node."""
    return site.backend.keeps_landmarks and any(
        any(_ends(node, ("Reshape", "Gemm", "Reshape", *normalisation), _before))
        for normalisation in (("LayerNormalization",), ("Add", "Mul", "Div"))
    )


def _is_fusable(mask: ir.Node) -> bool:
    """It fuses only an attention whose values come straight from a projection with a bias."""
    return any(any(_ends(end, _VALUES, _before)) for end in _ends(mask, _TO_THE_VALUES, _after))


def _widens_a_matrix(site: Site, node: ir.Node) -> bool:
    pairs = [(first, node) for first in _ends(node, ["Unsqueeze"], ir.Node.predecessors)]
    pairs += [(node, second) for second in _ends(node, ["Unsqueeze"], ir.Node.successors)]
    for pair in pairs:
        first, second = (site.producer_view(one.outputs[0]) for one in pair)
        if first and second and [first.entries, second.entries] in _WIDENINGS:
            is_start = not any(_ends(first.node, ["Unsqueeze"], ir.Node.predecessors))
            return is_start and len(first.source or ()) == 2
    return False


def _ends(node: ir.Node, op_types: Sequence[str], neighbours: _Neighbours) -> Iterator[ir.Node]:
    """The last node of each path that leads away from `node` through these ops."""
    if not op_types:
        yield node
        return
    for other in neighbours(node):
        if other.op_type == op_types[0] and not other.domain:
            yield from _ends(other, op_types[1:], neighbours)


def _before(node: ir.Node) -> Iterator[ir.Node]:
    return _past_casts(node, ir.Node.predecessors)


def _after(node: ir.Node) -> Iterator[ir.Node]:
    return _past_casts(node, ir.Node.successors)


def _past_casts(node: ir.Node, neighbours: _Neighbours) -> Iterator[ir.Node]:
    """It removes idle Casts before it looks."""
    for other in neighbours(node):
        yield from neighbours(other) if other.op_type == "Cast" else (other,)
