"""Recurrent layers, and reversing the sequences of a batch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnx_reshape_rules._dims.conditions import Condition
from onnx_reshape_rules._ops.call import Call
from onnx_reshape_rules._ops.elementwise import same_shape
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.needs import agree
from onnx_reshape_rules._ops.op import NoRoles, Op, each, not_stated
from onnx_reshape_rules._ops.roles import Roles, batch_on
from onnx_reshape_rules._ops.types import FIRST


def recurrent(call: Call) -> list[Fact]:
    first, second, _ = call.maybe_dims() or call.fresh_dims(3)
    directions = 2 if call.attr("direction", "forward") == "bidirectional" else 1
    hidden = call.attr("hidden_size", None) or call.dims(2)[2]
    if call.attr("layout", 0):
        state = Fact((first, directions, hidden))
        return [Fact((first, second, directions, hidden)), state, state]
    state = Fact((directions, second, hidden))
    return [Fact((first, directions, second, hidden)), state, state]


def recurrent_roles(call: Call) -> Roles:
    if call.attr("layout", 0):
        return batch_on(call, dict.fromkeys((0, 4, 5, 6), 0))
    return batch_on(call, {0: 1, 4: 0, 5: 1, 6: 1}, (2, 1, 1))


def recurrent_needs(call: Call) -> Iterator[Condition]:
    yield from agree("its input must be as wide as its weights", (0, 2), (1, 2))(call)
    axis = 0 if call.attr("layout", 0) else 1
    reason = "its lengths and states must have its input's batch"
    yield from agree(reason, (0, axis), (4, 0), (5, axis), (6, axis))(call)


def reverse_sequence_roles(call: Call) -> Roles:
    axis = call.attr("batch_axis", 1)
    return batch_on(call, {0: axis, 1: 0}, (axis,))


def reverse_sequence_needs(call: Call) -> Iterable[Condition]:
    return agree("it needs a length for each sample", (0, call.attr("batch_axis", 1)), (1, 0))(call)


OPS = {
    **each(
        "GRU LSTM RNN",
        Op(recurrent, recurrent_roles, needs=recurrent_needs, numbers=(4,), zeros_if_absent=(5, 6)),
    ),
    "ReverseSequence": Op(
        same_shape, reverse_sequence_roles, needs=reverse_sequence_needs, numbers=(1,)
    ),
    "com.microsoft.DynamicQuantizeLSTM": Op(recurrent, NoRoles.WHOLE, (FIRST,) * 3, not_stated),
}
