"""Sequences of known length, which exporters use for `split`, `chunk` and `unbind`."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx_reshape_rules._model.limits import MAX_TRACKED_ELEMENTS
from onnx_reshape_rules._ops.call import Call, NotKnown, Transfer, normalized
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.layout import joined, split_into
from onnx_reshape_rules._ops.views import unsqueezed


def sequence_construct(call: Call) -> Fact:
    return Fact(items=tuple(call.fact(index) for index in range(len(call.facts))))


def split_to_sequence(call: Call) -> Fact:
    return Fact(items=tuple(part.with_type(call.fact().dtype) for part in _parts(call)))


def _parts(call: Call) -> Sequence[Fact]:
    dims = call.dims()
    axis = normalized(call.attr("axis", 0), len(dims))
    if not call.flag("keepdims", 1):
        size = dims[axis]
        if call.has(1) or not isinstance(size, int) or size > MAX_TRACKED_ELEMENTS:
            raise NotKnown
        return [Fact((*dims[:axis], *dims[axis + 1 :]))] * size
    if call.has(1) and call.dims(1):
        return split_into(call, axis, call.vector(1))
    size, chunk = dims[axis], call.ints(1)[0] if call.has(1) else 1
    if not isinstance(size, int) or size > chunk * MAX_TRACKED_ELEMENTS:
        raise NotKnown
    sizes = [min(chunk, size - start) for start in range(0, size, chunk)]
    return split_into(call, axis, sizes) if sizes else ()


def _items(call: Call) -> tuple[Fact, ...]:
    items = call.fact().items
    if items is None:
        raise NotKnown
    return items


def sequence_at(call: Call) -> Fact:
    items = _items(call)
    return items[normalized(call.ints(1)[0], len(items))]


def sequence_insert(call: Call) -> Fact:
    items = _items(call)
    if len(items) >= MAX_TRACKED_ELEMENTS:
        raise NotKnown
    at = call.ints(2)[0] if call.has(2) else len(items)
    return Fact(items=(*items[:at], call.fact(1), *items[at:]))


def sequence_erase(call: Call) -> Fact:
    items = _items(call)
    at = normalized(call.ints(1)[0] if call.has(1) else -1, len(items))
    return Fact(items=(*items[:at], *items[at + 1 :]))


def sequence_length(call: Call) -> Fact:
    items = call.fact().items
    return Fact((), None if items is None else (len(items),), ir.DataType.INT64)


def optional_get_element(call: Call) -> Fact:
    """From opset 18 it passes on what is no optional. Nothing is known of one that is."""
    return call.fact()


def concat_from_sequence(call: Call) -> Fact:
    shapes = [
        call.solver.resolve_all(i.dims) for i in call.fact().items or () if i.dims is not None
    ]
    if not shapes or len(shapes) < len(call.fact().items or ()):
        raise NotKnown
    if call.flag("new_axis", 0):
        shapes = [unsqueezed(dims, [call.attr("axis")]) for dims in shapes]
    return Fact(joined(call, shapes))


TRANSFERS: dict[str, Transfer] = {
    "ConcatFromSequence": concat_from_sequence,
    "OptionalGetElement": optional_get_element,
    "OptionalHasElement": lambda call: Fact(()),
    "SequenceAt": sequence_at,
    "SequenceConstruct": sequence_construct,
    "SequenceEmpty": lambda call: Fact(items=()),
    "SequenceErase": sequence_erase,
    "SequenceInsert": sequence_insert,
    "SequenceLength": sequence_length,
    "SplitToSequence": split_to_sequence,
}
