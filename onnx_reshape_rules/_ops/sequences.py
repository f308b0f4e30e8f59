"""Sequences of known length, which exporters use for `split`, `chunk` and `unbind`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from onnx_reshape_rules._model.limits import MAX_TRACKED_ELEMENTS
from onnx_reshape_rules._ops.call import Call, NotKnown, ShapeFunction, normalized
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.joins import joined, split_into
from onnx_reshape_rules._ops.op import NoRoles, Op, not_stated
from onnx_reshape_rules._ops.types import TypeSource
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


def _type_of_items(call: Call) -> ir.DataType | None:
    items = call.fact().items if call.has(0) else None
    return items[0].dtype if items else None


def _op(shape: ShapeFunction, *types: TypeSource) -> Op:
    return Op(shape, NoRoles.NO_TENSOR, types)


OPS = {
    "ConcatFromSequence": replace(_op(concat_from_sequence, _type_of_items), needs=not_stated),
    "OptionalGetElement": _op(optional_get_element),
    "OptionalHasElement": _op(lambda call: Fact(())),
    "SequenceAt": _op(sequence_at, _type_of_items),
    "SequenceConstruct": _op(sequence_construct),
    "SequenceEmpty": _op(lambda call: Fact(items=())),
    "SequenceErase": _op(sequence_erase),
    "SequenceInsert": _op(sequence_insert),
    "SequenceLength": _op(sequence_length),
    "SplitToSequence": replace(_op(split_to_sequence), needs=not_stated, sizes=(1,)),
}
