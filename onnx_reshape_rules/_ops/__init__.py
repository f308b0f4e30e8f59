"""All that the library knows of each op: one `Op` record, in the file of the op's family."""

from __future__ import annotations

from onnx_reshape_rules._dims.solver import Impossible
from onnx_reshape_rules._ops import (
    attention,
    creation,
    einsum,
    elementwise,
    encodings,
    indexing,
    joins,
    ml,
    normalization,
    products,
    quantization,
    recurrent,
    reductions,
    repeats,
    selection,
    sequences,
    signal,
    slices,
    spatial,
    views,
    windows,
)
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.effects import Effect
from onnx_reshape_rules._ops.op import NoRoles, Op
from onnx_reshape_rules._ops.roles import Roles

_FAMILIES = (
    *(attention, creation, einsum, elementwise, encodings, indexing, joins, ml),
    *(normalization, products, quantization, recurrent, reductions, repeats),
    *(selection, sequences, signal, slices, spatial, views, windows),
)
OPS: dict[str, Op] = {name: op for family in _FAMILIES for name, op in family.OPS.items()}
"""By op type. An op of another domain is written `domain.Op`."""

COMPUTES_ELEMENTS = tuple(name for name, op in OPS.items() if op.computes)
"""The ops of which shape arithmetic is made."""
RANDOM_OPS = frozenset({"Dropout", *(n for n, op in OPS.items() if op.roles is NoRoles.RANDOM)})
"""Dropout is random only in training."""
HAS_ROLES = {name: op for name, op in OPS.items() if not isinstance(op.roles, NoRoles)}


def ops_that(*effects: Effect) -> frozenset[str]:
    return frozenset(name for name, op in OPS.items() if op.effect in effects)


def roles_of(call: Call) -> Roles | None:
    """None if the op has no roles, or a rank or an axis that matters is unknown."""
    op = call.op
    try:
        return None if op is None or isinstance(op.roles, NoRoles) else op.roles(call)
    except (NotKnown, Impossible):
        return None
