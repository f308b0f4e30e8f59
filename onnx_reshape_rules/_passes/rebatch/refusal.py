"""Saying which node stands in the way, and why."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import TooLarge
from onnx_reshape_rules._layouts.steps import Declined
from onnx_reshape_rules._model import graphs
from onnx_reshape_rules._ops import roles_of
from onnx_reshape_rules._ops.call import Call, NotKnown
from onnx_reshape_rules._ops.op import NoRoles
from onnx_reshape_rules._ops.roles import Roles, lane

OWN_SIZE = "each sample's result would have a size of its own"


class Refusal(Exception):
    """Why the node at hand cannot be followed."""


class Mixing(Refusal):
    """What one sample gets would depend on the others, or on its place among them."""


class Refused(ValueError):
    """The error that the user gets: a `Refusal`, with the node or the output that it is about."""

    def __init__(self, node: ir.Node | ir.Value, reason: str) -> None:
        if isinstance(node, ir.Node):
            self.place = f"{graphs.qualified_op(node)} {graphs.label(node)!r}"
        else:
            self.place = f"the output {node.name!r}"
        self.reason = reason
        super().__init__(f"cannot change the batch at {self.place}: {reason}")

    def __reduce__(self) -> tuple[type[ValueError], tuple[str]]:
        """A worker process hands its errors on by pickling them."""
        return ValueError, (str(self),)


class SamplesMix(Refused):
    """A refusal whose cause is `Mixing`."""


@contextlib.contextmanager
def naming(node: ir.Node | ir.Value) -> Iterator[None]:
    """Turns a `Refusal` into a `Refused` that names the node."""
    try:
        yield
    except Mixing as cause:
        raise SamplesMix(node, str(cause)) from None
    except (Refusal, TooLarge) as cause:
        raise Refused(node, str(cause)) from None
    except (NotKnown, Declined):
        raise Refused(node, "the shape of one of its tensors cannot be worked out") from None


def sample_roles(call: Call) -> Roles | None:
    """As `roles_of`. To the samples, a Transpose is one more op that treats all axes alike."""
    if graphs.qualified_op(call.node) != "Transpose":
        return roles_of(call)
    perm = call.attr("perm", range(len(call.dims()))[::-1])
    return Roles(tuple(lane(call, {0: old}, new) for new, old in enumerate(perm)))


def required_roles(call: Call) -> Roles:
    """What the node does to each axis. Raises a `Refusal` with the reason, if that is not known."""
    if (roles := sample_roles(call)) is not None:
        return roles
    op = call.op
    if op is None:
        raise Refusal("it is not known what this op does to the samples")
    if op.roles in (NoRoles.SIZED_BY_DATA, NoRoles.SOURCE):
        raise Refusal(OWN_SIZE)
    if isinstance(op.roles, NoRoles):
        raise Refusal(op.roles.value)
    raise Refusal("with these inputs and attributes, samples cannot be proven to stay apart")
