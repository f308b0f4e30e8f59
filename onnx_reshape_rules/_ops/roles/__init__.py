"""The one table of what each op does to each axis.

Ops that only move axes (Reshape, Transpose and their kin) are layouts, and are not listed.
"""

from __future__ import annotations

from onnx_reshape_rules._dims.solver import Impossible
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.roles import along, elementwise, fixed, indexing, products
from onnx_reshape_rules._ops.roles.lanes import Describe, Lane, Restated, Role, Roles

__all__ = ["TABLE", "Lane", "Restated", "Role", "Roles", "roles_of"]

TABLE: dict[str, Describe] = {
    **along.TABLE,
    **elementwise.TABLE,
    **fixed.TABLE,
    **indexing.TABLE,
    **products.TABLE,
}
"""By op type. An op of another domain is written `domain.Op`."""


def roles_of(call: Call) -> Roles | None:
    """None if the op is not listed, or a rank or an axis that matters is unknown."""
    node = call.node
    describe = TABLE.get(f"{node.domain}.{node.op_type}" if node.domain else node.op_type)
    try:
        return describe(call) if describe else None
    except (NotKnown, Impossible):
        return None
