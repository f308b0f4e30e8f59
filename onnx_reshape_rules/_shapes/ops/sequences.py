"""Sequences of known length, which exporters use for `split`, `chunk` and `unbind`."""

from __future__ import annotations

from onnx_reshape_rules._model.limits import MAX_TRACKED_ELEMENTS
from onnx_reshape_rules._shapes.call import Call, NotKnown, Transfer, normalized
from onnx_reshape_rules._shapes.facts import Fact
from onnx_reshape_rules._shapes.ops.layout import joined, split_into
from onnx_reshape_rules._shapes.ops.views import unsqueezed


def sequence_construct(call: Call) -> Fact:
    return Fact(items=tuple(call.fact(index) for index in range(len(call.facts))))


def split_to_sequence(call: Call) -> Fact:
    dims = call.dims()
    axis = normalized(call.attr("axis", 0), len(dims))
    if not call.attr("keepdims", 1):
        size = dims[axis]
        if call.has(1) or not isinstance(size, int) or size > MAX_TRACKED_ELEMENTS:
            raise NotKnown
        return Fact(items=(Fact((*dims[:axis], *dims[axis + 1 :])),) * size)
    if call.has(1) and call.dims(1):
        return Fact(items=tuple(split_into(call, axis, call.vector(1))))
    size, chunk = dims[axis], call.ints(1)[0] if call.has(1) else 1
    if not isinstance(size, int) or size > chunk * MAX_TRACKED_ELEMENTS:
        raise NotKnown
    sizes = [min(chunk, size - start) for start in range(0, size, chunk)]
    return Fact(items=tuple(split_into(call, axis, sizes)) if sizes else ())


def sequence_at(call: Call) -> Fact:
    items = call.fact().items
    if items is None:
        raise NotKnown
    return items[normalized(call.ints(1)[0], len(items))]


def concat_from_sequence(call: Call) -> Fact:
    shapes = [
        call.solver.resolve_all(i.dims) for i in call.fact().items or () if i.dims is not None
    ]
    if not shapes or len(shapes) < len(call.fact().items or ()):
        raise NotKnown
    if call.attr("new_axis", 0):
        shapes = [unsqueezed(dims, [call.attr("axis")]) for dims in shapes]
    return Fact(joined(call, shapes))


TRANSFERS: dict[str, Transfer] = {
    "ConcatFromSequence": concat_from_sequence,
    "SequenceAt": sequence_at,
    "SequenceConstruct": sequence_construct,
    "SplitToSequence": split_to_sequence,
}
