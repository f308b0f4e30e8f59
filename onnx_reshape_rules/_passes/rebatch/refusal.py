"""Saying which node stands in the way, and why."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._axes.roles import TABLE, Roles, roles_of
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._shapes.call import Call, NotKnown
from onnx_reshape_rules._shapes.poly import TooLarge

_SIZED_BY_DATA = frozenset(
    {"Compress", "ConstantOfShape", "NonMaxSuppression", "NonZero", "Range", "Unique"}
)
OWN_SIZE = "each sample's result would have a size of its own"


class Refusal(Exception):
    """Why the node at hand cannot be followed."""


class CannotRun(ValueError):
    """The original itself fails at the batch in question."""


def refused(node: ir.Node | ir.Value, reason: str) -> ValueError:
    if isinstance(node, ir.Node):
        place = f"{graphs.qualified_op(node)} {graphs.label(node)!r}"
    else:
        place = f"the output {node.name!r}"
    return ValueError(f"cannot change the batch at {place}: {reason}")


@contextlib.contextmanager
def naming(node: ir.Node | ir.Value) -> Iterator[None]:
    try:
        yield
    except (Refusal, TooLarge) as cause:
        raise refused(node, str(cause)) from None
    except NotKnown:
        raise refused(node, "the shape of one of its tensors cannot be worked out") from None


def required_roles(call: Call) -> Roles:
    op = graphs.qualified_op(call.node)
    if (roles := roles_of(call)) is not None:
        return roles
    if op in _SIZED_BY_DATA:
        raise Refusal(OWN_SIZE)
    if op in TABLE:
        raise Refusal("with these inputs and attributes, samples cannot be proven to stay apart")
    raise Refusal("it is not known what this op does to the samples")
