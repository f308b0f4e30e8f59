from __future__ import annotations

from collections.abc import Hashable

import onnx_ir as ir

from onnx_reshape_rules._emit.patch import Patch
from onnx_reshape_rules._engine.rule import Rule
from onnx_reshape_rules._engine.site import Site
from onnx_reshape_rules._engine.sweep import ANY_OP
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import RANDOM_OPS

_MAX_COMPARED = 1024
"""Elements of a constant that is compared with the others."""
_T = ir.AttributeType
_PLAIN_ATTRIBUTES = {_T.FLOAT, _T.FLOATS, _T.INT, _T.INTS, _T.STRING, _T.STRINGS}


class MergeEqualNodes(Rule):
    """A node that repeats an earlier one, on the same inputs, can go.

    Each node must be shown to `repeats` first, in the graph's order. Random ops stay apart, and so
    do ops of other domains, which may be random.
    """

    op_types = (ANY_OP,)

    def __init__(self) -> None:
        super().__init__()
        self._first: dict[Hashable, ir.Node] = {}

    def repeats(self, node: ir.Node) -> bool:
        key = _node_key(node)
        return key is not None and self._first.setdefault(key, node) is not node

    def propose(self, site: Site) -> Patch:
        first = self._first.get(_node_key(site.node), site.node)
        if first is site.node or graphs.is_unused(first):
            raise Declined("no earlier node is the same")
        pairs = zip(site.node.outputs, first.outputs)
        return Patch((), {old: new for old, new in pairs if not graphs.is_idle(old)})


def _node_key(node: ir.Node) -> Hashable:
    """Equal for nodes that give the same. None for a node that must not be merged."""
    if node.domain or node.op_type in RANDOM_OPS or node.op_type == "Identity":
        return None
    attributes: list[Hashable] = []
    for name, attr in node.attributes.items():
        if attr.type in _PLAIN_ATTRIBUTES:
            attributes.append((name, attr.ref_attr_name, repr(attr.value)))  # 0.0 == -0.0
        elif attr.type is _T.TENSOR and attr.value is not None and (key := tensor_key(attr.value)):
            attributes.append((name, None, key))
        else:
            return None
    written = tuple(bool(value.name) for value in node.outputs)
    return node.graph, node.op_type, tuple(node.inputs), frozenset(attributes), written


def tensor_key(tensor: ir.TensorProtocol) -> Hashable:
    """Equal for small tensors with the same contents. None for large and external ones."""
    shape, dtype = tensor.shape.numpy(), tensor.dtype
    if isinstance(tensor, ir.ExternalTensor) or tensor.size > _MAX_COMPARED or dtype.is_string():
        return None
    return dtype, shape, tensor.tobytes()
